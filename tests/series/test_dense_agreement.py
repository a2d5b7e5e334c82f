"""Every use of the AR likelihood, against the dense covariance matrix, on random patterns of gaps."""

import numpy as np
import pandas as pd
import pytest
from dense_series import build_correlation, build_covariance, simulate_panel
from pytensor.compile.mode import Mode
from scipy import stats
from support import add_intercept, export_unwhitened

import bayeslsq as bl
from bayeslsq.data.reduction.ar_statistics import compute_lag_statistics
from bayeslsq.inference.pymc.model_export import build_pymc_model
from bayeslsq.noise.series.state_space import compute_phi
from bayeslsq.results import pointwise
from models import autoregressive

PHI = [0.9, -0.5]


@pytest.mark.parametrize("seed", range(16))
def test_known_coefficients_equal_the_matrix(seed):
    rng = np.random.default_rng(seed)
    pacf = rng.uniform(-0.9, 0.9, 1 + seed % 4)
    phi = compute_phi(pacf)
    series_count, length = [(1, 150), (4, 20), (60, 5), (2, 60)][seed // 4]
    data = simulate_panel(phi, series_count, length, rng.choice([0.4, 0.8, 1.0]), seed)
    cov = bl.AR(len(phi), "t", "g", phi=phi)
    actual, expected = (
        bl.mle("y ~ x", data, cov=cov, weights="w"),
        bl.mle("y ~ x", data, cov=build_covariance(data, phi)),
    )
    np.testing.assert_allclose(
        [*actual.coef, *actual.se, actual.loglik], [*expected.coef, *expected.se, expected.loglik]
    )

    learned = bl.Model("y ~ x", data, cov=bl.AR(len(phi), "t", "g"), weights="w").problem.data
    reduction = compute_lag_statistics(learned).build_dataset(pacf).reduction
    np.testing.assert_allclose(np.abs(reduction.factor), np.abs(actual.problem.data.reduction.factor))
    assert reduction.totals.log_det == pytest.approx(actual.problem.data.reduction.totals.log_det)

    positions, correlation = learned.source.series_positions, build_correlation(data, phi)
    root = cov.correlate_errors(np.eye(len(data)), positions, {})
    np.testing.assert_allclose(root @ root.T, correlation, atol=1e-10)
    mapped, diagonal = cov.compute_conditionals(np.eye(len(data)), positions)
    np.testing.assert_allclose(mapped * np.sqrt(diagonal)[:, None], np.linalg.inv(correlation), atol=1e-7)


def iterate_draws(idata):
    posterior = idata["posterior"].to_dataset().isel(chain=0)
    for draw in posterior["draw"].values:
        point = posterior.sel(draw=draw)
        yield np.append(point["intercept"], point["beta"]), float(point["sigma"]), point["phi"].values


@pytest.mark.filterwarnings("ignore::bayeslsq.ConvergenceWarning")
@pytest.mark.parametrize("retained_fraction", [0.4, 0.9])
def test_pointwise_densities_condition_on_all_other_rows(retained_fraction, monkeypatch):
    monkeypatch.setattr(pointwise, "_BLOCK_CELLS", 1)
    data = simulate_panel(PHI, 3, 60, retained_fraction)
    model = bl.Model("y ~ x", data, cov=bl.AR(2, "t", "g"), weights="w")
    idata = model.add_groups(model.sample(3, 1, random_seed=0))
    for actual, (coef, sigma, phi) in zip(
        idata["log_likelihood"]["y"].values[0], iterate_draws(idata), strict=True
    ):
        precision = np.linalg.inv(sigma**2 * build_covariance(data, phi))
        deviations = precision @ (data["y"] - add_intercept(data["x"]) @ coef) / precision.diagonal()
        np.testing.assert_allclose(actual, stats.norm.logpdf(deviations, scale=precision.diagonal() ** -0.5))


def test_forecasts_equal_the_dense_conditional():
    data = simulate_panel(PHI, retained_fraction=0.6)
    new = pd.DataFrame(
        {
            "g": ["s1", "s0", "new", "s1", "new", "s2", "s1"],
            "t": [17, 14, 3, 15, 4, 40, 15],
            "x": 0.5,
            "w": 1.5,
        }
    )
    model = bl.Model("y ~ x", data, cov=bl.AR(2, "t", "g"), weights="w")
    idata, n = model.sample(random_seed=0), len(data)
    idata = idata.isel(chain=[0], draw=slice(50))
    means, covariances = [], []
    for coef, sigma, phi in iterate_draws(idata):
        covariance = sigma**2 * build_covariance(pd.concat([data, new]), phi)
        gain = np.linalg.solve(covariance[:n, :n], covariance[:n, n:]).T
        means.append(add_intercept(new["x"]) @ coef + gain @ (data["y"] - add_intercept(data["x"]) @ coef))
        covariances.append(covariance[n:, n:] - gain @ covariance[:n, n:])
    mean, covariance = (
        np.mean(means, axis=0),
        np.mean(covariances, axis=0) + np.cov(np.transpose(means), ddof=0),
    )
    summary = model.predict(idata, new, weights="w")
    np.testing.assert_allclose(summary[["mean", "sd"]].T, [mean, np.sqrt(covariance.diagonal())])

    repeated = idata.isel(draw=np.tile(np.arange(50), 800))
    draws = model.predict_draws(repeated, new, weights="w").values[0]
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=4.5 * summary["sd"].max() / 200)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=4.5 * covariance.max() * np.sqrt(2.2) / 200)
    np.testing.assert_array_equal(draws[:, 3], draws[:, 6])


def evaluate_log_density(model, points):
    density = model.compile_fn(model.logp(jacobian=False), mode=Mode("py", "fast_compile"))
    names = ("intercept", "sigma_log__", "pacf_1_interval__", "pacf_2_interval__")
    return np.array(
        [density({"beta": point[:1], **dict(zip(names, point[1:], strict=True))}) for point in points]
    )


@pytest.mark.parametrize("has_gaps", [False, True])
def test_pymc_models_have_the_textbook_density(has_gaps):
    points = np.random.default_rng(0).normal(size=(4, 5))
    if has_gaps:
        data, expected = simulate_panel(PHI, retained_fraction=0.6), []
        model = bl.Model("y ~ x", data, cov=bl.AR(2, "t", "g"), weights="w")
        for slope, intercept, log_sigma, *logits in points:
            covariance = np.exp(2 * log_sigma) * build_covariance(
                data, compute_phi(np.tanh(np.divide(logits, 2)))
            )
            expected.append(
                stats.multivariate_normal.logpdf(data["y"], intercept + slope * data["x"], covariance)
                - log_sigma
            )
    else:
        data = simulate_panel(PHI, 1, 12, 1.0).sort_values("t")
        model = bl.Model("y ~ x", data, cov=bl.AR(2))
        expected = evaluate_log_density(
            autoregressive.build_model(data[["x"]].to_numpy(), data["y"].to_numpy()), points
        )
    for exported in (export_unwhitened(model), build_pymc_model(model.problem, by_rows=False)):
        assert np.ptp(evaluate_log_density(exported, points) - expected) < 1e-8
        assert "phi" in exported.named_vars
