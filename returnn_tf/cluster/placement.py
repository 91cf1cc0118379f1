"""Which of a job's workers this process is, as its launcher says in the environment."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from returnn_tf.errors import UserError

RANK, COUNT, MEETING = "RETURNN_TF_RANK", "RETURNN_TF_WORKERS", "RETURNN_TF_MEETING"
_TF_CONFIG_FORM = '{"cluster": {"worker": ["HOST:PORT", ...]}, "task": {"type": "worker", "index": 0}}'

Variables = Mapping[str, str]


@dataclass(frozen=True)
class Placement:
    rank: int = 0
    count: int = 1
    local_rank: int = 0  # among the workers of this machine
    local_count: int = 1
    job: str = ""  # tells this job from others that run in the same folder
    addresses: tuple[str, ...] = ()  # "HOST:PORT" of each worker, if the launcher gives them

    def share_of_gpus(self, visible: int, wanted: int | None) -> range:
        """Which of the GPUs that this worker sees are its own. None wants as many as there are for each."""
        count = wanted or visible // self.local_count or visible
        if visible >= count * self.local_count:
            return range(self.local_rank * count, (self.local_rank + 1) * count)
        if visible == count:  # the scheduler shows each worker only its own
            return range(count)
        raise UserError(
            f"This machine has {self.local_count} of the workers, which want {count} GPUs each, but shows {visible}. "
            "Lower num_devices, or start fewer workers on it."
        )


def find_placement(variables: Variables = os.environ) -> Placement:
    """One launcher may run inside another, so the innermost is asked first."""
    for marker, read in (
        (COUNT, _from_launch),
        ("TF_CONFIG", _from_tf_config),
        ("OMPI_COMM_WORLD_SIZE", _from_open_mpi),
        ("MPI_LOCALNRANKS", _from_mpich),
        ("SLURM_STEP_NUM_TASKS", _from_srun),  # the script of sbatch has no step, and is one process
    ):
        if variables.get(marker):
            return read(variables)
    return Placement()


def _from_launch(variables: Variables) -> Placement:
    place = _place(variables, RANK, COUNT)
    return Placement(*place, *place)


def _from_open_mpi(variables: Variables) -> Placement:
    return Placement(
        *_place(variables, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        *_place(variables, "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        job=variables.get("PMIX_NAMESPACE", ""),
    )


def _from_mpich(variables: Variables) -> Placement:
    return Placement(
        *_place(variables, "PMI_RANK", "PMI_SIZE"), *_place(variables, "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
    )


def _from_srun(variables: Variables) -> Placement:
    place = _place(variables, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    if place[1] == 1:
        return Placement()
    # "4(x2),1" stands for 4, 4, 1.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables.get("SLURM_STEP_TASKS_PER_NODE", ""))
    per_node = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    if (node := _number(variables, "SLURM_NODEID")) >= len(per_node):
        raise UserError(f"SLURM_STEP_TASKS_PER_NODE has no entry for the node {node}. Start the workers with srun.")
    job = f"{variables.get('SLURM_JOB_ID')}.{variables.get('SLURM_STEP_ID')}"
    return Placement(*place, _number(variables, "SLURM_LOCALID"), per_node[node], job)


def _from_tf_config(variables: Variables) -> Placement:
    try:
        given = json.loads(variables["TF_CONFIG"])
        if not (cluster := given.get("cluster")):
            return Placement()
        if others := cluster.keys() - {"chief", "worker"}:
            raise UserError(f"TF_CONFIG has tasks of the type {min(others)!r}. Only a chief and workers run here.")
        tasks = {(kind, i): x for kind in ("chief", "worker") for i, x in enumerate(cluster.get(kind, ()))}
        own = given["task"]["type"], int(given["task"]["index"])
        hosts = [split_address(address)[0] for address in tasks.values()]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise UserError(f"TF_CONFIG must look like {_TF_CONFIG_FORM}, not {variables['TF_CONFIG']:.200}") from None
    if own not in tasks:
        raise UserError(f"TF_CONFIG calls this process {own[0]} {own[1]}, but its cluster has no such task.")
    if len(set(tasks.values())) < len(tasks):
        raise UserError("TF_CONFIG lists an address twice. Give each worker a port of its own.")
    rank = list(tasks).index(own)
    local = hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank])
    return Placement(rank, len(tasks), *local, addresses=tuple(tasks.values()))


def split_address(address: str) -> tuple[str, int]:
    """Raises ValueError unless it is "HOST:PORT"."""
    host, _, port = address.rpartition(":")
    if not (host.encode("idna") and 0 < int(port) < 2**16):
        raise ValueError(address)
    return host.strip("[]"), int(port)


def _place(variables: Variables, rank_name: str, count_name: str) -> tuple[int, int]:
    count = _number(variables, count_name)
    rank = 0 if count == 1 else _number(variables, rank_name)
    if rank >= count:
        raise UserError(f"{rank_name} is {rank}, but must be less than {count_name}, which is {count}.")
    return rank, count


def _number(variables: Variables, name: str) -> int:
    if not (text := variables.get(name, "")).isdecimal():
        raise UserError(f"The environment variable {name} must be a whole number, but is {text!r}.")
    return int(text)
