"""Group effects with autoregressive errors or `sigma_formula`, against dense normal theory."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pytensor.compile.mode import Mode
from saved_models import assert_same_predictions, save_and_load
from scipy import linalg, stats
from support import export_unwhitened

import bayeslsq as bl
from bayeslsq.data.formula.group_labels import build_group_coords
from tests.groups.dense_posterior import assert_matches_moments
from tests.groups.mixed_data import build_effect_covariance

DRAW_COUNT, SIGMA, RHO, SIGMA_BETA = 2000, 0.8, 0.6, 0.5
SD, LEVEL_COUNT = {"1|g": 2.0, "x|g": 0.5}, 8
FORMULA = "y ~ x + (x || g)"
OPTIONS = {
    "known_rho": {"cov": bl.AR1(RHO, time="t", group="g")},
    "learned_rho": {"cov": bl.AR1(time="t", group="g")},
    "sigma_formula": {"sigma_formula": "z"},
}
# Forecasts of two fitted levels, one after a gap, and two rows of a new level.
NEW_ROWS = pd.DataFrame(
    {"g": [2, 2, 5, 99, 99], "t": [7, 9, 8, 0, 1], "x": [1, -1, 0.5, 0, 2], "z": [0, 1, -1, 2, 0], "w": 2.0}
)


def build_error_covariance(name, left, right, sigma=SIGMA, value=None):
    """Return the covariance of the errors between two frames. `value` replaces rho or sigma_beta."""
    lags, is_same = (
        np.subtract.outer(left.t.values, right.t.values),
        np.equal.outer(left.g.values, right.g.values),
    )
    scales = sigma**2 / np.sqrt(np.outer(left.w, right.w))
    if name == "sigma_formula":
        factors = np.exp(
            (SIGMA_BETA if value is None else value) * np.add.outer(left.z.values, right.z.values)
        )
        return scales * factors * (is_same & (lags == 0))
    return scales * is_same * (RHO if value is None else value) ** np.abs(lags)


def build_covariance(name, left, right):
    return build_effect_covariance(left, right, SD, {}) + build_error_covariance(name, left, right)


def build_X(data):
    return np.column_stack([np.ones(len(data)), data.x])


def build_Z(data):
    indicators = np.eye(LEVEL_COUNT)[data.g]
    return np.hstack([indicators, indicators * data.x.values[:, None]])


def simulate_series(name):
    """Return shuffled rows of series with gaps. Level 0 has one row."""
    rng = np.random.default_rng(0)
    g, t = np.divmod(np.arange(7 * LEVEL_COUNT), 7)
    x, z = rng.normal(size=(2, len(g)))
    data = pd.DataFrame({"g": g, "t": t, "x": x, "z": z, "w": rng.uniform(0.5, 2, len(g))})
    data = data[np.where(g == 0, t == 3, rng.random(len(g)) < 0.85)].sample(frac=1, random_state=0)
    return data.assign(
        y=rng.multivariate_normal(3 + data.x, build_covariance(name, data, data), method="cholesky")
    )


@dataclass
class ExactCase:
    model: bl.Model
    idata: xr.DataTree  # independent draws of the coefficients and effects, at the true scales
    data: pd.DataFrame
    means: np.ndarray  # of the rows, for each draw


@cache
def build_case(name):
    data = simulate_series(name)
    model, A = (
        bl.Model(FORMULA, data, weights="w", **OPTIONS[name]),
        np.hstack([build_X(data), build_Z(data)]),
    )
    weighted = A.T @ np.linalg.inv(build_error_covariance(name, data, data))
    prior_precisions = np.append([0, 0], np.repeat(np.array(list(SD.values())) ** -2, LEVEL_COUNT))
    covariance = np.linalg.inv(weighted @ A + np.diag(prior_precisions))
    draws = np.random.default_rng(1).multivariate_normal(
        covariance @ weighted @ data.y, covariance, (1, DRAW_COUNT), method="cholesky"
    )
    sample, ones = ("chain", "draw"), np.ones((1, DRAW_COUNT, 1))
    variables = {
        "intercept": (sample, draws[..., 0]),
        "beta": ((*sample, "term"), draws[..., 1:2]),
        "sigma": (sample, SIGMA * ones[..., 0]),
        "rho": (sample, RHO * ones[..., 0]),
        "sigma_beta": ((*sample, "sigma_term"), SIGMA_BETA * ones),
        "group_sd": ((*sample, "group_term"), ones * list(SD.values())),
        "group_effect": ((*sample, "group_level"), draws[..., 2:]),
    }
    coords = {"chain": [0], "draw": np.arange(DRAW_COUNT), "term": ["x"], "sigma_term": ["z"]}
    posterior = xr.Dataset(variables, coords | build_group_coords(model.problem.data.design.structure))
    idata = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"seed": 0}), "posterior": posterior})
    return ExactCase(model, idata, data, draws[0] @ A.T)


@pytest.mark.parametrize("name", OPTIONS)
def test_predictions_match_the_closed_form(name):
    case = build_case(name)
    X, inverse = build_X(case.data), np.linalg.inv(build_covariance(name, case.data, case.data))
    cross, own = (build_covariance(name, NEW_ROWS, other) for other in (case.data, NEW_ROWS))
    vcov, contrasts = np.linalg.inv(X.T @ inverse @ X), build_X(NEW_ROWS) - cross @ inverse @ X
    mean = (cross + contrasts @ vcov @ X.T) @ inverse @ case.data.y
    covariance = own - cross @ inverse @ cross.T + contrasts @ vcov @ contrasts.T
    sd, options = np.sqrt(covariance.diagonal()), {"weights": "w", "allow_new_levels": True}
    summary = case.model.predict(case.idata, NEW_ROWS, ci_prob=0.8, **options)
    expected = np.column_stack([mean, sd, *(mean + sign * stats.norm.ppf(0.9) * sd for sign in (-1, 1))])
    assert np.abs((summary - expected) / sd[:, None]).max().max() < 6 / np.sqrt(DRAW_COUNT)
    draws = case.model.predict_draws(case.idata, NEW_ROWS, random_seed=0, **options).values[0]
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 5 / np.sqrt(DRAW_COUNT)
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4 / np.sqrt(DRAW_COUNT)


@pytest.mark.parametrize("name", OPTIONS)
def test_leaving_the_effects_out_keeps_the_forecast_of_the_errors(name):
    case, new = build_case(name), NEW_ROWS[:3]
    with_effects, without_effects = (
        case.model.predict(case.idata, new, weights="w", include_groups=value)["mean"]
        for value in (True, False)
    )
    effects = case.idata["posterior"]["group_effect"].mean(("chain", "draw")).values
    np.testing.assert_allclose(with_effects - without_effects, build_Z(new) @ effects)


def test_forecast_in_row_order_starts_from_the_last_residual():
    case, new = build_case("known_rho"), NEW_ROWS[:1]
    model = bl.Model(FORMULA, case.data, cov=bl.AR1(RHO))
    forecast, line = (model.predict(case.idata, new, kind)["mean"].item() for kind in ("response", "mean"))
    assert forecast - line == pytest.approx(RHO * (case.data.y.iloc[-1] - case.means[:, -1].mean()))


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_log_likelihood_and_loo_match_the_closed_form(name):
    case = build_case(name)
    precision = np.linalg.inv(build_error_covariance(name, case.data, case.data))
    sds = precision.diagonal() ** -0.5
    expected = stats.norm.logpdf((case.data.y.values - case.means) @ precision * sds**2, 0, sds)
    np.testing.assert_allclose(
        case.model.add_groups(case.idata, "log_likelihood").log_likelihood.y[0], expected
    )

    X, inverse = build_X(case.data), np.linalg.inv(build_covariance(name, case.data, case.data))
    P = inverse - inverse @ X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse)
    expected, result = (
        stats.norm.logpdf(P @ case.data.y / P.diagonal(), 0, P.diagonal() ** -0.5),
        case.model.loo(case.idata),
    )
    is_reliable = result.pareto_k.values < 0.5
    assert is_reliable.mean() > 0.6
    assert is_reliable[case.data.g == 0].all()
    assert np.abs(result.elpd_i.values - expected)[is_reliable].max() < 0.15


@pytest.mark.parametrize("name", ["learned_rho", "sigma_formula"])
def test_a_loaded_model_predicts_the_same(name, tmp_path):
    original = build_case(name).model, build_case(name).idata
    loaded = save_and_load(*original, tmp_path)
    options = {"weights": "w", "allow_new_levels": True}
    assert_same_predictions(original, loaded, NEW_ROWS, ["response"], **options)


@pytest.mark.parametrize("name", OPTIONS)
def test_only_nuts_applies_and_results_that_need_a_classical_fit_are_refused(name):
    case = build_case(name)
    for method in ("exact", "gibbs"):
        with pytest.raises(bl.BayeslsqError, match='Use "nuts"'):
            case.model.sample(method=method)
    for function, message in (
        (lambda: bl.mle(FORMULA, case.data, **OPTIONS[name]), "no classical fit"),
        (lambda: bl.ridge(FORMULA, case.data, **OPTIONS[name]), "no classical fit"),
        (lambda: bl.check_assumptions(case.model), "no classical fit"),
        (lambda: case.model.mode(case.idata), "mode is not available"),
        (lambda: case.model.loo(case.idata, group="g"), "independent normal noise"),
    ):
        with pytest.raises(bl.BayeslsqError, match=message):
            function()


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_pymc_likelihood_is_the_dense_one(name):
    data, exported, rng = (
        build_case(name).data,
        export_unwhitened(build_case(name).model),
        np.random.default_rng(0),
    )
    names = [
        "group_effect",
        {"known_rho": "sigma", "learned_rho": "rho", "sigma_formula": "sigma_beta"}[name],
    ]
    outputs = [*exported.replace_rvs_by_values([exported[each] for each in names]), exported.observedlogp]
    shapes = {"beta": 1, "sigma_beta": 1, "group_z": 2 * LEVEL_COUNT}
    point = {value.name: rng.normal(size=shapes.get(value.name, ())) for value in exported.value_vars}
    effects, value, log_likelihood = exported.compile_fn(
        outputs, inputs=exported.value_vars, mode=Mode("py", "fast_compile"), on_unused_input="ignore"
    )(point)
    mean = point["intercept"] + point["beta"] * data.x + build_Z(data) @ effects
    sigma, value = np.exp(point["sigma_log__"]), None if name == "known_rho" else value
    covariance = build_error_covariance(name, data, data, sigma, value)
    assert log_likelihood == pytest.approx(stats.multivariate_normal(mean, covariance).logpdf(data.y))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["learned_rho", "sigma_formula"])
def test_nuts_matches_quadrature(name):
    data, prior = simulate_series(name), bl.GroupPrior(bl.HalfNormal(3))
    model = bl.Model("y ~ x + (1 | g)", data, weights="w", group_priors={"g": prior}, **OPTIONS[name])
    A, nodes = np.hstack([build_X(data), build_Z(data)[:, :LEVEL_COUNT]]), (np.arange(40) + 0.5) / 40
    # The nodes are equally likely a priori, apart from sigma_beta's. sigma has the density 1 / sigma.
    sigma, sd = (grid.ravel() for grid in np.meshgrid(0.3 * 30**nodes, 3 * stats.halfnorm.ppf(nodes)))
    log_weights, means, variances = [], [], []
    for value in 2 * nodes - 1:
        root = np.linalg.cholesky(build_error_covariance(name, data, data, 1.0, value))
        whitened = linalg.solve_triangular(root, np.column_stack([A, data.y]), lower=True)
        gram = whitened.T @ whitened / sigma[:, None, None] ** 2
        precision = gram[:, :-1, :-1] + np.diag(np.arange(len(A.T)) >= 2) / sd[:, None, None] ** 2
        mean = np.matvec(inverse := np.linalg.inv(precision), gram[:, -1, :-1])
        log_weight = (
            np.vecdot(mean, gram[:, -1, :-1]) - gram[:, -1, -1] - np.linalg.slogdet(precision)[1]
        ) / 2
        log_weight -= len(data) * np.log(sigma) + LEVEL_COUNT * np.log(sd) + np.log(root.diagonal()).sum()
        if name == "sigma_formula":
            log_weight += stats.norm.logpdf(value, 0, model.problem.noise.prior_root.item())
        log_weights.append(log_weight)
        means.append(np.column_stack([mean, sd, np.log(sigma), np.full(len(sd), value)]))
        variances.append(np.pad(inverse.diagonal(axis1=1, axis2=2), ((0, 0), (0, 3))))
    weights, means = np.exp(np.ravel(log_weights) - np.max(log_weights)), np.vstack(means)
    mean = np.average(means, 0, weights)
    sds = np.sqrt(np.average((means - mean) ** 2 + np.vstack(variances), 0, weights))
    names = [
        "coef",
        "group_effect",
        "group_sd",
        "log_sigma",
        "rho" if name == "learned_rho" else "sigma_beta",
    ]
    moments = zip(*(np.split(values, [2, -3, -2, -1]) for values in (mean, sds)), strict=True)
    idata = model.sample(random_seed=1)
    idata["posterior"]["log_sigma"] = np.log(idata["posterior"]["sigma"])
    assert_matches_moments(idata, dict(zip(names, moments, strict=True)), 5000)
