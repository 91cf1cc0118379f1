"""The text that `check` prints."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence

from returnn_tf.inspection.summary import LayerSummary, ParameterSize
from returnn_tf.text import printable

_MEGABYTE = 1e6


def table(tasks: Mapping[str, Mapping[str, LayerSummary]]) -> Iterator[str]:
    """One line for each layer, as the first task that builds it has it. Each task has a column if any differ."""
    layers = functools.reduce(_merged, tasks.values())
    notes = {path: [_position(summaries.get(path)) for summaries in tasks.values()] for path in layers}
    headings = [f"in {task}" for task in tasks] if any(any(row) for row in notes.values()) else [""] * len(tasks)
    rows = [["layer", "class", "shape", "parameters", "loss", *headings]]
    for path, layer in layers.items():
        count = f"{layer.parameters:,}" if layer.parameters else ""
        rows.append([path, layer.class_name, layer.shape, count, layer.loss or "", *notes[path]])
    return aligned(rows, right=[3])


def totals(tasks: Mapping[str, Mapping[str, LayerSummary]], parameters: Sequence[ParameterSize]) -> Iterator[str]:
    for task, summaries in tasks.items():
        layers = [layer for layer in summaries.values() if not layer.is_data]
        in_units = [layer for layer in layers if layer.loops]
        loops = f"; {sum(layer.stepwise for layer in in_units)} of the {len(in_units)} in rec units run step by step"
        yield f"Layers in {task}: {len(layers):,}{loops * bool(in_units)}."
    count = sum(size.elements for size in parameters)
    trainable = sum(size.elements for size in parameters if size.trainable)
    size_on_disk = sum(size.bytes for size in parameters) / _MEGABYTE
    yield f"Parameters: {count:,}, of which {trainable:,} are trained ({size_on_disk:,.1f} MB)."


def _merged(first: Mapping[str, LayerSummary], second: Mapping[str, LayerSummary]) -> Mapping[str, LayerSummary]:
    """A layer that only the second has goes before the next that both have."""
    extras: dict[str, dict[str, LayerSummary]] = {}
    pending: dict[str, LayerSummary] = {}
    for path, layer in second.items():
        if path in first:
            extras[path], pending = pending, {}
        else:
            pending[path] = layer
    return dict(item for path in first for item in (*extras.get(path, {}).items(), (path, first[path]))) | pending


def _position(layer: LayerSummary | None) -> str:
    if layer is None or layer.position == "unused":
        return "unused"
    return "" if layer.position is None else "in the loop" if layer.stepwise else f"{layer.position} it"


def aligned(rows: Sequence[Sequence[str]], right: Sequence[int]) -> Iterator[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row))
        yield "  ".join(cells).rstrip()
