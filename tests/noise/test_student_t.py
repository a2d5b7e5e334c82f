"""Student-t regression against direct optimization and quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.linear_model import Lasso, Ridge
from statsmodels.tools.numdiff import approx_hess
from support import add_intercept, assert_mean, simulate_regression

import bayeslsq as bl

STACKLOSS, FORMULA = bl.load_example("stackloss"), "stack_loss ~ ."


def simulate_leverage_outliers(seed, row_count=80, fraction=0.2):
    """Return rows with unit slopes, whose first `fraction` are far from the line in both X and y."""
    rng, count = np.random.default_rng(seed), int(fraction * row_count)
    X = rng.normal(size=(row_count, 3))
    y = X.sum(axis=1) + 0.1 * rng.normal(size=row_count)
    X[:count, 0] += 10
    y[:count] = -20 + 3 * rng.normal(size=count)
    return X, y


@pytest.mark.parametrize("nu", [4.0, None])
def test_mle_matches_direct_optimization(nu):
    A, y = add_intercept(STACKLOSS.drop(columns="stack_loss")), STACKLOSS.stack_loss.to_numpy()

    def compute_loss(point):
        return -stats.t.logpdf(y, nu or np.exp(point[5]), A @ point[:4], np.exp(point[4])).sum()

    fit = bl.mle(FORMULA, STACKLOSS, noise=bl.StudentT(nu))
    start = np.append(np.linalg.lstsq(A, y)[0], [1.0] if nu else [0.0, 0.0])
    expected = optimize.minimize(compute_loss, start, jac="3-point", tol=1e-8).x
    assert np.append(fit.values, np.log([fit.sigma, fit.nu]))[: len(start)] == pytest.approx(
        expected, abs=1e-4
    )
    assert fit.loglik == pytest.approx(-compute_loss(expected))
    covariance = np.linalg.inv(approx_hess(expected, compute_loss, 1e-4))[:4, :4] * 21 / 17
    errors, step = fit.residuals.to_numpy() / fit.sigma, 1e-4
    below, center, above = (stats.t.logpdf(errors + shift, fit.nu) for shift in (-step, 0, step))
    covariance *= max(1, np.sum((above - below) ** 2 / 4) / np.sum(2 * center - above - below))
    assert fit.vcov.to_numpy() == pytest.approx(covariance, rel=0.01, abs=1e-5)


def test_mle_of_light_tails_is_least_squares():
    X, y = simulate_regression(60, 2, sigma=0)[0], np.random.default_rng(1).uniform(size=60)
    fit, expected = bl.mle(X, y, noise="student_t"), bl.mle(X, y)
    assert fit.nu == np.inf
    assert fit.table().to_numpy() == pytest.approx(expected.table().to_numpy())


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_highest_mode_is_found_despite_leverage_outliers(seed):
    X, y = simulate_leverage_outliers(seed)
    for fit in (bl.mle(X, y, noise="student_t"), bl.Model(X, y, noise=bl.StudentT(1.5)).mode()):
        assert fit.values == pytest.approx([0, 1, 1, 1], abs=0.08)
        assert fit.row_weights[:16].max() < 0.001 < fit.row_weights[16:].min()


def test_mode_under_a_flat_sigma_is_the_mle_with_weights_and_frequencies():
    options = {
        "noise": bl.StudentT(3),
        "weights": np.linspace(1, 3, 21),
        "frequencies": np.arange(21) % 2 + 1,
    }
    mode, fit = (
        bl.Model(FORMULA, STACKLOSS, sigma=bl.Flat(), **options).mode(),
        bl.mle(FORMULA, STACKLOSS, **options),
    )
    assert [*mode.values, mode.sigma] == pytest.approx([*fit.values, fit.sigma], rel=1e-7)
    densities = stats.t.logpdf(fit.residuals, 3, scale=fit.sigma / np.sqrt(options["weights"]))
    assert fit.loglik == pytest.approx(options["frequencies"] @ densities)


@pytest.mark.parametrize("prior", [bl.Normal(alpha=9.0), bl.Laplace(alpha=0.2)], ids=str)
def test_penalized_mode_is_the_weighted_fit_at_its_row_weights(prior):
    X, y = simulate_regression(50, 6)
    y[:3] += 30
    mode = bl.Model(X, y, noise=bl.StudentT(3), prior=prior).mode()
    weights = mode.row_weights.to_numpy()
    peer = Ridge(9.0) if isinstance(prior, bl.Normal) else Lasso(0.2 * 50 / weights.sum(), tol=1e-13)
    assert mode.values[1:] == pytest.approx(peer.fit(X, y, weights).coef_, abs=1e-8)
    assert mode.alpha == pytest.approx(prior.alpha)


def test_gross_outlier_has_no_weight_and_barely_widens_the_intervals():
    X, y = simulate_regression(200, 3)
    clean = bl.ols(X, y)
    y[7] = 1e9
    model = bl.Model(X, y, noise="student_t")
    idata = model.sample(random_seed=0)
    assert idata["posterior"]["beta"].std(["chain", "draw"]).values == pytest.approx(clean.se[1:], rel=0.3)
    weights = model.compute_row_weights(idata)
    assert weights[7] < 1e-9 < 0.05 < weights.drop(7).min()


def test_draws_match_quadrature():
    y = np.array([0.1, -0.6, 0.9, 0.3, -1.2, 0.5, 6.0, -0.2, 1.4, 0.0])
    idata = bl.Model("y ~ 1", {"y": y}, noise="student_t").sample(3000, random_seed=0)
    mu, sigma, nu = np.meshgrid(
        np.linspace(-4, 5, 90), np.geomspace(0.05, 15, 50), np.geomspace(0.5, 200, 50)
    )
    density = (
        stats.t.pdf(y, nu[..., None], mu[..., None], sigma[..., None]).prod(axis=-1)
        * nu**2
        * np.exp(-nu / 10)
    )
    for name, grid in (("intercept", mu), ("sigma", sigma), ("nu", nu)):
        assert_mean(idata["posterior"][name].values, np.average(grid, weights=density), name)


def test_chains_give_separate_modes_their_mass():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(0, 0.1, 20), rng.normal(30, 0.1, 20))
    idata = bl.Model("y ~ 1", {"y": y}, noise=bl.StudentT(0.6)).sample(random_seed=0)
    mu = np.concatenate([np.linspace(-1, 1, 201), np.linspace(29, 31, 201)])[:, None]
    density = (
        stats.t.pdf(y, 0.6, mu[..., None], np.geomspace(0.01, 10, 80)[:, None]).prod(axis=-1).sum(axis=1)
    )
    is_upper = idata["posterior"]["intercept"].values > 15
    assert np.abs(np.diff(is_upper)).sum(axis=1).min() > 50
    assert_mean(is_upper, density[201:].sum() / density.sum())


@pytest.mark.slow
@pytest.mark.filterwarnings("error::bayeslsq.ConvergenceWarning")  # so that nothing is compiled
def test_nuts_reports_separate_modes():
    y = np.tile(np.random.default_rng(0).normal(0, 0.1, 20), 2) + np.repeat([0, 30], 20)
    with pytest.raises(bl.ConvergenceWarning, match="2 separate modes"):
        bl.Model("y ~ 1", {"y": y}, noise=bl.StudentT(0.6)).sample(method="nuts")


@pytest.mark.parametrize("case", ["ties", "line"])
def test_exact_fits_of_many_rows_are_refused(case):
    X, y = simulate_regression(90, 3)
    y[::2] = 3.0 if case == "ties" else 1 + X[::2] @ [2, -1, 0.5]
    for call in (bl.Model, bl.mle):
        with pytest.raises(bl.ImproperPosteriorError, match="exactly through 45 of the 90 rows"):
            call(X, y, noise="student_t")
    with pytest.raises(bl.ImproperPosteriorError, match="exactly through 45"):
        bl.Model(X, y, noise="student_t", prior=bl.Normal())
    assert bl.Model(X, y, noise=bl.StudentT(2)).mode().sigma > 0.01
    assert bl.Model(X, y, noise=bl.StudentT(0.5), sigma=bl.InverseGamma(1, 1)).mode().sigma > 0.01


def test_unbounded_density_has_no_mode():
    X, y = simulate_regression(10, 40)
    with pytest.raises(bl.ImproperPosteriorError, match="no mode"):
        bl.Model(X, y, noise=bl.StudentT(3), prior=bl.Normal(tau=1.0)).mode()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bl.StudentT(0), "positive"),
        (lambda: bl.mle(FORMULA, STACKLOSS[:5], noise="student_t"), "too few"),
        (lambda: bl.mle(FORMULA, STACKLOSS, noise="student_t", cov=bl.AR1()), "cannot go with"),
        (lambda: bl.Model(FORMULA, STACKLOSS, noise="student_t", prior=bl.SpikeSlab()), "not supported"),
        (
            lambda: (model := bl.Model(FORMULA, STACKLOSS)).compute_row_weights(model.sample()),
            "require noise",
        ),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        call()
