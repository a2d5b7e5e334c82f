import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.linear_model import Lasso, Ridge
from sklearn.preprocessing import StandardScaler

import bayeslsq as bl
from bayeslsq import limits
from bayeslsq.data.sources.files import FileTable
from bayeslsq.inference.mode import penalized_fit, posterior_mode
from bayeslsq.inference.pymc.optimizer import find_mode_by_pymc
from bayeslsq.problem.moment_orders import compute_moment_orders

FORMULA = "progression ~ ."
pytestmark = pytest.mark.filterwarnings("ignore::bayeslsq.ConvergenceWarning")


@pytest.fixture(scope="module")
def diabetes():
    return bl.load_example("diabetes")


@pytest.fixture(scope="module")
def verified(diabetes):
    return bl.compare(FORMULA, diabetes, verify=True, random_seed=1)


def simulate_data(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, 2 * X[:, 0] + rng.normal(size=n)


def get_coefficients(comparison, prior):
    return comparison.coefficients.query("prior == @prior").set_index("term")


def get_printed_text(comparison):
    return " ".join(str(comparison).split())


def test_classical_columns_match_statsmodels_and_scikit_learn(verified, diabetes):
    X, y = diabetes.iloc[:, 1:], diabetes["progression"]
    columns = ["prior", "term", "ols", "classical", "mean", "sd", "lower", "upper", "pymc_mode"]
    assert list(verified.coefficients) == columns
    assert list(verified.models) == list(verified.idata) == ["flat", "normal", "laplace"]
    scaler, alpha = StandardScaler().fit(X), verified.summary["alpha"]
    regressors = {
        "normal": Ridge(alpha["normal"]),
        "laplace": Lasso(alpha["laplace"], tol=1e-14, max_iter=10**6),
    }
    for name, regressor in regressors.items():
        slopes = regressor.fit(scaler.transform(X), y).coef_ / scaler.scale_
        np.testing.assert_allclose(get_coefficients(verified, name)["classical"].iloc[1:], slopes, rtol=1e-8)
        np.testing.assert_allclose(
            get_coefficients(verified, name)["ols"], sm.OLS(y, sm.add_constant(X)).fit().params
        )
        assert verified.summary.loc[name, "zeros"] == np.sum(slopes == 0)
        assert f"{alpha[name]:.4g} (standardised)" in str(verified)


def test_the_flat_posterior_is_students_t(verified, diabetes):
    fit = sm.OLS(diabetes["progression"], sm.add_constant(diabetes.iloc[:, 1:])).fit()
    flat, se = get_coefficients(verified, "flat"), fit.bse.to_numpy()
    assert np.abs((flat["mean"] - fit.params.to_numpy()) / se).max() < 4 / np.sqrt(4000)
    np.testing.assert_allclose(flat["sd"], se, rtol=4 / np.sqrt(8000))
    assert (
        np.abs((flat[["lower", "upper"]].to_numpy() - fit.conf_int().to_numpy()) / se[:, None]).max() < 0.17
    )
    sigma_quantiles = np.sqrt(fit.ssr / stats.chi2(fit.df_resid).ppf([0.5, 0.975, 0.025]))
    actual = verified.summary.loc["flat", ["sigma", "sigma_lower", "sigma_upper"]].astype(float)
    np.testing.assert_allclose(actual, sigma_quantiles, rtol=0.006)


def test_ranking_and_diagnostics_match_arviz(verified):
    import arviz as az

    scores = {name: model.loo(verified.idata[name]) for name, model in verified.models.items()}
    expected, actual = az.compare(scores, round_to="none"), verified.summary
    assert list(actual.index) == list(expected.index)
    assert list(actual["rank"]) == [1, 2, 3]
    loo_columns = actual[["elpd_loo", "elpd_se", "elpd_diff", "diff_se"]]
    np.testing.assert_allclose(
        loo_columns, expected[["elpd", "se", "elpd_diff", "dse"]].astype(float), atol=1e-8
    )
    assert list(actual["verdict"]) == ["best", "within noise", "within noise"]
    assert "the differences are within noise" in get_printed_text(verified)
    min_ess = az.summary(verified.idata["laplace"])["ess_bulk"].min()
    assert 0.6 < actual.loc["laplace", "ess"] / min_ess < 1.3


def test_prior_with_lower_elpd_has_verdict_worse():
    comparison = bl.compare(*simulate_data(80, 2), priors=[bl.Normal(alpha=1e4), bl.Flat()], random_seed=1)
    assert dict(comparison.summary["verdict"]) == {"flat": "best", "Normal(alpha=10000)": "worse"}
    assert "clearly better than 'Normal(alpha=10000)'" in get_printed_text(comparison)
    assert "The priors disagree on that for 'x0'" in get_printed_text(comparison)


def test_draws_match_model_sample_with_the_same_seed(verified, diabetes):
    expected = bl.Model(FORMULA, diabetes, prior=bl.Laplace()).sample(random_seed=1)
    np.testing.assert_array_equal(verified.idata["laplace"].posterior["beta"], expected.posterior["beta"])


def test_pymc_confirms_every_default_prior(verified):
    table = verified.coefficients
    differences = (
        ((table["classical"] - table["pymc_mode"]).abs() / table["sd"]).groupby(table["prior"]).max()
    )
    np.testing.assert_allclose(verified.summary["pymc_gap"], differences[verified.summary.index], rtol=1e-9)
    assert differences.max() < 1e-5
    assert verified.verified is True


def test_verification_fails_when_the_penalty_is_off_by_two(diabetes, monkeypatch):
    original_function = penalized_fit.compute_penalty_weight
    for module in (penalized_fit, posterior_mode):
        monkeypatch.setattr(
            module, "compute_penalty_weight", lambda *arguments: 2 * original_function(*arguments)
        )
    with pytest.warns(bl.BayeslsqWarning, match="VERIFICATION FAILED"):
        comparison = bl.compare(FORMULA, diabetes, verify=True, random_seed=1)
    assert comparison.verified is False
    assert dict(comparison.summary["verified"]) == {"flat": True, "normal": False, "laplace": False}
    assert str(comparison).splitlines()[2].startswith("! VERIFICATION FAILED")


def test_verification_fails_when_a_zero_is_only_nearly_zero(monkeypatch):
    def find_perturbed_mode(problem):
        actual = find_mode_by_pymc(problem)
        actual.coef[actual.coef == 0] = 1e-12
        return actual

    monkeypatch.setattr("bayeslsq.inference.pymc.optimizer.find_mode_by_pymc", find_perturbed_mode)
    with pytest.warns(bl.BayeslsqWarning, match="VERIFICATION FAILED"):
        comparison = bl.compare(
            *simulate_data(50, 3), priors=[bl.Laplace(alpha=0.5)], verify=True, random_seed=1
        )
    assert comparison.summary["pymc_gap"].item() < 1e-5


def test_unverifiable_mode_is_not_reported_as_verified():
    X, y = simulate_data(40, 2)
    for data, options, reason in [
        (X, {"noise": "laplace"}, "needs normal noise"),
        (X[:, [0, 0, 1]], {"priors": [bl.Laplace(alpha=0.1)]}, "not unique"),
    ]:
        with pytest.warns(bl.BayeslsqWarning, match="No mode could be verified"):
            comparison = bl.compare(data, y, verify=True, random_seed=1, **options)
        assert comparison.verified is None
        assert reason in get_printed_text(comparison)
        assert comparison.coefficients["classical"].notna().all()


def test_wide_data_exclude_the_flat_prior():
    X, y = simulate_data(30, 90)
    comparison = bl.compare(X, y, random_seed=1)
    assert list(comparison.models) == ["normal", "laplace", "horseshoe"]
    assert comparison.ols is None
    assert comparison.coefficients["ols"].isna().all()
    assert comparison.coefficients[["mean", "sd"]].notna().all(axis=None)
    assert comparison.coefficients.query("prior != 'horseshoe'")["classical"].notna().all()
    assert "Prior 'flat': Left out. 30 row(s) cannot determine 91 coefficients" in get_printed_text(
        comparison
    )
    assert "cannot tell signal from noise" in get_printed_text(comparison)
    assert "Only the 40 terms of 91" in get_printed_text(comparison)
    assert comparison.list_largest_terms(2) == ["Intercept", "x0"]
    # Not even the true model, which knows the slopes, scores much more than this.
    assert comparison.summary["elpd_loo"].max() < stats.norm.logpdf(y - 2 * X[:, 0]).sum() + 5
    with pytest.raises(bl.ImproperPosteriorError, match="Prior 'flat': 30 row"):
        bl.compare(X, y, priors=[bl.Flat(), bl.Normal()])


def test_well_conditioned_tall_data_have_no_notes(verified):
    assert verified.notes == []


def test_a_posterior_with_no_mode_still_has_draws():
    X, y = simulate_data(8, 20)
    comparison = bl.compare(X, y, priors=[bl.Normal(scale=1)], sigma=bl.HalfNormal(1), random_seed=1)
    assert comparison.coefficients["classical"].isna().all()
    assert comparison.coefficients["mean"].notna().all()
    assert "The posterior has no mode" in get_printed_text(comparison)
    assert "There is no OLS estimate" in get_printed_text(comparison)


@pytest.mark.parametrize(("n", "mean", "sd"), [(3, False, False), (4, True, False), (5, True, True)])
def test_undefined_moments_are_nan(n, mean, sd):
    comparison = bl.compare(*simulate_data(n, 1), priors=[bl.Flat()], random_seed=1)
    table = comparison.coefficients
    assert (table["mean"].notna().all(), table["sd"].notna().all()) == (mean, sd)
    assert (table["lower"] < table["ols"]).all()
    assert ("tails too heavy" in get_printed_text(comparison)) == (not sd)
    assert ("LOO needs more rows" in get_printed_text(comparison)) == (n == 3)


def test_unidentified_slope_with_cauchy_tails_has_no_mean():
    _, y = simulate_data(30, 1)
    learned_scale_model = bl.Model(np.ones((30, 1)), y, prior=bl.Normal())
    assert list(compute_moment_orders(learned_scale_model.problem)) == [1, 1]
    fixed_scale_model = bl.Model(np.ones((30, 1)), y, prior=bl.Normal(scale=1))
    assert list(compute_moment_orders(fixed_scale_model.problem)) == [29, np.inf]


def test_weights_and_term_priors_apply_to_every_prior():
    X, y = simulate_data(60, 2)
    w = np.random.default_rng(1).uniform(0.5, 2, 60)
    priors = {"a": bl.Flat(), "b": bl.Laplace(alpha=100.0)}
    comparison = bl.compare(X, y, weights=w, priors=priors, term_priors={"x0": bl.Flat()}, random_seed=1)
    np.testing.assert_allclose(
        get_coefficients(comparison, "a")["ols"], sm.WLS(y, sm.add_constant(X), w).fit().params
    )
    reduced_coef = sm.WLS(y, sm.add_constant(X[:, 0]), w).fit().params
    np.testing.assert_allclose(get_coefficients(comparison, "b")["classical"], [*reduced_coef, 0])
    assert dict(comparison.summary["twin"]) == {"a": "WLS", "b": "no standard twin"}


def test_output_names_the_estimator_of_rho():
    X, y = simulate_data(60, 1)
    comparison = bl.compare(X, y, cov=bl.AR1(), priors=[bl.Flat()], random_seed=1, draws=200, chains=2)
    rho = comparison.summary.loc["flat", "rho"]
    assert rho == pytest.approx(float(comparison.idata["flat"].posterior["rho"].median()))
    lags = np.abs(np.subtract.outer(np.arange(60), np.arange(60)))
    for column, value in (("classical", rho), ("ols", comparison.ols.rho)):
        expected = sm.GLS(y, sm.add_constant(X), value**lags).fit().params
        np.testing.assert_allclose(comparison.coefficients[column], expected)
    assert "is a posterior median" in get_printed_text(comparison)
    assert f"the REML estimate, {comparison.ols.rho:.5g}" in get_printed_text(comparison)


def test_short_chains_produce_notes():
    comparison = bl.compare(*simulate_data(40, 2), draws=5, chains=1, random_seed=1)
    assert "Prior 'laplace': The chains have not converged" in get_printed_text(comparison)
    assert "too few draws for accurate intervals" in get_printed_text(comparison)
    assert comparison.summary.loc["laplace", "verdict"] == "not scored"


def test_three_priors_read_a_large_file_no_more_often_than_one(tmp_path, monkeypatch):
    X, y = simulate_data(300, 2)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv(path := tmp_path / "large.csv", index=False)
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 100)
    monkeypatch.setattr("bayeslsq.results.loo.row_selection.SUBSAMPLE", 100)
    reads, chunks = [], FileTable.iter_chunks
    monkeypatch.setattr(FileTable, "iter_chunks", lambda *arguments: reads.append(1) or chunks(*arguments))
    bl.compare("y ~ a + b", path, priors=[bl.Laplace()], random_seed=1)
    single_prior_reads = len(reads)
    comparison = bl.compare("y ~ a + b", path, random_seed=1)
    assert len(reads) == 2 * single_prior_reads > 0
    assert "seeded subsample" in get_printed_text(comparison)
    np.testing.assert_allclose(
        get_coefficients(comparison, "flat")["ols"], sm.OLS(y, sm.add_constant(X)).fit().params
    )


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([], "empty"),
        ([bl.Flat(), bl.Flat()], "'flat' twice"),
        (["normal"], "found 'normal'"),
        (bl.Normal, "must hold"),
    ],
)
def test_invalid_priors_raise(priors, message):
    with pytest.raises(bl.BayeslsqError, match=message):
        bl.compare(*simulate_data(10, 1), priors=priors)


def test_data_with_no_proper_posterior_are_refused():
    with pytest.raises(bl.ImproperPosteriorError, match="is constant"):
        bl.compare(simulate_data(10, 1)[0], np.ones(10))


def test_printing_a_comparison_imports_no_slow_modules():
    script = (
        "import sys, bayeslsq as bl; print(bl.compare('progression ~ .', bl.load_example('diabetes')));"
        "sys.exit(str(heavy) if (heavy := [m for m in sys.modules if m.startswith("
        "('arviz', 'pymc', 'matplotlib', 'statsmodels'))]) else 0)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "leave-one-out" in process.stdout
