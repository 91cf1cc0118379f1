"""The Python API, against the harness."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from decoders import DECODERS
from exporting import BLSTM, chain, save
from harness import Net, assert_close, linear

import returnn_tf
from returnn_tf.network import Mode

LETTERS, PHONES = ["a", "b", "c"], ["</s>", "AH", "B", "K"]
LABELS = {"data": {"dim": 3, "sparse": True}, "classes": {"dim": 4, "sparse": True}}
SPELLER = DECODERS["attention"] | {"best": {"class": "decide", "from": "output"}}


def vocabulary(name, labels):
    Path(name).write_text(repr({label: index for index, label in enumerate(labels)}))
    return {"vocab_file": name, "unknown_label": None}


def small():
    net = Net(chain(linear("data", 2)), eager=True)
    return net, save(chain(linear("data", 2)), net.values), net.sequences([3])


def test_threads_compile_and_run_two_models_at_once():
    nets = [Net(BLSTM, eager=True), Net(BLSTM, eager=True, values={"output/b": np.arange(5)})]
    models = [returnn_tf.load(save(BLSTM, net.values, f"net{i}", max_seqs=2)) for i, net in enumerate(nets)]
    sequences = nets[0].sequences([9, 0, 30, 1, 4])
    wanted = [net.forward(sequences) for net in nets]

    def call(number):
        turned = np.roll(np.arange(5), number)
        found = models[number % 2].forward([sequences[i]["data"] for i in turned])
        assert_close(found, [wanted[number % 2][i] for i in turned])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call, range(36)))
    assert_close(models[0].forward(sequences, "forward"), Net(BLSTM, layer="forward", eager=True).forward(sequences))
    assert models[0].forward([]) == []


def test_search_on_strings():
    net = Net(SPELLER, LABELS, mode=Mode(search=True), eager=True)
    vocabularies = {"data": vocabulary("letters", LETTERS), "classes": vocabulary("phones", PHONES)}
    streams = {key: {**LABELS[key], "vocab": vocab} for key, vocab in vocabularies.items()}
    model = returnn_tf.load(save(SPELLER, net.values, extern_data=streams))
    wanted = net.forward([{"data": np.int32(labels)} for labels in ([2, 0, 1, 1], [1], [0, 2])])
    found = model.search(["c a b b", [1], {"data": "a c"}])
    assert_close([[(each.score, each.labels) for each in beam] for beam in found], wanted)
    assert [each.text for each in found[0]] == [" ".join(PHONES[i] for i in labels) for _, labels in wanted[0]]
    with pytest.raises(returnn_tf.UserError, match=r"seq-1: .* has no label 'x'"):
        model.search(["a", "a x"])


def test_the_vocabulary_of_a_dataset_serves_and_a_missing_dataset_is_passed_over():
    network = chain({"class": "slice", "axis": "T", "slice_step": -1})
    Path("corpus").write_text("a b\n")
    train = {"class": "LmDataset", "corpus_file": "corpus", "orth_vocab": vocabulary("letters", LETTERS)}
    config = save(network, {}, extern_data=LABELS, train=train, dev={"class": "HDFDataset", "files": ["gone.hdf"]})
    ((found,),) = returnn_tf.load(config).search(["a a c"])
    assert (found.labels.tolist(), found.score, found.text) == ([2, 0, 0], None, "caa")
    with pytest.raises(returnn_tf.UserError, match="no vocabulary was found"):
        returnn_tf.load(config, settings={"train": None}).search(["a"])


@pytest.mark.parametrize("name", ["best", "v1.2 (fïnal)", "avg[1-3]", "a*b?", "net.index", "run.20240131", "a:b"])
def test_a_checkpoint_may_have_any_name_and_may_go_after_loading(name):
    net, config, sequences = small()
    for file in Path().glob("model.001.*"):
        file.rename(name + file.name.removeprefix("model.001"))
    models = [returnn_tf.load(config, given) for given in (name, Path(f"{name}.index"))]
    os.remove(f"{name}.data-00000-of-00001")
    for model in models:
        assert_close(model.forward(sequences), net.forward(sequences))


def test_settings_reach_the_config_with_their_types():
    net, config, sequences = small()
    Path("more.py").write_text(
        "network['scaled'] = {'class': 'eval', 'from': 'output', 'eval': f'source(0) * {by[0]}'}"
    )
    model = returnn_tf.load([config, "more.py"], settings={"by": [3], "forward_output_layer": "scaled"})
    assert_close(model.forward(sequences), [3 * x for x in net.forward(sequences)])


def test_mistakes_are_named_and_leave_the_model_usable():
    net, config, sequences = small()
    model, good = returnn_tf.load(config), sequences[0]["data"]
    mistakes = {
        r"'data' of seq-0 is float32 \[6\], but must be float32 \[time, 6\]": good,
        "seq-1 has the value nan": [good, good * np.nan],
        "takes a list of sequences": "text",
        "seq-0 has the key 'dta'.* Did you mean 'data'": [{"dta": good}],
        "'data' of seq-0 is missing": [{}],
        "rows differ in length": [[[1] * 6, [1]]],
        "seq-0 is string": ["text"],
    }
    for message, given in mistakes.items():
        with pytest.raises(returnn_tf.UserError, match=message):
            model.forward(given)
    with pytest.raises(returnn_tf.UserError, match="Did you mean 'output'"):
        model.forward([good], "outptu")
    with pytest.raises(returnn_tf.UserError, match="There is no checkpoint other"):
        returnn_tf.load(config, "other")
    assert_close(model.forward([good.tolist()]), net.forward(sequences))
