"""The exact, Gibbs and NUTS samplers agree with each other and with closed forms."""

import numpy as np
import pandas as pd
import pytest
from support import (
    DIABETES_FORMULA,
    assert_mean,
    assert_same_posterior,
    get_scalar_draws,
    simulate_regression,
)

import bayeslsq as bl
from bayeslsq.inference.exact.sampler import compute_posterior_mean


def test_flat_intervals_are_t_intervals():
    data = bl.load_example("diabetes").head(20)
    draws = get_scalar_draws(bl.Model(DIABETES_FORMULA, data).sample(20_000, random_seed=1))
    for values, (lower, upper) in zip(
        draws.values(), bl.ols(DIABETES_FORMULA, data).conf_int().values, strict=False
    ):
        assert_mean(values < lower, 0.025)
        assert_mean(values > upper, 0.025)


@pytest.mark.parametrize(
    ("prior", "sigma", "methods"),
    [
        (bl.Flat(), None, ["exact", "nuts"]),
        pytest.param(
            bl.Normal(scale=3, mu=1), bl.HalfCauchy(10), ["exact", "gibbs", "nuts"], marks=pytest.mark.slow
        ),
        pytest.param(bl.Normal(alpha=50), None, ["exact", "gibbs", "nuts"], marks=pytest.mark.slow),
        pytest.param(bl.Normal(), None, ["exact", "gibbs", "nuts"], marks=pytest.mark.slow),
        pytest.param(bl.Laplace(scale=2), None, ["gibbs", "nuts"], marks=pytest.mark.slow),
        pytest.param(bl.Laplace(alpha=5), None, ["gibbs", "nuts"], marks=pytest.mark.slow),
        pytest.param(bl.Laplace(tau=0.02), 54.0, ["gibbs", "nuts"], marks=pytest.mark.slow),
        pytest.param(bl.Laplace(), None, ["gibbs", "nuts"], marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_methods_agree_on_raw_diabetes(prior, sigma, methods):
    model = bl.Model(DIABETES_FORMULA, bl.load_example("diabetes"), prior=prior, sigma=sigma)
    first, *others = (model.sample(2000, random_seed=1, method=method) for method in methods)
    for other in others:
        assert_same_posterior(first, other)
        assert other["posterior"].coords.to_dataset().equals(first["posterior"].coords.to_dataset())


@pytest.mark.parametrize("shape", [(15, 40), (40, 40), (41, 40), (60, 30)])
def test_gibbs_agrees_with_exact_draws_on_any_shape(shape):
    X, y = simulate_regression(*shape, sigma=30, correlation=0.95)
    model = bl.Model(X, y, prior=bl.Normal(), term_priors={"x5": bl.Flat()})
    assert_same_posterior(
        *(model.sample(2000, random_seed=1, method=method) for method in ("exact", "gibbs"))
    )


@pytest.mark.slow
def test_nuts_agrees_with_gibbs_on_wide_data():
    X, y = simulate_regression(15, 22, sigma=30)
    data = pd.DataFrame(X).add_prefix("x").assign(y=y, g=list("abc") * 5)
    model = bl.Model("y ~ .", data, prior=bl.Laplace(tau=bl.HalfNormal(0.5), standardize="invariant"))
    assert_same_posterior(*(model.sample(2000, random_seed=1, method=method) for method in ("nuts", "gibbs")))


@pytest.mark.parametrize("shape", [(30, 3), (8, 20)])
def test_normal_draws_with_badly_scaled_columns(shape):
    """The reference inverts the posterior precision after scaling it to unit diagonal."""
    X, y = simulate_regression(*shape)
    X[:, :2] *= [1e12, 1e-12]
    precision = X.T @ X + np.eye(shape[1])
    column_norms = np.sqrt(precision.diagonal())
    covariance = (
        np.linalg.inv(precision / column_norms / column_norms[:, None]) / column_norms / column_norms[:, None]
    )
    model = bl.Model(X, y, intercept=False, prior=bl.Normal(scale=1), sigma=1)
    assert model.mode().coef.values == pytest.approx(covariance @ X.T @ y, rel=1e-8, abs=0)
    for j, values in enumerate(get_scalar_draws(model.sample(random_seed=1)).values()):
        z = (values - covariance[j] @ X.T @ y) / np.sqrt(covariance[j, j])
        assert_mean(z, 0)
        assert_mean(z**2, 1)


@pytest.mark.parametrize("count", [1e4, 1e6])
def test_laplace_noise_with_large_frequencies_concentrates_at_the_lad_fit(count):
    X, y = simulate_regression(40, 3)
    posterior = bl.Model(X, y, noise="laplace", frequencies=np.full(40, count)).sample(random_seed=1)[
        "posterior"
    ]
    assert np.abs(posterior["beta"].values - bl.lad(X, y).coef.values[1:]).max() < 1000 / count


@pytest.mark.parametrize("shape", [(200, 120), (30, 120)])
@pytest.mark.parametrize("prior", [bl.Normal(), bl.Normal(alpha=3)], ids=str)
def test_long_exact_runs_agree_with_short_ones(shape, prior):
    """Long runs use a compiled kernel, and short runs use NumPy."""
    model = bl.Model(*simulate_regression(*shape, sigma=30), prior=prior)
    short, long = (model.sample(draws, random_seed=1).isel(term=[0, 50, 119]) for draws in (2000, 4000))
    assert_same_posterior(short, long)


@pytest.mark.parametrize("shape", [(12, 4), (12, 30)])
@pytest.mark.parametrize(
    ("prior", "sigma"),
    [(bl.Normal(), None), (bl.Normal(), 30.0), (bl.Normal(scale=9, mu=2), bl.HalfNormal(50))],
    ids=str,
)
def test_quadrature_mean_matches_gibbs_draws(shape, prior, sigma):
    model = bl.Model(*simulate_regression(*shape, sigma=30), prior=prior, sigma=sigma)
    draws = get_scalar_draws(model.sample(3000, random_seed=1, method="gibbs"))
    for values, mean in zip(draws.values(), compute_posterior_mean(model.problem)[:5], strict=False):
        assert_mean(values, mean)
