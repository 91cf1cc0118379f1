"""A `tf.Graph` with the names, variables and saver that the RASR decoder expects."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.files import atomic_path
from returnn_tf.graph.primitives.sources import GLOBAL_STEP, SEED, Counter, Parameter, Source, Stream
from returnn_tf.graph.program import Program
from returnn_tf.network import Network

v1 = tf.compat.v1


def scope_name(name: str) -> str:
    """A layer's or stream's name, as it is in the names of tensors."""
    return re.sub(r"[^A-Za-z0-9_./]", "__", name)


class RasrGraph:
    """The keys of the program are the names that its results get."""

    def __init__(self, network: Network, program: Program, native_ops: frozenset[str]) -> None:
        self.graph = tf.Graph()
        with self.graph.as_default():
            self.variables = {GLOBAL_STEP: _variable(GLOBAL_STEP, (), "int64")}
            self.variables |= {name: _variable(name, i.shape, i.value.dtype) for name, i in network.parameters.items()}
            self.placeholders = _placeholders(network)
            with tf.name_scope("compiled"):
                results = lower(program.wires, Environment(self._feed, native_ops))
            for name, tensor in results.items():
                tf.identity(tensor, name=name)
            self.saver = v1.train.Saver(self.variables)

    def write(self, file: Path) -> None:
        with self.graph.as_default():
            meta = v1.train.export_meta_graph(saver_def=self.saver.saver_def, strip_default_attrs=True)
        message = meta if file.suffix in (".meta", ".metatxt") else meta.graph_def
        with atomic_path(file) as scratch:
            scratch.write_bytes(str(message).encode() if file.suffix.endswith("txt") else message.SerializeToString())

    def _feed(self, op: Source) -> tf.Tensor:
        if isinstance(op, Stream):
            return self.placeholders[op.key, op.axis]
        assert isinstance(op, (Counter, Parameter))
        if isinstance(op, Counter) and op.name == SEED:
            return tf.random.uniform((), maxval=2**40, dtype=tf.int64)
        return self.variables[op.name].read_value()


def _variable(name: str, shape: tuple[int, ...], dtype: str) -> tf.Variable:
    """RASR runs every initializer before it restores the checkpoint, so the cheapest will do."""
    return tf.Variable(lambda: tf.zeros(shape, dtype), name=scope_name(name))


def _placeholders(network: Network) -> Mapping[tuple[str, int | None], tf.Tensor]:
    found: dict[tuple[str, int | None], tf.Tensor] = {}
    for key, stream in network.extern_data.streams.items():
        name, sizes = (
            f"extern_data/placeholders/{scope_name(key)}/{scope_name(key)}",
            [d.size for d in stream.data.own_axes],
        )
        found[key, None] = v1.placeholder(stream.data.dtype, [None, *sizes], name)
        for axis in (axis for axis, size in enumerate(sizes) if size is None):
            found[key, axis] = v1.placeholder(tf.int32, [None], f"{name}_dim{axis}_size")
    return found
