"""Claims a worker's devices, and joins them with those of all others in a `tf.distribute` strategy."""

from __future__ import annotations

import os
from collections.abc import Sequence

import tensorflow as tf
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended
from tensorflow.python.eager import context

from returnn_tf.cluster.placement import Placement, split_address
from returnn_tf.errors import Place, UserError

_TOO_LATE = "TensorFlow has run before its devices were chosen. Run no ops while the config loads, only in functions."


def claim_devices(placement: Placement, count: int | None, *, may_use_gpus: bool) -> list[str]:
    """None stands for all GPUs. Without any, the CPU is split into `count` logical devices."""
    gpus = tf.config.list_physical_devices("GPU") if may_use_gpus else []
    try:
        if gpus:
            own = placement.share_of_gpus(len(gpus), count)
            tf.config.set_visible_devices([gpus[number] for number in own], "GPU")
            return [f"GPU:{number}" for number in range(len(own))]
        if count and count > 1:
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    except RuntimeError:
        raise UserError(_TOO_LATE) from None
    return [f"CPU:{number}" for number in range(count or 1)]


def local_strategy(devices: Sequence[str], *, nccl: bool) -> tf.distribute.Strategy:
    by_default = nccl and _gpus_among(devices)
    return tf.distribute.MirroredStrategy(devices, None if by_default else tf.distribute.ReductionToOneDevice())


def cluster_strategy(
    devices: Sequence[str], addresses: Sequence[str], rank: int, *, nccl: bool
) -> tf.distribute.Strategy:
    # gRPC would send the gradients to the proxy that http_proxy names.
    hosts = [split_address(address)[0] for address in addresses]
    os.environ["no_grpc_proxy"] = ",".join(dict.fromkeys(hosts))  # noqa: SIM112
    # TensorFlow's two watches would abort the job after a fixed time and name no rank. The workers keep their own.
    context.context().configure_coordination_service(service_type="")
    CollectiveAllReduceExtended._enable_check_health = False

    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(addresses)}),
        task_type="worker",
        task_id=rank,
        num_accelerators={"GPU": _gpus_among(devices)},
    )
    kinds = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if nccl and _gpus_among(devices) else kinds.RING
    )
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except RuntimeError:
        raise UserError(_TOO_LATE) from None
    except tf.errors.OpError as error:
        raise UserError(f"Cannot listen at {addresses[rank]}: {error.message}. Is the port in use?") from None
    if len(strategy.extended.worker_devices) < len(devices):
        message = "One of several workers can have only one CPU device. Start more workers instead."
        raise UserError(message, place=Place.setting("num_devices"))
    return strategy


def _gpus_among(devices: Sequence[str]) -> int:
    return sum(device.startswith("GPU") for device in devices)
