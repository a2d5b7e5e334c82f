"""Published answers: NIST, posteriordb, Park and Casella, ESL, Faraway and others."""

import arviz as az
import numpy as np
import pytest
from reference import NIST_REGRESSIONS, assert_printed, count_correct_digits, load_reference
from support import get_scalar_draws

import bayeslsq as bl

ANOVA = ["atmwtag", "sirstv", *(f"smls0{i}" for i in range(1, 10))]
POSTERIORDB = {
    "ark": 1, "earnings": 7, "kidiq": 4, "kidiq_with_mom_work": 4, "kilpisjarvi_mod": 1, "mesquite": 6,
    "sblrc": 1, "sblri": 1, **{f"nes{year}": 1 for year in range(1972, 2001, 4)},
}  # fmt: skip


@pytest.mark.parametrize("name", NIST_REGRESSIONS)
def test_nist_regression(name):
    data, cases = load_reference(f"nist_{name}")
    formula, published = cases["ols"]["formula"], cases["ols"]["published"]
    is_exact_fit = name in ("wampler1", "wampler2")
    fit, mode = bl.ols(formula, data), bl.Model(formula, data, sigma=1 if is_exact_fit else None).mode()
    min_digits = 7 if name == "filip" else 12.5
    assert count_correct_digits(fit.coef, published["coef"]) >= min_digits
    assert count_correct_digits(mode.coef, published["coef"]) >= min_digits
    assert count_correct_digits(fit.r2, published["r2"]) >= 10
    if not is_exact_fit:
        assert count_correct_digits(fit.sigma, published["sigma"]) >= (9 if name == "filip" else 12.5)
        assert count_correct_digits(fit.se, published["se"]) >= (7 if name == "filip" else 11)


@pytest.mark.parametrize("name", ANOVA)
def test_nist_analysis_of_variance(name):
    data, cases = load_reference(f"nist_anova_{name}")
    published = cases["anova"]["published"]
    attainable_digits = cases["anova"]["recomputed"]["exact_on_float64_data_digits"]
    fit = bl.ols("y ~ C(group)", data)
    f = fit.r2 / (1 - fit.r2) * int(published["df_within"]) / int(published["df_between"])
    for key, value in {"sigma": fit.sigma, "r2": fit.r2, "f": f}.items():
        assert count_correct_digits(value, published[key]) >= min(attainable_digits[key] - 0.5, 12)


def build_prior(specification):
    match specification["dist"]:
        case "normal":
            return bl.Normal(scale=specification["sd"], mu=specification["mu"])
        case "half_cauchy":
            return bl.HalfCauchy(specification["scale"])
        case "half_normal":
            return bl.HalfNormal(specification["scale"])
    return {"flat": bl.Flat()}[specification["dist"]]


@pytest.mark.parametrize(
    ("name", "case_index"), [(name, i) for name, count in POSTERIORDB.items() for i in range(count)]
)
def test_posteriordb(name, case_index):
    data, cases = load_reference(f"posteriordb_{name}")
    assert len(cases) == POSTERIORDB[name]
    case = list(cases.values())[case_index]
    priors = {
        key: build_prior(specification) for key, specification in case["prior"].items() if specification
    }
    term_priors = {"Intercept": priors["intercept"]} if "intercept" in priors else {}
    model = bl.Model(
        case["formula"], data, prior=priors["coef"], sigma=priors["sigma"], term_priors=term_priors
    )
    stan = case["recomputed"]["draws"]
    for j, values in enumerate(get_scalar_draws(model.sample(5000, random_seed=1)).values()):
        for key, actual in (("mean", values.mean()), ("sd", values.std())):
            expected, expected_mcse = ([*stan["coef"][k], stan["sigma"][k]][j] for k in (key, f"mcse_{key}"))
            assert abs(actual - expected) < 4 * np.hypot(expected_mcse, float(az.mcse(values, method=key)))


def test_park_and_casella():
    data, cases = load_reference("diabetes")
    case = cases["bayesian_lasso_hyperprior"]
    model = bl.Model(case["formula"], data, prior=bl.Laplace(tau=bl.InverseGamma(1, 1.78)))
    rate = 1 / model.sample(25_000, random_seed=1)["posterior"]["tau"].values
    # The paper's figures come from 10,000 sweeps of its sampler, and vary by these sds from run to run.
    errors = np.array([0.0025, 0.0025, 0.005])
    assert (np.abs(np.quantile(rate, [0.5, 0.025, 0.975]) - [0.279, 0.139, 0.486]) < 2 * errors).all()


def test_diabetes_lasso_of_efron_and_others():
    data, cases = load_reference("diabetes")
    case = cases["lasso_t_1000"]
    slopes = bl.lasso(case["formula"], data, alpha=case["recomputed"]["penalty"]).coef.iloc[1:]
    assert set(slopes.index[slopes != 0]) == set(case["published"]["active"])
    assert slopes.abs().sum() == pytest.approx(1000, rel=1e-9)
    assert_printed(
        bl.ols(case["formula"], data).coef.iloc[1:].abs().sum(), cases["ols"]["published"]["l1_norm"]
    )


def test_prostate_tables():
    data, cases = load_reference("prostate_esl")
    formula, predictors = cases["table_3_2"]["formula"], cases["table_3_2"]["terms"][1:]
    data[predictors] = (data[predictors] - data[predictors].mean()) / data[predictors].std()
    train, test = data[data.train == 1], data[data.train == 0]
    fit, published = bl.ols(formula, train), cases["table_3_2"]["published"]
    assert_printed(fit.coef, published["coef"])
    assert_printed(fit.se, published["se"])
    assert_printed(fit.coef / fit.se, published["z"])

    lasso_prior = bl.Laplace(alpha=cases["table_3_3_lasso"]["penalty"], standardize=True)
    for key, prior in (("ls", bl.Flat()), ("lasso", lasso_prior)):
        mode, published = bl.Model(formula, train, prior=prior).mode(), cases[f"table_3_3_{key}"]["published"]
        assert_printed(mode.coef, published["coef"])
        assert_printed(((mode.predict(test) - test.lpsa) ** 2).mean(), published["test_mse"])

    # The book prints no penalty for ridge, and the one with its five degrees of freedom matches to 0.003.
    case = cases["table_3_3_ridge"]
    mode = bl.Model(formula, train, prior=bl.Normal(alpha=case["penalty"])).mode()
    assert mode.coef.iloc[1:].values == pytest.approx(
        np.array(case["published"]["coef"][1:], float), abs=0.0035
    )
    assert mode.coef.values == pytest.approx(case["recomputed"]["coef"], rel=1e-9)


def assert_published(fit, published):
    for key in published.keys() & {"coef", "se", "sigma", "r2", "rho"}:
        assert_printed(getattr(fit, key), published[key])


def test_strongx_by_weighted_least_squares():
    data, cases = load_reference("strongx_wls")
    assert_published(bl.ols("crossx ~ energy", data, weights=data.sd**-2.0), cases["wls"]["published"])
    assert_published(bl.ols("crossx ~ energy", data), cases["ols"]["published"])


@pytest.mark.parametrize("key", ["gls_fixed_rho", "gls_residual_rho", "ar1_reml"])
def test_longley_with_ar1_errors(key):
    data, cases = load_reference("longley_gls_ridge")
    case = cases[key]
    fit = bl.ols(case["formula"], data, cov=bl.AR1(case.get("rho")))
    assert_published(fit, case["published"])
    assert ("REML" in str(fit)) == (key == "ar1_reml")


def test_longley_by_maximum_likelihood():
    data, cases = load_reference("longley_gls_ridge")
    fit = bl.mle(cases["ar1_ml"]["formula"], data, cov=bl.AR1())
    for key in ("rho", "coef", "se", "sigma", "loglik"):
        assert np.asarray(getattr(fit, key)) == pytest.approx(cases["ar1_ml"]["recomputed"][key], rel=1e-6)
    assert "(maximum likelihood)" in str(fit)


def test_longley_by_ridge():
    data, cases = load_reference("longley_gls_ridge")
    case = cases["ridge_0.03"]
    slopes = bl.ridge(case["formula"], data, alpha=case["penalty"], standardize=True).coef.iloc[1:]
    assert_printed(slopes * data[slopes.index].std(ddof=0), case["published"]["coef"])


@pytest.mark.parametrize("name", ["stackloss_lad", "engel_lad"])
def test_least_absolute_deviations(name):
    data, cases = load_reference(name)
    for key, case in cases.items():
        rows = data if key == "lad" else data.drop(int(key.rsplit("_")[-1]) - 1)
        assert_published(bl.lad(case["formula"], rows), case["published"])
        assert_published(bl.Model(case["formula"], rows, noise="laplace").mode(), case["published"])
