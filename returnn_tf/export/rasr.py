"""A `tf.Graph` with the names, variables and saver that the RASR decoder expects."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.engine.parameters import initial_value
from returnn_tf.files import atomic_path
from returnn_tf.graph.primitives.sources import GLOBAL_STEP, SEED, Counter, Kept, Parameter, Source, Stream
from returnn_tf.graph.program import Program
from returnn_tf.network import Network
from returnn_tf.network.record import ParameterInfo

v1 = tf.compat.v1


def scope_name(name: str) -> str:
    """A layer's or stream's name, as it is in the names of tensors."""
    return re.sub(r"[^A-Za-z0-9_./]", "__", name)


class RasrGraph:
    """A result of the program is named by its key. One under ("kept", NAME) is the next value of a state variable."""

    def __init__(self, network: Network, program: Program, native_ops: frozenset[str]) -> None:
        self.graph = tf.Graph()
        with self.graph.as_default():
            self.parameters = {name: _parameter(info) for name, info in network.parameters.items()}
            self._global_step = tf.Variable(0, dtype=tf.int64, name=GLOBAL_STEP)
            self._placeholders = _placeholders(network)
            self.states = {name: _state(name, [d.size for d in x.dims]) for name, x in network.kept.items()}
            with tf.name_scope("compiled"):
                results = lower(program.wires, Environment(self._feed, native_ops))
            for key, tensor in results.items():
                if isinstance(key, str):
                    tf.identity(tensor, name=scope_name(key))
                else:
                    # After the outputs, which read the old state.
                    with tf.control_dependencies(results.values()):
                        v1.add_to_collection("update_ops", self.states[key[1]].assign(tensor, read_value=False))
            for variable in self.states.values():
                v1.add_to_collection("_RETURNN_state_vars", variable.handle)
            stored = {name: self.parameters[name] for name, info in network.parameters.items() if _is_stored(info)}
            self._saver = v1.train.Saver({GLOBAL_STEP: self._global_step, **stored})

    def write(self, file: Path) -> None:
        with self.graph.as_default():
            meta = v1.train.export_meta_graph(saver_def=self._saver.saver_def, strip_default_attrs=True)
        message = meta if file.suffix in (".meta", ".metatxt") else meta.graph_def
        with atomic_path(file) as scratch:
            scratch.write_bytes(str(message).encode() if file.suffix.endswith("txt") else message.SerializeToString())

    def _feed(self, op: Source) -> tf.Tensor:
        if isinstance(op, Stream):
            return self._placeholders[op.key, op.axis]
        if isinstance(op, Counter):
            return tf.random.uniform((), maxval=2**40, dtype=tf.int64) if op.name == SEED else self._global_step
        assert isinstance(op, (Kept, Parameter))
        return (self.states if isinstance(op, Kept) else self.parameters)[op.name].read_value()


def names_of(variables: Mapping[str, tf.Variable]) -> str:
    return "".join(f"{variable.name.removesuffix(':0')}\n" for variable in variables.values())


def _is_stored(info: ParameterInfo) -> bool:
    return info.saved and info.restore != "never"


def _parameter(info: ParameterInfo) -> tf.Variable:
    """RASR runs every initializer before it restores the checkpoint, so for what is stored the cheapest will do."""
    if _is_stored(info):
        return tf.Variable(lambda: tf.zeros(info.shape, info.value.dtype), name=scope_name(info.name))
    return tf.Variable(initial_value(info, seed=0), name=scope_name(info.name))


def _state(name: str, shape: list[int | None]) -> tf.Variable:
    """RASR writes it by feeding the initial value, with any number of rows."""

    def initial() -> tf.Tensor:
        return v1.placeholder_with_default(tf.zeros([size or 1 for size in shape]), shape)

    return tf.Variable(initial, shape=tf.TensorShape(shape), trainable=False, name=scope_name(name))


def _placeholders(network: Network) -> Mapping[tuple[str, int | None], tf.Tensor]:
    found: dict[tuple[str, int | None], tf.Tensor] = {}
    for key, stream in network.extern_data.streams.items():
        name = f"extern_data/placeholders/{scope_name(key)}/{scope_name(key)}"
        sizes = [dim.size for dim in stream.data.own_axes]
        found[key, None] = v1.placeholder(stream.data.dtype, [None, *sizes], name)
        for axis in (axis for axis, size in enumerate(sizes) if size is None):
            found[key, axis] = v1.placeholder(tf.int32, [None], f"{name}_dim{axis}_size")
    return found
