"""Independent draws with a learned rho, where it is the only unknown that has no closed form.

Given rho, the posterior is that of least squares on the whitened rows, with one more row per normal prior.
For the triangular factor R of those, and their residual sum of squares,

    log p(y | rho, sigma) = -log det(correlation) / 2 - log det(R) - dof log(sigma) - RSS / (2 sigma**2).
"""

import numpy as np

from bayeslsq.capabilities import Gaussian
from bayeslsq.data.reduction.ar_statistics import compute_lag_statistics
from bayeslsq.inference.chains import Draws, run_independent
from bayeslsq.inference.exact.marginal import tabulate_density
from bayeslsq.inference.settings import Settings
from bayeslsq.kernels.scale_density import ScaleDensity
from bayeslsq.noise.autoregression import MAX_ARCTANH_RHO
from bayeslsq.problem.problem import Problem
from bayeslsq.types import Array


def is_conjugate_given_rho(problem: Problem) -> bool:
    """Return whether rho is learned, and everything else is conjugate."""
    if (
        not problem.data.learns_autocorrelation
        or problem.learns_tau
        or problem.coefficient_count >= problem.data.n
    ):
        return False
    if len(problem.data.pacf) > 1 or problem.find_missing_capability(Gaussian, Gaussian):
        return False
    scales_with_sigma = all(block.sigma_power == 1 for block in problem.blocks)
    return isinstance(problem.sigma, float) or (scales_with_sigma and problem.sigma.density.is_conjugate)


def _build_prior_rows(problem: Problem) -> Array:
    """Return the normal priors as rows of the latent columns and y. The basis of normal priors is square."""
    sigma, k = problem.sigma if isinstance(problem.sigma, float) else 1.0, problem.coefficient_count
    rows = np.zeros((k, k + 1))
    for block in problem.blocks:
        indices, weights = block.column_indices, sigma / (block.compute_scale({"sigma": sigma}) * block.unit)
        rows[indices, indices], rows[indices, k] = weights, weights * block.center
    return rows[~problem.is_flat]


def sample_exact_ar1(problem: Problem, settings: Settings) -> Draws:
    """Return independent draws, laid out as chains."""
    pairs = compute_lag_statistics(problem.data)
    prior_rows = _build_prior_rows(problem)
    k = problem.coefficient_count
    known_sigma = problem.sigma if isinstance(problem.sigma, float) else None
    prior = ScaleDensity() if isinstance(problem.sigma, float) else problem.sigma.density
    gamma_shape = (problem.data.n - np.count_nonzero(problem.is_flat) - prior.power - 1) / 2
    step, (rho_name,) = max(1, 200_000 // max(pairs.size, 2 * (k + 2) ** 2)), pairs.cov.parameter_names

    def compute_factors(rho: Array) -> tuple[Array, Array]:
        """Return R and the log determinant of the correlation, for each rho."""
        rows, log_det = pairs.whiten_rows(rho[None])
        R = np.linalg.qr(rows, mode="r")
        R[:, 0] += R[:, 0, :1] * pairs.origin
        if problem.data.design.intercept and not problem.blocks:
            return R, log_det
        rows = problem.basis.transform_system(R[..., 0 if problem.data.design.intercept else 1 :])
        return np.linalg.qr(np.hstack([rows, np.tile(prior_rows, (len(rho), 1, 1))]), mode="r"), log_det

    def compute_log_density(angles: Array) -> Array:
        """Return the log density of arctanh(rho), under a uniform prior on rho."""
        log_densities = np.full(len(angles), -np.inf)
        in_range = np.flatnonzero(np.abs(angles) < MAX_ARCTANH_RHO)
        for start in range(0, len(in_range), step):
            indices = in_range[start : start + step]
            rho = np.tanh(angles[indices])
            R, log_det = compute_factors(rho)
            diagonal = np.abs(np.diagonal(R, axis1=1, axis2=2))
            half_rss = diagonal[:, k] ** 2 / 2
            loss = (
                half_rss / known_sigma**2 if known_sigma else gamma_shape * np.log(half_rss + prior.inverse)
            )
            log_det = log_det / 2 + np.log(diagonal[:, :k]).sum(axis=1)
            log_densities[indices] = np.log1p(-(rho**2)) - log_det - loss
        return log_densities

    marginal, shape = tabulate_density(compute_log_density, 0.0), (settings.chains, settings.draws)
    latent = np.empty((*shape, k))
    parameters = {"sigma": np.full(shape, known_sigma or 1.0), rho_name: np.empty(shape)}

    def fill_block(rng: np.random.Generator, index: tuple[int, slice], count: int) -> None:
        parameters[rho_name][index] = np.tanh(marginal.compute_quantiles(rng.random(count)))
        R, sigma = compute_factors(parameters[rho_name][index])[0], parameters["sigma"][index]
        if not known_sigma:
            sigma[:] = np.sqrt((R[:, k, k] ** 2 / 2 + prior.inverse) / rng.standard_gamma(gamma_shape, count))
        right_side = R[:, :k, k] + sigma[:, None] * rng.standard_normal((count, k))
        latent[index] = np.linalg.solve(R[:, :k, :k], right_side[..., None])[..., 0]

    run_independent(fill_block, settings, step, is_small=k < 8)
    return Draws.from_latent(
        problem.basis, latent, {name: parameters[name] for name in problem.parameter_priors}
    )
