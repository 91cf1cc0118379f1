"""All that works on a task: the workers of the job, and the devices of each."""

from __future__ import annotations

import functools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from returnn_tf.cluster.meeting import own_address
from returnn_tf.cluster.placement import Placement
from returnn_tf.cluster.workers import Workers, joined
from returnn_tf.config import Config
from returnn_tf.log import log, start_logging
from returnn_tf.startup import configure_tensorflow, quiet_tensorflow, start_tensorflow


class Team:
    """At first one process with its default device. A replica is a device with its own copy of the model."""

    def __init__(self, config: Config, workers: Workers | None = None) -> None:
        self._config, self.workers = config, workers or Workers()
        self.bfloat16 = config.get("mixed_precision", Literal["bfloat16", False]) == "bfloat16"
        self.strategy: Any = None

    @property
    def devices(self) -> tuple[str | None, ...]:
        return tuple(self.strategy.extended.worker_devices) if self.strategy else (None,)

    @property
    def size(self) -> int:
        """The number of replicas."""
        return self.workers.count * len(self.devices)

    @functools.cached_property
    def native_ops(self) -> frozenset[str]:
        """Starts TensorFlow. Choosing may be slow, so it is done once, however often the net changes."""
        return start_tensorflow(self._config)

    def spread(self, placement: Placement, device_count: int | None) -> None:
        """Must come before anything else runs in TensorFlow, and so before a network is compiled."""
        config, workers = self._config, self.workers
        _share_cores(workers)
        nccl, kind = config.get("use_nccl", bool, True), config.get("device", str)
        configure_tensorflow(config)
        from returnn_tf.backend import devices
        from returnn_tf.native import gpu

        with quiet_tensorflow():
            own = devices.claim_devices(placement, device_count, may_use_gpus=kind != "cpu")
            workers.agree("their devices", own, "Give each as many, with num_devices.")
            gpu.native_ops()  # chooses now, since a strategy takes the GPUs' memory
            if workers.count > 1:
                with own_address(placement) as address:
                    self.strategy = devices.cluster_strategy(own, workers.exchange(address), workers.rank, nccl=nccl)
            elif len(own) > 1:
                self.strategy = devices.local_strategy(own, nccl=nccl)
        log.info(f"Running on {workers.count} worker{'s, each' * (workers.count > 1)} with {', '.join(own)}")


@contextmanager
def assembled(config: Config, placement: Placement) -> Iterator[Team]:
    count = None if config.typed_value("num_devices") == "all" else config.count("num_devices", 1)
    if placement.rank:
        start_logging(verbosity=0, prefix=f"Worker {placement.rank}: ")
    elif placement.count > 1:
        log.info(f"Waiting for {placement.count} workers")
    with joined(placement, config) as workers:
        team = Team(config, workers)
        if placement.count > 1 or count != 1:
            team.spread(placement, count)
        yield team


def _share_cores(workers: Workers) -> None:
    """Workers that may use the same cores would each start a thread for every one of them."""
    cores = sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
    own = socket.gethostname(), cores
    if (sharers := workers.exchange(own).count(own)) > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(len(cores) // sharers, 1)))
