"""Numerical integration for two coefficients, each with a prior block of its own, under any noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats
from support import assert_mean, get_scalar_draws, simulate_regression

import bayeslsq as bl

NOISE_SCALE = 40.0  # far from 1, so that a wrong power of sigma is detected
SIGMA_PRIOR = bl.HalfNormal(60)
SIGMAS, TAUS = NOISE_SCALE * np.exp(np.arange(-6, 2.5, 0.125)), np.exp(np.arange(-12, 7, 0.25))
EDGES = 0.3 * NOISE_SCALE * np.sinh(np.linspace(-7, 7, 281))
MIDPOINTS = (EDGES[1:] + EDGES[:-1]) / 2


@dataclass(frozen=True)
class Block:
    """A coefficient that is tau * sigma**sigma_power times a variable with this `cdf`."""

    cdf: Callable
    tau: object  # a number, or a frozen SciPy distribution
    sigma_power: int = 1

    def integrate_cells(self, sigma):
        """Return the joint prior mass of each value of tau and each cell of the coefficient."""
        taus = np.array([self.tau]) if isinstance(self.tau, float) else TAUS
        weights = np.ones(1) if isinstance(self.tau, float) else self.tau.pdf(taus) * taus
        return weights[:, None] * np.diff(self.cdf(EDGES / (taus * sigma**self.sigma_power)[:, None]))


def simulate_two_columns(row_count):
    return simulate_regression(row_count, 2, seed=3, sigma=NOISE_SCALE, correlation=0.8, signal_count=1)


def integrate_blocks(X, y, blocks, log_noise_density=stats.norm.logpdf):
    """Return the unnormalized marginal masses of both coefficients, of sigma, and of each tau."""
    residuals = y - MIDPOINTS[:, None, None] * X[:, 0] - MIDPOINTS[:, None] * X[:, 1]
    first_mass, second_mass, sigma_mass = 0, 0, []
    for sigma in SIGMAS:
        log_likelihood = log_noise_density(residuals / sigma).sum(axis=-1) - len(y) * np.log(
            sigma / NOISE_SCALE
        )
        weight = stats.halfnorm.pdf(sigma, scale=SIGMA_PRIOR.scale) * sigma
        likelihood = weight * np.exp(log_likelihood.clip(-200))
        first, second = (block.integrate_cells(sigma) for block in blocks)
        first_joint, second_joint = (
            first * (likelihood @ second.sum(axis=0)),
            second * (first.sum(axis=0) @ likelihood),
        )
        first_mass, second_mass = first_mass + first_joint, second_mass + second_joint
        sigma_mass.append(first_joint.sum())
    return (
        [mass.sum(axis=0) for mass in (first_mass, second_mass)],
        np.array(sigma_mass),
        [mass.sum(axis=1) for mass in (first_mass, second_mass)],
    )


def assert_matches_marginals(idata, marginals):
    """Compare two bounded moments of each variable. The second coefficient must be under the main prior."""
    (first, second), sigma_mass, (first_tau, second_tau) = marginals
    expected = {
        "beta[0]": (MIDPOINTS, first),
        "beta[1]": (MIDPOINTS, second),
        "sigma": (SIGMAS, sigma_mass),
        "block_tau[0]": (TAUS, first_tau),
        "tau": (TAUS, second_tau),
    }
    draws = get_scalar_draws(idata)
    for name, (points, mass) in expected.items():
        assert (name in draws) == (len(mass) > 1)
        if name in draws:
            transform = np.asarray if name.startswith("beta") else np.log
            lower, median, upper = np.quantile(transform(draws[name]), [0.1, 0.5, 0.9])
            for power in (1, 2):
                actual, on_grid = (
                    np.tanh((transform(v) - median) / (upper - lower) * 2) ** power
                    for v in (draws[name], points)
                )
                assert_mean(actual, np.average(on_grid, weights=mass), f"{name}, moment {power}")
