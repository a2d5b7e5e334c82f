"""The row noise models through `compare`, the checks, scikit-learn and the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from support import simulate_regression

import bayeslsq as bl
from bayeslsq.cli import main
from bayeslsq.cli.specs import parse_noise
from bayeslsq.sklearn import BayesianRegressor

ENGEL, FORMULA = bl.load_example("engel"), "foodexp ~ income"
OPTIONS = {
    "t regression": {"noise": "student_t"},
    "quantile regression at 0.8": {"noise": bl.Quantile(0.8)},
    "feasible GLS": {"sigma_formula": "log(income)"},
}


@pytest.mark.parametrize("twin", OPTIONS)
def test_compare_reports_the_mode_and_ranks_the_priors(twin):
    priors = {"flat": bl.Flat(), "tight": bl.Normal(scale=0.002)}
    comparison = bl.compare(FORMULA, ENGEL, priors=priors, random_seed=0, **OPTIONS[twin])
    assert comparison.summary.loc["flat", ["twin", "rank"]].tolist() == [twin, 1]
    flat = comparison.coefficients.query("prior == 'flat'")
    assert (
        np.abs(flat["classical"] - bl.mle(FORMULA, ENGEL, **OPTIONS[twin]).values) < 0.3 * flat["sd"]
    ).all()
    assert twin in str(comparison)


def test_quantile_loo_follows_the_held_out_check_loss():
    X, y = simulate_regression(80, 4)
    model = bl.Model(X, y, noise=bl.Quantile(0.7))
    errors = np.array(
        [
            y[i] - bl.lad(np.delete(X, i, 0), np.delete(y, i), quantile=0.7).predict(X[[i]]).item()
            for i in range(80)
        ]
    )
    sigma = 2 * np.mean(errors * (0.7 - (errors < 0)))
    assert model.loo(model.sample(random_seed=0)).elpd == pytest.approx(
        80 * (np.log(0.42 / sigma) - 1), abs=4
    )


def list_violations(*arguments, **options):
    table = bl.check_assumptions(*arguments, **options).table
    return set(table["assumption"][table["status"] == "violated"])


def test_checks_pass_under_the_matching_model_and_still_detect_curvature():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (400, 2))
    errors, mean = rng.normal(size=400), X @ [1, 2]
    contaminated, unequal = np.where(np.arange(400) % 20, errors, 500), errors * np.exp(1.2 * X[:, 0])
    for y, options in [
        (mean + contaminated, {"noise": "student_t"}),
        (mean + unequal, {"sigma_formula": "x0"}),
        (mean + unequal, {"noise": bl.Quantile(0.5)}),
        (mean + contaminated * np.exp(1.2 * X[:, 0]), {"noise": "student_t", "sigma_formula": "x0"}),
    ]:
        assert list_violations(X, y)
        assert not list_violations(X, y, **options)
        assert "linearity" in list_violations(X, y + 3 * X[:, 1] ** 2, **options)
    assert "constant variance" in list_violations(X, mean + unequal, sigma_formula="x1")
    assert "constant variance" in list_violations(X, mean + unequal, noise="student_t")


def test_regressor_predicts_the_scale_of_each_row():
    regressor = BayesianRegressor(sigma_formula="log(income)", random_state=0)
    new_rows = pd.DataFrame({"income": [500.0, 2000.0]})
    sd = regressor.fit(ENGEL[["income"]], ENGEL.foodexp).predict(new_rows, return_std=True)[1]
    fit = bl.ols(FORMULA, ENGEL, sigma_formula="log(income)")
    assert sd == pytest.approx(fit.sigma * new_rows.income.to_numpy() ** fit.sigma_beta.item(), rel=0.05)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("student_t", bl.StudentT()),
        ("student_t:4", bl.StudentT(4)),
        ("studentt:nu=4", bl.StudentT(4)),
        ("quantile:q=0.9", bl.Quantile(0.9)),
        ("quantile:0.9,corrected=false", bl.Quantile(0.9, corrected=False)),
    ],
)
def test_noise_option_is_parsed(spec, expected):
    assert parse_noise(spec) == expected


@pytest.mark.parametrize("spec", ["quantile", "normal:3", "cauchy"])
def test_invalid_noise_option_raises(spec):
    with pytest.raises(bl.BayeslsqError, match="--noise takes"):
        parse_noise(spec)


def test_command_line_passes_both_options(tmp_path, capsys):
    ENGEL.to_csv(path := tmp_path / "engel.csv", index=False)
    options = [
        "--noise",
        "student_t:5",
        "--sigma-formula",
        "log(income)",
        "--prior",
        "flat",
        "--format",
        "json",
    ]
    assert main(["compare", str(path), FORMULA, "--seed", "0", *options]) == 0
    expected = bl.mle(FORMULA, ENGEL, noise=bl.StudentT(5), sigma_formula="log(income)").coef["income"]
    assert json.loads(capsys.readouterr().out)["coefficients"][1]["classical"] == pytest.approx(
        expected, abs=0.002
    )


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_routes_for_one_penalty_refuse(options):
    model = bl.Model(FORMULA, ENGEL, prior=bl.Normal(tau=1.0), **options)
    for call in (bl.prior_path, bl.plot_geometry, lambda model: bl.compute_log_bayes_factor(model, model)):
        with pytest.raises(bl.BayeslsqError, match="noise"):
            call(model)
