"""Several workers, or several devices, give the results of one."""

import os
import re
import socket
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.cluster.jobs import alone, assert_same_result, finished, launched, prepare, tasks_of
from tests.engine.runs import history, weights

# Its normalised loss and its penalty are no sums over sequences.
JOINED = """
network["hidden"]["L2"] = 0.05
network["extra"] = {"class": "softmax", "from": "hidden", "loss": "ce", "loss_opts": {"use_normalized_loss": True}}
optimizer = {"class": "momentum", "momentum": 0.9}
gradient_clip_global_norm = 4.0
"""
# The gradient of `w` is w - x for a sequence that holds x, and `seen` follows the mean of the inputs.
SCALAR = """
rows = [{"data": numpy.full((1, 3), x, "float32"), "classes": numpy.zeros(1, "int32")} for x in range(1, 8)]
train, dev = dict(train, data=rows), None
network = {
    "w": {"class": "variable", "shape": [3], "init": 0.0, "add_batch_axis": False},
    "seen": {"class": "accumulate_mean", "from": "data", "exp_average": 0.5, "is_output_layer": True},
    "output": {"class": "eval", "from": ["data", "w"], "eval": "(source(0) - source(1)) ** 2 / 2", "loss": "as_is"},
}
max_seqs, num_epochs, learning_rate = 1, 1, 0.1
"""
SEARCH = """
network = {
    "encoder": {"class": "linear", "from": "data", "n_out": 4},
    "mean": {"class": "reduce", "from": "encoder", "mode": "mean", "axis": "T"},
    "dump": {"class": "hdf_dump", "from": "encoder", "filename": "dump.hdf", "is_output_layer": True},
    "beam": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 4, "unit": {
        "embedding": {"class": "linear", "from": "prev:output", "n_out": 3},
        "p": {"class": "softmax", "from": ["embedding", "base:mean"], "target": "classes"},
        "output": {"class": "choice", "from": "p", "target": "classes", "beam_size": 2, "initial_output": 0},
        "end": {"class": "compare", "from": "output", "value": 0},
    }},
    "output": {"class": "decide", "from": "beam", "target": "classes", "loss": "edit_distance"},
}
task, search_data, search_output_file, search_output_file_format = "search", "dev", "found.py", "py"
"""
UNTRAINED = {"allow_random_model_init": True, "max_seqs": 2}
INFERENCE = {
    "search": (SEARCH, UNTRAINED),
    "forward": ("", UNTRAINED | {"task": "forward", "forward_data": "dev", "output_file": "out.hdf"}),
    "priors": ("", UNTRAINED | {"task": "compute_priors", "output_file": "priors"}),
    "eval": ("", UNTRAINED | {"task": "eval", "eval_output_file": "scores"}),
}


def scalar_folders():
    averaging = {"horovod_reduce_type": "param", "use_horovod": True}
    return [
        prepare("by_steps", SCALAR, **averaging, horovod_param_sync_step=3),
        prepare("by_seconds", SCALAR, **averaging, horovod_param_sync_time_diff=1000.0),
        prepare("always", SCALAR, **averaging, horovod_param_sync_time_diff=0.0, horovod_scale_lr=True),
        prepare("horovod", SCALAR + "network['w']['L2'] = 0.25", use_horovod=True),
    ]


def averaged(every, rate=0.1):
    """Two replicas have the odd and the even numbers, and the first has one more."""
    w, shares = 0.0, ([1, 3, 5, 7], [2, 4, 6])
    for start in range(0, 4, every):
        ends = []
        for part in filter(None, (share[start : start + every] for share in shares)):
            ends.append(w)
            for x in part:
                ends[-1] -= rate * (ends[-1] - x)
        w = np.mean(ends)
    return w


def assert_scalars(root):
    w = seen = 0.0
    for step in ([1, 2], [3, 4], [5, 6], [7]):
        w -= 0.1 * sum(w - x + 2 * 0.25 * w for x in step)
        seen += 0.5 * (np.mean(step) - seen)
    expected = {"by_steps": averaged(3), "by_seconds": averaged(4), "always": averaged(1, rate=0.2), "horovod": w}
    for folder, value in expected.items():
        found = weights(root / folder / "model/net.001")
        assert (found["w/w"], found["global_step"]) == (pytest.approx([value] * 3, rel=1e-5), 4), folder
    np.testing.assert_allclose(found["seen/mean_1"], seen, rtol=1e-5)


def hdf_sequences(file):
    with h5py.File(file) as content:
        arrays = np.split(content["inputs"][...], np.cumsum(content["seqLengths"][:, 0])[:-1])
        return dict(zip(content["seqTags"][...], arrays, strict=True))


def assert_same_inference(one, other):
    assert (one / "search/found.py").read_text() == (other / "search/found.py").read_text()
    for file in ("forward/out.hdf", "search/dump.hdf"):
        a, b = hdf_sequences(one / file), hdf_sequences(other / file)
        assert len(a) == 11 and (list(a) == list(b) if "out" in file else a.keys() == b.keys())
        for tag in a:
            np.testing.assert_allclose(a[tag], b[tag], atol=1e-6)
    np.testing.assert_allclose(*(np.loadtxt(root / "priors/priors") for root in (one, other)), rtol=1e-5)
    a, b = (eval((root / "eval/scores").read_text())["dev"] for root in (one, other))
    assert a["score"] == pytest.approx(b["score"]) and a["error"] == pytest.approx(b["error"])


def inference_folders():
    return [prepare(name, text, **settings) for name, (text, settings) in INFERENCE.items()]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The results of one device, with batches of twice the size."""
    root = tmp_path_factory.mktemp("reference")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setattr("returnn_tf.log.log.handlers", [])
        for folder in (prepare("joined", JOINED, max_seqs=10), *inference_folders()):
            alone(folder)
    return root


def tf_configs(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    chief, *others = (f'"127.0.0.1:{server.getsockname()[1]}"' for server in sockets)
    for server in sockets:
        server.close()
    cluster = f'{{"chief": [{chief}], "worker": [{", ".join(others)}]}}'
    tasks = ['{"type": "chief", "index": 0}', *(f'{{"type": "worker", "index": {i}}}' for i in range(count - 1))]
    return [{"TF_CONFIG": f'{{"cluster": {cluster}, "task": {task}}}'} for task in tasks]


def test_two_workers_give_the_results_of_one(reference, tmp_path):
    # Worker 0 has 6 sequences, and so a batch more than worker 1.
    joined = prepare("joined", JOINED, max_seqs=5, log="log")
    outputs = finished(tf_configs(2), tasks_of, joined, *scalar_folders(), *inference_folders())
    assert_same_result(joined, reference / "joined")
    assert_scalars(tmp_path)
    assert_same_inference(tmp_path, reference)
    assert re.search(r"epoch 2: score.* s: data \d+%, compute \d+%, synchronisation \d+%\)", outputs[0])
    assert outputs[1] == ""


def test_two_logical_devices_give_the_results_of_one(reference, tmp_path):
    joined = prepare("joined", JOINED, max_seqs=5, num_devices=2)
    (output,) = finished([{}], tasks_of, joined, *scalar_folders(), *inference_folders())
    assert "CPU:0, CPU:1" in output
    assert_same_result(joined, reference / "joined")
    assert_scalars(tmp_path)
    assert_same_inference(tmp_path, reference)


def with_two_cpus_for_each_worker(*folders):
    """TensorFlow gives a worker several devices only if they are GPUs."""
    from returnn_tf.backend.devices import CollectiveAllReduceExtended

    def two_cpus(self, resolver, worker_device):
        return tuple(f"{worker_device}/device:CPU:{number}" for number in range(2)), "CPU"

    CollectiveAllReduceExtended._initialize_local_devices = two_cpus
    tasks_of(*folders)


@pytest.mark.slow
def test_two_workers_with_two_devices_each_and_a_net_that_changes():
    growing = """
network["hidden"] = {"class": "linear", "from": "data", "n_out": 5, "L2": 0.05}
network["mean"] = {"class": "reduce", "from": "data", "mode": "mean", "axis": "T", "is_output_layer": True}
accum_grad_multiple_step = 2

def get_network(epoch, **_):
    return dict(network, hidden=dict(network["hidden"], n_out=2 + epoch))
"""
    joined = prepare("joined", JOINED + growing, max_seqs=2, num_devices=2)
    finished(launched(2), with_two_cpus_for_each_worker, joined)
    assert_same_result(joined, alone(prepare("reference", JOINED + growing, max_seqs=8)))


NESTED = """
import os

def noted(sequence, *, epoch, **_):
    with open(f"read.{epoch}.{os.environ.get('SLURM_PROCID', 'alone')}", "a") as file:
        print(len(sequence["data"].raw_tensor), file=file)  # each sequence has a length of its own
    return sequence

parts = [dict(dev, data=rows[:5], seq_ordering="random"), dict(dev, data=rows[5:], seq_ordering="laplace:2")]
meta = [{"class": "MetaDataset", "datasets": {"a": part}, "seq_order_control_dataset": "a",
         "data_map": {"data": ("a", "data"), "classes": ("a", "classes")}} for part in parts]
inner = {"class": "MultiProcDataset", "dataset": {"class": "ConcatDataset", "datasets": meta}, "num_workers": 2}
train = {"class": "PostprocessingDataset", "dataset": inner, "map_seq": noted}
dev = dict(dev, data=rows[:3])  # which leaves a worker with nothing
network["hidden"] = {"class": "linear", "from": "data", "n_out": 5}
network["mean"] = {"class": "reduce", "from": "data", "mode": "mean", "axis": "T", "is_output_layer": True}
batching = "default"
"""


def read_by(folder, epoch, who):
    return Path(folder, f"read.{epoch}.{who}").read_text().split()


def on_own_node(*folders):
    socket.gethostname = lambda: f"127.0.0.{2 + int(os.environ['SLURM_NODEID'])}"
    tasks_of(*folders)


def test_four_workers_share_an_epoch_of_nested_datasets():
    unseeded = "import os\nnetwork['output']['bias_init'] = float(os.environ['SLURM_PROCID'])\n"
    shared = prepare("shared", NESTED + unseeded, max_seqs=1)
    seeded = prepare("seeded", NESTED, max_seqs=4, horovod_dataset_distribution="random_seed_offset")
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "2(x2)", "SLURM_JOB_ID": "7"}
    tasks = [
        step | {"SLURM_PROCID": f"{r}", "SLURM_NODEID": f"{r // 2}", "SLURM_LOCALID": f"{r % 2}"} for r in range(4)
    ]
    finished(tasks, on_own_node, shared, seeded)
    one = alone(prepare("one", NESTED, max_seqs=4))

    assert_same_result(shared, one)
    orders = set()
    for epoch in (1, 2):
        whole = read_by(one, epoch, "alone")
        assert sorted(map(int, whole)) == list(range(1, 12))
        for rank in range(4):
            assert read_by(shared, epoch, rank) == whole[rank::4]
            assert sorted(read_by(seeded, epoch, rank)) == sorted(whole)
            orders.add(tuple(read_by(seeded, epoch, rank)))
    assert len(orders) == 8
    assert history(seeded / "scores")[2].error["dev_score"] > 0
    assert [name for name in os.listdir() if name.startswith(".")] == []
