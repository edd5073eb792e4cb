"""The separable form of HOTNN: features whose L1 distance stands in for the transport.

Between cells it is ε × the tree-Wasserstein distance of the operations, plus (1 − ε) × the mean of
the one-dimensional Wasserstein distances of the position numbers. Between chains, cells at equal
relative positions are compared. Being an L1 distance, it makes exp(−d/l) positive semidefinite.

Every part but the tree is the L1 distance of two step functions on [0, 1] (quantile functions, or
the chains themselves), so its features are their integrals between common cuts.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from fidelity.hotnn.graphs import POSITION_DIVISOR, Block, CellSequence, Graph, Operation, Weights

_MAX_PIECES = 128


class _Pieces:
    """This is a partition of [0, 1] for step functions with any of `counts` equal steps.

    It is exact if that takes at most `limit` pieces. Otherwise there are `limit` equal pieces,
    and distances can only come out smaller.
    """

    def __init__(self, counts: Sequence[int], limit: int = _MAX_PIECES) -> None:
        exact = sorted({Fraction(step, count) for count in counts for step in range(count + 1)})
        cuts = np.array(exact, float) if len(exact) <= limit + 1 else np.linspace(0, 1, limit + 1)
        self.count = max(len(cuts) - 1, 0)
        self._overlaps = {
            count: np.diff(np.clip(cuts[:, None] * count - np.arange(count), 0, 1), axis=0) / count
            for count in counts
        }

    def integrals(self, steps: np.ndarray) -> np.ndarray:
        """Integrate each column of `steps` over each piece, piece by piece."""
        integrals: np.ndarray = self._overlaps[len(steps)] @ steps
        return integrals.ravel()


class Layout:
    """These are the fixed columns that describe every network of one space.

    A space of graphs gives its `operations`, its number of `inputs` and the possible `sizes` of a
    cell in nodes; a space of blocks gives its number of `traits`. Chains have one of `depths` as
    their length, and are compared in at most `segments` stretches.
    """

    def __init__(
        self,
        *,
        operations: Sequence[Operation] = (),
        inputs: int = 1,
        sizes: Sequence[int] = (),
        traits: int = 0,
        depths: Sequence[int] = (1,),
        segments: int = _MAX_PIECES,
    ) -> None:
        branches = list(dict.fromkeys(edge for op in operations for edge in op.branches()))
        self._paths = {
            op: np.array([op.branches().get(edge, 0.0) for edge in branches]) for op in operations
        }
        self._quantiles = _Pieces(sizes)
        self._segments = _Pieces(depths, segments)
        self._places = _Pieces(depths)
        self._cell_widths = (len(branches), self._quantiles.count * 3 * (inputs + 1), traits)
        self.width = sum(self._cell_widths) * self._segments.count + self._places.count

    def features(self, chain: CellSequence) -> np.ndarray:
        """Return one network's row, which `scale` has yet to weigh."""
        distinct = {cell: self._cell_features(cell) for cell in dict.fromkeys(chain)}
        content = self._segments.integrals(np.array([distinct[cell] for cell in chain]))
        places = self._places.integrals(np.arange(1, len(chain) + 1) / len(chain))
        return np.concatenate([content, places])

    def scale(self, weights: Weights) -> np.ndarray:
        """Return what to multiply the columns by. λ has no part in this form."""
        cell = np.repeat([weights.epsilon, 1 - weights.epsilon, 1], self._cell_widths)
        content = (1 - weights.eta) * np.tile(cell, self._segments.count)
        return np.concatenate([content, np.full(self._places.count, weights.eta)])

    def _cell_features(self, cell: Graph | Block) -> np.ndarray:
        if isinstance(cell, Block):
            return np.array([trait / len(cell.traits) for trait in cell.traits])
        tree = np.array([self._paths[op] for op in sorted(cell.operations)]).sum(axis=0)
        quantiles = self._quantiles.integrals(np.sort(np.array(cell.positions), axis=0))
        return np.concatenate([tree / len(cell.operations), quantiles / POSITION_DIVISOR])
