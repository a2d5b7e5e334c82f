"""`term_priors` with any prior: draws, the mode, LOO, the PyMC export and printing."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from block_quadrature import (
    SIGMA_PRIOR,
    Block,
    assert_matches_marginals,
    integrate_blocks,
    simulate_two_columns,
)
from pytensor.compile.mode import Mode
from scipy import stats
from support import export_unwhitened, simulate_regression

import bayeslsq as bl

PRIORS = {
    "learned normal": (bl.Normal(tau=bl.HalfCauchy(0.5)), Block(stats.norm.cdf, stats.halfcauchy(scale=0.5))),
    "learned Laplace": (
        bl.Laplace(tau=bl.HalfNormal(0.7)),
        Block(stats.laplace.cdf, stats.halfnorm(scale=0.7)),
    ),
    "fixed Laplace": (bl.Laplace(scale=20), Block(stats.laplace.cdf, 20.0, 0)),
    "fixed normal": (bl.Normal(tau=0.6), Block(stats.norm.cdf, 0.6)),
}


@pytest.mark.parametrize(
    ("row_count", "first", "second", "noise", "method"),
    [
        (6, "learned Laplace", "learned normal", "normal", "gibbs"),
        (6, "learned normal", "fixed Laplace", "laplace", "gibbs"),
        (2, "learned Laplace", "learned normal", "normal", "gibbs"),
        (2, "fixed Laplace", "learned Laplace", "normal", "gibbs"),
        (2, "learned normal", "fixed normal", "laplace", "gibbs"),
        pytest.param(6, "learned Laplace", "learned normal", "normal", "nuts", marks=pytest.mark.slow),
    ],
)
def test_two_blocks_match_quadrature(row_count, first, second, noise, method):
    X, y = simulate_two_columns(row_count)
    options = {"prior": PRIORS[second][0], "term_priors": {"x0": PRIORS[first][0]}, "noise": noise}
    model = bl.Model(X, y, intercept=False, sigma=SIGMA_PRIOR, **options)
    log_density = (lambda z: -(z**2) / 2) if noise == "normal" else (lambda z: -np.abs(z))
    expected = integrate_blocks(X, y, [PRIORS[first][1], PRIORS[second][1]], log_density)
    assert_matches_marginals(model.sample(5000, random_seed=1, method=method), expected)


@pytest.mark.parametrize("shape", [(40, 12), (15, 60)])
@pytest.mark.parametrize("has_lasso_first", [True, False])
def test_mode_satisfies_the_optimality_conditions_of_each_block(shape, has_lasso_first):
    X, y = simulate_regression(*shape, sigma=3)
    names, lasso, ridge = [f"x{j}" for j in range(shape[1])], bl.Laplace(alpha=0.4), bl.Normal(alpha=5)
    term_priors = {tuple(names[:4]): ridge if has_lasso_first else lasso, "x4": bl.Laplace(alpha=0.1)}
    model = bl.Model(X, y, prior=lasso if has_lasso_first else ridge, term_priors=term_priors)
    mode = model.mode()
    slopes, gradient = mode.values[1:], X.T @ (y - mode.values[0] - X @ mode.values[1:])
    l1 = len(y) * np.where((np.arange(shape[1]) < 4) != has_lasso_first, 0.4, 0)
    l1[4] = len(y) * 0.1
    np.testing.assert_allclose(gradient[l1 == 0], 5 * slopes[l1 == 0], atol=1e-8)
    is_active = (l1 > 0) & (slopes != 0)
    np.testing.assert_allclose(gradient[is_active], (l1 * np.sign(slopes))[is_active])
    assert (np.abs(gradient) <= l1 + 1e-8)[l1 > 0].all()
    np.testing.assert_allclose(model.mode(method="pymc").values, mode.values, atol=1e-5)


X, Y = simulate_regression(25, 5, sigma=3)
TERM_PRIORS = {
    ("x0", "x3"): bl.Laplace(tau=bl.HalfNormal(2)),
    "x1": bl.Flat(),
    "Intercept": bl.Laplace(scale=9),
}
OPTIONS = {"prior": bl.Normal(tau=bl.HalfCauchy(1)), "term_priors": TERM_PRIORS, "sigma": bl.HalfNormal(5)}


def test_learned_blocks_are_saved_printed_and_verified():
    model = bl.Model(X, Y, **OPTIONS)
    idata = model.sample(random_seed=1)
    assert idata["posterior"]["block_tau"].dims == ("chain", "draw", "block")
    assert idata["posterior"]["block"].values.tolist() == ["x0, x3"]
    assert "beta[x0, x3] ~ Laplace(0, block_tau[x0, x3] sigma)" in str(model)
    assert "block_tau[x0, x3] ~ HalfNormal(scale=2)" in str(model)
    assert "intercept ~ Laplace(0, 9)" in str(model)
    np.testing.assert_allclose(model.mode(idata, method="pymc").values, model.mode(idata).values, atol=1e-5)


def test_pymc_export_has_the_documented_density():
    exported = export_unwhitened(bl.Model(X, Y, **OPTIONS))
    beta, intercept, sigma, tau, block_tau = np.array([1, -2, 0.5, 3, -1]), 4.0, 2.5, 0.7, 1.9
    logs = {"sigma_log__": sigma, "tau_log__": tau, "block_tau_0_log__": block_tau}
    point = {"beta": beta, "intercept": intercept} | {name: np.log(value) for name, value in logs.items()}
    expected = (
        stats.norm.logpdf(Y, intercept + X @ beta, sigma).sum()
        + stats.laplace.logpdf(beta[[0, 3]], 0, sigma * block_tau).sum()
        + stats.norm.logpdf(beta[[2, 4]], 0, sigma * tau).sum()
        + stats.laplace.logpdf(intercept, 0, 9)
        + stats.halfnorm.logpdf([sigma, block_tau], 0, [5, 2]).sum()
        + stats.halfcauchy.logpdf(tau)
    )
    actual = exported.compile_fn(exported.logp(jacobian=False), mode=Mode("py", "fast_compile"))(point)
    assert actual == pytest.approx(expected)


def test_single_precision_configuration_does_not_reach_the_mode():
    model = bl.Model(X, Y, prior=bl.Laplace(alpha=0.3))
    with pytensor.config.change_flags(floatX="float32"):
        assert isinstance(model.to_pymc(), pm.Model)
        np.testing.assert_allclose(model.mode(method="pymc").values, model.mode().values, atol=1e-7)


@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.parametrize("column_count", [5, 40])
def test_loo_matches_refits(column_count):
    X, y = simulate_regression(25, column_count, sigma=3)
    model = bl.Model(X, y, **OPTIONS)
    actual = model.loo(model.sample(random_seed=1)).elpd_i.values
    for row in (0, 1):
        refit = bl.Model(np.delete(X, row, 0), np.delete(y, row), **OPTIONS).sample(random_seed=1)[
            "posterior"
        ]
        mean = refit["intercept"].values + refit["beta"].values @ X[row]
        assert actual[row] == pytest.approx(
            np.log(stats.norm.pdf(y[row], mean, refit["sigma"]).mean()), abs=0.2
        )


def test_a_name_in_two_entries_is_refused():
    with pytest.raises(bl.BayeslsqError, match="'x0' in two entries"):
        bl.Model(X, Y, term_priors={("x0", "x1"): bl.Normal(), "x0": bl.Flat()})


def test_collinearity_error_names_terms():
    person, year = np.divmod(np.arange(120), 4)
    data = pd.DataFrame({"person": person, "year": year, "educ": person % 7, "exper": year + person % 3})
    data["y"] = np.random.default_rng(0).normal(size=120)
    with pytest.raises(
        bl.ImproperPosteriorError, match=r"terms .*'educ', 'exper', 'C\(year\)', 'C\(person\)' are"
    ):
        bl.Model("y ~ educ + exper + C(year) + C(person)", data)


def test_repeated_rows_of_wide_data_are_named():
    X, y = simulate_regression(8, 20)
    rows = [*range(8), 2, 5]
    with pytest.raises(bl.ImproperPosteriorError, match=r"'8', '9' .* repeat earlier rows: drop them"):
        bl.compare(X[rows], y[rows])
