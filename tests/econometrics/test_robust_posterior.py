"""The posterior whose likelihood is the t distribution around least squares with a sandwich covariance."""

import runpy

import numpy as np
import pytest
from scipy import stats

import bayeslsq as bl
from bayeslsq.cli import main
from bayeslsq.errors import BayeslsqError
from bayeslsq.sklearn import BayesianRegressor
from benchmarks.sandwich_coverage import SCENARIOS, measure_coverage
from models import sandwich
from tests.support import assert_mean, export_unwhitened, simulate_regression

pytestmark = pytest.mark.filterwarnings("ignore:.*Use the jackknife")


@pytest.mark.parametrize(
    "formula", ["y ~ x + z", "y ~ 0 + plant + x", "y ~ 0 + x", "y ~ x + z | firm + year"]
)
@pytest.mark.parametrize(
    "options", [{"cov_type": "HC3"}, {"cluster": "region", "weights": "w"}, {"cov_type": "HAC", "max_lag": 3}]
)
def test_flat_prior_intervals_equal_those_of_ols(panel, formula, options):
    fit, model = bl.ols(formula, panel, **options), bl.Model(formula, panel, **options)
    np.testing.assert_allclose(model.mode().coef, fit.coef, rtol=1e-10)
    idata = model.sample(random_seed=1)
    slope, bounds = idata["posterior"]["beta"].sel(term="x").values, fit.conf_int(0.9).loc["x"]
    assert abs(np.mean((bounds["lower"] < slope) & (slope < bounds["upper"])) - 0.9) < 4.5 * np.sqrt(
        0.09 / 4000
    )
    if formula == "y ~ x + z":
        rows = np.array([[1, 0, 0], [1, 2, -1]])
        actual = model.predict(idata, {"x": rows[:, 1], "z": rows[:, 2]}, "mean")["upper"]
        scale = np.sqrt(np.diag(rows @ fit.vcov.to_numpy() @ rows.T))
        np.testing.assert_allclose(actual, stats.t.ppf(0.975, fit.dof, rows @ fit.values, scale), rtol=1e-10)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (bl.Normal(scale=0.4), stats.norm(0, 0.4)),
        pytest.param(bl.Laplace(scale=0.2), stats.laplace(0, 0.2), marks=pytest.mark.slow),
        pytest.param(bl.Flat(upper=1), stats.uniform(-20, 21), marks=pytest.mark.slow),
    ],
)
def test_posterior_is_the_prior_times_the_t_likelihood(panel, prior, distribution):
    fit, grid = bl.ols("y ~ x", panel, cluster="firm"), np.linspace(-6, 6, 60_001)
    density = distribution.pdf(grid) * stats.t.pdf(grid, fit.dof, fit.coef["x"], fit.se["x"])
    model = bl.Model("y ~ x", panel, cluster="firm").with_prior(prior)
    draws = model.sample(random_seed=1)["posterior"]["beta"].values[..., 0]
    for power in (1, 2):
        assert_mean(draws**power, np.average(grid**power, weights=density))


def test_bare_prior_does_not_depend_on_the_coding(panel):
    recoded = panel.assign(plant=panel["plant"].replace("a", "z"), x=10 * panel["x"] + 3)
    prior, formulas = bl.Normal(standardize="invariant", alpha=20), ("y ~ x * plant", "y ~ 0 + plant * x")
    predictions = [
        bl.Model(formula, data, prior=prior, cluster="firm").mode().predict(data)
        for formula, data in zip(formulas, (panel, recoded), strict=True)
    ]
    np.testing.assert_allclose(*predictions, atol=1e-9)


def test_log_density_equals_the_textbook_model():
    from pytensor.compile.mode import Mode

    (X, y), clusters = simulate_regression(40, 2), np.arange(40) % 9
    exported = export_unwhitened(bl.Model(X, y, cluster=clusters, prior=bl.Normal(scale=2)))
    points, densities = np.random.default_rng(0).normal(size=(4, 4)), []
    for model in (exported, sandwich.build_model(X, y, clusters, 2)):
        density = model.compile_fn(model.logp(jacobian=False), mode=Mode("py", "fast_compile"))
        densities.append([density({"intercept": p[0], "beta": p[1:3], "sigma_log__": p[3]}) for p in points])
    assert np.ptp(np.subtract(*densities)) < 1e-7


@pytest.mark.slow
def test_textbook_model_runs_as_a_script(capsys):
    runpy.run_path(sandwich.__file__, run_name="__main__")
    assert "clustered_se" in capsys.readouterr().out


def test_chunks_give_the_same_posterior(panel, split_rows):
    options = {"prior": bl.Normal(alpha=5, standardize=True), "cluster": "firm"}
    expected = bl.Model("y ~ x + z", panel, **options).mode().coef
    np.testing.assert_allclose(bl.Model("y ~ x + z", split_rows(panel), **options).mode().coef, expected)


def test_what_needs_a_distribution_for_y_says_so(panel):
    model = bl.Model("y ~ x", panel, cov_type="HC3", prior=bl.Normal(scale=1))
    idata, absorbed = model.sample(random_seed=1), bl.Model("y ~ x | firm", panel, cov_type="HC3")
    for call in (
        lambda: model.loo(idata),
        lambda: model.predict(idata, panel),
        lambda: model.predict_draws(idata, panel),
        lambda: model.add_groups(idata, "log_likelihood"),
        lambda: bl.compute_log_bayes_factor(model, model),
        lambda: absorbed.predict_draws(absorbed.sample(), panel, "mean"),
    ):
        with pytest.raises(BayeslsqError, match='needs a distribution for y, and cov_type="HC3"'):
            call()
    assert set(model.add_groups(idata).children) >= {"prior", "log_prior"}
    assert model.mode().loglik is None
    with pytest.raises(BayeslsqError, match="idata"):
        bl.Model("y ~ x", panel, prior=bl.Normal(scale=1)).predict(idata, panel)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + z + w", {"cluster": "plant"}, "has rank 2 for 4 coefficients"),
        ("y ~ x + plant", {"cluster": "plant"}, "single cluster determines"),
        ("y ~ x + I(2 * x)", {"cov_type": "HC1"}, "linearly dependent, but cov_type"),
        ("I(2 * x) ~ x", {"cov_type": "HC1"}, "fit the response exactly"),
        ("y ~ x", {"cov_type": "HC1", "sigma": 1}, "sigma= cannot go with"),
        ("y ~ x", {"cov_type": "HC1", "noise": "laplace"}, "cannot go with Laplace noise"),
    ],
)
def test_undefined_likelihood_is_refused(panel, formula, options, message):
    with pytest.raises(BayeslsqError, match=message):
        bl.Model(formula, panel, prior=bl.Normal(), **options)


def test_checks_accept_what_the_sandwich_allows(panel):
    rows = panel.sort_values("firm").assign(y=lambda rows: rows["y"] * np.exp(rows["w"]))
    violations = [
        {"constant variance", "independence"}.intersection(
            bl.check_assumptions("y ~ x + w", rows, **case).violations
        )
        for case in ({}, {"cov_type": "HC3"}, {"cluster": "firm"})
    ]
    assert violations == [{"constant variance", "independence"}, {"independence"}, set()]


def test_command_line_compares_robust_posteriors(panel, tmp_path, capsys):
    panel.to_csv(tmp_path / "panel.csv", index=False)
    arguments = [
        "--cluster",
        "firm",
        "--cov-type",
        "HC3",
        "--prior",
        "flat",
        "--prior",
        "normal",
        "--seed",
        "1",
    ]
    assert main(["compare", str(tmp_path / "panel.csv"), "y ~ x + z", *arguments]) == 0
    output = " ".join(capsys.readouterr().out.split())
    assert "HC3, clustered by firm (16 clusters)" in output
    assert "LOO needs a distribution for y, and --cluster" in output


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (i > 1)) for i, name in enumerate(SCENARIOS)]
)
def test_intervals_cover_at_their_stated_rate(name):
    classical, robust = measure_coverage(name, repeat_count=600)
    assert classical < 0.9
    assert 0.92 <= robust <= 0.98


def test_scikit_learn_estimator_takes_a_sandwich(panel):
    X, y, prior = panel[["x", "z"]], panel["y"], bl.Normal(alpha=20)
    estimator = BayesianRegressor(prior, cov_type="HC3").fit(X, y, cluster=panel["firm"])
    expected = bl.Model("y ~ x + z", panel, prior=prior, cov_type="HC3", cluster="firm").mode()
    np.testing.assert_allclose(estimator.predict(X), expected.fitted, atol=1e-10)


def test_comparison_gives_no_interval_for_the_mixing_scale(panel):
    comparison = bl.compare("y ~ x + z", panel, cov_type="HC3", priors=[bl.Flat()], random_seed=0)
    assert comparison.summary[["sigma_lower", "sigma_upper"]].isna().all(axis=None)
    assert comparison.summary.loc["flat", "sigma"] == pytest.approx(comparison.ols.sigma, rel=0.02)
    assert "The sandwich gives it no interval" in " ".join(repr(comparison).split())
