"""Runs a network dict in this process, on sequences given as arrays."""

import zlib

import numpy as np
import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.model import Model
from returnn_tf.backend.runner import Runner
from returnn_tf.backend.walk import NATIVE_OPS
from returnn_tf.config import Config
from returnn_tf.engine.outputs import Output
from returnn_tf.engine.scores import score_results
from returnn_tf.graph import ops
from returnn_tf.graph.primitives.sources import SEED, Parameter, Stream
from returnn_tf.graph.program import Program
from returnn_tf.network import Mode, compile_network
from returnn_tf.network.loss import total

EXTERN_DATA = {"data": {"dim": 6}, "classes": {"dim": 4, "sparse": True}}


def linear(source, n_out, activation=None, **options):
    return {"class": "linear", "from": source, "n_out": n_out, "activation": activation, **options}


def compiled(network, extern_data=None, *, mode=Mode(), outputs=(), **settings):  # noqa: B008
    config = Config({"network": network, "extern_data": extern_data or EXTERN_DATA, **settings})
    return compile_network(config, mode, outputs=outputs)


def seeded_value(name, shape, dtype):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    if "variance" in name:
        return np.asarray(rng.uniform(0.5, 2, shape), dtype)
    return np.asarray(
        rng.normal(size=shape) * (1.5 / np.sqrt(max(np.prod(shape[:-1]), 1)) if shape[1:] else 0.5), dtype
    )


def padded(arrays, data):
    """One batch whose padding holds NaN, or a label that does not exist."""
    shapes = np.array([array.shape for array in arrays], np.int32).reshape(len(arrays), -1)
    filler = np.nan if data.is_float else True if data.dtype == "bool" else 99
    batch = np.full((len(arrays), *shapes.max(axis=0)), filler, data.dtype)
    for row, array in enumerate(arrays):
        batch[(row, *map(slice, array.shape))] = array
    return batch, dict(enumerate(shapes.T))


class Net:
    """A compiled network with seeded parameters. A sequence is a dict of arrays, by the keys of extern_data.

    With `eager`, it is lowered anew at each call and never traced. For a few small batches that is many times faster.
    """

    def __init__(self, network, extern_data=None, *, layer="output", values=None, native=True, eager=False, **options):
        self.eager = eager
        self.network = compiled(network, extern_data, outputs=[layer], **options)
        self.output = Output(self.network, layer)
        self.values = {name: seeded_value(name, p.shape, p.value.dtype) for name, p in self.network.parameters.items()}
        self.values |= {name: np.asarray(value, self.values[name].dtype) for name, value in (values or {}).items()}
        self._model = Model({**self.values, "global_step": np.int64(0)})
        self._native_ops = NATIVE_OPS if native else frozenset()
        self._programs, self._runners = {}, {}

    def sequences(self, lengths, seed=0, **other_lengths):
        """Random sequences. Every stream has `lengths` on all its dynamic axes, unless a keyword gives others."""
        rng, sequences = np.random.default_rng(seed), [{} for _ in lengths]
        for key, stream in self.network.extern_data.streams.items():
            for sequence, length in zip(sequences, other_lengths.get(key, lengths), strict=True):
                shape = [length if dim.dynamic else dim.size for dim in stream.data.own_axes]
                if stream.data.is_float:
                    sequence[key] = rng.normal(size=shape).astype(stream.data.dtype)
                else:
                    classes = 2 if stream.data.dtype == "bool" else stream.data.sparse.size if stream.data.sparse else 3
                    sequence[key] = rng.integers(classes, size=shape).astype(stream.data.dtype)
        return sequences

    def forward(self, sequences, seed=0):
        """For each sequence its output, with time first and features last. Under a beam: [(score, output), ...]."""
        results = self.run("forward", lambda: self.output.results, sequences, seed=seed)
        if not self.output.has_beam:
            return [self.output.sequence(results, row) for row in range(len(sequences))]
        return [
            [(score, self.output.sequence(results, row, k)) for k, score in enumerate(self.output.scores(results, row))]
            for row in range(len(sequences))
        ]

    def scores(self, sequences):
        """The sums of the losses, by (kind, layer). The kinds are "score", "error" and "count"."""
        return self.run("scores", lambda: score_results(self.network.scores), sequences)

    def gradients(self, sequences):
        """Of the losses, or without any of the sum of sin(output). By parameter, and the objective under None."""

        def objective():
            if any(score.objective is not None for score in self.network.scores):
                return {None: self.network.objective()}
            return {None: total(ops.elementwise("sin", ops.cast(self.output.built.value, "float32")))}

        def finish(results, read, differentiate=tf.gradients):
            floats = {name: tensor for name, tensor in read.items() if tensor.dtype.is_floating}
            found = differentiate(results[None], list(floats.values()), unconnected_gradients="zero") if floats else []
            return results | dict(zip(floats, map(tf.convert_to_tensor, found), strict=True))

        return self.run("gradients", objective, sequences, finish)

    def numeric_gradient(self, sequences, name, index, step=1e-2):
        """Central differences, for one element of a parameter."""
        objectives = []
        for sign in (1, -1, 0):
            changed = self.values[name].copy()
            changed[index] += sign * step
            self._model.variables[name].assign(changed)
            objectives.append(self.gradients(sequences)[None])
        return (objectives[0] - objectives[1]) / (2 * step)

    def run(self, purpose, results, sequences, finish=None, seed=0):
        if purpose not in self._programs:
            self._programs[purpose] = Program(results())
        streams = self.network.extern_data.streams
        batch = {key: padded([sequence[key] for sequence in sequences], streams[key].data) for key in sequences[0]}
        data, lengths = ({key: pair[i] for key, pair in batch.items()} for i in (0, 1))
        if self.eager:
            return self._run_eagerly(self._programs[purpose], data, lengths, finish, seed)
        if purpose not in self._runners:
            self._runners[purpose] = Runner(
                self._programs[purpose], self._model, self._native_ops, finish, differentiated=finish is not None
            )
        return self._runners[purpose](data, lengths, [f"seq-{i}" for i in range(len(sequences))], seed)

    def _run_eagerly(self, program, data, lengths, finish, seed):
        def feed(op):
            if isinstance(op, Stream):
                return data[op.key] if op.axis is None else lengths[op.key][op.axis]
            return read[op.name] if isinstance(op, Parameter) else np.int64(seed if op.name == SEED else 0)

        read = {name: self._model.variables[name].read_value() for name in program.parameters}
        with tf.GradientTape() as tape:
            tape.watch([tensor for tensor in read.values() if finish and tensor.dtype.is_floating])
            results = lower(program.wires, Environment(feed, self._native_ops, differentiated=finish is not None))
        results = finish(results, read, tape.gradient) if finish else results
        return {key: np.asarray(tensor) for key, tensor in results.items()}


def assert_close(got, want, tolerance=2e-5):
    """For arrays, and for lists, tuples and dicts of them. NaN equals nothing."""
    if isinstance(want, dict):
        assert got.keys() == want.keys()
        for key in want:
            assert_close(got[key], want[key], tolerance)
    elif isinstance(want, (list, tuple)) and isinstance(got, (list, tuple)):
        for pair in zip(got, want, strict=True):
            assert_close(*pair, tolerance)
    else:
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=10 * tolerance, atol=tolerance, equal_nan=False)


def assert_independent_of_batch(net, sequences, *, gradients=True):
    """Outputs and gradients are the same alone and in one ragged batch."""
    assert_close(net.forward(sequences), [net.forward([sequence])[0] for sequence in sequences])
    if gradients:
        alone = [net.gradients([sequence]) for sequence in sequences]
        assert_close(net.gradients(sequences), {name: sum(each[name] for each in alone) for name in alone[0]}, 1e-4)


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis=axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis=axis, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))
