"""The streams that a network reads: `extern_data`, or the older `num_inputs` and `num_outputs`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame, suggest
from returnn_tf.graph import ops
from returnn_tf.graph.node import apply
from returnn_tf.graph.primitives.sources import SizeOf, Stream
from returnn_tf.graph.value import Extent, Value
from returnn_tf.options import check_value, from_options
from returnn_tf.tensor import BATCH, Data
from returnn_tf.tensor.description import Description


@dataclass(frozen=True)
class Declared:
    data: Data
    available_for_inference: bool
    vocab: Any = None


class ExternData:
    def __init__(self, config: Config) -> None:
        self.default_input: str = config.get("default_input", str, "data")
        self.default_target: str = config.get("target", str, "classes")
        setting = "extern_data" if config.typed_value("extern_data") is not None else "num_outputs"
        self.streams: dict[str, Declared] = {}
        for key, given in self._descriptions(config, setting).items():
            with blame(Place(f"{setting} {key!r}", (setting, key))):
                self.streams[key] = self._declare(key, given)
        if not self.streams:
            raise UserError('The config has no extern_data. Declare its streams, as in {"data": {"dim": 40}}.')
        # A decoder feeds one input only, so that one must tell the size of the batch.
        keys = sorted(
            self.streams, key=lambda k: (not self.streams[k].available_for_inference, k != self.default_input)
        )
        first = self._raw(keys[0])
        self.batch = Extent(BATCH, Value(apply(SizeOf(BATCH), first.wire)))
        self._values: dict[str, Value] = {}

    def value(self, key: str) -> Value:
        """The stream, with zeros in its padding whatever was fed."""
        if key not in self.streams:
            raise UserError(f"extern_data has no key {key!r}. {suggest(key, self.streams)}")
        if key not in self._values:
            raw = self._raw(key)
            batch = {BATCH: Extent(BATCH, Value(apply(SizeOf(BATCH), raw.wire)))}
            extents = dict(batch)
            for axis, dim in enumerate(raw.data.own_axes):
                if dim.dynamic:
                    lengths = Value(apply(Stream(Data.of([BATCH], "int32"), key, axis)), batch)
                    extents[dim] = Extent(dim, Value(apply(SizeOf(dim), raw.wire)), lengths)
            value = replace(raw, extents=extents)
            masked = value if value.dtype == "string" else ops.mask(value, 0)
            self._values[key] = ops.view(masked, self.streams[key].data)
        return self._values[key]

    def _raw(self, key: str) -> Value:
        data = self.streams[key].data
        return Value(apply(Stream(data.with_dims((BATCH, *data.own_axes)), key)))

    def _descriptions(self, config: Config, setting: str) -> Mapping[str, Any]:
        given = config.get(setting, Mapping[str, Any] | int, {})
        streams = {self.default_target: (given, 1)} if isinstance(given, int) else dict(given)
        if (inputs := config.get("num_inputs", int)) and self.default_input not in streams:
            streams[self.default_input] = {"dim": inputs, "sparse": config.get("sparse_input", bool, False)}
        return streams

    def _declare(self, key: str, given: Any) -> Declared:
        if isinstance(given, int):
            given = (given, 2 if key == self.default_input else 1)
        if isinstance(given, Sequence) and len(given) == 2 and all(isinstance(n, int) for n in given):
            dim, rank = given
            given = {"dim": dim, "sparse": True} if rank == 1 else {"shape": [None] * (rank - 1) + [dim]}
        if not isinstance(given, Mapping):
            raise UserError(f'A stream is a dict such as {{"dim": 40}} or a pair (dim, rank), not {given!r:.60}.')
        description = from_options(Description, given)
        if description.sparse and description.vocab and not given.keys() & {"dim", "sparse_dim"}:
            description = replace(description, dim=_size_of(description.vocab))
        data = description.template(f"extern_data:{key}")
        if BATCH not in data.dims:
            raise UserError("A stream needs a batch axis. Put batch_dim first among its dims.")
        available = description.available_for_inference
        return Declared(data, key != self.default_target if available is None else available, description.vocab)


def _size_of(vocab: Any) -> int:
    from returnn_tf.datasets import open_vocabulary  # late, as checking a config must be quick

    with blame(option="vocab"):
        return len(open_vocabulary(check_value("vocab", vocab, Mapping[str, Any])))
