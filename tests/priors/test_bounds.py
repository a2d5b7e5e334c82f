"""Bounds on `Flat` and `Normal`: the constrained mode against SciPy, mixing, and what is refused."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.linalg import toeplitz
from support import add_intercept, assert_same_posterior, simulate_regression

import bayeslsq as bl

X, y = simulate_regression(40, 6, sigma=7, correlation=0.8)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [(40, 6), (60, 50)])
def test_mode_is_nonnegative_least_squares(shape, seed):
    X, y = simulate_regression(*shape, seed=seed, correlation=0.95)
    X *= np.geomspace(1e-4, 1e4, shape[1])
    mode = bl.Model(X, y, prior=bl.Flat(lower=0), intercept=False).mode()
    expected, residual_norm = optimize.nnls(X, y)
    np.testing.assert_allclose(mode.values, expected, rtol=1e-8)
    assert mode.sigma == pytest.approx(residual_norm / np.sqrt(len(y) + 1))
    assert mode.unique
    assert mode.alpha is None


def test_mode_is_bounded_least_squares_with_a_covariance():
    cov = toeplitz(0.6 ** np.arange(40))
    term_priors = {"Intercept": bl.Flat(upper=3.3), "x0": bl.Flat(), "x1": bl.Flat(lower=-2, upper=-0.7)}
    mode = bl.Model(X, y, prior=bl.Flat(lower=0.1, upper=1.7), term_priors=term_priors, cov=cov).mode()
    bounds = np.array([[-np.inf, 3.3], [-np.inf, np.inf], [-2, -0.7]] + [[0.1, 1.7]] * 4).T
    whitening = np.linalg.inv(np.linalg.cholesky(cov))
    expected = optimize.lsq_linear(whitening @ add_intercept(X), whitening @ y, bounds, "bvls", tol=1e-14)
    np.testing.assert_allclose(mode.values, expected.x)
    assert expected.active_mask.any()
    np.testing.assert_array_equal((mode.values == bounds).any(axis=0), expected.active_mask != 0)


@pytest.mark.parametrize("shape", [(40, 6), (15, 300)])
def test_bounded_ridge_has_bounds_in_the_units_of_the_data(shape):
    X, y = simulate_regression(*shape, sigma=7)
    X *= np.geomspace(0.3, 30, shape[1])
    mode = bl.Model(X, y, prior=bl.Normal(alpha=3, standardize=True, lower=-0.1, upper=0.7)).mode()
    A = np.vstack([X - X.mean(axis=0), np.sqrt(3) * np.diag(X.std(axis=0))])
    expected = optimize.lsq_linear(A, np.pad(y, (0, shape[1])), (-0.1, 0.7), "bvls", tol=1e-14)
    np.testing.assert_allclose(mode.values[1:], expected.x, atol=1e-10)
    np.testing.assert_array_equal(np.isin(mode.values[1:], [-0.1, 0.7]), expected.active_mask != 0)


@pytest.mark.parametrize("bounds", [(0, None), (None, 0.3), (-1, 2), (1e4, None)])
def test_mode_under_laplace_noise_solves_the_linear_program(bounds):
    mode = bl.Model(X, y, prior=bl.Flat(lower=bounds[0], upper=bounds[1]), noise="laplace").mode()
    constraints = np.hstack([add_intercept(X), np.eye(40), -np.eye(40)])
    limits = [(None, None)] + [bounds] * 6 + [(0, None)] * 80
    expected = optimize.linprog([0] * 7 + [1] * 80, A_eq=constraints, b_eq=y, bounds=limits)
    assert np.abs(y - add_intercept(X) @ mode.values).sum() == pytest.approx(expected.fun, rel=1e-10)
    np.testing.assert_array_equal(np.isin(mode.values[1:], bounds), np.isin(expected.x[1:7], bounds))


def test_mode_is_not_unique_for_duplicated_active_columns():
    options = {"prior": bl.Flat(lower=0)}
    is_active = bl.Model(X, y, **options).mode().values[1:] > 0
    for column in (is_active.argmax(), is_active.argmin()):
        assert bl.Model(np.column_stack([X, X[:, column]]), y, **options).mode().unique != is_active[column]


def test_draws_match_rejection_sampling_from_the_unbounded_posterior():
    X, y = simulate_regression(15, 4, seed=2, sigma=7, correlation=0.9, signal_count=0)
    posterior = bl.Model(X, y).sample(100_000, random_seed=1)["posterior"].dataset
    posterior = posterior.stack(sample=("chain", "draw"), create_index=False)
    accepted = posterior.isel(sample=(posterior["beta"] > -2).all("term"))
    expected = {
        "posterior": accepted.drop_vars(["chain", "draw"])
        .expand_dims("chain")
        .transpose("chain", "sample", ...)
    }
    assert_same_posterior(bl.Model(X, y, prior=bl.Flat(lower=-2)).sample(random_seed=1), expected)


@pytest.mark.parametrize(("row_count", "correlation"), [(60, 0.9999), (100_000, 0.9)])
def test_chains_mix_when_bounds_are_active_on_correlated_columns(row_count, correlation):
    X, y = simulate_regression(row_count, 20, seed=1, correlation=correlation, signal_count=8)
    model = bl.Model(X, y + 2 * X[:, 0], prior=bl.Flat(lower=0))
    idata = model.sample(random_seed=1)
    assert np.count_nonzero(model.mode().values == 0) >= 10
    assert idata["posterior"]["beta"].min() > 0
    assert az.ess(idata)["beta"].min() > 1000 * json.loads(idata.attrs["sampler"])["thin"] / 2


def test_half_normal_on_coefficients_is_a_bounded_normal():
    first = bl.Model(X, y, prior=bl.HalfNormal(2), term_priors={"x1": bl.HalfNormal(5)})
    second = bl.Model(
        X, y, prior=bl.Normal(scale=2, lower=0), term_priors={"x1": bl.Normal(scale=5, lower=0)}
    )
    assert repr(first) == repr(second)
    assert "Normal(0, 2), restricted to [0, inf]" in repr(first)


def test_repr_omits_absent_bounds():
    priors = bl.Flat(), bl.Normal(alpha=2), bl.Flat(lower=0), bl.Normal(upper=1.5)
    assert list(map(repr, priors)) == ["Flat()", "Normal(alpha=2)", "Flat(lower=0)", "Normal(upper=1.5)"]


def test_bounds_apply_to_coefficients_beside_an_invariant_prior():
    frame = pd.DataFrame(X[:, :2] + 5, columns=["a", "b"]).assign(y=y, g=list("pqrs") * 10)
    model = bl.Model(
        "y ~ a * b + g", frame, prior=bl.Normal(), term_priors={"a": bl.Flat(lower=30, upper=31)}
    )
    draws = model.sample(random_seed=1)["posterior"]["beta"].sel(term="a")
    assert 30 <= draws.min() < draws.max() <= 31


def test_prior_groups_are_truncated_and_omit_improper_priors():
    term_priors = {"x0": bl.Flat(lower=0), "x1": bl.Flat(lower=1, upper=5)}
    model = bl.Model(X, y, prior=bl.Normal(scale=2, mu=1, lower=0, upper=3), term_priors=term_priors)
    idata = model.add_groups(model.sample(random_seed=1), "prior", "log_prior")
    for term, expected in (("x1", stats.uniform(1, 4)), ("x2", stats.truncnorm(-0.5, 1, 1, 2))):
        prior, log_prior, draws = (
            idata[g]["beta"].sel(term=term) for g in ("prior", "log_prior", "posterior")
        )
        assert stats.kstest(prior.values.ravel(), expected.cdf).pvalue > 0.001
        np.testing.assert_allclose(log_prior, expected.logpdf(draws))
    assert "x0" not in {*idata["prior"]["term"].values, *idata["log_prior"]["term"].values}


def test_loo_omits_a_row_that_alone_determines_a_coefficient():
    model = bl.Model(np.column_stack([X, np.arange(40) == 3]), y, prior=bl.Flat(lower=-100))
    with pytest.warns(bl.BayeslsqWarning) as warnings:
        assert model.loo(model.sample(random_seed=1)).n_data_points == 39
    assert "LOO leaves out row(s) '3'" in str(warnings[0].message)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bl.Flat(lower=2, upper=1), "lower must be less than its upper; found lower=2 and upper=1"),
        (lambda: bl.Normal(scale=1, lower=1, upper=1), "offset"),
        (lambda: bl.Flat(lower=np.nan), "lower must be one number"),
        (lambda: bl.Flat(upper=[1, 2]), "upper must be one number"),
        (lambda: bl.Normal(alpha=1, lower=1), "exclude 0"),
        (lambda: bl.Normal(lower=0, standardize="invariant"), "mix the coefficients"),
        (lambda: bl.Model(X, y, sigma=bl.Flat(lower=1)), "apply only to coefficients"),
        (lambda: bl.Model(X, y, prior=bl.Flat(lower=0)).sample(method="exact"), "the prior is bounded Flat"),
        (lambda: bl.prior_path(bl.Model(X, y, prior=bl.Flat(lower=1))), "exclude the prior's center"),
        (
            lambda: bl.Model(np.c_[X, -X[:, 0]], y, prior=bl.Flat(lower=0)),
            "'x0', 'x6' are linearly dependent",
        ),
        (lambda: bl.Model(X[:7], y[:7], prior=bl.Flat(lower=0)), "too little to estimate sigma"),
        (lambda: bl.Model(X, X.sum(axis=1), prior=bl.Flat(lower=0)), "fit 'y' exactly"),
    ],
)
def test_invalid_and_improper_models_are_refused(build, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        build()


def test_an_exact_fit_outside_the_bounds_leaves_the_posterior_proper():
    assert bl.Model(X, X[:, 0] - X[:, 1], prior=bl.Flat(lower=0)).mode().sigma > 0.1
