"""Runs the same checks on every row of every rows_*.py here."""

import numpy as np
import pytest
from harness import Net, assert_close, assert_independent_of_batch
from layer_table import LABEL_LENGTHS, LENGTHS, STREAMS, all_rows, families

from returnn_tf.network import Mode
from returnn_tf.network.layer import LAYERS
from returnn_tf.network.loss import LOSSES

ROWS = [pytest.param(row, id=f"{family}:{row}") for family, rows in families().items() for row in rows]


def net_of(row, streams):
    settings = {"mode": Mode(score=True), **row.settings}
    return Net(row.network, {**streams, **row.streams}, values={"gain/gain": np.ones(6)}, **settings)


@pytest.mark.parametrize("row", ROWS)
def test_row(row):
    net = net_of(row, STREAMS)
    sequences = net.sequences(LENGTHS, labels=LABEL_LENGTHS)
    outputs = net.forward(sequences)

    data = net.output.built.value.data
    assert repr(data) == row.template
    for output in [pair[1] for best in outputs for pair in best] if net.output.has_beam else outputs:
        assert output.dtype == data.dtype
        assert all(dim.size in (None, size) for dim, size in zip(net.output.data.own_axes, output.shape, strict=True))

    # The rest runs eagerly, which is faster and must give the same.
    net.eager = True
    if row.reference and "loss" in row.layer:
        sums = net.scores(sequences)
        found = sums.get(("score", "output"), sums.get(("error", "output")))
        assert_close(found, sum(row.reference(sequence, net.values) for sequence in sequences), 1e-4)
    elif row.reference:
        assert_close(outputs, [row.reference(sequence, net.values) for sequence in sequences])

    if row.mixes_batch:
        assert all(np.isfinite(gradient).all() for gradient in net.gradients(sequences).values())
    else:
        assert_close(net.forward(sequences), outputs)
        assert_independent_of_batch(net, sequences, gradients=data.is_float or "loss" in row.layer)

    if not (row.sees_axis_order or row.mixes_batch):
        # [F, T, B], both as the config sees it and, but for the batch axis, in memory.
        turned = net_of(row, {**STREAMS, "data": {"dims": STREAMS["data"]["dims"][::-1]}})
        turned.eager = True
        assert_close(turned.forward([{**sequence, "data": sequence["data"].T} for sequence in sequences]), outputs)


def computable(registry):
    """Ours, but for those that have no value. test_external.py is for them."""
    ours = {name: cls for name, cls in registry.classes.items() if cls.__module__.startswith("returnn_tf.")}
    return {name: cls for name, cls in ours.items() if not cls.__module__.endswith(".external")}


def test_every_layer_class_has_a_row():
    under_test = [(row.layer, row.layer.get("unit")) for row in all_rows()]
    # A class that has a meaning only in a loop counts where it is the output of the row's unit.
    dicts = [outer for outer, _ in under_test] + [unit["output"] for _, unit in under_test if "output" in (unit or ())]
    tested = {LAYERS.find(given["class"]) for given in dicts}
    ours = computable(LAYERS)
    assert [name for name, cls in ours.items() if cls not in tested] == []


def test_every_loss_has_a_row():
    tested = {LOSSES.find(row.layer["loss"]) for row in all_rows() if "loss" in row.layer}
    ours = computable(LOSSES)
    assert [name for name, cls in ours.items() if cls not in tested] == []
