"""One Gaussian process a rung, each around a trend in the rung below.

Cheap runs teach the first link the shape of the space. The few long runs teach the later links
where cheap runs mislead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fidelity.chain import priors
from fidelity.chain.kernel import Kernel, Points
from fidelity.chain.regression import Belief, Regression, Sample, plain_kernel, tune
from fidelity.chain.scale import Scale
from fidelity.scores import normal_scores


@dataclass(frozen=True)
class Rows:
    """What is known of some candidates. NaN is unknown, and higher values are better."""

    points: Points
    proxies: np.ndarray
    """Normal scores: a row a candidate, a column a proxy."""
    values: np.ndarray
    """A row a candidate, a column a rung."""
    curves: np.ndarray
    """Features of the curves up to each rung, by candidate, rung and feature."""
    centrality: np.ndarray
    """How near its ordered genes lie to the middle of their ranges, as a standard score."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        arrays = self.proxies, self.values, self.curves, self.centrality
        return type(self)(self.points[rows], *(array[rows] for array in arrays))

    def __add__(self, others: "Rows") -> "Rows":
        return Rows(
            self.points + others.points,
            np.concatenate([self.proxies, others.proxies]),
            np.concatenate([self.values, others.values]),
            np.concatenate([self.curves, others.curves]),
            np.concatenate([self.centrality, others.centrality]),
        )


@dataclass(frozen=True)
class Outlook:
    """Expected scores at one rung, and their variances."""

    means: np.ndarray
    variances: np.ndarray


class Link:
    """Predicts one rung's score from the score below, the curve so far and the candidate itself."""

    def __init__(
        self, rung: int, rows: Rows, below: np.ndarray, kernel: Kernel, retune: bool
    ) -> None:
        self.rung = rung
        self._adviser: tuple[Callable[[Points], np.ndarray], float] | None = None
        self.scale = Scale(rows.values[:, rung])
        self._proxies = rows.proxies.shape[1]
        self._centre = below.mean()
        # Imagined rows keep the spread sane while those who came this far are few and alike.
        self._spread = np.sqrt(below.var() + priors.UNEXPLAINED)
        self._curves = self._curves_below(rows)
        shapes = normal_scores(self._curves)
        standard = self._standard(below)
        self._overlap = standard @ shapes / (standard @ standard + 1)
        sample = Sample(
            rows.points,
            self.trend(rows, below),
            self.scale.scores(rows.values[:, rung]),
            self._belief(rows),
        )
        self.regression = Regression(sample, tune(sample, kernel) if retune else kernel)

    @property
    def gain(self) -> float:
        """How far this rung's score moves with the one below."""
        return float(self.regression.coefficients[1] / self._spread)

    @property
    def trust(self) -> np.ndarray:
        """How far this rung's score moves with each proxy's, by the results alone.

        The faith that every proxy starts with is left out, or a useless one would seem trusted.
        """
        proxies = slice(2, 2 + self._proxies)
        expected = self.regression.sample.belief.means.copy()
        expected[proxies] = 0
        return self.regression.coefficients_given(expected)[proxies]

    def trend(self, rows: Rows, below: np.ndarray) -> np.ndarray:
        """A constant, the score below, the proxies, what the curves add to it, and centrality."""
        standard = self._standard(below)
        curves = self._curves_below(rows)
        shapes = np.zeros(curves.shape)
        if np.isfinite(curves).any():
            scores = normal_scores(curves, self._curves, missing=np.nan)
            usual = np.outer(np.clip(standard, -2, 2), self._overlap)
            shapes = np.nan_to_num(scores - usual)
        return np.column_stack(
            [np.ones(len(below)), standard, rows.proxies, shapes, rows.centrality]
        )

    def consult(self, adviser: Callable[[Points], np.ndarray], weight: float) -> None:
        """From now on, blend in another model's predictions of this rung's values."""
        self._adviser = adviser, weight

    def climb(self, rows: Rows, below: Outlook) -> Outlook:
        means = self.scale.scores(rows.values[:, self.rung])
        variances = np.zeros(len(means))
        if (unknown := np.isnan(means)).any():
            rest = rows[unknown]
            means[unknown], own = self.regression.predict(
                rest.points, self.trend(rest, below.means[unknown])
            )
            if self._adviser:
                adviser, weight = self._adviser
                means[unknown] += weight * (
                    self.scale.scores(adviser(rest.points)) - means[unknown]
                )
            inherited = self.gain**2 * below.variances[unknown]
            variances[unknown] = own + self.regression.kernel.noise + inherited
        return Outlook(means, variances)

    def _standard(self, below: np.ndarray) -> np.ndarray:
        return np.asarray((below - self._centre) / self._spread)

    def _curves_below(self, rows: Rows) -> np.ndarray:
        return rows.curves[:, self.rung - 1] if self.rung else rows.curves[:, 0, :0]

    def _belief(self, rows: Rows) -> Belief:
        terms = [
            priors.LEVEL,
            priors.SLOPE,
            *_shared(
                priors.UPPER_PROXIES if self.rung else priors.FIRST_PROXIES, rows.proxies.shape[1]
            ),
            *_shared(priors.CURVES, self._curves.shape[1]),
            (0.0, 0.0) if self.rung else priors.CENTRALITY,
        ]
        return Belief(*np.transpose(terms))


def _shared(term: tuple[float, float], columns: int) -> list[tuple[float, float]]:
    mean, doubt = term
    return [(mean / columns, doubt / columns**0.5) for _ in range(columns)]


class Chain:
    """The links of every rung that has results, lowest first.

    `training` gives each rung's rows, and `kernels` its kernel, or None to have one tuned.
    """

    def __init__(
        self, rows: Rows, training: Sequence[np.ndarray], kernels: Sequence[Kernel | None]
    ) -> None:
        self.links: list[Link] = []
        for rung, (chosen, kernel) in enumerate(zip(training, kernels, strict=True)):
            if len(chosen):
                sample = rows[chosen]
                start = kernel or self._expected_kernel(rows.points)
                below = self._score_below(sample)
                self.links.append(Link(rung, sample, below, start, retune=kernel is None))

    def predict(self, rows: Rows) -> Outlook:
        """The score at the highest rung that has results; before any, the proxies' mean score."""
        count, proxies = rows.proxies.shape
        if not self.links:
            return Outlook(rows.proxies.sum(axis=1) / max(proxies, 1), np.ones(count))
        outlook = Outlook(np.zeros(count), np.zeros(count))
        for link in self.links:
            outlook = link.climb(rows, outlook)
        return outlook

    def trust(self) -> np.ndarray:
        """What each proxy has earned, through all the links."""
        trust = np.zeros(0)
        for link in self.links:
            trust = link.trust + (link.gain * trust if trust.size else 0)
        return trust

    def _score_below(self, rows: Rows) -> np.ndarray:
        return self.predict(rows).means if self.links else np.zeros(len(rows.points))

    def first_covariance(self, rows: Rows) -> tuple[np.ndarray, float]:
        """The part of the prediction's covariance that first results would settle, and noise."""
        if not self.links:
            kernel = plain_kernel(rows.points)
            return kernel(rows.points, rows.points), kernel.noise
        first, *rest = self.links
        trend = first.trend(rows, np.zeros(len(rows.points)))
        gain = float(np.prod([link.gain**2 for link in rest])) + 1e-9
        regression = first.regression
        return gain * regression.covariance(rows.points, trend), gain * regression.kernel.noise

    def _expected_kernel(self, points: Points) -> Kernel:
        if not self.links:
            return plain_kernel(points)
        weights = self.links[-1].regression.kernel.logs[:-2]
        return Kernel(np.array([*weights, *np.log([priors.UPPER_SIGNAL, priors.UPPER_NOISE])]))
