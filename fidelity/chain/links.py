"""One Gaussian process a rung, each around a trend in the rung below.

Cheap runs teach the first link the shape of the space. The few long runs teach the later links
where cheap runs mislead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fidelity.chain import priors
from fidelity.chain.regression import (
    CoefficientPrior,
    Kernel,
    Points,
    Regression,
    Sample,
    plain_kernel,
    tune,
)
from fidelity.chain.scale import RANKED, SCALES
from fidelity.chain.trust import Panel, Trust

FEWEST_FOR_SMOOTH = 20


@dataclass(frozen=True)
class Rows:
    """This is what is known of some candidates. NaN is unknown, and higher values are better."""

    points: Points
    advice: np.ndarray
    """These are scores of about unit spread: a row a candidate, a column an adviser, such as a
    proxy.
    """
    values: np.ndarray
    """The values have a row for each candidate, and a column for each rung."""

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.points[rows], self.advice[rows], self.values[rows])

    def __add__(self, others: "Rows") -> "Rows":
        return Rows(
            self.points + others.points,
            np.concatenate([self.advice, others.advice]),
            np.concatenate([self.values, others.values]),
        )


@dataclass(frozen=True)
class Posterior:
    """These are expected scores at one rung, and their variances."""

    means: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class LinkParameters:
    """This is what is slow to learn of a link, and so is kept from fit to fit."""

    kernel: Kernel
    scale: str = RANKED


class Link:
    """A link predicts one rung's score from the score below and from the candidate itself.

    `below` is None for the first link. With no `tuning`, one is found near the `expected` kernel.
    `trust` is that which the links below have left.
    """

    def __init__(
        self,
        rung: int,
        rows: Rows,
        below: np.ndarray | None,
        tuning: LinkParameters | None,
        expected: Kernel,
        trust: Trust,
    ) -> None:
        self.rung = rung
        self._is_first = below is None
        self._advice = slice(2, 2 + rows.advice.shape[1])
        values = rows.values[:, rung]
        below = np.zeros(len(values)) if below is None else below
        self._centre = below.mean()
        # Imagined rows keep the spread sane while those who came this far are few and alike.
        self._spread = np.sqrt(below.var() + priors.UNEXPLAINED / 2)
        sample = Sample(rows.points, self.trend(rows, below), values, self._prior(trust))
        is_alone = self._is_first and rung == rows.values.shape[1] - 1
        is_in_doubt = len(trust.accounts) > 1
        if tuning is None and is_in_doubt:
            # Or the kernel would be tuned to make up for bad advice.
            ranked = replace(sample, targets=SCALES[RANKED](values).scores(values))
            sample = replace(
                sample, prior=self._prior(self._judged(trust, Regression(ranked, expected)))
            )
        self.tuning = tuning or _tuned(sample, expected, is_alone)
        self.scale = SCALES[self.tuning.scale](values)
        sample = replace(sample, targets=self.scale.scores(values))
        self.regression = Regression(sample, self.tuning.kernel)
        self.trust = trust
        if is_in_doubt:
            self.trust = self._judged(trust, self.regression)
            self.regression.expect(self._prior(self.trust).means)

    @property
    def gain(self) -> float:
        """Return how far this rung's score moves with the one below."""
        return float(self.regression.coefficients[1] / self._spread)

    @property
    def earned(self) -> np.ndarray:
        """Return how far this rung's score moves with each adviser's, by the results alone.

        The faith that every adviser starts with is left out, or a useless one would seem trusted.
        """
        expected = self.regression.sample.prior.means.copy()
        expected[self._advice] = 0
        return self.regression.coefficients_given(expected)[self._advice]

    def trend(self, rows: Rows, below: np.ndarray) -> np.ndarray:
        """Return a constant, the score below and the advice."""
        standard = (below - self._centre) / self._spread
        return np.column_stack([np.ones(len(below)), standard, rows.advice])

    def climb(self, rows: Rows, below: Posterior) -> Posterior:
        means = self.scale.scores(rows.values[:, self.rung])
        variances = np.zeros(len(means))
        if (unknown := np.isnan(means)).any():
            rest = rows[unknown]
            means[unknown], own = self.regression.predict(
                rest.points, self.trend(rest, below.means[unknown])
            )
            inherited = self.gain**2 * below.variances[unknown]
            variances[unknown] = own + self.regression.kernel.noise + inherited
        return Posterior(means, variances)

    def _judged(self, trust: Trust, regression: Regression) -> Trust:
        expected = regression.sample.prior.means
        shifts = np.zeros((len(trust.accounts), len(expected)))
        shifts[:, self._advice] = (
            trust.accounts * trust.worth(self._is_first) - expected[self._advice]
        )
        return trust.after(regression.log_likelihoods(shifts))

    def _prior(self, trust: Trust) -> CoefficientPrior:
        means = trust.shares * trust.worth(self._is_first)
        terms = [
            priors.STANDARD,
            priors.SLOPE,
            *zip(means, trust.doubts(self._is_first), strict=True),
        ]
        return CoefficientPrior(*np.transpose(terms))


def _tuned(raw: Sample, expected: Kernel, is_alone: bool) -> LinkParameters:
    """Choose a link's scale and kernel. Ranks suit real trainings, which are rough.

    A link that is the whole chain takes a smooth scale instead, if on that its values are more
    probable, and have next to no noise.
    """
    options = []
    may_be_smooth = is_alone and len(raw.targets) >= FEWEST_FOR_SMOOTH
    for name in SCALES if may_be_smooth else [RANKED]:
        with np.errstate(all="ignore"):
            scale = SCALES[name](raw.targets)
            scores, stretch = scale.scores(raw.targets), scale.log_stretch()
        if name == RANKED or np.isfinite(scores).all():
            kernel, loss = tune(replace(raw, targets=scores), expected, exact=name != RANKED)
            if name == RANKED or kernel.noise < priors.SMOOTH_NOISE:
                options.append((loss - stretch, LinkParameters(kernel, name)))
    return min(options, key=lambda option: option[0])[1]


class Chain:
    """This is the links of every rung that has results, lowest first.

    `training` gives each rung's rows, and `tunings` its tuning, or None to have one found.
    With no `trust`, all advisers are proxies.
    """

    def __init__(
        self,
        rows: Rows,
        training: Sequence[np.ndarray],
        tunings: Sequence[LinkParameters | None],
        trust: Trust | None = None,
    ) -> None:
        self.trust = trust or Trust.at_first([Panel(rows.advice.shape[1], priors.PROXIES)])
        self.links: list[Link] = []
        for rung, (chosen, tuning) in enumerate(zip(training, tunings, strict=True)):
            if len(chosen):
                sample = rows[chosen]
                below = self._climbed(sample).means if self.links else None
                expected = self._expected_kernel(rows.points)
                self.links.append(Link(rung, sample, below, tuning, expected, self.trust))
                self.trust = self.links[-1].trust

    def predict(self, rows: Rows) -> Posterior:
        """Return the score at the highest rung that has results; before any, what the advisers
        expect.
        """
        count, trust = len(rows.points), self.trust
        if not self.links:
            return Posterior((rows.advice * trust.opening()).sum(axis=1), np.ones(count))
        posterior = self._climbed(rows)
        if self.links[-1].rung == rows.values.shape[1] - 1:
            return posterior
        return Posterior(posterior.means + rows.advice @ trust.ahead(), posterior.variances)

    def _climbed(self, rows: Rows) -> Posterior:
        posterior = Posterior(np.zeros(len(rows.points)), np.zeros(len(rows.points)))
        for link in self.links:
            posterior = link.climb(rows, posterior)
        return posterior

    def earned(self) -> np.ndarray:
        """Return the weight that each adviser has earned, through all the links."""
        earned = np.zeros(0)
        for link in self.links:
            earned = link.earned + (link.gain * earned if earned.size else 0)
        return earned

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Put final results on the scale of the predictions."""
        return self.links[-1].scale.scores(values) if self.links else np.zeros(len(values))

    def covariance(self, rows: Rows, rung: int) -> tuple[np.ndarray, float]:
        """Return the part of the covariance that results up to a rung settle, and their noise."""
        if not self.links:
            kernel = self._expected_kernel(rows.points)
            return kernel(rows.points, rows.points), kernel.noise
        covariance, noise = np.zeros((len(rows.points),) * 2), 0.0
        below = Posterior(np.zeros(len(rows.points)), np.zeros(len(rows.points)))
        for link in self.links:
            covariance, noise = link.gain**2 * covariance, link.gain**2 * noise
            if link.rung <= max(rung, self.links[0].rung):
                covariance += link.regression.covariance(rows.points, link.trend(rows, below.means))
                noise += link.regression.kernel.noise
                below = link.climb(rows, below) if link.rung < rung else below
        return covariance, noise + 1e-9

    def _expected_kernel(self, points: Points) -> Kernel:
        if not self.links:
            return plain_kernel(points)
        weights = self.links[-1].regression.kernel.logs[:-2]
        return Kernel(np.array([*weights, *np.log([priors.UNEXPLAINED, priors.UPPER_NOISE])]))
