"""The Gaussian process behind every model here. Each model brings its own covariances."""

import copy
from typing import Self

import numpy as np

_ROUNDING = 1e-8  # An eigenvalue nearer to zero than this is zero.


class GaussianProcess:
    """This is the posterior after seeing `targets`, whose prior has zero mean and the given
    `covariance`.

    There may be no targets. A covariance loses its negative eigenvalues if they outweigh the noise,
    and with `repair` in any case. `cross` has a row for each new point: its covariances with the
    targets.
    """

    def __init__(
        self, covariance: np.ndarray, noise: float, targets: np.ndarray, repair: bool = False
    ) -> None:
        from scipy.linalg import lapack

        identity = np.eye(len(covariance))
        noise += _ROUNDING * repair
        # `_whitener.T @ _whitener` inverts the noisy covariance. Its `_kept` rows carry signal.
        self._kept = slice(None)
        if not len(covariance):
            self._whitener, self.log_determinant = identity, 0.0
        elif (lower := _factor(covariance, noise, repair)) is None:
            values, vectors = np.linalg.eigh(covariance)
            spectrum = np.maximum(values, 0) + max(noise, _ROUNDING)
            self._kept = slice(int(np.searchsorted(values, _ROUNDING)), None)
            self._whitener = (vectors / np.sqrt(spectrum)).T
            self.log_determinant = float(np.log(spectrum).sum())
        else:
            self._whitener = lapack.dtrtri(lower, lower=True)[0]  # its diagonal is positive
            self.log_determinant = -2 * float(np.log(self._whitener.diagonal()).sum())
        self.whitened: np.ndarray = self._whitener @ targets
        """These are the targets as independent standard normal variables, if the prior is right."""

    def predict(
        self, cross: np.ndarray, prior_variances: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return means and noise-free variances."""
        explained = cross @ self._whitener[self._kept].T
        variances = prior_variances - np.einsum("ij,ij->i", explained, explained)
        return explained @ self.whitened[self._kept], np.maximum(variances, 0)

    def means(self, cross: np.ndarray) -> np.ndarray:
        """Return the means of `predict`, at a fraction of its cost."""
        return np.asarray(cross @ (self.whitened[self._kept] @ self._whitener[self._kept]))

    def given(self, targets: np.ndarray) -> Self:
        """Return the posterior after other targets at the same points."""
        other = copy.copy(self)
        other.whitened = self._whitener @ targets
        return other

    def covariance(self, cross: np.ndarray, prior: np.ndarray) -> np.ndarray:
        explained = cross @ self._whitener[self._kept].T
        return np.asarray(prior - explained @ explained.T)

    def solve(self, values: np.ndarray) -> np.ndarray:
        """Return the noisy covariance's inverse, times `values`."""
        return np.asarray(self._whitener.T @ (self._whitener @ values))

    def leave_one_out_errors(self) -> np.ndarray:
        """Return each target minus its prediction from all the others."""
        return np.asarray((self.whitened @ self._whitener) / np.sum(self._whitener**2, axis=0))

    @property
    def negative_log_likelihood(self) -> float:
        """Return the negative log marginal likelihood, up to a constant."""
        return float(self.whitened @ self.whitened + self.log_determinant) / 2

    def negative_log_likelihood_gradient(self) -> np.ndarray:
        """Return the gradient in each entry of the noisy covariance."""
        pull = self.whitened @ self._whitener
        return np.asarray((self._whitener.T @ self._whitener - np.outer(pull, pull)) / 2)


def _factor(covariance: np.ndarray, noise: float, repair: bool) -> np.ndarray | None:
    """Return the noisy covariance's Cholesky factor. None where LAPACK finds that it has none."""
    from scipy.linalg import lapack

    identity = np.eye(len(covariance))
    if repair and lapack.dpotrf(covariance + _ROUNDING * identity, lower=True)[1]:
        return None
    lower, failed_at = lapack.dpotrf(covariance + noise * identity, lower=True)
    return None if failed_at else np.asarray(lower)
