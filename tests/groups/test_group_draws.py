"""What a model computes from draws of group effects, against dense normal theory.

The draws are exact and independent, at fixed covariances, so no sampler is involved.
"""

from dataclasses import dataclass
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from groups.mixed_data import build_effect_covariance, simulate_groups
from scipy import integrate, linalg, stats

import bayeslsq as bl
from bayeslsq.data.formula.group_labels import build_group_coords
from bayeslsq.results.loo import by_level
from bayeslsq.results.loo.singleton_levels import SingletonIntegrator
from bayeslsq.results.tree import read_posterior

DRAW_COUNT, SIGMA = 2000, 0.8
TERMS = ["(1 | g)", "(x | g)", "(x | g) + (1 | h)", "(1 | h/g)"]


@dataclass
class ExactCase:
    model: bl.Model
    idata: xr.DataTree
    data: pd.DataFrame  # one row per observation
    sd: dict
    corr: dict

    @property
    def X(self):
        return np.column_stack([np.ones(len(self.data)), self.data["x"]])

    @property
    def covariance(self):
        shared = build_effect_covariance(self.data, self.data, self.sd, self.corr)
        return shared + np.diag(SIGMA**2 / self.data["w"])

    def score_held_out(self, indices):
        """Return the log density of these observations given the others, under a flat prior."""
        inverse = np.linalg.inv(self.covariance)
        P = inverse - inverse @ self.X @ np.linalg.solve(self.X.T @ inverse @ self.X, self.X.T @ inverse)
        covariance = np.linalg.inv(P[np.ix_(indices, indices)])
        return stats.multivariate_normal(cov=covariance).logpdf(covariance @ (P @ self.data["y"])[indices])


@cache
def build_case(terms, has_frequencies=False, prior=None):
    table = simulate_groups(0, 60, (16, 6))
    options = {"frequencies": "f"} if has_frequencies else {}
    model = bl.Model(f"y ~ x + {terms}", table, weights="w", prior=prior, **options)
    data = table.loc[table.index.repeat(table["f"])] if has_frequencies else table
    coords = build_group_coords(model.problem.data.design.structure)
    sd = dict(zip(coords["group_term"], [3.0, 0.7, 1.2], strict=False))
    corr = dict.fromkeys(coords.get("group_pair", []), 0.4)
    labels = [
        (*label[:-1].split("[")[0].split("|"), label[:-1].split("[")[1]) for label in coords["group_level"]
    ]
    keys = data.assign(**{"h:g": data["h"] + ":" + data["g"], "1": 1.0})
    Z = np.column_stack([keys[column] * (keys[group] == level) for column, group, level in labels])
    G = np.array(
        [
            [
                (a[1:] == b[1:]) * sd[f"{a[0]}|{a[1]}"] * sd[f"{b[0]}|{b[1]}"] * (1 if a == b else 0.4)
                for a in labels
            ]
            for b in labels
        ]
    )
    A = np.column_stack([np.ones(len(data)), data["x"], Z])
    weighted = A.T * data["w"].to_numpy() / SIGMA**2
    covariance = np.linalg.inv(weighted @ A + linalg.block_diag(np.zeros((2, 2)), np.linalg.inv(G)))
    draws = np.random.default_rng(1).multivariate_normal(
        covariance @ weighted @ data["y"], covariance, (1, DRAW_COUNT)
    )
    sample, ones = ("chain", "draw"), np.ones((1, DRAW_COUNT, 1))
    variables = {
        "intercept": (sample, draws[..., 0]),
        "beta": ((*sample, "term"), draws[..., 1:2]),
        "sigma": (sample, SIGMA * ones[..., 0]),
        "group_sd": ((*sample, "group_term"), ones * list(sd.values())),
        "group_effect": ((*sample, "group_level"), draws[..., 2:]),
    } | ({"group_corr": ((*sample, "group_pair"), 0.4 * ones)} if corr else {})
    posterior = xr.Dataset(variables, {"chain": [0], "draw": np.arange(DRAW_COUNT), "term": ["x"], **coords})
    return ExactCase(model, xr.DataTree.from_dict({"posterior": posterior}), data, sd, corr)


def compute_predictive_moments(case, new):
    inverse = np.linalg.inv(case.covariance)
    cross, new_covariance = (
        build_effect_covariance(new, other, case.sd, case.corr) for other in (case.data, new)
    )
    vcov = np.linalg.inv(case.X.T @ inverse @ case.X)
    contrasts = np.column_stack([np.ones(len(new)), new["x"]]) - cross @ inverse @ case.X
    mean = (cross + contrasts @ vcov @ case.X.T) @ inverse @ case.data["y"]
    return mean, new_covariance - cross @ inverse @ cross.T + contrasts @ vcov @ contrasts.T


NEW_ROWS = pd.DataFrame(
    {"x": [0.5, -2, 1, 1, 0], "g": ["g1", "a", "a", "b", "g3"], "h": ["h0", "h1", "h1", "h2", "other"]}
)


@pytest.mark.parametrize("terms", TERMS)
def test_predictions_for_known_and_new_levels(terms):
    case = build_case(terms)
    mean, covariance = compute_predictive_moments(case, NEW_ROWS)
    covariance += SIGMA**2 / 2 * np.eye(5)
    sd, options = np.sqrt(covariance.diagonal()), {"weights": 2.0, "allow_new_levels": True}
    summary = case.model.predict(case.idata, NEW_ROWS, ci_prob=0.8, **options)
    expected = np.column_stack([mean, sd, *(mean + sign * stats.norm.ppf(0.9) * sd for sign in (-1, 1))])
    # In standard deviations, the Monte Carlo error of these quantiles is 1.7 / sqrt(DRAW_COUNT).
    assert np.abs((summary - expected) / sd[:, None]).max().max() < 6 / np.sqrt(DRAW_COUNT)
    draws = case.model.predict_draws(case.idata, NEW_ROWS, random_seed=0, **options).values[0]
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 5 / np.sqrt(DRAW_COUNT)
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4 / np.sqrt(DRAW_COUNT)


def test_new_levels_are_refused_unless_allowed_or_left_out():
    case = build_case("(x | g)")
    for predict in (case.model.predict, case.model.predict_draws):
        with pytest.raises(bl.BayeslsqError, match=r"'g' has the level\(s\) 'a', 'b'"):
            predict(case.idata, NEW_ROWS, "mean")
    line = case.model.predict(case.idata, {"x": [0.0]}, "mean", include_groups=False)
    assert line["mean"][0] == pytest.approx(float(case.idata["posterior"]["intercept"].mean()))
    incomplete = case.model.predict(case.idata, {"x": [0.0, 1.0], "g": [None, "g1"]}, "mean")
    assert incomplete.isna().to_numpy().tolist() == [[True] * 4, [False] * 4]


@pytest.mark.parametrize(
    ("terms", "has_frequencies"), [*((terms, False) for terms in TERMS), (TERMS[2], True)]
)
@pytest.mark.filterwarnings("ignore:Pareto k is above 0.70 for 1 of 60")  # an outlier if the slopes are equal
def test_loo_by_row_matches_the_closed_form(terms, has_frequencies):
    case = build_case(terms, has_frequencies)
    assert case.data["g"].value_counts().min() == 1 or has_frequencies
    result = case.model.loo(case.idata)
    errors = result.elpd_i - [case.score_held_out([row]) for row in range(len(case.data))]
    errors = errors.values[result.pareto_k.values < 0.7]
    assert np.abs(errors).max() < 0.15
    assert abs(errors.sum()) < 0.4


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_loo_under_spike_and_slab_includes_the_effects():
    case = build_case(TERMS[1], prior=bl.SpikeSlab(slab=bl.Normal(scale=1e3)))  # x is in every draw
    idata = case.idata.copy(deep=True)
    idata["posterior"]["included"] = xr.ones_like(idata["posterior"]["beta"], dtype=np.int8)
    result = case.model.loo(idata)
    errors = result.elpd_i - [case.score_held_out([row]) for row in range(len(case.data))]
    assert np.abs(errors).max() < 0.15


@pytest.mark.filterwarnings("ignore:Pareto k")
@pytest.mark.parametrize(
    ("terms", "group", "has_frequencies"),
    [(TERMS[1], "g", False), (TERMS[2], "g", True), (TERMS[2], "h", False), (TERMS[3], "h", False)],
)
@pytest.mark.parametrize("is_marginal", [True, False])
def test_loo_by_level_matches_the_closed_form(terms, group, has_frequencies, is_marginal, monkeypatch):
    if not is_marginal:
        monkeypatch.setattr(by_level, "_MAX_MARGINAL_WORK", 0)
    case = build_case(terms, has_frequencies)
    result = case.model.loo(case.idata, group=group)
    expected = [
        case.score_held_out(np.flatnonzero(case.data[group] == level))
        for level in result.elpd_i["obs"].values
    ]
    assert len(expected) == case.data[group].nunique()
    is_reliable = is_marginal | (result.pareto_k.values < 0.5)
    assert is_reliable.mean() > 0.6
    assert np.abs(result.elpd_i.values - expected)[is_reliable].max() < (1e-5 if is_marginal else 0.15)


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_scores_by_level_are_compared_only_with_each_other():
    first, second = (build_case(terms) for terms in TERMS[:2])
    scores = {name: case.model.loo(case.idata, group="g") for name, case in (("a", first), ("b", second))}
    assert len(az.compare(scores)) == 2
    with pytest.raises(bl.BayeslsqError, match="no rows in common"):
        az.compare(scores | {"rows": first.model.loo(first.idata)})
    with pytest.raises(
        bl.BayeslsqError, match=r"group='h' is not a grouping of the model.* groupings are 'g'"
    ):
        first.model.loo(first.idata, group="h")


@pytest.mark.parametrize("sd_factor", [0.01, 0.3, 10])
@pytest.mark.parametrize(
    ("noise", "distribution"), [("laplace", stats.laplace()), (bl.StudentT(3), stats.t(3))]
)
def test_a_level_of_one_row_is_integrated_out_under_any_noise(noise, distribution, sd_factor):
    case = build_case("(1 | g) + (1 | h)")
    problem = bl.Model("y ~ x + (1 | g) + (1 | h)", case.data, weights="w", noise=noise).problem
    draws = case.idata.isel(draw=[0]).copy(deep=True)
    draws["posterior"]["group_sd"] *= sd_factor
    draw, integrator = (
        draws["posterior"].to_dataset().squeeze(),
        SingletonIntegrator(problem, read_posterior(problem, draws)),
    )
    is_alone = integrator.select_rows(problem.data.source, None)
    assert is_alone.tolist() == (case.data.groupby("g")["y"].transform("size") == 1).tolist()
    actual = integrator.score_rows(problem.data.source.take(is_alone))[:, 0]
    for density, row in zip(actual, case.data[is_alone].itertuples(), strict=True):
        mean = draw["intercept"] + draw["beta"] * row.x + draw["group_effect"].loc[f"1|h[{row.h}]"]
        scale, sd = SIGMA * problem.noise.compute_row_scales(np.array(row.w)), sd_factor * case.sd["1|g"]
        effects = np.linspace(-8 * sd, 8 * sd, 40_001)
        values = (
            distribution.pdf((row.y - float(mean) - effects) / scale) / scale * stats.norm.pdf(effects, 0, sd)
        )
        assert density == pytest.approx(np.log(integrate.trapezoid(values, effects)), abs=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Pareto k")
def test_loo_under_nearly_normal_noise_matches_the_closed_form_for_levels_of_one_row():
    case = build_case("(1 | g) + (1 | h)")
    result = bl.Model("y ~ x + (1 | g) + (1 | h)", case.data, weights="w", noise=bl.StudentT(1e4)).loo(
        case.idata
    )
    (rows,) = np.nonzero(case.data.groupby("g")["y"].transform("size") == 1)
    np.testing.assert_allclose(result.elpd_i[rows], [case.score_held_out([row]) for row in rows], atol=0.05)


def test_row_groups_include_the_effects():
    case = build_case(TERMS[2])
    tree = case.model.add_groups(case.idata, "log_likelihood", "posterior_predictive", "mu", random_seed=0)
    means = case.model.predict_draws(case.idata, case.data, "mean").values
    scales = SIGMA / np.sqrt(case.data["w"].to_numpy())
    np.testing.assert_allclose(tree["posterior"]["mu"], means)
    np.testing.assert_allclose(
        tree["log_likelihood"]["y"], stats.norm.logpdf(case.data["y"], means, scales), rtol=1e-9
    )
    assert ((tree["posterior_predictive"]["y"] - means) / scales).std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("terms", TERMS[1:3])
@pytest.mark.parametrize(
    "prior", [None, bl.Normal(scale=0.2), bl.Laplace(scale=0.2), bl.Laplace(scale=0.001)]
)
def test_mode_satisfies_the_optimality_conditions(terms, prior):
    case = build_case(terms, prior=prior)
    mode = case.model.mode(case.idata)
    residuals = case.data["y"] - case.X @ mode.values
    scores, slope = case.X.T @ np.linalg.solve(case.covariance, residuals), mode.coef["x"]
    assert scores[0] == pytest.approx(0, abs=1e-8)
    if prior == bl.Laplace(scale=0.001):
        assert slope == 0
    else:
        expected = (
            0 if prior is None else slope / 0.04 if isinstance(prior, bl.Normal) else np.sign(slope) / 0.2
        )
        assert scores[1] == pytest.approx(expected, abs=1e-8)
    expected_residuals = SIGMA**2 / case.data["w"] * np.linalg.solve(case.covariance, residuals)
    np.testing.assert_allclose(mode.residuals, expected_residuals, atol=1e-8)
    assert mode.group_sd.to_dict() == pytest.approx(case.sd)
    assert mode.loglik == pytest.approx(stats.multivariate_normal(cov=case.covariance).logpdf(residuals))


@pytest.mark.slow
def test_mode_by_pymc_agrees():
    case = build_case(TERMS[2], prior=bl.Laplace(scale=0.2))
    np.testing.assert_allclose(
        case.model.mode(case.idata, method="pymc").values, case.model.mode(case.idata).values, rtol=1e-5
    )


def test_functions_without_a_meaning_for_group_terms_raise():
    case = build_case(TERMS[0])
    with pytest.raises(bl.BayeslsqError, match="prior_path does not support group terms"):
        bl.prior_path(case.model, case.idata)
    with pytest.raises(bl.BayeslsqError, match="group effects together with Laplace noise"):
        bl.Model("y ~ x + (1 | g)", case.data, noise="laplace").mode()


def test_plot_shows_separate_estimates_and_effects():
    case = build_case("(1 | g) + (1 | h)")
    mode = case.model.mode(case.idata)
    effects = mode.group_effects.query("group == 'h'").set_index("level")["effect"]
    weighted = (mode.residuals * case.data["w"]).groupby(case.data["h"]).sum()
    separate = effects + weighted / case.data["w"].groupby(case.data["h"]).sum()
    for figure, tolerance in (
        (mode.plot_group_effects("h"), 1e-9),
        (case.model.plot_group_effects(case.idata, "h"), 0.1),
    ):
        (axis,) = figure.axes
        levels = [label.get_text() for label in axis.get_yticklabels()]
        lines = {line.get_label(): line.get_xdata() for line in axis.lines}
        np.testing.assert_allclose(lines["separate estimate"], separate[levels], atol=tolerance)
        np.testing.assert_allclose(lines["group effect"], effects[levels], atol=tolerance)
