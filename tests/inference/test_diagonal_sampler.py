"""The sweep and the LOO route for one large block, against the general ones."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import assert_same_posterior

import bayeslsq as bl
from bayeslsq.inference.gibbs import diagonal_sampler
from bayeslsq.inference.mode.penalized_fit import PenalizedFit
from bayeslsq.problem import diagonal_form, factor_basis
from bayeslsq.results.loo.integrated import compute_densities_given_variances
from bayeslsq.results.pointwise import make_observation_getter
from bayeslsq.results.tree import read_latent, read_posterior


def simulate_groups(group_count, row_count, effect_sd):
    """Return rows with one predictor that varies within groups, and one that does not."""
    rng, g = np.random.default_rng(0), np.arange(row_count) % group_count
    data = pd.DataFrame({"g": g, "x": rng.normal(size=row_count), "u": rng.normal(size=group_count)[g]})
    effects = effect_sd * rng.normal(size=group_count)
    return data.assign(y=effects[g] + data.x + data.u / 2 + rng.normal(size=row_count), region=g % 3)


def disable_diagonal_routes(monkeypatch):
    monkeypatch.setattr(diagonal_sampler, "_MIN_BLOCK_SIZE", np.inf)
    monkeypatch.setattr(diagonal_form, "MIN_DIAGONAL_SIZE", np.inf)
    monkeypatch.setattr(factor_basis, "MIN_LEVEL_COUNT", np.inf)


@pytest.mark.parametrize(
    ("prior", "effect_sd", "factor", "term_priors"),
    [
        (bl.Normal(), 2, "C(g, contr.sum)", {}),
        (bl.Normal(), 0, "C(g)", {}),
        (bl.Normal(), 1, "C(g)", {"C(region)": bl.Flat()}),
        (bl.Laplace(), 1, "C(g)", {}),
        pytest.param(bl.Laplace(tau=0.5), 1, "C(g)", {}, marks=pytest.mark.slow),
        (bl.Horseshoe(), 1, "C(g)", {}),
    ],
    ids=str,
)
def test_draws_match_the_general_sweep(prior, effect_sd, factor, term_priors, monkeypatch):
    arguments = (f"y ~ x + u + C(region) + {factor}", simulate_groups(160, 400, effect_sd))
    actual = bl.Model(*arguments, prior=prior, term_priors=term_priors).sample(random_seed=0)
    disable_diagonal_routes(monkeypatch)
    expected = bl.Model(*arguments, prior=prior, term_priors=term_priors).sample(random_seed=1)
    assert "diagonal" in actual.attrs["sampler"]
    assert "diagonal" not in expected.attrs["sampler"]
    posteriors = (idata["posterior"].to_dataset().isel(term=slice(8)) for idata in (actual, expected))
    assert_same_posterior(*(xr.DataTree.from_dict({"posterior": posterior}) for posterior in posteriors))


def test_loo_at_constant_scales_equals_the_closed_form():
    data, formula = simulate_groups(30, 45, 3), "y ~ x + u + C(g)"
    fixed_priors = {"prior": bl.Normal(tau=0.3, standardize=True), "sigma": 1.0}
    fixed = bl.Model(
        formula, data, term_priors={"C(g)": bl.Normal(tau=0.6, standardize="invariant")}, **fixed_priors
    )
    draws = fixed.sample(random_seed=0)
    posterior = draws["posterior"].to_dataset()
    ones = xr.ones_like(posterior["intercept"])
    posterior = posterior.assign(tau=0.3 * ones, block_tau=(0.6 * ones).expand_dims(block=["C(g)"]))
    model = bl.Model(formula, data, prior=bl.Normal(), sigma=1.0)
    actual = model.loo(xr.DataTree.from_dict({"posterior": posterior}))
    np.testing.assert_allclose(actual.elpd_i, fixed.loo(draws).elpd_i)


@pytest.mark.parametrize("standardize", [False, True, "invariant"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("formula", ["y ~ x + u + C(g) + C(region)", "y ~ 0 + x + C(g)"])
def test_penalized_fits_match_the_dense_solvers(formula, l1_ratio, standardize, monkeypatch):
    data = simulate_groups(121, 500, 1).assign(x=lambda rows: rows.x + 100, w=np.linspace(1, 3, 500))

    def fit_penalties():
        options = {"standardize": standardize, "weights": "w"} | ({"l1_ratio": l1_ratio} if l1_ratio else {})
        return [
            (bl.lasso if l1_ratio else bl.ridge)(formula, data, alpha=alpha, **options)
            for alpha in (0.3, 3e-3)
        ]

    with monkeypatch.context() as patch:
        patch.setattr(PenalizedFit, "_is_dense_solution_unique", lambda *arguments: True)
        if "0" not in formula:
            patch.delattr(PenalizedFit, "_solve_dense")
        fits = fit_penalties()
    disable_diagonal_routes(monkeypatch)
    for actual, expected in zip(fits, fit_penalties(), strict=True):
        np.testing.assert_allclose(actual.values, expected.values, rtol=1e-8, atol=1e-8)
        np.testing.assert_array_equal(actual.values == 0, expected.values == 0)


def test_duplicate_of_an_indicator_makes_the_lasso_not_unique():
    data = simulate_groups(120, 500, 1)
    assert bl.lasso("y ~ x + C(g)", data, alpha=1e-4).unique
    assert not bl.lasso("y ~ x + I(g == 7) + C(g)", data, alpha=1e-4).unique


def test_indicators_of_two_factors_are_separated():
    rng = np.random.default_rng(0)
    small, large = rng.integers(8, size=900), np.arange(900) % 300
    small[large < 3] = 0
    X = np.hstack([np.eye(8)[small], np.eye(300)[large]])
    assert diagonal_form.find_orthogonal_run(np.linalg.qr(X, mode="r"), 100) == slice(8, 308)
    assert diagonal_form.find_orthogonal_run(X - X.mean(axis=0), 100) is None


@pytest.mark.parametrize("prior", [bl.Laplace(), bl.Normal(), bl.Laplace(tau=0.5)], ids=str)
def test_loo_given_variances_matches_the_dense_route(prior, monkeypatch):
    data = simulate_groups(110, 200, 2).assign(w=np.linspace(1, 3, 200))
    model = bl.Model("y ~ x + u + C(g)", data, prior=prior, weights="w")
    idata = model.sample(random_seed=0)

    def compute_densities(problem):
        posterior = read_posterior(problem, idata)
        observations = make_observation_getter(problem, problem.data.source)(slice(None))
        return compute_densities_given_variances(
            problem, posterior, read_latent(problem, idata, posterior), observations, 4
        )

    actual = compute_densities(model.problem)
    assert model.problem.cache[diagonal_form.DiagonalForm] is not None
    monkeypatch.setattr(diagonal_form, "MIN_DIAGONAL_SIZE", np.inf)
    np.testing.assert_allclose(actual, compute_densities(model.with_prior(prior).problem), atol=1e-7)
