"""When each op ran on the host, from TensorFlow's profiler."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf

from returnn_tf.errors import UserError
from returnn_tf.startup import quiet_tensorflow

_OP_EVENT = re.compile(r"([\w./-]+):(\w+)")
_PICOSECOND = 1e-12


class Op(NamedTuple):
    name: str
    kind: str


class Span(NamedTuple):
    op: Op
    begin: float
    end: float


@contextmanager
def recording() -> Iterator[list[Span]]:
    """The list is filled when the context ends."""
    spans: list[Span] = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            with quiet_tensorflow():
                # Level 3 includes the ops that TensorFlow takes to be cheap.
                tf.profiler.experimental.start(folder, tf.profiler.experimental.ProfilerOptions(3, 0, 0))
        except tf.errors.OpError as error:
            raise UserError(f"TensorFlow's profiler does not start: {error.message}") from None
        try:
            yield spans
        finally:
            with quiet_tensorflow():
                tf.profiler.experimental.stop()
        for file in Path(folder).rglob("*.xplane.pb"):
            spans.extend(_read(file))


def seconds_by_op(spans: Iterable[Span]) -> dict[Op, float]:
    """Ops that run at the same time share that time equally, so the sum is the time in which any op ran."""
    changes = [change for op, begin, end in spans for change in ((begin, 1, op), (end, -1, op))]
    seconds: dict[Op, float] = defaultdict(float)
    now, running, share = 0.0, 0, 0.0  # `share` is what an op would have got, had it run from the start
    for time, change, op in sorted(changes, key=lambda change: change[0]):
        share += (time - now) / running if running else 0
        seconds[op] -= change * share
        now, running = time, running + change
    return dict(seconds)


def _read(file: Path) -> Iterator[Span]:
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    for plane in XSpace.FromString(file.read_bytes()).planes:
        found = {key: _OP_EVENT.fullmatch(event.name) for key, event in plane.event_metadata.items()}
        ops = {key: Op(*match.groups()) for key, match in found.items() if match and not _holds_ops(match[2])}
        first = min((line.timestamp_ns for line in plane.lines), default=0)
        for line in plane.lines:
            for event in line.events:
                if op := ops.get(event.metadata_id):
                    begin = ((line.timestamp_ns - first) * 1000 + event.offset_ps) * _PICOSECOND
                    yield Span(op, begin, begin + event.duration_ps * _PICOSECOND)


def _holds_ops(kind: str) -> bool:
    return kind.removeprefix("Stateless").removeprefix("Stateful") in ("While", "If", "Case", "PartitionedCall")
