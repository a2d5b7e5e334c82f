"""Convergence diagnostics, tabulated densities, quadrature rules and normal variates."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

from bayeslsq.inference.convergence import compute_diagnostics
from bayeslsq.inference.exact.marginal import build_quadrature_rule, tabulate_density
from bayeslsq.kernels.ziggurat import fill_normal


def test_diagnostics_match_arviz():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(4, 1000, 4))
    for t in range(1, 1000):
        draws[:, t, 1] += 0.8 * draws[:, t - 1, 1]
    draws[0, :, 2] += 0.7
    draws[0, :, 3] *= 3
    diagnostics = compute_diagnostics(draws)
    assert diagnostics.r_hat[:3] == pytest.approx([float(az.rhat(draws[..., j])) for j in range(3)], abs=0.01)
    assert diagnostics.r_hat[3] >= az.rhat(
        draws[..., 3]
    )  # more sensitive to unequal variances than ranks are
    assert diagnostics.ess[:2] == pytest.approx([float(az.ess(draws[..., j])) for j in range(2)], rel=0.15)
    assert (diagnostics.r_hat > 1.01).tolist()[2:] == [True, True]


@pytest.mark.parametrize("shape", [0.5, 30, 5e8])
def test_tabulated_quantiles_are_accurate_at_any_width(shape):
    marginal = tabulate_density(lambda u: shape * (u - 3.21) - np.exp(u - 3.21), 0.0)
    levels = np.array([1e-5, 0.01, 0.3, 0.5, 0.9, 0.9999])
    assert stats.gamma.cdf(np.exp(marginal.compute_quantiles(levels) - 3.21), shape) == pytest.approx(
        levels, abs=1e-5, rel=1e-9
    )


def test_ziggurat_variates_are_independent_and_normal():
    values = np.empty((4000, 1000))
    rng = np.random.default_rng(0)
    for row in values:
        fill_normal(rng, row, len(row))
    edges = np.concatenate([[-np.inf], np.linspace(-4.2, 4.2, 169), [np.inf]])
    assert (
        stats.chisquare(np.histogram(values, edges)[0], np.diff(stats.norm.cdf(edges)) * values.size).pvalue
        > 1e-3
    )
    for pairs in (values[:, 1:] * values[:, :-1], values[1:] * values[:-1]):
        assert abs(pairs.mean()) < 4 / np.sqrt(pairs.size)


@pytest.mark.parametrize(
    ("sds", "means"), [([1.5], [0]), ([0.05], [3.1]), ([1e-4], [3.1]), ([0.5, 0.012], [0, 7.13])], ids=str
)
def test_quadrature_resolves_broad_narrow_and_secondary_modes(sds, means):
    def log_density(x):
        return np.logaddexp.reduce(stats.norm.logpdf(x[:, None], means, sds), axis=1)

    points, masses = build_quadrature_rule(log_density, 0.0)
    assert np.cos(points) @ masses == pytest.approx(
        np.mean(np.cos(means) * np.exp(-np.square(sds) / 2)), abs=2e-4
    )
