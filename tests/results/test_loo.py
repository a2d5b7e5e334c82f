"""Leave-one-out against actual refits, and against ArviZ."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import toeplitz
from scipy.special import logsumexp
from support import add_intercept, simulate_regression

import bayeslsq as bl
from bayeslsq.results.loo.psis import compute_psis_loo
from bayeslsq.results.pointwise import make_log_likelihood, make_observation_getter
from bayeslsq.results.tree import read_posterior

N = 24
WEIGHTS = np.linspace(0.5, 3, N)
AR1 = toeplitz(0.6 ** np.arange(N))


def compute_refit_log_density(X, y, i, covariance, weights=None, **arguments):
    """Return log p(y[i] | y[-i]) from a fit that excludes row `i`, and its Monte Carlo standard error."""
    holdout_weights = np.where(np.arange(N) == i, 0, 1 if weights is None else weights)
    posterior = bl.Model(X, y, weights=holdout_weights, **arguments).sample(5000, random_seed=i)["posterior"]
    errors = y - posterior["intercept"].values[..., None] - posterior["beta"].values @ X.T
    sigma = posterior["sigma"].values if "sigma" in posterior else arguments["sigma"]
    if arguments.get("noise") == "laplace":
        density = stats.laplace.pdf(errors[..., i], 0, sigma / weights[i])
    else:
        is_training_row = np.arange(N) != i
        regression_weights = np.linalg.solve(
            covariance[np.ix_(is_training_row, is_training_row)], covariance[is_training_row, i]
        )
        density = stats.norm.pdf(
            errors[..., i],
            errors[..., is_training_row] @ regression_weights,
            sigma * np.sqrt(covariance[i, i] - regression_weights @ covariance[is_training_row, i]),
        )
    return np.log(density.mean()), float(az.mcse(density)) / density.mean()


@pytest.mark.parametrize(
    ("p", "arguments", "covariance", "is_exact"),
    [
        (3, {}, np.eye(N), True),
        (
            3,
            {"prior": bl.Normal(alpha=4), "weights": WEIGHTS, "sigma": bl.InverseGamma(2, 90)},
            np.diag(1 / WEIGHTS),
            True,
        ),
        (40, {"prior": bl.Normal(tau=0.3)}, np.eye(N), True),
        (3, {"prior": bl.Normal(scale=5, mu=2), "sigma": 9.0}, np.eye(N), True),
        (3, {"cov": bl.AR1(0.6), "weights": WEIGHTS**2}, AR1 / np.outer(WEIGHTS, WEIGHTS), True),
        (3, {"cov": 3 * AR1, "prior": bl.Normal(tau=1)}, 3 * AR1, True),
        (40, {"prior": bl.Normal(tau=bl.HalfCauchy(0.2))}, np.eye(N), False),
        (60, {"prior": bl.Laplace(), "term_priors": {"x1": bl.Normal(scale=9, mu=3)}}, np.eye(N), False),
        (3, {"prior": bl.Laplace(tau=0.5), "cov": bl.AR1(0.6)}, AR1, False),
        (3, {"prior": bl.Laplace(tau=0.5), "noise": "laplace", "weights": WEIGHTS}, None, False),
    ],
)
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_against_refits(p, arguments, covariance, is_exact):
    X, y = simulate_regression(N, p, sigma=10)
    model = bl.Model(X, y, **arguments)
    actual = model.loo(model.sample(5000, random_seed=1))
    assert (actual.pareto_k == 0).all() == is_exact
    for i in (0, 9, N - 1):
        expected, mcse = compute_refit_log_density(X, y, i, covariance, **arguments)
        # Importance sampling has a few times the error of the refit's unweighted mean.
        assert actual.elpd_i.values[i] == pytest.approx(expected, abs=4.5 * mcse * (1 if is_exact else 3))


@pytest.mark.parametrize("arguments", [{"prior": bl.Laplace()}, {"noise": "laplace"}])
@pytest.mark.filterwarnings("ignore:Pareto k", "ignore:Estimated shape")
def test_psis_matches_arviz(arguments):
    X, y = simulate_regression(40, 3)
    X[0] *= 20 if "noise" in arguments else 1
    model = bl.Model(X, y, **arguments)
    idata = model.sample(random_seed=1)
    actual, expected = (
        model.loo(idata),
        az.loo(model.add_groups(idata, "log_likelihood"), pointwise=True, reff=1.0),
    )
    assert actual.elpd_i.values == pytest.approx(expected.elpd_i.values, abs=5e-3, rel=5e-3)
    assert actual.pareto_k.values == pytest.approx(expected.pareto_k.values, abs=0.03)
    assert (actual.se, actual.p) == pytest.approx((expected.se, expected.p), rel=0.02)


def test_a_high_pareto_k_is_reported():
    X, y = simulate_regression(40, 3)
    X[0] *= 20
    model = bl.Model(X, y, noise="laplace")
    idata = model.sample(random_seed=1)
    with pytest.warns(
        bl.BayeslsqWarning, match=r"Pareto k is above 0.70 for 1 of 40 rows: '0' \(the first row"
    ):
        assert model.loo(idata).warning


def test_conditional_densities_with_a_learned_rho():
    X, y = simulate_regression(N, 2)
    is_retained = np.arange(N) % 7 != 3
    idata = bl.Model(X, y, weights=WEIGHTS * is_retained).sample(4, random_seed=1)
    idata["posterior"]["rho"] = idata["posterior"]["sigma"] * 0 + np.linspace(-0.8, 0.8, 4)
    idata.attrs = {}
    problem = bl.Model(X, y, weights=WEIGHTS * is_retained, cov=bl.AR1()).problem
    posterior = read_posterior(problem, idata)
    rows = problem.data.source
    get_log_likelihood = make_log_likelihood(problem, posterior, rows, make_observation_getter(problem, rows))
    actual = np.vstack(
        [
            get_log_likelihood(slice(0, 5)),
            get_log_likelihood(slice(5, 9)),
            get_log_likelihood(slice(9, is_retained.sum())),
        ]
    )
    for draw in (0, 3):
        cov = toeplitz(posterior.parameters["rho"][draw] ** np.arange(N)) / np.sqrt(
            np.outer(WEIGHTS, WEIGHTS)
        )
        cov, errors = (
            cov[np.ix_(is_retained, is_retained)] * posterior.sigma[draw] ** 2,
            (y - add_intercept(X) @ posterior.coef[draw])[is_retained],
        )
        joint_log_density = stats.multivariate_normal.logpdf(errors, cov=cov)
        for i in range(is_retained.sum()):
            marginal_log_density = stats.multivariate_normal.logpdf(
                np.delete(errors, i), cov=np.delete(np.delete(cov, i, 0), i, 1)
            )
            assert actual[i, draw] == pytest.approx(joint_log_density - marginal_log_density)


def test_frequencies_equal_repeated_rows():
    X, y = simulate_regression(N, 2)
    counts = np.arange(N) % 3
    models = bl.Model(X, y, frequencies=counts), bl.Model(X.repeat(counts, axis=0), y.repeat(counts))
    first, second = (model.loo(model.sample(10)) for model in models)
    assert (first.elpd, first.se, first.p) == pytest.approx((second.elpd, second.se, second.p))
    assert first.elpd_i.values == pytest.approx(second.elpd_i.values)


def test_the_effective_number_of_parameters():
    model = bl.Model(*simulate_regression(N, 2), prior=bl.Normal(alpha=3))
    idata = model.add_groups(model.sample(20_000, random_seed=1), "log_likelihood")
    in_sample_lpd = (logsumexp(idata["log_likelihood"]["y"].values, axis=(0, 1)) - np.log(80_000)).sum()
    actual = model.loo(idata)
    assert actual.elpd + actual.p == pytest.approx(in_sample_lpd, abs=0.03)


@pytest.mark.parametrize("noise", ["normal", "laplace"])
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_singleton_level_is_reported_and_excluded(noise):
    data = pd.DataFrame(
        {"y": simulate_regression(N, 1)[1], "g": ["a", "b"] * (N // 2)}, index=[f"r{i}" for i in range(N)]
    )
    data.loc["r5", "g"] = "c"
    model = bl.Model("y ~ g", data, noise=noise, weights=WEIGHTS)
    with pytest.warns(bl.BayeslsqWarning, match="leaves out row.*'r5'"):
        actual = model.loo(model.sample(random_seed=1))
    assert actual.elpd_i["obs"].values.tolist() == data.index.drop("r5").tolist()
    assert np.isfinite(actual.elpd)


def iter_exact_refit_log_densities(X, y, rows, **arguments):
    """Yield the Student's t predictive log density of each of `rows`, from a fit that excludes it."""
    for i in rows:
        model = bl.Model(np.delete(X, i, 0), np.delete(y, i), **arguments)
        mean, sd, _, upper = model.predict(model.sample(1), X[i : i + 1]).values[0]
        dof = len(y) - 1 - (1 if "prior" in arguments else X.shape[1] + 1)
        scale = (upper - mean) / stats.t.ppf(0.975, dof)
        assert sd == pytest.approx(scale * np.sqrt(dof / (dof - 2)))
        yield stats.t.logpdf(y[i], dof, mean, scale)


@pytest.mark.parametrize("column_scale", [1, 1e4, 1e8])
def test_nearly_interpolated_rows(column_scale):
    X, y = simulate_regression(20, 50)
    model = bl.Model(X * column_scale, y, prior=bl.Normal(alpha=1))
    expected = list(iter_exact_refit_log_densities(X * column_scale, y, range(20), prior=bl.Normal(alpha=1)))
    assert model.loo(model.sample(1)).elpd_i.values == pytest.approx(expected, abs=1e-5)


def test_singleton_indicator_under_a_diffuse_prior():
    X, y = simulate_regression(N, 1, sigma=1e-3)
    model = bl.Model(np.column_stack([X, np.eye(N)[0]]), y, prior=bl.Normal(scale=1e6))
    assert model.loo(model.sample(random_seed=1)).elpd_i.values[0] == pytest.approx(
        stats.norm.logpdf(0, 0, 1e6)
    )


@pytest.mark.parametrize("outlier", [1e4, 999_999_999, 1e12])
def test_a_gross_outlier(outlier):
    X, y = simulate_regression(50, 2)
    y[0] = outlier
    model = bl.Model(X, y)
    assert model.loo(model.sample(1)).elpd_i.values[:2] == pytest.approx(
        list(iter_exact_refit_log_densities(X, y, [0, 1]))
    )


def test_loo_of_one_row_raises():
    model = bl.Model([1.0], [2.0], intercept=False, prior=bl.Normal(alpha=1))
    with pytest.raises(bl.BayeslsqError, match="LOO needs more rows"):
        model.loo(model.sample(1))


@pytest.mark.parametrize(
    "arguments", [{"prior": bl.Laplace(tau=1e4)}, {"prior": bl.Normal(tau=bl.InverseGamma(9, 9e8))}]
)
def test_many_rows_are_scored_from_fewer_draws(arguments):
    """These priors are diffuse, so the flat prior's closed form is the expected value."""
    X, y = simulate_regression(12_000, 4)
    X[0, 3] = 150  # a high-leverage row, which requires all draws, in a column with zero slope
    flat, model = bl.Model(X, y), bl.Model(X, y, **arguments)
    expected, actual = flat.loo(flat.sample(1)), model.loo(model.sample(random_seed=1))
    assert actual.elpd_i.values[1:] == pytest.approx(expected.elpd_i.values[1:], abs=0.03)
    assert actual.elpd == pytest.approx(expected.elpd, abs=0.5)


@pytest.mark.parametrize(("weight", "x"), [(1e12, 1.0), (1.0, 1e8)], ids=["large weight", "extreme x"])
def test_row_with_leverage_near_one_is_scored(weight, x):
    X, y = simulate_regression(20, 2)
    X[3, 0], weights = x, np.where(np.arange(20) == 3, weight, 1)
    model = bl.Model(X, y, weights=weights)
    actual = model.loo(model.sample(10)).elpd_i.values
    A, is_training_row = add_intercept(X), np.arange(20) != 3
    coef, rss = np.linalg.lstsq(A[is_training_row], y[is_training_row])[:2]
    variance = (
        rss[0] / 16 * (1 / weight + A[3] @ np.linalg.solve(A[is_training_row].T @ A[is_training_row], A[3]))
    )
    assert len(actual) == 20
    assert actual[3] == pytest.approx(stats.t.logpdf(y[3], 16, A[3] @ coef, np.sqrt(variance)))


@pytest.mark.parametrize("spread", [1e-5, 1e-2, 1.0])
def test_single_precision_psis_matches_double(spread):
    log_density = spread * np.random.default_rng(0).normal(size=(200, 500)) - 40
    (elpd, k), (expected_elpd, expected_k) = (
        compute_psis_loo(log_density, dtype) for dtype in (np.float32, np.float64)
    )
    np.testing.assert_allclose(elpd, expected_elpd, rtol=0, atol=1e-5)
    np.testing.assert_allclose(k, expected_k, rtol=0, atol=1e-3)
