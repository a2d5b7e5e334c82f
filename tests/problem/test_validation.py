"""Improper posteriors and invalid arguments raise errors that name the cause."""

import numpy as np
import pandas as pd
import pytest
from support import FOUR_ROWS, simulate_regression

import bayeslsq as bl
from bayeslsq import ImproperPosteriorError

PRIORS = [bl.Flat(), bl.Normal(), bl.Laplace(), bl.Normal(scale=1), bl.Laplace(alpha=0.1), bl.Laplace(tau=1)]


def make_collinear_frame():
    X, y = simulate_regression(30, 3)
    data = pd.DataFrame(X, columns=list("abc")).assign(y=y, total=X[:, 0] + X[:, 1], same=0.1, zero=0.0)
    return data.assign(late=data.a + 1e9, **{f"g{i}": 1.0 * (np.arange(30) % 3 == i) for i in range(3)})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("a + b + c + total", "Columns 'a', 'b', 'total' are"),
        ("a + g0 + g1 + g2", "Columns 'Intercept', 'g0', 'g1', 'g2' are"),
        ("a + same", "Columns 'Intercept', 'same' are"),
        ("a + b + late", "Columns 'Intercept', 'a', 'late' are"),
        ("a + zero", "Column 'zero' is all zero"),
    ],
)
def test_dependent_columns(terms, message):
    for fit in (bl.Model, bl.ols, bl.lad):
        with pytest.raises(ImproperPosteriorError, match=f"{message}.*proper prior"):
            fit(f"y ~ {terms}", make_collinear_frame())
    for prior in PRIORS[1:]:
        model = bl.Model(f"y ~ {terms}", make_collinear_frame(), prior=prior)
        idata = model.sample(random_seed=1)
        assert np.isfinite(idata["posterior"]["beta"]).all()
        assert np.isfinite(model.mode(idata).coef).all()


@pytest.mark.parametrize("shape", [(5, 5), (5, 4), (5, 40), (1, 1)])
def test_too_few_rows_for_a_flat_prior(shape):
    with pytest.raises(ImproperPosteriorError, match="proper prior"):
        bl.Model(*simulate_regression(*shape))


def test_a_flat_prior_on_sigma_needs_one_more_row():
    X, y = simulate_regression(4, 2)
    assert bl.Model(X, y).mode().sigma > 0
    with pytest.raises(ImproperPosteriorError, match="too little to estimate sigma"):
        bl.Model(X, y, sigma=bl.Flat())


def test_a_perfect_fit():
    X, _ = simulate_regression(20, 2)
    y = 0.1 + X @ [0.3, 7.7]
    for sigma in (None, bl.Flat(), bl.HalfNormal(1), bl.HalfCauchy(1)):
        with pytest.raises(ImproperPosteriorError, match=r"fit 'y' exactly.*sigma="):
            bl.Model(X, y, sigma=sigma)
    for sigma in (0.5, bl.InverseGamma(1, 1)):
        assert bl.Model(X, y, sigma=sigma).mode().coef.values == pytest.approx([0.1, 0.3, 7.7])
    with pytest.raises(ImproperPosteriorError, match=r"rank 3 for 20 rows.*sigma=.*tau=0.1"):
        bl.Model(X, y, prior=bl.Laplace())
    assert bl.Model(X, y, prior=bl.Laplace(tau=1)).mode().sigma > 0
    assert bl.Model(X, y + 1e-9 * np.sin(np.arange(20))).mode().sigma < 1e-9


@pytest.mark.parametrize("family", [bl.Normal, bl.Laplace])
def test_fixed_scales_on_wide_data(family):
    X, y = simulate_regression(6, 20)
    with pytest.raises(ImproperPosteriorError, match=r"improper.*sigma=.*fixed tau"):
        bl.Model(X, y, prior=family(scale=1))
    model = bl.Model(X, y, prior=family(scale=1), sigma=bl.HalfNormal(1))
    assert (model.sample(random_seed=1)["posterior"]["sigma"] > 0).all()
    for method in ("exact", "pymc"):
        with pytest.raises(ImproperPosteriorError, match=r"no mode.*unbounded"):
            model.mode(method=method)


@pytest.mark.parametrize("prior", [bl.Normal(), bl.Laplace()], ids=str)
def test_wide_data_with_a_repeated_row(prior):
    X, y = simulate_regression(6, 20)
    assert "6 rows" in str(bl.Model(X, y, prior=prior))
    for options in ({"frequencies": [2, 1, 1, 1, 1, 1]}, {}):
        rows = [0, 1, 2, 3, 4, 5] + [0] * (not options)
        with pytest.raises(ImproperPosteriorError, match=r"[Rr]epeat.*drop.*sigma=.*fix tau"):
            bl.Model(X[rows], y[rows], prior=prior, **options)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_constant_y(prior, noise):
    with pytest.raises(ImproperPosteriorError, match="'y' is constant"):
        bl.Model("y ~ x", FOUR_ROWS.assign(y=0.1), prior=prior, noise=noise)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.Normal(scale=1, alpha=1), "one of scale, alpha and tau"),
        (lambda: bl.Laplace(scale=-1), "positive"),
        (lambda: bl.Laplace(alpha=0), r"Use Flat\(\)"),
        (lambda: bl.Normal(tau=bl.Flat()), "positive"),
        (lambda: bl.Normal(mu=1), "goes with scale"),
        (lambda: bl.HalfCauchy(np.nan), "finite"),
        (lambda: bl.Model("y ~ x", FOUR_ROWS, prior="laplace"), r"Laplace\(\.\.\.\)"),
        (lambda: bl.Model("y ~ x", FOUR_ROWS, sigma=0), "positive"),
        (lambda: bl.Model("y ~ x", FOUR_ROWS, sigma=bl.Normal()), "HalfNormal"),
        (lambda: bl.Model("y ~ x", FOUR_ROWS, term_priors={"z": bl.Flat()}), "'z'.*'x'"),
        (
            lambda: bl.Model("y ~ x", FOUR_ROWS, term_priors={"x": "laplace"}),
            "must be a prior on coefficients",
        ),
        (
            lambda: bl.Model("y ~ x", FOUR_ROWS, noise="laplace", prior=bl.Normal(alpha=1)),
            "ridge has squared loss",
        ),
        (lambda: bl.Model("y ~ x", FOUR_ROWS, noise="laplace", cov=np.eye(4)), "correlated Laplace"),
        (lambda: bl.Model("y ~ x", FOUR_ROWS, noise="laplace").mode(method="pymc"), "needs normal noise"),
        (
            lambda: bl.Model("y ~ x", FOUR_ROWS, prior=bl.Laplace()).sample(method="exact"),
            'prior is Laplace. Use "gibbs"',
        ),
        (lambda: bl.Model("y ~ x", FOUR_ROWS).sample(draws=0), "draws must be a whole number"),
        (lambda: bl.Model("y ~ x", FOUR_ROWS).sample(random_seed=-1), "random_seed"),
        (lambda: bl.Model("y ~ x", FOUR_ROWS).sample(draws=10**9), "GB.*fewer draws"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        call()


def test_residuals_that_put_rho_on_its_boundary_raise():
    x = np.repeat([-1.0, 1.0], 5)
    with pytest.raises(ImproperPosteriorError, match="alternate in sign exactly"):
        bl.Model(x, 5 * x + np.tile([0.1, -0.1], 5), cov=bl.AR1())
    with pytest.raises(ImproperPosteriorError, match="are all equal exactly"):
        bl.Model(x, 5 * x + 1, cov=bl.AR1(), intercept=False)
