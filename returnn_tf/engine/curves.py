"""Learning curves as an SVG picture, which needs no plotting library."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from returnn_tf.engine.score_file import History
from returnn_tf.text import xml_text

Curve = dict[int, float]

_WIDTH, _HEIGHT = 720, 230  # of a panel
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 600, 40, 195  # of its axes
_LARGEST = 1e300  # beyond this and its inverse, the ticks would overflow
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def draw_curves(history: History) -> str:
    """A panel for each score and error, with a curve for each dataset, and one for the learning rate."""
    panels: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(dict))
    for epoch, data in history.items():
        for key, value in sorted(data.scores.items()):
            if (match := re.fullmatch(r"(.+?)_((?:score|error).*)", key, re.DOTALL)) and abs(value) < _LARGEST:
                panels[match[2]][match[1]][epoch] = value
    datasets = sorted({name for curves in panels.values() for name in curves}, key=lambda name: (name != "train", name))
    colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(datasets)} | {"": "#444"}
    rates = {"": {epoch: min(data.learning_rate, _LARGEST) for epoch, data in history.items()}}
    ordered = [*sorted(panels.items(), key=lambda panel: (panel[0][0] == "e", panel[0])), ("learning rate", rates)]
    size = f'width="{_WIDTH}" height="{_HEIGHT * len(ordered)}"'
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    parts.append(f'<rect {size} fill="white"/>')
    for number, (title, curves) in enumerate(ordered):
        panel = _panel(title, curves, colours, max(history))
        parts += [f'<g transform="translate(0 {number * _HEIGHT})">', *panel, "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(title: str, curves: Mapping[str, Curve], colours: Mapping[str, str], last_epoch: int) -> Iterator[str]:
    values = [value for curve in curves.values() for value in curve.values()]
    levels = _ticks(min(0, *values), max(0, *values))

    def x(epoch: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (epoch - 1) / max(last_epoch - 1, 1), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    yield f'<text x="{_LEFT}" y="{_TOP - 14}" font-size="14" font-weight="bold">{xml_text(title)}</text>'
    for level in levels:
        yield f'<path d="M{_LEFT} {y(level)}H{_RIGHT}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(level) + 4}" text-anchor="end">{level:.3g}</text>'
    for epoch in sorted({1, *(tick for tick in _ticks(0, last_epoch) if tick % 1 == 0 and 1 < tick <= last_epoch)}):
        yield f'<text x="{x(epoch)}" y="{_BOTTOM + 18}" text-anchor="middle">{epoch:g}</text>'
    yield f'<text x="{_RIGHT + 20}" y="{_BOTTOM + 18}" fill="#666">epoch</text>'
    for row, (name, curve) in enumerate(curves.items()):
        points, colour = " ".join(f"{x(epoch)},{y(value)}" for epoch, value in curve.items()), colours[name]
        last = max(curve)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield f'<circle cx="{x(last)}" cy="{y(curve[last])}" r="3" fill="{colour}"/>'
        label = xml_text(f"{name} {curve[last]:.4g}".strip())
        yield f'<text x="{_RIGHT + 20}" y="{_TOP + 4 + 18 * row}" fill="{colour}">{label}</text>'


def _ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span the range."""
    span = high - low if high - low > 1 / _LARGEST else 1.0
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= span)
    first = math.floor(low / step)
    return [step * i for i in range(first, max(math.ceil(high / step), first + 1) + 1)]
