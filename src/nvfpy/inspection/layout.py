"""Places the boxes of an acyclic graph in layers, top to bottom, with its unconnected parts side by side."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import networkx as nx

BOX_WIDTH, BOX_HEIGHT = 168, 38
_LANE_WIDTH = 4  # An edge that passes through a layer.
_GAP, _LAYER_HEIGHT, _MARGIN = 16, 60, 16
_ROW_WIDTH = 900  # Parts wrap to a new row past this.
_MAX_ROUTED = 24  # Layers. A longer edge is drawn straight, so that the work stays linear.
_SWEEPS = 4

Point = tuple[float, float]
Edge = tuple[int, int]
Slot = int | tuple[int, int]  # A box, or the lane that a box's edges share in a layer.


class Layout(NamedTuple):
    centres: dict[int, Point]
    routes: dict[Edge, list[Point]]  # The centres of the lanes that each edge passes through.
    width: float
    height: float


def lay_out(count: int, edges: Sequence[Edge]) -> Layout:
    """Boxes are numbered so that each edge leads to a greater number."""
    graph = nx.DiGraph(edges)
    graph.add_nodes_from(range(count))
    centres: dict[int, Point] = {}
    routes: dict[Edge, list[Point]] = {}
    x = y = right = bottom = float(_MARGIN)
    for boxes in sorted(map(sorted, nx.weakly_connected_components(graph))):
        part = _lay_out_part(graph, boxes)
        if x > _MARGIN and x + part.width > _ROW_WIDTH:
            x, y = _MARGIN, bottom + 2 * _GAP
        centres.update({box: (x + dx, y + dy) for box, (dx, dy) in part.centres.items()})
        routes.update({edge: [(x + dx, y + dy) for dx, dy in route] for edge, route in part.routes.items()})
        right, bottom = max(right, x + part.width), max(bottom, y + part.height)
        x += part.width + 2 * _GAP
    return Layout(centres, routes, right + _MARGIN, bottom + _MARGIN)


def _depths(graph: nx.DiGraph, boxes: list[int]) -> dict[int, int]:
    """Each box goes as far down as its users allow, so that arguments sit just above their first use."""
    depth: dict[int, int] = {}
    for box in boxes:
        depth[box] = max((depth[above] + 1 for above in graph.pred[box]), default=0)
    for box in reversed(boxes):
        depth[box] = min((depth[below] - 1 for below in graph.succ[box]), default=depth[box])
    return depth


def _lay_out_part(graph: nx.DiGraph, boxes: list[int]) -> Layout:
    depth = _depths(graph, boxes)
    layers: list[list[Slot]] = [[] for _ in range(max(depth.values()) + 1)]
    links, lanes = nx.DiGraph(), {}
    links.add_nodes_from(boxes)
    for box in boxes:
        layers[depth[box]].append(box)
        for below in graph.succ[box]:
            crossed = range(depth[box] + 1, depth[below])
            lanes[box, below] = [(box, level) for level in crossed] if len(crossed) <= _MAX_ROUTED else []
            for lane in lanes[box, below]:
                layers[lane[1]] += [lane] * (lane not in links)
            nx.add_path(links, [box, *lanes[box, below], below])

    x: dict[Slot, float] = {}
    for layer in layers:
        _spread(layer, dict.fromkeys(layer, 0.0), x)
    for _ in range(_SWEEPS):
        for neighbours, ordered in ((links.succ, layers[::-1]), (links.pred, layers)):
            for layer in ordered:
                _spread(layer, {slot: fmean([x[other] for other in neighbours[slot] or [slot]]) for slot in layer}, x)

    left = min(centre - _width(slot) / 2 for slot, centre in x.items())
    right = max(centre + _width(slot) / 2 for slot, centre in x.items())

    def point(slot: Slot, level: int) -> Point:
        return x[slot] - left, level * _LAYER_HEIGHT + BOX_HEIGHT / 2

    return Layout(
        {box: point(box, depth[box]) for box in boxes},
        {edge: [point(lane, lane[1]) for lane in route] for edge, route in lanes.items()},
        right - left,
        (len(layers) - 1) * _LAYER_HEIGHT + BOX_HEIGHT,
    )


def _width(slot: Slot) -> int:
    return BOX_WIDTH if isinstance(slot, int) else _LANE_WIDTH


def _spread(layer: list[Slot], wanted: dict[Slot, float], x: dict[Slot, float]) -> None:
    """Put slots as near to where they are `wanted` as they can be without overlapping.

    Neighbours that would overlap form a run, which sits at the mean of their wishes.
    """
    layer.sort(key=wanted.__getitem__)
    packed, end = [], 0.0
    runs: list[tuple[float, int]] = []  # The sum of the shifts from `packed` that its slots want, and their number.
    for slot in layer:
        packed.append(end + _width(slot) / 2)
        end += _width(slot) + _GAP
        total, size = wanted[slot] - packed[-1], 1
        while runs and runs[-1][0] / runs[-1][1] > total / size:
            more, others = runs.pop()
            total, size = total + more, size + others
        runs.append((total, size))
    shifts = [total / size for total, size in runs for _ in range(size)]
    x.update({slot: place + shift for slot, place, shift in zip(layer, packed, shifts)})
