"""The noise models' distributions and the Student-t kernels, against SciPy and quadrature."""

import numpy as np
import pytest
from scipy import stats
from support import assert_mean

from bayeslsq.kernels.noise import student_t
from bayeslsq.noise.quantile import Quantile
from bayeslsq.noise.student_t import NuPrior, StudentT


@pytest.mark.parametrize(
    ("noise", "expected"),
    [(StudentT(3.5), stats.t(3.5)), (Quantile(0.8), stats.laplace_asymmetric(2.0, scale=1.25))],
    ids=["student_t", "quantile"],
)
def test_distribution_matches_scipy(noise, expected):
    values, probabilities = np.linspace(-9, 9, 7), np.array([0.01, 0.5, 0.8, 0.97])
    assert noise.compute_log_density(values, 2.0, {}) == pytest.approx(
        expected.logpdf(values / 2) - np.log(2)
    )
    assert noise.compute_quantiles(probabilities, {}) == pytest.approx(expected.ppf(probabilities))
    assert (noise.compute_mean(), noise.compute_variance({})) == pytest.approx(expected.stats())


def test_nu_prior_is_the_truncated_gamma():
    gamma, values = stats.gamma(2, scale=10), np.array([0.6, 5.0, 70.0])
    assert NuPrior().compute_log_density(values) == pytest.approx(gamma.logpdf(values) - gamma.logsf(0.5))
    draws = NuPrior().sample_values(np.random.default_rng(0), 5000)
    assert draws.min() >= 0.5
    assert stats.kstest(draws, gamma.cdf).pvalue > 0.001


def test_log_likelihood_survives_overflowing_products():
    residuals = np.random.default_rng(0).normal(size=1500) * np.logspace(0, 100, 1500)
    expected = stats.t.logpdf(residuals, 2.5, scale=3).sum() + 750 * np.log(np.pi)
    assert student_t.compute_log_likelihood(residuals, 3.0, 2.5) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("nu", [0.6, 1.0, 30.0])
def test_row_precisions_are_gamma(nu):
    rng, precisions = np.random.default_rng(0), np.empty(50_000)
    residuals = rng.normal(size=len(precisions)) * 5
    student_t.sample_row_precisions(rng, residuals, 2.0, nu, precisions)
    standardized = precisions * (nu + (residuals / 2) ** 2) / 2
    assert stats.kstest(standardized, stats.gamma((nu + 1) / 2).cdf).pvalue > 0.001


def test_nu_move_matches_quadrature():
    rng, draws = np.random.default_rng(0), [5.0]
    residuals, grid = 2 * rng.standard_t(0.8, 15), np.linspace(0.5, 40, 8000)
    for _ in range(8000):
        draws.append(student_t.sample_nu(rng, residuals, 2.0, draws[-1]))
    density = stats.gamma.pdf(grid, 2, scale=10) * stats.t.pdf(residuals[:, None], grid, scale=2).prod(axis=0)
    assert_mean(np.array(draws[1:]).reshape(4, -1), np.average(grid, weights=density))
