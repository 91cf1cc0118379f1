"""What all graphs for the RASR decoder have: placeholders, parameters and a saver, under RETURNN's names."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from returnn_tf.engine.parameters import initial_value
from returnn_tf.files import atomic_path
from returnn_tf.graph.primitives.sources import GLOBAL_STEP, SEED, Counter, Parameter, Source, Stream
from returnn_tf.network.extern_data import ExternData
from returnn_tf.network.record import ParameterInfo
from returnn_tf.tensor import Data

v1 = tf.compat.v1

STATE_VARS = "_RETURNN_state_vars"
# TensorFlow 1 refuses attributes that it does not know. These change no result.
_NEWER_ATTRIBUTES = {"VarHandleOp": "debug_name", "AssignVariableOp": "validate_shape"}


def exactly(name: str) -> str:
    """The name of an op or a scope, as RETURNN spells it. The last slash keeps TensorFlow from changing it."""
    spelled = re.sub(r"[^A-Za-z0-9_./]", "__", name)
    return f"{'layer' * spelled.startswith('_')}{spelled}/"


def name_of(variable: tf.Variable) -> str:
    return str(variable.handle.op.name)


def writable(name: str, data: Data, *, fill: int = 0) -> tf.Variable:
    """RASR writes a variable by feeding its initial value, in any shape. At first it has one row, and no frames."""
    shape = [dim.size for dim in data.dims]
    first = [1 if dim.is_batch else dim.size or 0 for dim in data.dims]

    def initial() -> tf.Tensor:
        return v1.placeholder_with_default(tf.constant(np.full(first, fill, data.dtype)), shape)

    return tf.Variable(initial, shape=tf.TensorShape(shape), trainable=False, name=exactly(name))


class RasrGraph:
    def __init__(self, extern_data: ExternData, parameters: Mapping[str, ParameterInfo], native_ops: frozenset[str]):
        self.graph, self.native_ops = tf.Graph(), native_ops
        with self.building():
            self.parameters = {name: _parameter(info) for name, info in parameters.items()}
            self.read = {name: tf.identity(x, exactly(f"{name_of(x)}/read")) for name, x in self.parameters.items()}
            global_step = tf.Variable(0, trainable=False, dtype=tf.int64, name=GLOBAL_STEP)
            v1.add_to_collection(v1.GraphKeys.GLOBAL_STEP, global_step)
            self._counters = {
                GLOBAL_STEP: global_step.read_value(),
                SEED: tf.random.uniform((), maxval=2**40, dtype=tf.int64, name=SEED),
            }
            self._placeholders = _placeholders(extern_data)
            stored = {name: self.parameters[name] for name, info in parameters.items() if _is_stored(info)}
            self._saver = v1.train.Saver({GLOBAL_STEP: global_step, **stored})

    @contextmanager
    def building(self) -> Iterator[None]:
        """Loops and branches take their old form, which has no functions, and which every TensorFlow runs."""
        was_enabled = v1.control_flow_v2_enabled()
        v1.disable_control_flow_v2()
        try:
            with self.graph.as_default():
                yield
        finally:
            if was_enabled:
                v1.enable_control_flow_v2()

    def feed(self, op: Source) -> tf.Tensor:
        if isinstance(op, Stream):
            return self._placeholders[op.key, op.axis]
        assert isinstance(op, (Counter, Parameter))
        return (self._counters if isinstance(op, Counter) else self.read)[op.name]

    def collect(self, collection: str, items: Iterable[tf.Variable | tf.Operation]) -> None:
        for item in items:
            self.graph.add_to_collection(collection, item.handle if isinstance(item, tf.Variable) else item)

    def state_names(self) -> list[str]:
        return [handle.op.name for handle in self.graph.get_collection(STATE_VARS)]

    def write(self, file: Path) -> None:
        with self.graph.as_default():
            meta = v1.train.export_meta_graph(saver_def=self._saver.saver_def, strip_default_attrs=True)
        for node in meta.graph_def.node:
            if (attribute := _NEWER_ATTRIBUTES.get(node.op, "")) in node.attr:
                del node.attr[attribute]
        if file.suffix == ".logdir":
            return _write_events(file, meta.graph_def)
        message = meta if file.suffix in (".meta", ".metatxt") else meta.graph_def
        with atomic_path(file) as scratch:
            scratch.write_bytes(str(message).encode() if file.suffix.endswith("txt") else message.SerializeToString())


def _write_events(folder: Path, graph_def: tf.compat.v1.GraphDef) -> None:
    """For TensorBoard."""
    events = [{"file_version": "brain.Event:2"}, {"graph_def": graph_def.SerializeToString()}]
    with atomic_path(folder / "events.out.tfevents.graph") as scratch:
        scratch.touch()  # fails with a plainer message than TensorFlow's
        with tf.io.TFRecordWriter(str(scratch)) as writer:
            for event in events:
                writer.write(v1.Event(wall_time=time.time(), **event).SerializeToString())


def _is_stored(info: ParameterInfo) -> bool:
    return info.saved and info.restore != "never"


def _parameter(info: ParameterInfo) -> tf.Variable:
    """RASR runs every initializer before it restores the checkpoint, so for what is stored the cheapest will do."""
    value = (lambda: tf.zeros(info.shape, info.value.dtype)) if _is_stored(info) else initial_value(info, seed=0)
    return tf.Variable(value, trainable=info.trainable and info.value.data.is_float, name=exactly(info.name))


def _placeholders(extern_data: ExternData) -> Mapping[tuple[str, int | None], tf.Tensor]:
    found: dict[tuple[str, int | None], tf.Tensor] = {}
    for key, stream in extern_data.streams.items():
        name = f"extern_data/placeholders/{key}/{key}"
        sizes = [dim.size for dim in stream.data.own_axes]
        found[key, None] = v1.placeholder(stream.data.dtype, [None, *sizes], exactly(name))
        for axis in (axis for axis, size in enumerate(sizes) if size is None):
            found[key, axis] = v1.placeholder(tf.int32, [None], exactly(f"{name}_dim{axis}_size"))
    return found
