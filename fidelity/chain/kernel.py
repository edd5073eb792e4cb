"""How alike two candidates are, by the weighted distances of their genes, proxies and graphs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist


@dataclass(frozen=True)
class Points:
    """Candidates, one a row, scaled so that random pairs are about 1 apart."""

    columns: np.ndarray
    """Genes and proxies. Each column counts by its squared difference, with its own weight."""
    graph: np.ndarray
    """Features whose L1 distance is the separable HOTNN. They share one weight."""

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.columns[rows], self.graph[rows])

    def __add__(self, others: "Points") -> "Points":
        return Points(
            np.vstack([self.columns, others.columns]), np.vstack([self.graph, others.graph])
        )

    def graph_distances(self, others: "Points") -> np.ndarray:
        distances: np.ndarray = cdist(self.graph, others.graph, "cityblock")
        return distances


@dataclass(frozen=True)
class Kernel:
    """The covariance `signal / (1 + distance)`, which is smooth yet mixes every length scale."""

    logs: np.ndarray
    """Logarithms of each column's weight, the graph's weight, the signal and the noise."""

    @property
    def signal(self) -> float:
        return float(np.exp(self.logs[-2]))

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[-1]))

    def suits(self, points: Points) -> bool:
        return bool(len(self.logs) == points.columns.shape[1] + 3)

    def __call__(self, first: Points, second: Points) -> np.ndarray:
        return np.asarray(self.signal * self.likeness(first, second, first.graph_distances(second)))

    def likeness(self, first: Points, second: Points, graph_distances: np.ndarray) -> np.ndarray:
        scales = np.exp(self.logs[:-3] / 2)
        a, b = first.columns * scales, second.columns * scales
        total = a @ (-2 * b.T)
        total += np.einsum("ij,ij->i", a, a)[:, None]
        total += np.einsum("ij,ij->i", b, b)
        total += np.exp(self.logs[-3]) * graph_distances
        likeness: np.ndarray = 1 / (1 + total)
        return likeness
