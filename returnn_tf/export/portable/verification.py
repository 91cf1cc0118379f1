"""Compares an export, as another program loads it, with our own results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from returnn_tf.datasets.streams import numpy_dtype
from returnn_tf.errors import UserError
from returnn_tf.export.portable.decoding import LABEL, LOG_PROBS
from returnn_tf.export.portable.function import NEXT, STATE, Arrays, Call, Function, part_name
from returnn_tf.graph.primitives.sources import Stream

TOLERANCE = 1e-4  # of the largest value of an output, or of 1 if that is more
CHUNK_SIZES = (1, 7, 20)
_DECODER_STEPS = 3


class Mismatch(UserError):
    def __init__(self, difference: str) -> None:
        super().__init__(f"The export does not give our own results, so it was not kept: {difference}.")


def random_inputs(function: Function, lengths: Sequence[int], seed: int) -> Arrays:
    """A ragged batch, with those lengths on every dynamic axis."""
    rng, inputs = np.random.default_rng(seed), {}
    for name, op in function.inputs.items():
        shape = [len(lengths), *(max(lengths) if dim.size is None else dim.size for dim in op.data.own_axes)]
        if isinstance(op, Stream) and op.axis is not None:
            values = np.array(lengths)
        elif op.data.is_float:
            values = rng.normal(size=shape)
        else:
            values = rng.integers((op.data.sparse and op.data.sparse.size) or 2, size=shape)
        inputs[name] = (values.astype(str) if op.data.dtype == "string" else values).astype(numpy_dtype(op.data.dtype))
    return inputs


def difference(got: Arrays, wanted: Arrays) -> float:
    """The largest, as a share of its output's scale. Raises Mismatch if it is too large."""
    largest = 0.0
    for name, ours in wanted.items():
        theirs = got[name]
        if theirs.shape != ours.shape:
            raise Mismatch(f"{name} has the shape {theirs.shape}, and not {ours.shape}")
        exact = ~np.isfinite(ours) if ours.dtype.kind in "fc" else np.ones(ours.shape, bool)
        if ours.dtype.kind in "fc":
            exact |= np.abs(ours) > 1e20  # a stand-in for infinity would hide all else
        if not np.array_equal(theirs[exact], ours[exact], equal_nan=ours.dtype.kind in "fc"):
            raise Mismatch(f"{name} has other values")
        if not exact.all():
            error = np.abs(theirs[~exact] - ours[~exact]).max() / max(np.abs(ours[~exact]).max(), 1)
            if not error <= TOLERANCE:
                raise Mismatch(f"{name} differs by {error:.2g}")
            largest = max(largest, float(error))
    return largest


def in_chunks(function: Function, call: Call, inputs: Arrays, size: int, wanted: Arrays) -> Arrays:
    """The outputs of a chunk function, joined to arrays like the wanted ones."""
    state = _empty_state(function, inputs)
    pieces: list[Arrays] = []
    for chunk in _chunks(function, inputs, size):
        pieces.append(call({**chunk, **state}))
        state = next_state(pieces[-1])
    joined = {}
    for name in (name for name in wanted if part_name(name, 0) in wanted):
        lengths = np.array([piece[part_name(name, 0)] for piece in pieces])
        joined[part_name(name, 0)], joined[name] = lengths.sum(0), np.zeros_like(wanted[name])
        difference(joined, {part_name(name, 0): wanted[part_name(name, 0)]})
        for row, counts in enumerate(lengths.T):
            frames = np.concatenate([piece[name][row, :count] for piece, count in zip(pieces, counts, strict=True)])
            joined[name][row, : len(frames)] = frames
    return joined


def _empty_state(function: Function, inputs: Arrays) -> Arrays:
    rows = len(next(iter(inputs.values())))
    states = {name: op.data for name, op in function.inputs.items() if not isinstance(op, Stream)}
    return {name: np.zeros([rows, *(dim.size or 0 for dim in x.dims[1:])], x.dtype) for name, x in states.items()}


def _chunks(function: Function, inputs: Arrays, size: int) -> Iterator[Arrays]:
    streams = {name: op for name, op in function.inputs.items() if isinstance(op, Stream)}
    longest = max(inputs[name].max() for name, op in streams.items() if op.axis is not None)
    for start in range(0, longest, size):
        chunk = {}
        for name, op in streams.items():
            part = tuple(slice(start, start + size) if dim.dynamic else slice(None) for dim in op.data.own_axes)
            chunk[name] = (
                inputs[name][(slice(None), *part)] if op.axis is None else np.clip(inputs[name] - start, 0, size)
            )
        yield chunk


def next_state(outputs: Arrays) -> dict[str, np.ndarray]:
    return {name.removeprefix(NEXT): x for name, x in outputs.items() if name.startswith(NEXT + STATE)}


def decoded(functions: Mapping[str, Function], calls: Mapping[str, Call], inputs: Arrays) -> Arrays:
    """The scores of some steps, between which hypotheses are dropped, repeated and given labels at random."""
    rng = np.random.default_rng(0)
    found: dict[str, np.ndarray] = {}
    outputs = encoded = calls["start"](inputs)
    for step in range(_DECODER_STEPS + 1):
        scores = {name: x for name, x in outputs.items() if name.endswith(LOG_PROBS)}
        found |= {f"{name} of step {step}": x for name, x in scores.items()}
        rows = rng.integers(len(next(iter(scores.values()))), size=4 + step)
        given = {name: x[rows] for name, x in next_state(outputs).items()}
        for name in (name for name in functions["step"].inputs if name.endswith(LABEL)):
            classes = scores[key].shape[-1] if (key := name.removesuffix(LABEL) + LOG_PROBS) in scores else 1
            given[name] = rng.integers(classes, size=len(rows), dtype=np.int32)
        outputs = calls["step"]({**encoded, **given})
    return found
