"""The posterior is invariant or equivariant under shifts, rescaling and duplication of the data."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from support import (
    FOUR_ROWS,
    assert_mean,
    assert_same_posterior,
    get_scalar_draws,
    simulate_regression,
)

import bayeslsq as bl

PRIORS = [
    bl.Flat(),
    bl.Normal(),
    bl.Normal(scale=1),
    bl.Laplace(),
    bl.Laplace(alpha=0.5),
    bl.Laplace(scale=1),
]


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_shifts_change_only_the_intercept(prior, noise):
    data = (
        FOUR_ROWS.assign(y=[7, 9.5, 11, 13])
        .iloc[[0, 1, 2, 3] * 3]
        .assign(x=lambda d: d.x + np.arange(12) / 50)
    )
    original, shifted = (
        bl.Model("y ~ x", d, prior=prior, noise=noise) for d in (data, data.add({"x": 100, "y": 1000}))
    )
    first, second = original.sample(random_seed=1), shifted.sample(random_seed=1)
    before, after = original.mode(first).coef, shifted.mode(second).coef
    assert after["Intercept"] + 100 * after["x"] - 1000 == pytest.approx(before["Intercept"], abs=0.05)
    assert after["x"] == pytest.approx(before["x"], abs=0.02 if "tau" in first["posterior"] else 1e-6)
    posterior = second["posterior"]
    posterior["intercept"] = posterior["intercept"] + 100 * posterior["beta"].isel(term=0, drop=True) - 1000
    assert_same_posterior(first, second)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.parametrize("prior", [bl.Flat(), bl.Normal(), bl.Laplace()], ids=str)
@pytest.mark.parametrize("response_scale", [1e-6, 1e6])
def test_default_priors_are_scale_equivariant(prior, noise, response_scale):
    X, y = simulate_regression(25, 4)
    units, weights = np.array([1e9, 1e-9, 1, 7]), np.linspace(1, 3, 25)
    original = bl.Model(X, y, prior=prior, noise=noise, weights=weights).sample(random_seed=1)
    rescaled = bl.Model(X * units, y * response_scale, prior=prior, noise=noise, weights=20 * weights).sample(
        random_seed=2
    )
    weight_unit = 20 if noise == "laplace" else 20**0.5
    for name, factor in {
        "intercept": response_scale,
        "beta": response_scale / units,
        "sigma": response_scale * weight_unit,
        "tau": 1 / weight_unit,
    }.items():
        if name in rescaled["posterior"]:
            rescaled["posterior"][name] = rescaled["posterior"][name] / factor
    assert_same_posterior(original, rescaled)


def test_default_priors_are_invariant_to_covariance_scale():
    X, y = simulate_regression(25, 4)
    cov = toeplitz(0.5 ** np.arange(25))
    covariances = (cov, 400 * cov, bl.AR1(0.5))
    first, *others = (bl.Model(X, y, prior=bl.Normal(), cov=c).mode().coef.values for c in covariances)
    assert np.array(others) == pytest.approx(np.array([first, first]), rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "noise"), [((12, 2), "normal"), ((12, 2), "laplace"), ((5, 14), "laplace")]
)
def test_frequencies_equal_repeated_rows(shape, noise):
    X, y = simulate_regression(*shape)
    counts, arguments = np.arange(len(y)) % 3 + 1, {"prior": bl.Laplace(tau=0.5), "noise": noise}
    repeated = bl.Model(X.repeat(counts, axis=0), y.repeat(counts), **arguments).sample(random_seed=1)
    assert_same_posterior(repeated, bl.Model(X, y, frequencies=counts, **arguments).sample(random_seed=2))


def test_duplicated_columns_are_exchangeable():
    X, y = simulate_regression(40, 2)
    draws = get_scalar_draws(bl.Model(X[:, [0, 1, 0]], y, prior=bl.Laplace(alpha=0.01)).sample(random_seed=1))
    assert_mean(draws["beta[0]"] > draws["beta[2]"], 0.5)
