"""Places the nodes of a directed graph in rows, so that edges are short and seldom cross. A function of plain data."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

Edge = tuple[str, str]
Group = tuple[str, ...]  # the boxes around a node, outermost first

_GAP = 26.0
_SWEEPS = 8
_STRAIGHTNESS = 4.0  # how much harder an edge that passes a row pulls than a node does


@dataclass(frozen=True)
class Layout:
    rows: Mapping[str, int]
    centres: Mapping[str, float]
    routes: Mapping[Edge, Sequence[float]]  # for each row between an edge's ends, from the upper: where it passes


def lay_out(widths: Mapping[str, float], groups: Mapping[str, Group], edges: Sequence[Edge]) -> Layout:
    """Of two connected nodes, the one that comes first in `widths` lies higher. A group has its rows to itself."""
    order = {node: i for i, node in enumerate(widths)}
    downwards = {edge: (min(edge, key=order.__getitem__), max(edge, key=order.__getitem__)) for edge in edges}
    rows = _rows(list(widths), groups, list(downwards.values()), depth=0)
    members: list[dict[Hashable, None]] = [{} for _ in range(max(rows.values(), default=-1) + 1)]
    for node in widths:
        members[rows[node]][node] = None
    above: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
    below: dict[Hashable, dict[Hashable, None]] = defaultdict(dict)
    passes: dict[Edge, list[Hashable]] = {}
    for edge, ends in downwards.items():
        upper, lower = sorted(ends, key=rows.__getitem__)
        # The edges that leave a node in one direction share their way.
        passes[edge] = [(edge[0], row) for row in range(rows[upper] + 1, rows[lower])]
        for row, point in enumerate(passes[edge], rows[upper] + 1):
            members[row][point] = None
        for first, second in itertools.pairwise([upper, *passes[edge], lower] if upper != lower else []):
            below[first][second] = above[second][first] = None
    ordered, sizes = _untangle([list(row) for row in members], above, below), dict[Hashable, float](widths.items())
    placed = _place(ordered, sizes, above, below)
    for _ in range(2):
        _straighten(passes.values(), ordered, sizes, placed)
    routes = {edge: [placed[point] for point in points] for edge, points in passes.items()}
    return Layout(rows, {node: placed[node] for node in widths}, routes)


def _rows(nodes: Sequence[str], groups: Mapping[str, Group], edges: Sequence[Edge], depth: int) -> dict[str, int]:
    """Each inner group counts as one item. An item lies below all that it reads, and one that reads none comes late."""
    item_of: dict[str, Hashable] = {n: groups[n][: depth + 1] if len(groups[n]) > depth else n for n in nodes}
    contents: dict[Hashable, list[str]] = defaultdict(list)
    for node in nodes:
        contents[item_of[node]].append(node)
    last = {item_of[node]: i for i, node in enumerate(nodes)}
    inner_edges: dict[Hashable, list[Edge]] = defaultdict(list)
    before: dict[Hashable, list[Hashable]] = defaultdict(list)
    after: dict[Hashable, list[Hashable]] = defaultdict(list)
    for edge in edges:
        first, second = sorted((item_of[node] for node in edge), key=last.__getitem__)
        if first == second:
            inner_edges[first].append(edge)
        else:
            before[second].append(first)
            after[first].append(second)

    rank: dict[Hashable, int] = {}
    for item in sorted(last, key=last.__getitem__):
        rank[item] = max((rank[other] + 1 for other in before[item]), default=0)
    for item in reversed(rank):
        if len(after[item]) >= max(len(before[item]), 1):
            rank[item] = min(rank[other] for other in after[item]) - 1

    rows: dict[str, int] = {}
    top = 0
    for _, same_rank in itertools.groupby(sorted(rank, key=rank.__getitem__), key=rank.__getitem__):
        items = list(same_rank)
        plain = [item for item in items if isinstance(item, str)]
        rows.update(dict.fromkeys(plain, top))
        top += bool(plain)
        for group in (item for item in items if not isinstance(item, str)):
            inner = _rows(contents[group], groups, inner_edges[group], depth + 1)
            rows.update((node, top + row) for node, row in inner.items())
            top += max(inner.values()) + 1
    return rows


Neighbours = Mapping[Hashable, Iterable[Hashable]]


def _untangle(rows: list[list[Hashable]], above: Neighbours, below: Neighbours) -> list[list[Hashable]]:
    """Sorts each row by where its neighbours are, downwards and upwards in turn. Keeps the order that crosses least."""
    place = {point: (i + 0.5) / len(row) for row in rows for i, point in enumerate(row)}
    attempts = []
    for sweep in range(_SWEEPS):
        neighbours = below if sweep % 2 else above
        for row in rows[:: -1 if sweep % 2 else 1]:
            row.sort(key=lambda point: fmean([place[other] for other in neighbours[point]] or [place[point]]))
            place.update((point, (i + 0.5) / len(row)) for i, point in enumerate(row))
        ends = ([place[end] for point in row for end in sorted(below[point], key=place.__getitem__)] for row in rows)
        crossings = sum(a > b for row in ends for a, b in itertools.combinations(row, 2))
        attempts.append((crossings, [row.copy() for row in rows]))
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _place(
    rows: Sequence[Sequence[Hashable]], widths: Mapping[Hashable, float], above: Neighbours, below: Neighbours
) -> dict[Hashable, float]:
    centres = {point: 0.0 for row in rows for point in row}
    for sweep in range(4 * _SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            wishes, weights = [], []
            for point in row:
                pulls = {
                    other: 1.0 if point in widths or other in widths else _STRAIGHTNESS
                    for other in (*above[point], *below[point])
                } or {point: 1.0}
                weights.append(sum(pulls.values()))
                wishes.append(sum(centres[other] * pull for other, pull in pulls.items()) / weights[-1])
            centres.update(zip(row, _spread(wishes, weights, [widths.get(point, 0) for point in row]), strict=True))
    return centres


def _spread(wishes: Sequence[float], weights: Sequence[float], widths: Sequence[float]) -> list[float]:
    """The centres nearest to the wishes that keep the order and leave gaps. Neighbours that collide move as one."""
    steps = ((left + right) / 2 + _GAP for left, right in itertools.pairwise(widths))
    offsets = list(itertools.accumulate(steps, initial=0.0))
    blocks: list[tuple[float, float, int]] = []  # origin, weight, number of members
    for wish, weight, offset in zip(wishes, weights, offsets, strict=True):
        origin, count = wish - offset, 1
        while blocks and blocks[-1][0] > origin:
            other_origin, other_weight, other_count = blocks.pop()
            origin = (origin * weight + other_origin * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        blocks.append((origin, weight, count))
    origins = [origin for origin, _, count in blocks for _ in range(count)]
    return [origin + offset for origin, offset in zip(origins, offsets, strict=True)]


def _straighten(
    ways: Iterable[Sequence[Hashable]],
    rows: Sequence[Sequence[Hashable]],
    widths: Mapping[Hashable, float],
    centres: dict[Hashable, float],
) -> None:
    """Makes each way vertical for as many rows as its neighbours leave room."""
    left_of = {right: left for row in rows for left, right in itertools.pairwise(row)}
    right_of = {left: right for right, left in left_of.items()}

    def limit(neighbour: Hashable | None, side: int) -> float:
        return (
            side * math.inf if neighbour is None else centres[neighbour] - side * (widths.get(neighbour, 0) + _GAP) / 2
        )

    for way in sorted(ways, key=len):
        run: list[Hashable] = []
        low, high = -math.inf, math.inf
        for point in (*way, None):
            least, most = limit(left_of.get(point), -1), limit(right_of.get(point), 1)
            if run and (point is None or least > high or most < low):
                centres.update(dict.fromkeys(run, min(max(fmean(map(centres.__getitem__, run)), low), high)))
                run, low, high = [], -math.inf, math.inf
            run.append(point)
            low, high = max(low, least), min(high, most)
