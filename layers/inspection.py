"""Layers that show or store their input, and pass it on."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph.value import Value
from returnn_tf.log import log
from returnn_tf.network import Context, Layer, layer
from returnn_tf.network.record import Receiver

_MAIN = "data"
_written: set[Path] = set()  # by this process, whose later passes add to them


@layer("print")
class Print(Layer):
    """Its input, which it also writes to the log after each batch, sequence by sequence.

    Example: {"class": "print", "from": "data", "summarize": 3}
    """

    summarize: int | None = 99
    """The most elements to show at each end of an axis. None or -1 shows all."""
    extra_print_args: Sequence[Any] = ()
    """Further things to show in each line."""

    inputs = "separate"
    follows_sources = True

    def build(self, ctx: Context) -> Value:
        x = ctx.join(ctx.sources)
        ctx.tap({_MAIN: x}, lambda: nullcontext(functools.partial(self._show, ctx.path)))
        return x

    def _show(self, name: str, tags: Sequence[str], arrays: Mapping[str, Sequence[np.ndarray]]) -> None:
        for tag, array in zip(tags, arrays[_MAIN], strict=True):
            edge = array.size if self.summarize is None or self.summarize < 0 else self.summarize
            text = np.array2string(array, threshold=0, edgeitems=max(edge, 1))
            log.warning(" ".join(map(str, [name, tag, array.shape, *self.extra_print_args, text])))


@layer("hdf_dump")
class HdfDump(Layer):
    """Its input, which it also writes to a file for `HDFDataset`. Each pass over a dataset adds its sequences.

    Example: {"class": "hdf_dump", "from": "data", "filename": "dump.hdf", "extra": {"classes": "data:classes"}}
    """

    filename: str
    extra: Mapping[str, Value] | None = None
    """Further streams of the file, and the layers that give them."""
    labels: Sequence[str] | None = None
    """The names of the input's classes."""
    extend_existing_file: bool = False
    """Keeps what the file held before this run."""

    inputs = "separate"
    recurrent = True
    follows_sources = True
    unsupported = ("dump_whole_batches", "dump_per_run")

    def build(self, ctx: Context) -> Value:
        if _MAIN in (self.extra or {}):
            raise UserError(f"{_MAIN!r} is the key of the input in the file. Choose another.", option="extra")
        values = {_MAIN: ctx.join(ctx.sources), **(self.extra or {})}
        ctx.tap(values, functools.partial(self._open, values))
        return values[_MAIN]

    @contextmanager
    def _open(self, values: Mapping[str, Value]) -> Iterator[Receiver]:
        # Imported late, as checking a config must be quick.
        from returnn_tf.datasets.hdf_appending import append_hdf
        from returnn_tf.datasets.hdf_writer import HdfWriter
        from returnn_tf.datasets.streams import Stream

        def stream_of(x: Value) -> Stream:
            shape = tuple(dim.size for dim in x.data.batch_major if not dim.is_batch)
            # A value of a loop's step arrives stacked.
            shape = (None,) * len(x.wire.node.loops) + shape
            classes = x.data.classes_or_feature
            return Stream(classes.size if classes else None, x.data.sparse is not None, shape, x.dtype)

        extra = {key: stream_of(x) for key, x in values.items()}
        main, path = extra.pop(_MAIN), Path(self.filename).absolute()
        extends = path.exists() and (self.extend_existing_file or path in _written)
        target = path.with_name(f"{path.name}.more") if extends else path
        with HdfWriter(target, dim=main.dim, labels=self.labels, shape=main.shape, extra_streams=extra) as writer:

            def receive(tags: Sequence[str], arrays: Mapping[str, Sequence[np.ndarray]]) -> None:
                for row, tag in enumerate(tags):
                    writer.add(tag, arrays[_MAIN][row], {key: arrays[key][row] for key in extra})

            yield receive
        _written.add(path)
        if extends:
            append_hdf(path, target)
            target.unlink()
