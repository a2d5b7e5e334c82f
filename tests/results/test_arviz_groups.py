"""The mean, the constant data and the prior groups, and every ArviZ function that suits a regression."""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from saved_models import FEATURES, FRAME, build_feature_model
from scipy import sparse
from support import assert_mean, simulate_regression

import bayeslsq as bl

X, y = simulate_regression(60, 2, sigma=5)
DATA = pd.DataFrame(X, columns=["km/h", "x"]).assign(y=y, w=np.linspace(1, 9, 60)).rename("row {}".format)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def extend_draws(formula="y ~ `km/h` + x", names=(), **options):
    model = bl.Model(formula, DATA, **options)
    return model, model.add_groups(model.sample(random_seed=1), *names)


@pytest.fixture(scope="module")
def full():
    return extend_draws(prior=bl.Normal())[1]


def test_mu_is_the_regression_line_with_its_offset():
    model, tree = extend_draws("y ~ x + offset(w)")
    posterior = tree["posterior"]
    expected = (
        posterior["intercept"].values[..., None] + posterior["beta"].values * X[:, 1] + DATA["w"].values
    )
    np.testing.assert_allclose(posterior["mu"], expected)
    assert posterior["obs"].values.tolist() == DATA.index.tolist()
    np.testing.assert_array_equal(tree["constant_data"]["X"].sel(term="x"), DATA["x"])
    np.testing.assert_array_equal(tree["constant_data"]["offset"], DATA["w"])
    assert model.add_groups(tree).identical(tree)


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": 4.0},
        {"weights": "w"},
        {"cov": np.diag(DATA["w"])},
        {"frequencies": np.arange(60) % 3},
        pytest.param({"noise": "laplace", "weights": "w"}, marks=pytest.mark.slow),
    ],
    ids=lambda options: "+".join(options),
)
def test_noise_sd_is_that_of_the_replicates(options):
    _, tree = extend_draws(**options)
    errors = tree["posterior_predictive"]["y"] - tree["posterior"]["mu"]
    assert_mean(((errors**2).mean("obs") / tree["posterior"]["noise_sd"] ** 2).values, 1)


@pytest.mark.parametrize("name", [name for name in FEATURES if name != "sandwich"])
@pytest.mark.slow
def test_mu_is_the_predicted_mean_under_every_feature(name):
    model = build_feature_model(name)
    idata = bl.load_model(Path(__file__).parents[1] / "storage" / "layout_2" / f"{name}.nc")[1]
    del idata.attrs["specification"]
    tree = model.add_groups(idata)
    actual, expected = tree["posterior"]["mu"], model.predict_draws(idata, FRAME, "mean")
    if name == "absorbed":  # each call draws the effects again
        assert np.corrcoef(actual.mean(["chain", "draw"]), expected.mean(["chain", "draw"]))[0, 1] > 0.95
    else:
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.slow
def test_sparse_design_is_constant_data_only_within_the_limit(monkeypatch):
    matrix = sparse.random_array((60, 8), density=0.3, rng=0, format="csr")
    model = bl.Model(matrix, y)
    idata = model.sample(2, 2, random_seed=1)
    np.testing.assert_array_equal(model.add_groups(idata)["constant_data"]["X"].T, matrix.toarray())
    monkeypatch.setattr("bayeslsq.results.arviz_groups.MAX_GROUP_CELLS", 300)
    assert "constant_data" not in model.add_groups(idata).children


def test_r2_is_near_that_of_least_squares(full):
    expected = bl.ols("y ~ `km/h` + x", DATA).r2
    assert az.bayesian_r2(full, "mu", "noise_sd").mean == pytest.approx(expected, abs=0.04)
    assert az.residual_r2(full, "mu").mean == pytest.approx(expected, abs=0.04)


def test_regression_plot_shows_the_data_against_a_column(full):
    (axes,) = az.plot_lm(full.sel(term=["x"])).viz["figure"].item().axes
    np.testing.assert_allclose(axes.collections[-1].get_offsets(), DATA[["x", "y"]])


def test_prior_predictive_has_the_moments_of_a_proper_prior():
    options = {"prior": bl.Normal(scale=3), "term_priors": {"Intercept": bl.Normal(scale=2, mu=7)}}
    _, tree = extend_draws(names=["prior_predictive"], sigma=bl.HalfNormal(4), **options)
    values = tree["prior_predictive"]["y"].values[..., 0]
    assert_mean(values, 7)
    assert_mean((values - 7) ** 2, 4 + 9 * X[0] @ X[0] + 16)
    assert "conditional_on" not in tree["prior"].attrs


def test_prior_predictive_under_a_flat_intercept_is_centered_on_the_data():
    _, tree = extend_draws(names=["prior_predictive"], prior=bl.Normal(scale=100), sigma=3.0)
    means = tree["prior_predictive"]["y"].mean("obs").values
    assert_mean((means - y.mean()) ** 2, 9 / len(y))


def test_prior_predictive_of_flat_slopes_is_refused():
    with pytest.raises(bl.BayeslsqError, match="no prior_predictive group"):
        extend_draws(names=["prior_predictive"])


def test_bare_prior_is_conditional_on_the_fitted_scales(full):
    posterior, prior = full["posterior"], full["prior"]
    scale = posterior["sigma"] * posterior["tau"].median() / X[:, 1].std()
    assert_mean((prior["beta"].sel(term="x") / scale).values ** 2, 1)
    assert "tau is at its posterior median" in prior.attrs["conditional_on"]


@pytest.mark.parametrize(
    "prior",
    [
        bl.Normal(),
        *(pytest.param(family(), marks=pytest.mark.slow) for family in (bl.Laplace, bl.Horseshoe)),
        *(pytest.param(family(), marks=pytest.mark.slow) for family in (bl.SpikeSlab, bl.GPrior)),
    ],
    ids=str,
)
def test_posterior_of_a_bare_prior_is_visible_beside_it(prior):
    _, tree = extend_draws(names=["prior"], prior=prior)
    panels = az.plot_prior_posterior(tree, var_names=["beta"]).viz["figure"].item().axes
    widths = np.ptp(tree["posterior"]["beta"].values, axis=(0, 1))
    assert len(panels) == 2
    assert all(width > 0.02 * np.ptp(axes.get_xlim()) for width, axes in zip(widths, panels, strict=True))


PARAMETERS = {"var_names": ["beta", "sigma"]}
PLOTS = {
    **dict.fromkeys(
        [
            *("autocorr", "convergence_dist", "dgof", "dgof_dist", "dist", "ess", "ess_evolution", "forest"),
            *("mcse", "pair", "parallel", "psense_dist", "rank", "rank_dist", "ridge", "trace", "trace_dist"),
        ],
        PARAMETERS,
    ),
    **{name: {} for name in ("lm", "loo_interval", "loo_pit", "ppc_dist", "ppc_dist_pit", "ppc_interval")},
    **{name: {} for name in ("ppc_pit", "ppc_tstat")},
    "lm of the mean": {"y": "mu", "group": "posterior"},
    "ppc_dist of the prior": {"group": "prior_predictive"},
    "pair_focus": {"focus_var": "sigma", "var_names": ["beta"]},
    "psense_quantities": PARAMETERS,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLOTS)
def test_plot_draws_finite_data(name, full):
    figure = getattr(az, f"plot_{name.split()[0]}")(full, **PLOTS[name]).viz["figure"].item()
    assert any(np.isfinite(axes.dataLim.bounds).all() and axes.dataLim.width > 0 for axes in figure.axes)


@pytest.mark.slow
def test_plots_of_scores_and_of_nuts(full):
    model = bl.Model("y ~ x", DATA)
    idata = model.sample(random_seed=1, method="nuts")
    table = az.compare({"x": model.loo(idata), "both": az.loo(full, pointwise=True)})
    for plot in (az.plot_compare(table), az.plot_khat(model.loo(idata)), az.plot_energy(idata)):
        assert any(axes.has_data() for axes in plot.viz["figure"].item().axes)
    assert (az.bfmi(idata)["energy"] > 0.5).all()


@pytest.mark.parametrize(
    "name", ["ess", "eti", "hdi", "iqr", "mad", "mcse", "mean", "median", "mode", "rhat", "std", "var"]
)
def test_summary_has_a_finite_value_per_slope(name, full):
    values = getattr(az, name)(full, var_names=["beta"])["beta"]
    assert values["term"].values.tolist() == ["km/h", "x"]
    assert np.isfinite(values).all()


@pytest.mark.slow
def test_predictive_summaries_agree_with_least_squares(full):
    fit = bl.ols("y ~ `km/h` + x", DATA)
    residuals = y - fit.predict(DATA)
    design = np.column_stack([np.ones(60), X])
    loo_residuals = residuals / (1 - np.diag(design @ np.linalg.pinv(design)))
    assert az.metrics(full, kind="rmse").mean == pytest.approx(residuals.std(ddof=0), rel=0.05)
    assert az.loo_metrics(full, kind="rmse").mean == pytest.approx(
        np.sqrt(np.mean(loo_residuals**2)), rel=0.05
    )
    assert az.loo_r2(full, var_name="y").mean == pytest.approx(1 - loo_residuals.var() / y.var(), abs=0.05)
    assert np.corrcoef(az.loo_pit(full)["y"], loo_residuals)[0, 1] > 0.95
    assert np.corrcoef(az.loo_expectations(full)[0], y - loo_residuals)[0, 1] > 0.99
    assert np.isfinite(az.loo_score(full).mean)
    assert np.isfinite(az.loo_influence(full)[0]).all()
    assert az.loo_subsample(full, observations=30).elpd == pytest.approx(az.loo(full).elpd, abs=2)
    assert (az.ci_in_rope(full, var_names=["beta"], rope=(-0.01, 0.01))["beta"] == 0).all()
    assert not az.diagnose(full, var_names=["beta"])
