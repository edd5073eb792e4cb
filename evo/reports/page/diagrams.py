"""Architectures and ancestries as drawings, and architectures as traits to compare."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any

from evaluators.architectures import (
    NOTATIONS,
    Architecture,
    darts,
    dense,
    mobile,
    nb101,
    nb201,
    transnas_macro,
    transnas_micro,
)
from evo.core.candidate import Candidate
from evo.reports.record import Record
from evo.reports.wording import one_line
from evo.spaces import ARCH
from evo.spaces.genes.geneset import item_name

ROW_HEIGHT, BOX_HEIGHT = 52, 24
LETTER_WIDTH, PADDING, GAP = 7, 16, 12
SWEEPS = 4


@dataclass(frozen=True)
class Node:
    label: str
    kind: str
    """Its CSS class."""
    row: int
    tip: str = ""
    candidate: int | None = None
    """The one that a click on it looks up."""


@dataclass(frozen=True)
class Diagram:
    title: str
    nodes: dict[int, Node]
    edges: list[tuple[int, int]]
    """Each leads to a later row."""


@dataclass(eq=False)
class Box:
    """A node, or else the place where an edge passes through a row."""

    node: Node | None
    x: float = 0.0
    """Of its centre. 0 is the middle of the drawing."""
    top: float = 0.0
    neighbours: list["Box"] = field(default_factory=list)
    height = BOX_HEIGHT

    @property
    def width(self) -> int:
        return LETTER_WIDTH * len(self.node.label) + PADDING if self.node else 0


@dataclass(frozen=True)
class Drawing:
    title: str
    width: float
    height: float
    boxes: list[Box]
    paths: list[str]
    """SVG path data."""


def arrange(diagram: Diagram) -> Drawing:
    boxes = {id_: Box(node) for id_, node in diagram.nodes.items()}
    rows: dict[int, list[Box]] = defaultdict(list)
    for id_, node in diagram.nodes.items():
        rows[node.row].append(boxes[id_])
    routes = []
    for source, target in diagram.edges:
        route = [boxes[source]]
        for row in range(diagram.nodes[source].row + 1, diagram.nodes[target].row):
            route.append(Box(None))
            rows[row].append(route[-1])
        routes.append([*route, boxes[target]])
    for above, below in (pair for route in routes for pair in pairwise(route)):
        above.neighbours.append(below)
        below.neighbours.append(above)
    ordered = [rows[row] for row in sorted(rows)]
    _place(ordered)
    width, height = max(map(_width, ordered)), ordered[-1][0].top + BOX_HEIGHT
    return Drawing(diagram.title, width, height, list(boxes.values()), list(map(_path, routes)))


def _place(rows: list[list[Box]]) -> None:
    """Sorting each row by where its neighbours are undoes most crossings."""
    for level, row in enumerate(rows):
        for box in row:
            box.top = level * ROW_HEIGHT
    for row in rows * SWEEPS:
        row.sort(key=lambda box: fmean([other.x for other in box.neighbours] or [0]))
        left = -_width(row) / 2
        for box in row:
            box.x = left + (box.width + GAP) / 2
            left += box.width + GAP


def _width(row: list[Box]) -> int:
    return sum(box.width + GAP for box in row)


def _path(route: list[Box]) -> str:
    path = f"M{route[0].x:g},{route[0].top + BOX_HEIGHT:g}"
    for above, below in pairwise(route):
        middle = (above.top + BOX_HEIGHT + below.top) / 2
        path += f"V{above.top + BOX_HEIGHT:g}"
        path += f"C{above.x:g},{middle:g} {below.x:g},{middle:g} {below.x:g},{below.top:g}"
    return path


MOST_ANCESTORS = 12

_SHORTER = {"nor_": "", "_connect": "", "-bn-relu": "", "_": " "}
_MODULES = {1: "plain", 2: "channels ×2", 3: "stride 2", 4: "stride 2, channels ×2"}

Wire = tuple[int, int, str]
"""From one state to another, through an operation."""


def architecture_diagrams(record: Record, candidate: Candidate) -> list[Diagram]:
    match _architecture(record, candidate):
        case nb201.Cell(operations) | transnas_micro.Cell(operations):
            return [_dense_cell(operations)]
        case nb101.Cell() as cell:
            return [_nb101_cell(cell)]
        case darts.Network(depth, normal, reduction):
            return [
                _darts_cell(f"Normal cell, {depth - 2} of {depth}", normal),
                _darts_cell(f"Reduction cell, 2 of {depth}", reduction),
            ]
        case transnas_macro.Network(modules):
            return [_macro_network(modules)]
        case mobile.Network() as network:
            return [_mobile_network(network)]
    return []


def traits(record: Record, candidate: Candidate) -> dict[str, Any]:
    """The candidate's genes, with its architecture taken apart."""
    own = {name: v for name, v in candidate.config.items() if name != ARCH or not record.space}
    for name, gene in record.settings.config.space.get("genes", {}).items():
        if gene.get("repeat") is not None:
            own |= {item_name(name, at): item for at, item in enumerate(own.pop(name, ()))}
    match _architecture(record, candidate):
        case nb201.Cell(operations) | transnas_micro.Cell(operations):
            edges = zip(dense.EDGES, operations, strict=True)
            return {f"edge {u}→{v}": operation for (u, v), operation in edges} | own
        case nb101.Cell(operations, links):
            return {"edges": len(links)} | _counts("", operations, nb101.OPERATIONS) | own
        case darts.Network(depth, normal, reduction):
            for role, cell in (("normal ", normal), ("reduction ", reduction)):
                used = [operation for *_, operation in _darts_wires(cell)]
                own |= _counts(role, used, darts.OPERATIONS)
            return {"cells": depth} | own
        case transnas_macro.Network(modules):
            return {f"module {n}": _MODULES[kind] for n, kind in enumerate(modules, 1)} | own
        case mobile.Network(width, stride, stages):
            parts = {"stages": len(stages), "stem width": width, "stem stride": stride}
            for n, stage in enumerate(stages, 1):
                parts |= {f"stage {n} {name}": value for name, value in stage._asdict().items()}
            return parts | own
    return own


def ancestry(record: Record, candidate: Candidate) -> Diagram:
    """The nearest ancestors, each above its children."""
    family = [candidate]
    for member in family:
        parents = [record.history.candidates[parent] for parent in dict.fromkeys(member.parents)]
        family += [p for p in parents if p not in family][: MOST_ANCESTORS + 1 - len(family)]
    edges = [(p.id, child.id) for child in family for p in family if p.id in child.parents]
    rows = dict.fromkeys((member.id for member in family), 0)
    for parent, child in sorted(edges, reverse=True):  # a child is younger than its parents
        rows[parent] = min(rows[parent], rows[child] - 1)
    nodes = {
        member.id: Node(
            f"#{member.id}" + ("" if member.value is None else f" · {member.value:.4g}"),
            "best" if member is candidate else member.state,
            rows[member.id],
            tip=f"At epoch {member.epoch}: {one_line(member.key)}",
            candidate=member.id,
        )
        for member in family
    }
    return Diagram("Ancestry", nodes, edges)


def _architecture(record: Record, candidate: Candidate) -> Architecture | None:
    return NOTATIONS[record.space](candidate.config[ARCH]) if record.space else None


def _counts(prefix: str, used: Iterable[str], known: Sequence[str]) -> dict[str, int]:
    counts = Counter(used)
    return {f"{prefix}{operation} count": counts[operation] for operation in known}


def _operation(name: str, row: int) -> Node:
    label = name
    for long, short in _SHORTER.items():
        label = label.replace(long, short)
    kind = next((kind for kind in ("conv", "pool", "skip") if kind in name), "end")
    return Node(label, kind, row, tip=name)


def _wired(title: str, states: dict[int, Node], wires: Sequence[Wire]) -> Diagram:
    """Each operation becomes a node, just above the state that it feeds."""
    nodes, edges = dict(states), []
    for id_, (source, target, operation) in enumerate(wires, start=max(states) + 1):
        nodes[id_] = _operation(operation, states[target].row - 1)
        edges += [(source, id_), (id_, target)]
    return Diagram(title, nodes, edges)


def _dense_cell(operations: Sequence[str]) -> Diagram:
    edges = zip(dense.EDGES, operations, strict=True)
    wires = [(u, v, operation) for (u, v), operation in edges if operation != dense.NONE]
    used = sorted({0, dense.OUTPUT, *(state for u, v, _ in wires for state in (u, v))})
    names = {0: "input", dense.OUTPUT: "output"}
    states = {s: Node(names.get(s, f"sum {s}"), "end", 2 * row) for row, s in enumerate(used)}
    return _wired("Cell", states, wires)


def _darts_wires(cell: darts.Cell) -> list[Wire]:
    inputs = zip(darts.STATES, cell.states, strict=True)
    return [(source, state, operation) for state, pair in inputs for operation, source in pair]


def _darts_cell(title: str, cell: darts.Cell) -> Diagram:
    states = {0: Node("cell k−2", "end", 0), 1: Node("cell k−1", "end", 0)}
    states |= {state: Node(f"sum {state}", "end", 2 * state - 2) for state in darts.STATES}
    return _wired(f"{title}. Its output joins the four sums.", states, _darts_wires(cell))


def _nb101_cell(cell: nb101.Cell) -> Diagram:
    nodes: dict[int, Node] = {}
    for node, operation in enumerate(cell.operations):
        row = max((nodes[parent].row + 1 for parent in cell.parents(node)), default=0)
        nodes[node] = _operation(operation, row)
    return Diagram("Cell", nodes, list(cell.edges))


def _macro_network(modules: Sequence[int]) -> Diagram:
    steps = [(_MODULES[m], "pool" if transnas_macro.downsamples(m) else "conv") for m in modules]
    return _sequence("stem", steps)


def _mobile_network(network: mobile.Network) -> Diagram:
    steps = [
        (
            f"{s.depth} × {'fused' if s.fused else 'depthwise'} {s.width}, "
            f"expansion {s.expansion}, kernel {s.kernel}, "
            f"{mobile.DOWNSAMPLINGS[s.pools]} {s.stride}",
            "pool" if s.stride > 1 else "conv",
        )
        for s in network.stages
    ]
    return _sequence(f"stem {network.stem_width}, stride {network.stem_stride}", steps)


def _sequence(stem: str, middle: Sequence[tuple[str, str]]) -> Diagram:
    steps = [(stem, "end"), *middle, ("head", "end")]
    nodes = {row: Node(label, kind, row) for row, (label, kind) in enumerate(steps)}
    return Diagram("Network", nodes, [(row - 1, row) for row in nodes if row])
