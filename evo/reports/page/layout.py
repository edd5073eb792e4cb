"""Place a small graph's nodes in their rows, and route its edges between them."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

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
