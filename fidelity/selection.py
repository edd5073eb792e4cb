"""Which of some noisy results is really the best, and which is worth measuring again."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy

from fidelity.chain.regression import CoefficientPrior, Kernel, Points, Sample, plain_kernel, tune
from fidelity.gp import GaussianProcess

DRAWS = 2000
FEWEST_JITTERS = 3
FEWEST_FOR_SCATTER = 8
WANDER = 3.0
"""A curve strays from its course by about this many times its jitter's variance."""
ROUNDING = 1e-6
LEAST_SCATTER = 0.02
CONVINCING = 3.0
"""Scatter counts as noise from this share of the variance, and with these log odds."""
LOWEST = 3.0
"""A result counts as at most this many times as far under the median as the best is over it."""


def settled(values: np.ndarray, tails: Sequence[np.ndarray]) -> tuple[np.ndarray, float]:
    """Return the last `values` of some curves, rid of their jitter, and its deviation.

    What a value adds to the mean of its curve's tail is kept as far as jitter cannot explain it.
    """
    # Noise makes successive bends alternate, where those of a smooth curve are alike.
    bends = [np.diff(tail, 2) for tail in tails if len(tail) > 3]
    zigzags = [-np.mean(bend[1:] * bend[:-1]) / 4 for bend in bends]
    if len(zigzags) < max(len(tails) / 2, FEWEST_JITTERS):
        return values, 0.0
    if (zigzag := float(np.median(zigzags))) <= (ROUNDING * np.median(np.abs(values))) ** 2:
        return values, 0.0
    # Noise that lasts for a few epochs shows more in the bends than in their zigzag.
    jitter = min(float(np.median([np.mean(bend**2) / 6 for bend in bends])), 4 * zigzag)
    means = np.array(
        [t.mean() if len(t) else value for t, value in zip(tails, values, strict=True)]
    )
    spurts = values - means
    odd = spurts - np.median(spurts)
    variance = (1.48 * np.median(np.abs(odd))) ** 2
    luck = min(WANDER * jitter / variance, 1) if variance else 0
    return values - luck * odd, jitter**0.5


class TrueValuePosterior:
    """This is the posterior of the candidates' true values. Each has one result or more; higher is
    better.

    A true value is a smooth function of the genes, plus something of the candidate's own. Repeats
    tell that from noise. Until there are some, noise is the `jitter`, or else half of any scatter
    that the genes clearly cannot explain.
    """

    def __init__(
        self,
        points: Points,
        results: Sequence[np.ndarray],
        jitter: float,
        repeats: np.ndarray,
    ) -> None:
        """`repeats` has each contrast between a candidate's trainings, with the variance of one."""
        means = np.array([np.mean(values) for values in results])
        median = np.median(means)
        if means.max() > median:
            means = np.maximum(means, median - LOWEST * (means.max() - median))
        centre, unit = means.mean(), means.std() or 1.0
        targets = (means - centre) / unit
        sample = Sample(
            points, np.ones((len(points), 1)), targets, CoefficientPrior(np.zeros(1), np.ones(1))
        )
        tuned = functools.cache(lambda: tune(sample, plain_kernel(points)))
        noise = (jitter / unit) ** 2
        if not noise and len(means) >= FEWEST_FOR_SCATTER:
            kernel, loss = tuned()
            noiseless = Kernel(np.r_[plain_kernel(points).logs[:-1], np.log(ROUNDING)])
            if kernel.noise >= LEAST_SCATTER and tune(sample, noiseless)[1] > loss + CONVINCING:
                noise = kernel.noise / 2
        if len(repeats):
            squares = np.sum((repeats / unit) ** 2)
            noise = (noise + squares) / (len(repeats) + bool(noise)) if squares else 0.0
        self.noise = float(unit * noise**0.5)
        """This is the deviation of one result."""
        self.means, self.covariance = means, np.zeros((len(means), len(means)))
        if noise:
            kernel, _ = tuned()
            own = max(kernel.noise - noise, kernel.noise / 2)
            prior = 1 + kernel(points, points) + own * np.eye(len(points))
            errors = np.diag([noise / len(values) for values in results])
            process = GaussianProcess(prior + errors, 0, targets)
            self.means = centre + unit * process.predict(prior, 0)[0]
            self.covariance = unit**2 * process.covariance(prior, prior)
        self.winner = int(self.means.argmax())
        self.deviations = np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    def chance(self) -> float:
        """Return the probability that nobody is truly better than the winner."""
        spectrum, vectors = np.linalg.eigh(self.covariance)
        normal = np.random.default_rng(0).normal(size=(DRAWS, len(spectrum)))
        draws = self.means + normal * np.sqrt(np.maximum(spectrum, 0)) @ vectors.T
        return float(np.mean(draws[:, self.winner] >= draws.max(axis=1)))

    def worth_repeating(self) -> list[int]:
        """Return the rows whose next result should improve the choice more than a newcomer's."""
        if not self.noise or len(self.means) < 2:
            return []
        second, best = np.sort(self.means)[-2:]
        gaps = np.where(self.means == best, best - second, best - self.means)
        gains = self._gain(gaps, self.deviations**2)
        # A newcomer is taken for a middling finalist, with the best two deviations above it.
        lead = best - np.median(self.means)
        newcomer = self._gain(lead, lead**2 / 4)
        return [int(row) for row in np.argsort(-gains, kind="stable") if gains[row] > newcomer]

    def _gain(self, gap: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the knowledge gradient: how far one more result is expected to raise the best
        mean.
        """
        shift = np.maximum(variance / np.sqrt(variance + self.noise**2), 1e-9 * self.noise)
        z = -gap / shift
        return np.asarray(
            shift * (z * scipy.special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))
        )
