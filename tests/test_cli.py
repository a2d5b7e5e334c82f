import io
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import bayeslsq as bl
from bayeslsq.cli import main, specs
from bayeslsq.inference.mode import penalized_fit
from bayeslsq.inference.pymc.optimizer import find_mode_by_pymc

FIT = ["data.csv", "y ~ a + b", "--seed", "1"]
PROGRAM = [sys.executable, "-c", "import sys; from bayeslsq.cli import main; sys.exit(main())"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=50), "b": rng.normal(size=50), "w": rng.integers(1, 4, 50)})
    frame["y"] = 1 + 2 * frame["a"] + rng.normal(size=50)
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main(arguments), *capsys.readouterr())


@pytest.fixture
def classical(run):
    def fit(*arguments, prior="flat"):
        status, out, err = run("compare", *arguments, "--prior", prior, "--format", "csv")
        assert status == 0, err
        return pd.read_csv(io.StringIO(out))["classical"]

    return fit


def build_design(data):
    return sm.add_constant(data[["a", "b"]])


def test_the_demo(run):
    status, out, err = run("demo")
    diabetes = bl.load_example("diabetes")
    fit = sm.OLS(diabetes["progression"], sm.add_constant(diabetes.iloc[:, 1:])).fit()
    assert (status, err) == (0, "Saved the plot as 'bayeslsq-demo.png'.\n")
    assert ["sigma^2", *[f"{fit.ssr / 442:.9g}"] * 2] in map(str.split, out.splitlines())
    assert ["bmi", *[f"{fit.params['bmi']:.9g}"] * 2] in map(str.split, out.splitlines())
    assert out.count("Verified") == 2
    assert max(map(len, out.splitlines())) <= 80
    assert Path("bayeslsq-demo.png").read_bytes().startswith(b"\x89PNG")


def test_demo_fails_if_the_maximum_likelihood_estimate_differs(run, monkeypatch):
    def find_unbiased_mode(problem):
        actual = find_mode_by_pymc(problem)
        return replace(actual, sigma=actual.sigma * (442 / 431) ** 0.5)

    monkeypatch.setattr("bayeslsq.inference.pymc.optimizer.find_mode_by_pymc", find_unbiased_mode)
    monkeypatch.setattr("bayeslsq.cli.commands._save_plot", lambda *arguments: None)
    status, _, err = run("demo")
    assert status == 1
    assert "VERIFICATION FAILED for maximum likelihood" in err


def test_failed_verification_warns_and_exits_with_1(run, monkeypatch):
    arguments = ("compare", *FIT, "--prior", "normal:alpha=5", "--verify", "--format", "json")
    assert run(*arguments)[::2] == (0, "")
    original_function = penalized_fit.compute_penalty_weight
    monkeypatch.setattr(
        penalized_fit, "compute_penalty_weight", lambda *arguments: 2 * original_function(*arguments)
    )
    status, out, err = run(*arguments)
    assert (status, json.loads(out)["verified"]) == (1, False)
    assert err.startswith("Warning: VERIFICATION FAILED for 'normal:alpha=5'")


def test_the_table_and_report_name_the_flag_that_answers_a_violation(run, data):
    data.assign(y=data["a"] + np.sin(np.arange(50) / 4)).to_csv("data.csv", index=False)
    status, out, _ = run("compare", *FIT, "--report", "report.html")
    assert status == 0
    for text in (" ".join(out.split()), Path("report.html").read_text()):
        assert "Independence (violated)" in text
        assert "--cov-type HAC --max-lag" in text


def test_json_has_no_nan_and_says_what_is_absent(run, data):
    data.assign(b=2 * data["a"]).to_csv("data.csv", index=False)
    status, out, _ = run("compare", *FIT, "--format", "json")
    result = json.loads(out, parse_constant=pytest.fail)
    assert status == 0
    assert {row["ols"] for row in result["coefficients"]} == {None}
    assert {row["prior"] for row in result["summary"]} == {"normal", "laplace"}
    assert "linearly dependent" in result["notes"][0]
    assert "linearly dependent" in run("compare", *FIT, "--format", "csv")[2]


def test_assumptions_that_cannot_be_checked_say_why(run, data):
    data.head(3).to_csv("data.csv", index=False)
    status, out, _ = run("compare", "data.csv", "y ~ .", "--prior", "normal:alpha=1", "--seed", "1")
    assert status == 0
    assert "Not checked." in out


def test_csv_holds_every_digit_and_no_formula(run, data):
    data.rename(columns={"a": "=1+1", "b": "@b", "w": "[red]"}).to_csv("data.csv", index=False)
    out = run("compare", "data.csv", "y ~ .", "--prior", "normal:alpha=2", "--format", "csv")[1]
    table, ridge = pd.read_csv(io.StringIO(out)), Ridge(2).fit(data[["a", "b", "w"]], data["y"])
    assert list(table["term"]) == ["Intercept", "'=1+1", "'@b", "[red]"]
    np.testing.assert_allclose(table["classical"], [ridge.intercept_, *ridge.coef_], rtol=1e-11)


def test_weights_frequencies_and_noise(classical, data):
    weighted = sm.WLS(data["y"], build_design(data), data["w"]).fit().params
    np.testing.assert_allclose(classical(*FIT, "--weights", "w"), weighted)
    np.testing.assert_allclose(classical(*FIT, "--frequencies", "w"), weighted)
    lad = QuantileRegressor(alpha=0).fit(data[["a", "b"]], data["y"])
    np.testing.assert_allclose(classical(*FIT, "--noise", "laplace"), [lad.intercept_, *lad.coef_], rtol=1e-6)


def test_sigma_and_term_priors(classical, data):
    actual = classical(
        *FIT, "--sigma", "3", "--term-prior", "a=normal:scale=0.5,mu=1", prior="normal:scale=2"
    )
    X, precision = build_design(data).to_numpy(), np.diag([0, 4, 0.25])
    expected = np.linalg.solve(X.T @ X / 9 + precision, X.T @ data["y"] / 9 + precision @ [0, 1, 0])
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("cov", ["ar1:0.5", "cov.npy", "commas.csv", "spaces.txt", "german.csv"])
def test_covariances(classical, data, cov):
    matrix = 0.5 ** np.abs(np.subtract.outer(np.arange(50), np.arange(50)))
    np.save("cov.npy", matrix)
    np.savetxt("commas.csv", matrix, delimiter=",")
    np.savetxt("spaces.txt", matrix)
    pd.DataFrame(matrix).to_csv("german.csv", sep=";", decimal=",", header=False, index=False)
    np.testing.assert_allclose(
        classical(*FIT, "--cov", cov), sm.GLS(data["y"], build_design(data), matrix).fit().params
    )


def test_file_options(classical, data):
    expected = sm.OLS(data["y"], build_design(data)).fit().params
    data.rename(columns={"b": "é"}).to_csv("x.csv", sep="|", decimal=",", encoding="cp1252", index=False)
    options = ("--sep", "|", "--decimal", ",", "--thousands", " ", "--encoding", "cp1252")
    np.testing.assert_allclose(classical("x.csv", "y ~ a + é", *options), expected)
    with pd.ExcelWriter("x.xlsx") as book:
        (data + 1).to_excel(book, sheet_name="old", index=False)
        data.to_excel(book, sheet_name="2024", index=False)
    np.testing.assert_allclose(classical("x.xlsx", "y ~ a + b", "--sheet", "2024"), expected)


def test_missing_values_raise_or_are_dropped_with_a_warning(run, data):
    data.assign(a=data["a"].mask(data.index < 2)).to_csv("data.csv", index=False)
    assert "pass --missing drop to" in run("compare", *FIT)[2]
    status, _, err = run("compare", *FIT, "--missing", "drop", "--prior", "flat", "--format", "csv")
    assert (status, err) == (0, "Warning: Dropped 2 row(s) with missing values; 48 are used.\n")


@pytest.mark.parametrize(
    ("family", "estimator", "rule", "folds"),
    [("laplace", bl.lasso, "1se", "w"), ("normal", bl.ridge, "cv", 10), ("normal", bl.ridge, "1se", None)],
)
def test_cross_validated_alpha(family, estimator, rule, folds, classical, data):
    arguments = ("data.csv", "y ~ .", "--seed", "1", *(("--folds", str(folds)) if folds else ()))
    actual = classical(*arguments, prior=f"{family}:alpha={rule},standardize=true")
    expected = estimator("y ~ .", data, alpha=rule, standardize=True, folds=folds)
    np.testing.assert_allclose(actual, expected.coef, atol=1e-9)


def test_invariant_alpha(classical, data):
    actual = classical("data.csv", "y ~ a * b", "--seed", "1", prior="laplace:alpha=cv,standardize=invariant")
    expected = bl.lasso("y ~ a * b", data, alpha="cv", standardize="invariant")
    np.testing.assert_allclose(actual, expected.coef, atol=1e-9)


def test_sample_with_cross_validated_alpha_reports_it_and_warns_once(run, data):
    data.assign(a=data["a"].mask(data.index < 2)).to_csv("data.csv", index=False)
    status, _, err = run("sample", *FIT, "--prior", "normal:alpha=cv", "--missing", "drop", "--out", "a.nc")
    assert (status, err.count("Dropped 2")) == (0, 1)
    assert f"selected alpha={bl.ridge('y ~ a + b', data[2:], alpha='cv').alpha:.6g} " in err


def test_na_values(run, data):
    data.assign(a=["-99", "?", *data["a"][2:]]).to_csv("data.csv", index=False)
    assert "'?' in 'a'. To replace the list of such spellings, pass --na-values." in run("compare", *FIT)[2]
    assert "one cell is '?'" in run("compare", *FIT, "--na-values", "")[2]
    options = ("--na-values", "-99", "--na-values", "?", "--missing", "drop", "--format", "csv")
    assert "Dropped 2 row(s)" in run("compare", *FIT, "--prior", "flat", *options)[2]


def test_sample_saves_the_librarys_draws(run):
    options = (
        "--prior",
        "normal",
        "--method",
        "gibbs",
        "--draws",
        "900",
        "--chains",
        "3",
        "--out",
        "draws.nc",
    )
    assert run("sample", *FIT, *options)[::2] == (0, "")
    expected = bl.Model("y ~ a + b", "data.csv", prior=bl.Normal()).sample(
        900, 3, random_seed=1, method="gibbs"
    )
    xr.testing.assert_identical(bl.load_model("draws.nc")[1], expected)


def test_an_interrupted_save_leaves_the_old_file(run, monkeypatch):
    def write_and_interrupt(self, store):
        store.set_attribute("half", "written")
        signal.raise_signal(signal.SIGINT)

    Path("draws.nc").write_text("old")
    monkeypatch.setattr(xr.Dataset, "dump_to_store", write_and_interrupt)
    assert run("sample", *FIT, "--out", "draws.nc") == (130, "", "Interrupted.\n")
    assert sorted(os.listdir()) == ["data.csv", "draws.nc"]
    assert Path("draws.nc").read_text() == "old"


@pytest.mark.parametrize("command", [("compare", "--report"), ("sample", "--out")])
@pytest.mark.parametrize("target", ["data.csv", "./symbolic", "hard", "cov.txt"])
def test_no_output_overwrites_an_input(run, command, target):
    os.symlink("data.csv", "symbolic")
    os.link("data.csv", "hard")
    np.savetxt("cov.txt", np.eye(50))
    before = Path(target).read_bytes()
    status, _, err = run(command[0], "d*.csv", "y ~ a", "--cov", "cov.txt", command[1], target)
    assert status == 2
    assert "it is an input" in err
    assert Path(target).read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit"], "invalid choice"),
        (["compare", "data.csv"], "FORMULA"),
        (["compare", "data.csv", "y", "~", "a"], "in quotes"),
        (["compare", "y ~ a", "data.csv"], "The file comes before the formula"),
        (["compare", "absent.csv", "y ~ a"], "No file matches 'absent.csv'"),
        (["compare", "data.csv", "y"], "~"),
        (["compare", "data.csv", "y ~ aa"], "'aa'"),
        (["compare", *FIT, "--prior", "lasso"], "Use flat, normal, laplace"),
        (["compare", *FIT, "--prior", "normal:2"], "key=value"),
        (["compare", *FIT, "--prior", "flat:alpha=2"], "takes key=value for 'lower', 'upper'"),
        (["compare", *FIT, "--prior", "normal:alpha=1,alpha=2"], "at most once"),
        (["compare", *FIT, "--prior", "normal:alpha=1+1"], "alpha must be a number"),
        (["compare", *FIT, "--prior", "normal:alpha=nan"], "positive, finite"),
        (["compare", *FIT, "--prior", "normal:alpha=0"], "Use flat."),
        (["compare", *FIT, "--prior", "flat", "--prior", "flat"], "twice"),
        (["compare", *FIT, "--folds", "3"], "--folds requires alpha=cv"),
        (
            ["compare", *FIT, "--prior", "normal:alpha=cv", "--folds", "51"],
            "--folds 51 needs at least 51 rows",
        ),
        (["compare", *FIT, "--prior", "normal:alpha=cv", "--cov", "ar1"], "--cov ar1:0.5"),
        (["compare", *FIT, "--prior", "laplace:alpha=cv", "--noise", "laplace"], "Omit alpha"),
        (["compare", *FIT, "--term-prior", "a=normal:alpha=cv"], "applies only to --prior"),
        (["compare", *FIT, "--sigma", "inversegamma:1"], "inversegamma:SHAPE,SCALE"),
        (["compare", *FIT, "--term-prior", "a=lasso"], "TERM=SPEC"),
        (["compare", *FIT, "--term-prior", "z=flat"], "--term-prior names 'z'"),
        (["compare", *FIT, "--term-prior", "a=flat", "--term-prior", "a,b=normal"], "in two entries"),
        (["compare", *FIT, "--chains", "5000"], "--chains 5000 exceeds"),
        (["compare", *FIT, "--cov", "ar2"], "--cov takes ar1"),
        (["compare", *FIT, "--cov", "ar1:1"], "between -1 and 1"),
        (["compare", *FIT, "--cov", "data.csv"], "not a matrix"),
        (["compare", *FIT, "--cov", "ar1", "--noise", "laplace"], "--cov cannot go with --noise laplace"),
        (["compare", *FIT, "--draws", "0"], "at least 1"),
        (["compare", *FIT, "--seed", "-1"], "--seed must be"),
        (["compare", *FIT, "--report", "absent/report.html"], "directory does not exist"),
        (["compare", *FIT, "--report", "."], "not a regular file"),
        (["compare", *FIT, "--report", "x" * 300], "too long"),
        (["sample", *FIT], "--out"),
        (["sample", *FIT, "--out", "x.nc", "--prior", "flat", "--prior", "normal"], "one --prior"),
    ],
)
def test_usage_error_prints_one_line(run, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("Error: ")
    assert message in err


@pytest.mark.parametrize(
    ("spec", "prior"),
    [
        ("Laplace", bl.Laplace()),
        ("normal: scale=2, mu=-1e3", bl.Normal(scale=2, mu=-1000)),
        ("normal:tau=halfcauchy:scale=2", bl.Normal(tau=bl.HalfCauchy(2))),
        (
            "laplace:tau=inversegamma:1,1.78,standardize=true",
            bl.Laplace(tau=bl.InverseGamma(1, 1.78), standardize=True),
        ),
    ],
)
def test_specs(spec, prior):
    assert specs.parse_prior(spec) == prior


def test_terms_may_share_a_laplace_block(classical, data):
    actual = classical("data.csv", "y ~ a + b + w", "--seed", "1", "--term-prior", "a,b=laplace:alpha=0.3")
    # The flat columns are profiled out, which leaves a lasso on the residuals.
    residuals = sm.OLS(data[["y", "a", "b"]].to_numpy(), sm.add_constant(data["w"].to_numpy())).fit().resid
    expected = Lasso(0.3, fit_intercept=False, tol=1e-14).fit(residuals[:, 1:], residuals[:, 0]).coef_
    np.testing.assert_allclose(actual[1:3], expected, atol=1e-9)


def test_a_term_may_hold_an_equals_sign():
    actual = specs.parse_term_priors(["bs(x, df=4)=normal:scale=2", "=1+1=flat"])
    assert actual == {"bs(x, df=4)": bl.Normal(scale=2), "=1+1": bl.Flat()}


@pytest.mark.parametrize(
    ("spec", "key", "prior"),
    [
        ("a, b=laplace", ("a", "b"), bl.Laplace()),
        ("poly(x, 2),g[T.a,b]=normal", ("poly(x, 2)", "g[T.a,b]"), bl.Normal()),
        ("`a, b`=laplace:tau=inversegamma:1,2", "a, b", bl.Laplace(tau=bl.InverseGamma(1, 2))),
    ],
)
def test_terms_are_split_at_top_level_commas(spec, key, prior):
    assert specs.parse_term_priors([spec]) == {key: prior}


def test_messages_show_flags_and_leave_cell_text_unchanged(run):
    Path("data.csv").write_text("y;sep=1\n1;2,5\n2;3,5\n3;1,5\n")
    err = run("compare", "data.csv", "y ~ .")[2]
    assert "'sep=1' should hold numbers" in err
    assert 'Pass --decimal ",".' in err
    assert "In 'data.csv': --sheet 2 does not apply" in run("compare", "data.csv", "y ~ .", "--sheet", "2")[2]


@pytest.mark.parametrize(
    "arguments", [[], ["--help"], ["compare", "--help"], ["sample", "-h"], ["predict", "-h"], ["demo", "-h"]]
)
def test_help_fits_the_terminal(run, arguments):
    status, out, _ = run(*arguments)
    assert status == 0
    assert out.startswith(" ".join(["usage: bayeslsq", *arguments[:-1]]))
    assert max(map(len, out.splitlines())) <= 80


def test_broken_pipe_prints_nothing():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = ["compare", *FIT, "--prior", "flat", "--format", "csv"]
    process = subprocess.run(
        [*PROGRAM, *arguments], stdout=write_descriptor, stderr=subprocess.PIPE, text=True
    )
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (141, "")


def test_a_report_is_not_saved_under_another_formats_name(run):
    status, _, err = run("compare", *FIT, "--report", "report.pdf")
    assert status == 2
    assert "End its name in .html" in err
    assert not Path("report.pdf").exists()
