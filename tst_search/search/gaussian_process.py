"""The sampler's surrogate model: Gaussian process regression on encoded configurations."""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from tst_search.search.config_encoder import Array

_LINEAR_WEIGHT = 0.6  # the fraction of the variance that additive effects explain
_RBF_GAMMAS = (0.5, 2.0, 8.0)
_NOISE_SCALES = (1.0, 0.2)


class GaussianProcess:
    """A Gaussian process with a linear kernel for main effects and an RBF kernel for interactions.

    `observed` and `candidates` are feature matrices with one row for each configuration.
    """

    def __init__(self, observed: Array, candidates: Array) -> None:
        points = np.concatenate([observed, candidates])
        points = points - points.mean(0)
        points /= np.sqrt((points**2).sum(1).mean()) or 1.0
        observed = points[: len(observed)]
        squared_distances = cdist(points, observed, "sqeuclidean")  # (points, observed)
        linear_kernel = 1 + _LINEAR_WEIGHT * points @ observed.T
        self._kernels = [
            linear_kernel + (1 - _LINEAR_WEIGHT) * np.exp(-gamma * squared_distances)
            for gamma in _RBF_GAMMAS
        ]
        self._prior_variance = 2 - _LINEAR_WEIGHT + _LINEAR_WEIGHT * (points**2).sum(1)

    def predict(self, values: Array, noise: Array) -> tuple[Array, Array]:
        """Return the posterior mean and standard deviation at the observed points, then candidates.

        `values` are the observed targets, of about unit variance, and `noise` is the noise
        variance of each. The RBF gamma and the noise scale are MAP estimates, under a prior that
        favors the smoothest and noisiest model by one nat for each step along either list.
        """
        models = []
        for (i, kernel), (j, scale) in product(enumerate(self._kernels), enumerate(_NOISE_SCALES)):
            cholesky = cho_factor(kernel[: len(values)] + np.diag(scale * noise))
            nll = values @ cho_solve(cholesky, values) / 2 + np.log(cholesky[0].diagonal()).sum()
            models.append((nll + i + j, kernel, cholesky))
        _, kernel, cholesky = min(models, key=lambda model: model[0])
        weights = cho_solve(cholesky, kernel.T).T  # (points, observed)
        variance = self._prior_variance - (weights * kernel).sum(1)
        return weights @ values, np.sqrt(variance.clip(1e-9))


def compute_expected_improvement(mean: Array, std: Array, incumbent: float) -> Array:
    """Return E[max(0, y - `incumbent`)] for each normal y with the given `mean` and `std`."""
    z = (mean - incumbent) / std
    return std * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
