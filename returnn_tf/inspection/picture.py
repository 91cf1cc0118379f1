"""Draws the layers as an SVG picture."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from returnn_tf.inspection.layout import Edge, lay_out
from returnn_tf.inspection.summary import LayerSummary
from returnn_tf.text import printable, xml_text

# In pixels. Text is monospaced, so that its width is known without a font.
_NAME_WIDTH, _NOTE_WIDTH = 7.9, 6.7
_HEIGHT, _STEM, _BEND, _BOX_PADDING, _MARGIN = 38, 22, 28, 22, 16
_INK, _FAINT, _FEEDBACK, _BOX, _BOX_FILL = "#1f2933", "#66727f", "#c2410c", "#6d5bd0", "#f6f4fe"
_FILLS = {"data": "#e3f5e8", "layer": "#ffffff", "layer with parameters": "#dcebfb", "layer with a loss": "#fdeecb"}


def draw(layers: Mapping[str, LayerSummary]) -> str:
    return _Picture(layers).svg()


class _Picture:
    def __init__(self, layers: Mapping[str, LayerSummary]) -> None:
        self.layers = layers
        self.widths = {path: _width(layer) for path, layer in layers.items()}
        # What a unit reads needs no second edge to its rec layer.
        drawn = {(origin.path, loop) for layer in layers.values() for origin in layer.reads for loop in layer.loops}
        self.edges = {
            (source, path): previous
            for path, layer in layers.items()
            for source, previous in sorted(layer.reads, reverse=True)  # of two such edges, the plain one stays
            if (source, path) not in drawn or path in layers[source].loops
        }
        self.layout = lay_out(self.widths, {path: layer.loops for path, layer in layers.items()}, list(self.edges))
        self.boxes: dict[str, list[str]] = defaultdict(list)
        for path, layer in layers.items():
            for loop in layer.loops:
                self.boxes[loop].append(path)
        self.tops = list(self._tops())
        self.xs: list[float] = []  # of all that is drawn

    def svg(self) -> str:
        boxes = [self._box(loop) for loop in sorted(self.boxes, key=lambda loop: len(self.layers[loop].loops))]
        parts = [*(frame for frame, _ in boxes), *map(self._edge, self.edges), *(title for _, title in boxes)]
        parts += map(self._node, self.layers)
        left, bottom = min(self.xs) - _MARGIN, self.tops[-1] + _HEIGHT + _STEM + 2 * _MARGIN
        parts += self._legend(left + _MARGIN, bottom)
        width, height = max(self.xs) + _MARGIN - left, bottom + 3 * _MARGIN
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:.0f} 0 {width:.0f} {height}" width="{width:.0f}" '
            f'height="{height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">'
        )
        paper = f'<rect x="{left:.0f}" width="{width:.0f}" height="{height}" fill="#ffffff"/>'
        return "\n".join([head, paper, *parts, "</svg>\n"])

    def _span(self, loop: str) -> tuple[int, int]:
        rows = [self.layout.rows[path] for path in self.boxes[loop]]
        return min(rows), max(rows)

    def _tops(self) -> Iterator[int]:
        borders = Counter(row for first, last in map(self._span, self.boxes) for row in (first, last + 1))
        top = _MARGIN
        for row in range(max(self.layout.rows.values()) + 1):
            top += borders[row] * _BOX_PADDING
            yield top
            top += _HEIGHT + _STEM + _BEND

    def _box(self, loop: str) -> tuple[str, str]:
        """The frame and its title. Edges are drawn between the two."""
        members, (first, last) = set(self.boxes[loop]), self._span(loop)
        depths = [len(self.layers[path].loops) for path in members]
        padding = _BOX_PADDING * (max(depths) - min(depths) + 1)
        xs = [self.layout.centres[path] + side * self.widths[path] / 2 for path in members for side in (-1, 1)]
        xs += [x for edge, route in self.layout.routes.items() if members.issuperset(edge) for x in route]
        title = f"loop {loop}"
        left, top = min(xs) - padding, self.tops[first] - padding
        right = max(max(xs) + padding, left + len(title) * _NAME_WIDTH + 20)
        self.xs += [left, right]
        height = self.tops[last] + _HEIGHT + _STEM + padding - _BOX_PADDING / 2 - top
        frame = _rect(left, top, right - left, height, f'fill="{_BOX_FILL}" stroke="{_BOX}" stroke-dasharray="7 4"')
        tab = _rect(left, top - 9, len(title) * _NAME_WIDTH + 16, 20, f'fill="{_BOX}"')
        return frame, tab + _text(left + 8, top + 5, title, 'font-size="13" font-weight="bold" fill="#ffffff"')

    def _edge(self, edge: Edge) -> str:
        rows, centres, previous = self.layout.rows, self.layout.centres, self.edges[edge]
        colour = _FEEDBACK if previous else _FAINT
        style = f'fill="none" stroke="{colour}" stroke-width="1.3"' + ' stroke-dasharray="5 3"' * previous
        upper, lower = sorted(edge, key=rows.__getitem__)
        if upper == lower:
            x, y = centres[upper] - self.widths[upper] / 2, self.tops[rows[upper]]
            self.xs.append(x - 20)
            way = f"M{x:.1f} {y + 28}h-10q-9 0 -9 -9t9 -9h4"
            return f'<path d="{way}" {style}/><path d="M{x:.1f} {y + 10}l-8 -4v8z" fill="{colour}"/>'
        route = self.layout.routes[edge]
        self.xs += route
        upwards = edge[0] == lower
        side = math.copysign(1, (route[0] if route else centres[lower]) - centres[upper])
        start = centres[upper] + upwards * side * (self.widths[upper] / 2 - 7)  # beside the shape's text
        end = self._port(lower, route[-1] if route else centres[upper])
        way = f"M{start:.1f} {self.tops[rows[upper]] + _HEIGHT}"
        for row, (x, next_x) in enumerate(itertools.pairwise([start, *route, end]), rows[upper]):
            y, next_y = self.tops[row] + _HEIGHT + _STEM, self.tops[row + 1] - 7
            way += f"V{y}C{x:.1f} {(y + next_y) / 2} {next_x:.1f} {(y + next_y) / 2} {next_x:.1f} {next_y}"
        tip = (start, self.tops[rows[upper]] + _HEIGHT, 8) if upwards else (end, self.tops[rows[lower]], -8)
        arrow = f'<path d="M{tip[0]:.1f} {tip[1]}l-4 {tip[2]}h8z" fill="{colour}"/>'
        return f'<path d="{way}v7" {style}/>{arrow}'

    def _port(self, path: str, towards: float) -> float:
        """Where an edge meets a node: nearer to the side that it comes from."""
        centre, reach = self.layout.centres[path], self.widths[path] / 2 - 12
        return centre + reach * (towards - centre) / (abs(towards - centre) + reach)

    def _node(self, path: str) -> str:
        layer, width = self.layers[path], self.widths[path]
        x, y = self.layout.centres[path], self.tops[self.layout.rows[path]]
        self.xs += [x - width / 2, x + width / 2]
        room = len(layer.shape) * _NOTE_WIDTH + 6
        paper = _BOX_FILL if layer.loops else "#ffffff"
        parts = [
            _rect(x - width / 2, y, width, _HEIGHT, _node_style(_FILLS[_kind(layer)], bold=layer.stepwise)),
            _text(x, y + 16, layer.name, f'font-size="13" font-weight="bold" fill="{_INK}"'),
            _text(x, y + 31, _note(layer), f'font-size="11" fill="{_FAINT}"'),
            _rect(x - room / 2, y + _HEIGHT + 8, room, 13, f'fill="{paper}"'),
            _text(x, y + _HEIGHT + 18, layer.shape, f'font-size="11" fill="{_INK}"'),
        ]
        return f'<g text-anchor="middle"><title>{xml_text(path)}</title>{"".join(parts)}</g>'

    def _legend(self, left: float, top: float) -> Iterator[str]:
        kinds = {_kind(layer) for layer in self.layers.values()} - {"layer"}
        fills = {kind: _node_style(fill, bold=False) for kind, fill in _FILLS.items() if kind in kinds}
        marks = {"runs step by step": _node_style("#ffffff", bold=True)} if self.boxes else {}
        if any(self.edges.values()):
            marks["from the step before"] = f'fill="none" stroke="{_FEEDBACK}" stroke-dasharray="5 3"'
        for line, styles in enumerate((fills, marks)):
            x, y = left, top + 20 * line
            for label, style in styles.items():
                yield _rect(x, y, 22, 13, style) + _text(x + 28, y + 10, label, f'font-size="11" fill="{_FAINT}"')
                x += 44 + len(label) * _NOTE_WIDTH
                self.xs.append(x - _MARGIN)


def _kind(layer: LayerSummary) -> str:
    if layer.is_data:
        return "data"
    return "layer with a loss" if layer.loss else "layer with parameters" if layer.parameters else "layer"


def _note(layer: LayerSummary) -> str:
    return ", ".join([layer.class_name, *([layer.loss] if layer.loss else [])])


def _width(layer: LayerSummary) -> float:
    return (
        max(len(printable(layer.name)) * _NAME_WIDTH, max(len(_note(layer)), len(layer.shape)) * _NOTE_WIDTH, 50) + 28
    )


def _node_style(fill: str, *, bold: bool) -> str:
    return f'fill="{fill}" ' + (f'stroke="{_BOX}" stroke-width="2.2"' if bold else 'stroke="#9aa5b1"')


def _rect(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="6" {style}/>'


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{xml_text(text)}</text>'
