"""The samplers for AR(p) errors, against quadrature on the dense covariance matrix."""

import numpy as np
import pytest
from dense_series import build_covariance, simulate_panel
from support import add_intercept, assert_mean, assert_same_posterior, get_scalar_draws, simulate_regression

import bayeslsq as bl
from bayeslsq.inference.gibbs import ar_sampler

PHI = [0.6, -0.4]
# Under 10 of 20,000 transitions, and no other failed check.
ALLOW_FEW_DIVERGENCES = pytest.mark.filterwarnings(r"ignore:The chains have not converged. \d transition")


def compute_posterior_means(data, prior_precision):
    """Return the means of both partial autocorrelations and of the slope, under a conjugate prior on it."""
    grid, A, y = np.linspace(-1, 1, 61)[1::2], add_intercept(data["x"]), data["y"].to_numpy()
    dof, points, log_densities = len(y) - (1 if prior_precision else 2), [], []
    for first in grid:
        for second in grid:
            cholesky_factor = np.linalg.cholesky(build_covariance(data, [first * (1 - second), second]))
            rows = np.vstack(
                [np.linalg.solve(cholesky_factor, np.c_[A, y]), [0, np.sqrt(prior_precision), 0]]
            )
            R = np.linalg.qr(rows, mode="r")
            log_densities.append(
                -np.log(cholesky_factor.diagonal()).sum() - np.log(np.abs(R.diagonal())) @ [1, 1, dof]
            )
            points.append([first, second, R[1, 2] / R[1, 1]])
    return np.average(points, axis=0, weights=np.exp(log_densities - np.max(log_densities)))


@pytest.mark.parametrize(
    ("prior", "prior_precision", "method", "is_separable"),
    [
        (bl.Flat(), 0, "gibbs", False),
        (bl.Normal(tau=0.2), 25, "gibbs", True),
        pytest.param(
            bl.SpikeSlab(bl.Normal(tau=0.2), inclusion=1 - 1e-9), 25, "gibbs", False, marks=pytest.mark.slow
        ),
        pytest.param(bl.Normal(tau=0.2), 25, "nuts", False, marks=[pytest.mark.slow, ALLOW_FEW_DIVERGENCES]),
    ],
)
def test_draws_match_quadrature(prior, prior_precision, method, is_separable, monkeypatch):
    monkeypatch.setattr(ar_sampler, "_MAX_ANGLE_SD", np.inf if is_separable else 0.0)
    data = simulate_panel(PHI)
    model = bl.Model("y ~ x", data, cov=bl.AR(2, "t", "g"), weights="w", prior=prior)
    draws = get_scalar_draws(
        model.sample(1000 if isinstance(prior, bl.SpikeSlab) else 5000, random_seed=1, method=method)
    )
    for name, expected in zip(
        ("pacf[0]", "pacf[1]", "beta[0]"), compute_posterior_means(data, prior_precision), strict=True
    ):
        assert_mean(draws[name], expected, name)
    np.testing.assert_allclose(draws["phi[0]"], draws["pacf[0]"] * (1 - draws["pacf[1]"]))


@pytest.mark.parametrize("cov", [bl.AR1(time="t", group="g"), bl.AR(1, "t", "g")])
def test_exact_and_gibbs_draws_agree_on_many_short_series(cov):
    model = bl.Model("y ~ x", simulate_panel([0.7], 60, 5), cov=cov, weights="w")
    assert_same_posterior(
        *(model.sample(2000, random_seed=1, method=method) for method in ("exact", "gibbs"))
    )


def test_exact_and_gibbs_draws_agree_on_many_columns():
    X, y = simulate_regression(300, 30)
    model = bl.Model(X, y + np.sin(np.arange(300)), cov=bl.AR1(), prior=bl.Normal(tau=0.2))
    assert_same_posterior(*(model.sample(500, random_seed=1, method=method) for method in ("exact", "gibbs")))


def test_mode_is_generalized_least_squares_at_the_median_partial_autocorrelations():
    data = simulate_panel(PHI)
    model = bl.Model("y ~ x", data, cov=bl.AR(2, "t", "g"), weights="w")
    idata = model.sample(random_seed=1)
    mode, (first, second) = model.mode(idata), idata["posterior"]["pacf"].median(["chain", "draw"]).values
    np.testing.assert_allclose(mode.phi, [first * (1 - second), second])
    np.testing.assert_allclose(mode.coef, bl.ols("y ~ x", data, cov=build_covariance(data, mode.phi)).coef)
    assert idata["posterior"]["phi"]["lag"].values.tolist() == [1, 2]
