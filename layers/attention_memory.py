"""The keys and values that self-attention keeps from one batch for the next."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.node import apply
from returnn_tf.graph.primitives.layout import Concat, Slice
from returnn_tf.graph.primitives.outside import StateLengths
from returnn_tf.graph.primitives.sources import Kept, SizeOf
from returnn_tf.graph.value import Extent, Value, bind
from returnn_tf.network import Context
from returnn_tf.tensor import BATCH, Data, Dim

KEYS, VALUES, REAL = "keep_state_k_left", "keep_state_v_left", "keep_state_is_real"


@dataclass(frozen=True)
class Memory:
    """[B, heads, frames, size]. Padding may lie anywhere among the frames: `real` tells, or else there is none."""

    ctx: Context
    heads: Dim
    grows: bool  # else it holds the last batch alone

    @property
    def frames(self) -> Dim:
        return self.ctx.dim("memory")

    def read(self, name: str, size: Dim) -> Value:
        return self._kept(name, self.heads, self.frames, size)

    def real(self, like: Value, lengths: Any) -> Value | None:
        """A decoder pads on the left, and may give the lengths. Here, the padding is kept with the state."""
        if not self.ctx.mode.foreign_state:
            return self._kept(REAL, self.frames) > 0
        if lengths is None:
            return None
        given = StateLengths(Data((BATCH,), "int32"), self.ctx.parameter_prefix.rstrip("/"), lengths)
        frames = like.extent(self.frames)
        return frames.positions >= frames.size - Value(apply(given), {BATCH: self.ctx.batch})

    def write(self, name: str, x: Value, time: Dim | None) -> None:
        """x has the frames of this batch along `time`, or else is one step of the loop around the layer."""
        if time is not None:
            self.ctx.scope.record.kept.update(self._next(name, x.feature, x, time))
        else:
            assert self.ctx.scope.trace is not None
            self.ctx.scope.trace.keepers.append((x, functools.partial(self._next, name, x.feature)))

    def _next(self, name: str, size: Dim, x: Value, time: Dim | None = None) -> dict[str, Value]:
        time = time or x.data.time
        if time is None or set(x.dims) != {BATCH, self.heads, time, size}:
            raise UserError(f"Only keys [B, T, F] with no beam can be kept, not {x.data}.", place=self.ctx.place)
        kept = {name: self._appended(name, x, time, (self.heads,), (size,))}
        if name == KEYS and not self.ctx.mode.foreign_state:
            real = ops.mask(ops.fill(1, [self.ctx.batch, x.extent(time)]), 0)
            kept[REAL] = self._appended(REAL, real, time, (), ())
        return {self.ctx.parameter_prefix + key: value for key, value in kept.items()}

    def _appended(self, name: str, x: Value, time: Dim, before: tuple[Dim, ...], after: tuple[Dim, ...]) -> Value:
        if self.grows:
            old = self._kept(name, *before, self.frames, *after)
            both = Extent(self.ctx.dim("next memory"), old.extent(self.frames).size + x.extent(time).size)
            x, time = bind(Concat((self.frames, time), both.dim), old, x, new=[both]), both.dim
        return ops.transpose(x, (BATCH, *before, time, *after))

    def _kept(self, name: str, *dims: Dim) -> Value:
        """Rows that the batch before lacked are zeros."""
        rows = self.ctx.dim("memory rows")
        wire = apply(Kept(Data.of((rows, *dims)), self.ctx.parameter_prefix + name))
        frames = Extent(self.frames, Value(apply(SizeOf(self.frames), wire)))
        return bind(Slice(rows, BATCH), Value(wire), self.ctx.batch.size, new=[self.ctx.batch, frames])
