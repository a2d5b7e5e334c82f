"""Simulation-based calibration of both row sweeps, under each noise and each compiled prior."""

import json
import warnings

import numpy as np
import pytest
from calibration import DRAW_COUNT, LARGE_SIGMA, SMALL_SIGMA, Case, compute_p_value, draw_block, draw_scale
from scipy import stats

import bayeslsq as bl

HORSESHOE, LAPLACE = bl.Horseshoe(tau=bl.HalfNormal(0.3)), bl.Laplace(tau=bl.HalfNormal(0.5))
QUANTILE = bl.Quantile(0.8, corrected=False)
# Each is a case, whether it has sigma_formula, and the sweep that samples it.
CASES = {
    "t, flat": (Case(20, 2, bl.Flat(), LARGE_SIGMA, bl.StudentT()), False, "row directions"),
    "t, Laplace, scales": (Case(24, 3, LAPLACE, SMALL_SIGMA, bl.StudentT()), True, "row directions"),
    "t, horseshoe": (Case(20, 4, HORSESHOE, LARGE_SIGMA, bl.StudentT(3)), False, "row precisions"),
    "t, normal, wide": (
        Case(10, 14, bl.Normal(tau=0.5), SMALL_SIGMA, bl.StudentT()),
        False,
        "row precisions",
    ),
    "quantile, Laplace": (Case(20, 3, bl.Laplace(tau=0.5), LARGE_SIGMA, QUANTILE), False, "row directions"),
    "quantile, horseshoe": (Case(15, 6, HORSESHOE, SMALL_SIGMA, QUANTILE), False, "row precisions"),
    "scales, normal, known sigma": (Case(20, 3, bl.Normal(tau=0.5), 2.0), True, "row directions"),
    "scales, horseshoe": (Case(24, 4, HORSESHOE, LARGE_SIGMA), True, "row precisions"),
}


def build_error_distribution(noise, nu):
    if isinstance(noise, bl.Quantile):
        return stats.laplace_asymmetric(2.0, scale=1.25)
    return stats.t(nu) if isinstance(noise, bl.StudentT) else stats.norm()


def simulate_ranks(case, has_scales, rng):
    """Run one replication. Return the sweep, and the number of draws below each quantity's true value."""
    n, p = case.row_count, case.column_count
    X = rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1)) + 0.5
    Z, truth = X[:, : 2 * has_scales], {"intercept": 3.0, "sigma": draw_scale(case.sigma, rng)}
    centered = Z - Z.mean(axis=0)
    leverages = 1 / n + np.diag(centered @ np.linalg.pinv(centered))
    root = np.linalg.cholesky(np.linalg.inv(centered.T * leverages @ centered))
    truth["sigma_beta"] = 2 * root @ rng.normal(size=len(root))
    truth["nu"] = (
        getattr(case.noise, "nu", 1.0) or stats.gamma.isf(rng.uniform(0, stats.gamma.sf(0.05, 2)), 2) * 10
    )
    typical_sigma = truth["sigma"] * np.exp(
        Z.mean(axis=0) @ truth["sigma_beta"] * (case.sigma != truth["sigma"])
    )
    is_flat = case.prior == bl.Flat()
    truth["beta"], truth["tau"] = (
        (np.ones(p), None) if is_flat else draw_block(case.prior, p, typical_sigma, case, rng)
    )
    errors = build_error_distribution(case.noise, truth["nu"]).rvs(n, random_state=rng)
    y = 3 + X @ truth["beta"] + truth["sigma"] * np.exp(Z @ truth["sigma_beta"]) * errors

    options = {"prior": case.prior, "sigma": case.sigma, "sigma_formula": "x0 + x1" if has_scales else None}
    with warnings.catch_warnings(action="ignore", category=bl.ConvergenceWarning):  # the run is short
        idata = bl.Model(X, y, noise=case.noise, **options).sample(6 * DRAW_COUNT, 1, random_seed=rng)
    draws = {
        name: values.values[0, ::6].reshape(DRAW_COUNT, -1)
        for name, values in idata["posterior"].data_vars.items()
    }

    def compute_log_likelihood(values):
        scales = values["sigma"] * np.exp(values["sigma_beta"] @ Z.T)
        errors = (y - values["intercept"] - values["beta"] @ X.T) / scales
        return (build_error_distribution(case.noise, values["nu"]).logpdf(errors) - np.log(scales)).sum(
            axis=-1
        )

    ranks = {name: (values[:, 0] < np.ravel(truth[name])[0]).sum() for name, values in draws.items()}
    ranks["log likelihood"] = (compute_log_likelihood(truth | draws) < compute_log_likelihood(truth)).sum()
    return json.loads(idata.attrs["sampler"])["scheme"], ranks


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_ranks_are_uniform(name):
    (case, has_scales, scheme), rng = CASES[name], np.random.default_rng(0)
    schemes, ranks = zip(*(simulate_ranks(case, has_scales, rng) for _ in range(250)), strict=True)
    assert schemes.count(scheme) > 0.7 * len(schemes)
    assert compute_p_value({key: np.array([entry[key] for entry in ranks]) for key in ranks[0]}) > 0.001
