"""The environments of the launchers, and the settings of a job."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_tf.cluster.placement import Placement, find_placement
from returnn_tf.errors import UserError
from tests.engine.runs import run

SRUN = {"SLURM_JOB_ID": "12", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "9", "SLURM_PROCID": "5"}
SRUN |= {"SLURM_STEP_TASKS_PER_NODE": "4(x2),1", "SLURM_NODEID": "1", "SLURM_LOCALID": "1"}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{key}": x for key, x in zip(["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"], "3412", strict=True)
}


def tf_config(cluster, kind="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, Placement()),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, Placement()),  # the script of sbatch
        (SRUN, Placement(5, 9, 1, 4, "12.0")),
        (SRUN | {"SLURM_PROCID": "8", "SLURM_NODEID": "2", "SLURM_LOCALID": "0"}, Placement(8, 9, 0, 1, "12.0")),
        (SRUN | OPEN_MPI | {"PMIX_NAMESPACE": "77"}, Placement(3, 4, 1, 2, "77")),
        (SRUN | {"RETURNN_TF_WORKERS": "1"}, Placement()),
        ({"PMI_RANK": "2", "PMI_SIZE": "3", "MPI_LOCALRANKID": "0", "MPI_LOCALNRANKS": "1"}, Placement(2, 3, 0, 1)),
        ({"TF_CONFIG": "{}"}, Placement()),
        (
            tf_config({"worker": ["b:1", "a:2"], "chief": ["a:1"]}, index=1),
            Placement(2, 3, 1, 2, addresses=("a:1", "b:1", "a:2")),
        ),
    ],
)
def test_placement(variables, expected):
    assert find_placement(variables) == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TF_CONFIG": "{cluster"}, "must look like"),
        (tf_config({"worker": ["a"]}), "must look like"),
        (tf_config({"worker": "a:1"}), "must look like"),
        (tf_config({"worker": ["a:1"], "ps": ["b:1"]}), "of the type 'ps'"),
        (tf_config({"worker": ["a:1"]}, index=1), "calls this process worker 1"),
        (tf_config({"worker": ["a:1", "a:1"]}), "an address twice"),
        ({"RETURNN_TF_WORKERS": "2"}, "RETURNN_TF_RANK must be a whole number"),
        (SRUN | {"SLURM_PROCID": "9"}, "must be less than SLURM_STEP_NUM_TASKS"),
        (SRUN | {"SLURM_NODEID": "3"}, "no entry for the node 3"),
    ],
)
def test_a_faulty_environment_is_named(variables, message):
    with pytest.raises(UserError, match=message):
        find_placement(variables)


WORDS = st.sampled_from(["cluster", "task", "worker", "chief", "type", "index", "a:1", "a:b"])
JSON = st.recursive(
    WORDS | st.integers(-1, 2) | st.none(), lambda x: st.lists(x) | st.dictionaries(WORDS, x), max_leaves=5
)


@given(JSON, JSON)
def test_any_tf_config_gives_a_place_or_a_message(cluster, task):
    try:
        placement = find_placement({"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})})
    except UserError as error:
        assert "TF_CONFIG" in error.message
    else:
        assert placement.rank < placement.count


@pytest.mark.parametrize(
    ("workers", "visible", "wanted", "shares"),
    [
        (1, 4, None, [[0, 1, 2, 3]]),
        (2, 4, 1, [[0], [1]]),
        (2, 5, None, [[0, 1], [2, 3]]),
        (3, 1, 1, [[0]] * 3),  # each is shown its own
        (3, 1, None, [[0]] * 3),
    ],
)
def test_workers_share_the_gpus_of_their_machine(workers, visible, wanted, shares):
    assert [list(Placement(0, 8, i, workers).share_of_gpus(visible, wanted)) for i in range(workers)] == shares


def test_too_few_gpus_are_refused():
    with pytest.raises(UserError, match="has 3 of the workers, which want 1 GPUs each, but shows 2"):
        Placement(0, 3, 0, 3).share_of_gpus(2, 1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num_devices", 0),
        ("num_devices", "many"),
        ("horovod_reduce_type", "sum"),
        ("horovod_dataset_distribution", "files"),
        ("mixed_precision", "float16"),
    ],
)
def test_a_faulty_setting_is_named(key, value):
    with pytest.raises(UserError, match=f"setting {key}"):
        run(**{key: value})
