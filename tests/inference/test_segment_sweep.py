"""The Metropolis moves for nearly normal posteriors, against importance sampling from the flat posterior."""

import numpy as np
import pytest
from scipy.special import logsumexp
from support import add_intercept, compute_mean_and_mcse, simulate_regression

import bayeslsq as bl
from bayeslsq.kernels.sweeps import segment_sweep

NAMES = [f"x{index}" for index in range(18)]


@pytest.fixture
def approximations(monkeypatch):
    """The approximation that each call of the kernel receives."""
    received, run_sweeps = [], segment_sweep.run_sweeps

    def record_approximation(*arguments):
        received.append(arguments[4])
        run_sweeps(*arguments)

    monkeypatch.setattr(segment_sweep, "run_sweeps", record_approximation)
    return received


def sample_flat_posterior(X, y, count):
    rng, A = np.random.default_rng(0), add_intercept(X)
    estimate, (rss,) = np.linalg.lstsq(A, y)[:2]
    sigma = np.sqrt(rss / rng.chisquare(len(y) - A.shape[1], count))
    noise = rng.normal(size=(count, A.shape[1])) @ np.linalg.cholesky(np.linalg.inv(A.T @ A)).T
    return (estimate + sigma[:, None] * noise)[:, 1:], sigma


def compute_learned_log_prior(beta, sigma):
    """Integrate over tau, whose square is InverseGamma(1, 1)."""
    p, sums = beta.shape[1], np.abs(beta).sum(axis=1) / sigma
    tau, grid = np.geomspace(0.02, 20, 400), np.linspace(sums.min(), sums.max(), 2000)
    table = logsumexp(-grid[:, None] / tau - (p + 2) * np.log(tau) - tau**-2, axis=1)
    return np.interp(sums, grid, table) - p * np.log(sigma)


def compute_mixed_log_prior(beta, sigma):
    return -np.abs(beta[:, 1:]).sum(axis=1) / 0.3 - (beta[:, 0] / sigma) ** 2 / 2 - np.log(sigma)


@pytest.mark.parametrize(
    ("priors", "compute_log_prior", "min_segment_count"),
    [
        ({"prior": bl.Laplace(tau=bl.InverseGamma(1, 1))}, compute_learned_log_prior, 1),
        (
            {"prior": bl.Laplace(scale=0.3), "term_priors": {"x0": bl.Normal(tau=1)}},
            compute_mixed_log_prior,
            2,
        ),
    ],
)
def test_draws_match_importance_sampling(priors, compute_log_prior, min_segment_count, approximations):
    X, y = simulate_regression(150, len(NAMES))
    model = bl.Model("y ~ .", dict(zip(NAMES, X.T, strict=True), y=y), **priors)
    posterior = model.sample(5000, random_seed=0)["posterior"]
    assert len(approximations[-1].bounds) > min_segment_count
    beta, sigma = sample_flat_posterior(X, y, 150_000)
    log_weights = compute_log_prior(beta, sigma)
    weights = np.exp(log_weights - logsumexp(log_weights))

    def list_statistics(beta, sigma):
        slopes = np.moveaxis(beta, -1, 0)
        return [sigma, np.abs(slopes[3:]).sum(axis=0), *slopes, *(slopes**2)]

    actual = list_statistics(posterior["beta"].values, posterior["sigma"].values)
    for draws, values in zip(actual, list_statistics(beta, sigma), strict=True):
        (mean, mcse), expected = compute_mean_and_mcse(draws), weights @ values
        assert abs(mean - expected) < 4.5 * np.hypot(mcse, np.linalg.norm(weights * (values - expected)))


@pytest.mark.parametrize("duplicate_noise", [0.0, 1e-3])
def test_directions_that_only_the_prior_constrains_use_coordinate_moves(duplicate_noise, approximations):
    X, y = simulate_regression(2000, len(NAMES))
    X[:, -1] = X[:, -2] + duplicate_noise * np.random.default_rng(1).normal(size=len(y))
    bl.Model(X, y, prior=bl.Laplace()).sample(random_seed=0)
    assert not approximations
