"""Count what each cut must do, and learn from a few timings how long each kind of work takes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
from scipy.optimize import least_squares
from torch import Tensor

from evaluators.architectures.cut import LATENCY, PARAMS, Cost, Cut, CutTable, Part
from evaluators.shrinking.anatomy import Anatomy, folded
from evaluators.shrinking.cutting import numbers_of, pieces_of
from evaluators.shrinking.dependencies import SHAPED, Axis, is_layer
from evaluators.shrinking.graph import Graph, Step, function_of
from evaluators.shrinking.resizing import Shapes, shapes_of
from evaluators.shrinking.signature import LABELS
from evaluators.shrinking.tracing import ATTENTION

_USUAL_MICROSECONDS = {
    "steps": 3.0,
    "convolutions": 20.0,
    "dense products": 2e-5,
    "convolved products": 2e-5,
    "grouped products": 3e-4,
    "weights": 1.5e-4,
    "values": 5e-4,
}
"""Each kind of work takes about this long on a CPU's core. Timings overrule these guesses."""
_KINDS = [*_USUAL_MICROSECONDS, PARAMS]
_TIMING_ERROR, _DOUBT_OF_A_GUESS = 0.04, 1.0
_INT8_SAVES_IN = ("dense products", "convolved products", "weights")

Term = tuple[int, int, int]


class CostModel:
    def __init__(
        self, anatomy: Anatomy, parts: list[Part], sample: Mapping[str, Tensor], int8: bool
    ) -> None:
        """Count the work on a sample of the shape that is to be timed."""
        self._anatomy, self.parts, pieces = anatomy, parts, pieces_of(anatomy)
        self._blocks = numbers_of(anatomy.blocks, pieces)
        self._part_of = np.full(anatomy.dependencies.count, -1)
        for at, group in zip(numbers_of(anatomy.groups, pieces), anatomy.groups, strict=True):
            self._part_of[group.units] = at
        counts = {size: self._counts(graph, sample) for size, (graph, _) in anatomy.sizes.items()}
        self._terms = list(dict.fromkeys(term for found in counts.values() for term in found))
        self._work = {size: np.array([c[t] for t in self._terms]) for size, c in counts.items()}
        self._variants = [(size, flag) for flag in {False, int8} for size in anatomy.sizes]
        self._timings: dict[Cut, float] = {}

    def learn(self, cut: Cut, milliseconds: float) -> None:
        self._timings[cut] = milliseconds

    def table(self, limits: Mapping[str, float | None]) -> CutTable:
        """Return the table by all that has been learnt so far."""
        paces = self._paces()
        factors = {
            LATENCY: [self._work[size][:, :-1] @ paces[int(flag)] for size, flag in self._variants],
            PARAMS: [self._work[size][:, -1] for size, _ in self._variants],
        }
        return self._table(
            {n: Cost(factors=np.array(f).tolist(), limit=limits.get(n)) for n, f in factors.items()}
        )

    def _table(self, costs: dict[str, Cost]) -> CutTable:
        return CutTable(parts=self.parts, variants=self._variants, terms=self._terms, costs=costs)

    def _paces(self) -> np.ndarray:
        """Return the milliseconds that each kind of work takes, in float32 and in int8."""
        usual, table = np.array([*_USUAL_MICROSECONDS.values()]) / 1000, self._table({})
        halved = np.where([kind in _INT8_SAVES_IN for kind in _USUAL_MICROSECONDS], 0.5, 1)
        work = [table.term_values(cut) @ self._work[cut.size][:, :-1] for cut in self._timings]

        def paces(logs: np.ndarray) -> np.ndarray:
            """The first number scales every guess, and the others one each."""
            own, in_int8 = np.exp(logs[1:]).reshape(2, -1)
            return np.asarray(np.exp(logs[0]) * usual * own * [np.ones_like(own), halved * in_int8])

        def misfits(logs: np.ndarray) -> np.ndarray:
            timed = zip(work, self._timings.items(), strict=True)
            errors = [np.log(w @ paces(logs)[int(cut.int8)] / ms) for w, (cut, ms) in timed]
            every = np.r_[
                np.divide(errors, _TIMING_ERROR), logs[1:] / _DOUBT_OF_A_GUESS, logs[0] / 10
            ]
            return np.asarray(every)

        return paces(least_squares(misfits, np.zeros(1 + 2 * len(usual))).x)

    def _counts(self, graph: Graph, sample: Mapping[str, Tensor]) -> dict[Term, np.ndarray]:
        graph, anatomy, axes = folded(graph), self._anatomy, self._anatomy.dependencies.axes
        counts = defaultdict[Term, np.ndarray](lambda: np.zeros(len(_KINDS)))
        shapes = shapes_of(graph.values({column: sample[column] for column in graph.inputs}))
        unlabelled = [name for name in graph.outputs if LABELS not in graph.needed_for([name])]
        needed = graph.needed_for(unlabelled or graph.outputs)

        def add(block: int | None, kind: str, amount: float, among: Sequence[Axis]) -> None:
            first, second = [*map(self._shares, among), {-1: 1.0}, {-1: 1.0}][:2]
            for (a, x), (b, y) in product(first.items(), second.items()):
                term = (-1 if block is None else self._blocks[block], *sorted((a, b)))
                counts[term][_KINDS.index(kind)] += amount * x * y  # type: ignore[index]

        for step in graph.steps:
            for kind, amount, name in _work_of(step, graph, shapes) if step.name in needed else ():
                add(anatomy.block_around([step.name]), kind, amount, axes.get(name, ()))
        for name in sorted(graph.parameters):
            users = [step.name for step in graph.users[name]]
            add(
                anatomy.block_around(users), PARAMS, graph.tensors[name].numel(), axes.get(name, ())
            )
        for number, block in enumerate(anatomy.blocks):
            # A block that goes leaves a constant, which it lacks while it stays.
            channels, among = anatomy.shapes[block.branch][block.dim], axes.get(block.branch, ())
            add(anatomy.block_around(block.steps, but=block), PARAMS, channels, among)
            add(number, PARAMS, -channels, among)
        return counts

    def _shares(self, axis: Axis) -> dict[int, float]:
        parts, places = np.unique(self._part_of[axis.units], return_counts=True)
        return dict(zip(parts.tolist(), (places / len(axis.units)).tolist(), strict=True))


def _work_of(step: Step, graph: Graph, shapes: Shapes) -> Iterator[tuple[str, float, str]]:
    """Yield each kind of work, its amount, and the tensor with whose size it shrinks."""
    yield "steps", 1, ""
    values = float(np.prod(shapes.get(step.name, (0,))))
    if not (getattr(function_of(step.op), "is_view", False) or step.kind in SHAPED):
        yield "values", values, step.name
    if is_layer(step, graph):
        weight = graph.tensors[name := step.args["weight"].name]
        places = float(np.prod(shapes[step.source if "transpose" in step.kind else step.name]))
        kind = "grouped" if step.args.get("groups", 1) > 1 else "convolved"
        yield (
            f"{'dense' if step.kind == 'linear' else kind} products",
            places * weight[0].numel(),
            name,
        )
        yield "weights", weight.numel(), name
        if step.kind != "linear":
            yield "convolutions", 1, ""
            yield "values", float(np.prod(shapes[step.source])), step.source
    elif step.kind == ATTENTION:
        yield "steps", 3, ""
        yield "convolved products", 2 * values * shapes[step.args["key"].name][-2], step.name
    elif step.kind in ("matmul", "bmm"):
        yield "convolved products", values * shapes[step.source][-1], step.name
