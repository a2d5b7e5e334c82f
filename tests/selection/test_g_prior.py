"""The g-prior against its closed forms, and the Bayes factors that are refused."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeslsq as bl

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(30, 3)) @ rng.normal(size=(3, 3)) + 5, columns=list("abc"))
FRAME = FRAME.assign(f=list("pqr") * 10, w=rng.uniform(0.5, 2, 30), y=FRAME["a"] + rng.normal(size=30))
FORMULA = "y ~ a + b + c"


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"cov": bl.AR1(0.5)}, {"term_priors": {"b": bl.Flat()}}]
)
def test_mode_is_shrunken_least_squares(options):
    ols = bl.ols(
        "y ~ a * f + b", FRAME, **{key: value for key, value in options.items() if key != "term_priors"}
    )
    model = bl.Model("y ~ a * f + b", FRAME, prior=bl.GPrior(g=3), **options)
    slopes = [name for name in ols.coef.index[1:] if name not in options.get("term_priors", {})]
    assert model.mode().coef[slopes].values == pytest.approx(0.75 * ols.coef[slopes].values, rel=1e-9)
    assert model.mode().alpha is None


def test_draws_have_the_closed_form_covariance():
    idata = bl.Model(FORMULA, FRAME, prior=bl.GPrior(g=3), sigma=2.0).sample(10_000, random_seed=0)
    centered = (FRAME[list("abc")] - FRAME[list("abc")].mean()).values
    whitened = idata["posterior"]["beta"].values.reshape(-1, 3) @ np.linalg.cholesky(centered.T @ centered)
    assert idata.attrs["method"] == "exact"
    assert np.cov(whitened.T) == pytest.approx(0.75 * 4 * np.eye(3), abs=0.1)


def test_bayes_factor_has_the_closed_form():
    r2, g = bl.ols(FORMULA, FRAME).r2, 30
    expected = (30 - 1 - 3) / 2 * np.log1p(g) - (30 - 1) / 2 * np.log1p(g * (1 - r2))
    model = bl.Model(FORMULA, FRAME, prior=bl.GPrior(g=g))
    assert bl.compute_log_bayes_factor(model, bl.Model("y ~ 1", FRAME)) == pytest.approx(expected, abs=1e-9)


def test_bayes_factor_of_proper_models_is_a_ratio_of_normal_densities():
    X, intercept_prior = FRAME[list("abc")].values, {"Intercept": bl.Normal(scale=3, mu=1)}
    term_priors = intercept_prior | {"a": bl.Normal(scale=0.5, mu=2)}
    model = bl.Model(
        FORMULA, FRAME, prior=bl.Normal(tau=0.2), term_priors=term_priors, sigma=1.5, weights="w"
    )
    covariance = 9 + (X * [0.25, 0.09, 0.09]) @ X.T + np.diag(2.25 / FRAME["w"])
    null_model = bl.Model(
        "y ~ 1", FRAME, term_priors=intercept_prior, sigma=bl.InverseGamma(3, 4), cov=bl.AR1(0.3)
    )
    sigmas, correlation = np.linspace(0.3, 8, 400), 0.3 ** np.abs(np.subtract.outer(range(30), range(30)))
    densities = [
        stats.multivariate_normal.pdf(FRAME["y"], np.ones(30), 9 + s**2 * correlation) for s in sigmas
    ]
    null_evidence = np.trapezoid(densities * stats.invgamma.pdf(sigmas**2, 3, scale=4) * 2 * sigmas, sigmas)
    expected = stats.multivariate_normal.logpdf(FRAME["y"], 1 + 2 * X[:, 0], covariance) - np.log(
        null_evidence
    )
    assert bl.compute_log_bayes_factor(model, null_model) == pytest.approx(expected, abs=1e-7)


def test_shared_flat_slopes_cancel():
    model = bl.Model(FORMULA, FRAME, prior=bl.GPrior(g=30), term_priors={"b": bl.Flat()})
    ratio = (1 - bl.ols(FORMULA, FRAME).r2) / (1 - bl.ols("y ~ b", FRAME).r2)
    expected = (30 - 2 - 2) / 2 * np.log(31) - (30 - 2) / 2 * np.log1p(30 * ratio)
    assert bl.compute_log_bayes_factor(model, bl.Model("y ~ b", FRAME)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {}, "only one model has a flat prior on 'a', 'b'.*LOO"),
        ("y ~ 0 + a", {"prior": bl.Normal()}, "flat prior on 'Intercept'"),
        (FORMULA, {"prior": bl.Laplace()}, "no exact marginal likelihood: the prior is Laplace.*LOO"),
        (FORMULA, {"prior": bl.Normal(), "noise": "laplace"}, "the noise is Laplace"),
        (FORMULA, {"prior": bl.GPrior(), "cov": bl.AR1()}, "rho is learned"),
        (FORMULA, {"prior": bl.GPrior(), "sigma": bl.HalfNormal(1)}, "more than one of its scales"),
        (FORMULA, {"prior": bl.GPrior(), "sigma": 1.0}, "the priors on sigma differ"),
        ("I(-y) ~ a", {"prior": bl.GPrior()}, "the same response"),
    ],
)
def test_undefined_bayes_factor_is_refused(formula, options, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.compute_log_bayes_factor(bl.Model(formula, FRAME, **options), bl.Model("y ~ 1", FRAME))


def test_dependent_columns_are_refused():
    with pytest.raises(bl.ImproperPosteriorError, match=r"linearly dependent, so X'X has no inverse"):
        bl.Model("y ~ a + b + I(a - b)", FRAME, prior=bl.GPrior())
    with pytest.raises(bl.ImproperPosteriorError, match="4 columns for 3 rows"):
        bl.Model(FORMULA, FRAME[:3], prior=bl.GPrior())


def test_prior_path_is_refused():
    with pytest.raises(bl.BayeslsqError, match="GPrior has none"):
        bl.prior_path(bl.Model(FORMULA, FRAME, prior=bl.GPrior(g=3)))
