"""What lies around a layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from returnn_tf.network.context import Context
    from returnn_tf.network.record import Record


# Starts the name of the single layer in an option, which adds no level to any name. No config can mean that name.
BRANCH = "\0"


def layers_around(ctx: Context | None) -> Iterator[Context]:
    """The layer, then those that hold it, from the inside out."""
    while ctx is not None:
        yield ctx
        ctx = ctx.scope.owner


def records_around(ctx: Context) -> list[Record]:
    """A loop's step, or a branch, has a record of its own."""
    return list({id(layer.scope.record): layer.scope.record for layer in layers_around(ctx)}.values())
