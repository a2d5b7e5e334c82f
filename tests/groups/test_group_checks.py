"""`check_assumptions`, `compare` and the command line with group terms."""

import json

import numpy as np
import pandas as pd
import pytest
from groups.mixed_data import load_table, simulate_groups

import bayeslsq as bl
from bayeslsq.cli import main
from bayeslsq.solvers.mixed.group_factor import GroupFactor, build_sparse_design
from bayeslsq.solvers.mixed.symmetric_whitening import SymmetricWhitening


@pytest.mark.parametrize("scale", [0, 1, 1e3])
def test_whitening_is_the_symmetric_inverse_root(scale):
    rng = np.random.default_rng(0)
    factors = [
        GroupFactor(rng.integers(count, size=40), count, rng.normal(size=(40, 2)), (2,)) for count in (7, 3)
    ]
    roots, weights = scale * rng.normal(size=(2, 2, 2)), rng.uniform(0.5, 2, 40)
    U = np.hstack(
        [
            build_sparse_design([f], weights) @ np.kron(np.eye(f.level_count), root)
            for f, root in zip(factors, roots, strict=True)
        ]
    )
    values, vectors = np.linalg.eigh(np.eye(40) + U @ U.T)
    actual = SymmetricWhitening(factors, weights, roots).whiten_columns(vectors * np.sqrt(values))
    np.testing.assert_allclose(actual, vectors, atol=1e-5)


def simulate_scenario(name, seed):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(40), 8)
    x, noise, (effects, level_x) = rng.normal(size=320), rng.normal(size=320), rng.normal(size=(2, 40))
    x += level_x[g]
    extra = {
        "group slopes": 0.7 * rng.normal(size=40)[g] * (x - level_x[g]),
        "group normality": 15.0 * (g == 7),
        "group exogeneity": 3 * level_x[g],
        "linearity": 0.3 * x**2,
        "constant variance": noise * np.exp(x / 2),
    }.get(name, 0)
    return pd.DataFrame(
        {"y": x + 2 * effects[g] + noise + extra, "x": x, "g": g, "h": rng.integers(9, size=320)}
    )


@pytest.mark.parametrize(
    "name", ["group slopes", "group normality", "group exogeneity", "linearity", "constant variance"]
)
def test_each_violation_is_detected(name):
    assert name in bl.check_assumptions("y ~ x + (1 | g)", simulate_scenario(name, 0)).violations


def test_remedies_remove_the_violations():
    assert (
        not bl.check_assumptions("y ~ x + (x | g)", simulate_scenario("group slopes", 0))
        .results["group slopes"]
        .remedy
    )
    data = simulate_scenario("group exogeneity", 0)
    data["mean_x"] = data.groupby("g")["x"].transform("mean")
    assert not bl.check_assumptions("y ~ x + mean_x + (1 | g)", data).violations


@pytest.mark.parametrize(
    ("terms", "count"),
    [
        ("(1 | g)", 15),
        pytest.param("(1 | g)", 300, marks=pytest.mark.slow),
        pytest.param("(x | g) + (1 | h)", 60, marks=pytest.mark.slow),
    ],
)
def test_a_correct_model_is_rarely_flagged(terms, count):
    violations = [
        bl.check_assumptions(f"y ~ x + {terms}", simulate_scenario("", seed)).violations
        for seed in range(count)
    ]
    expected = 0.08 * count  # eight tests at the level 0.01
    assert sum(map(len, violations)) < expected + 3 * np.sqrt(expected)


def test_checks_report_dependent_columns_and_use_weights_and_frequencies():
    data = simulate_groups(0).eval("double_x = 2 * x")
    checks = bl.check_assumptions("y ~ x + double_x + (x | g) + (1 | h)", data, weights="w", frequencies="f")
    assert "linearly dependent" in checks.results["collinearity"].finding


@pytest.mark.slow
def test_comparison_shows_the_variances_and_not_the_effects(tmp_path):
    data, formula = load_table("sleepstudy"), "Reaction ~ Days + (Days | Subject)"
    comparison = bl.compare(formula, data, priors=[bl.Flat(), bl.Laplace()], random_seed=0, draws=500)
    table = comparison.group_parameters.query("prior == 'flat'").set_index("term")
    np.testing.assert_allclose(table["reml"], [24.74045, 5.922133, 0.0655513], rtol=1e-5)
    assert table["reml"].between(table["lower"], table["upper"]).all()
    assert comparison.summary["twin"].sort_index().tolist() == ["BLUP", "lasso + BLUP"]
    assert comparison.summary["elpd_loo"].notna().all()
    assert "sd(Days|Subject)" in repr(comparison)
    assert "Subject[" not in repr(comparison)
    comparison.to_html(path := tmp_path / "report.html")
    assert "The group effects under prior" in path.read_text()


def test_command_line_reports_the_variances(tmp_path, capsys):
    load_table("Dyestuff2").to_csv(path := tmp_path / "dye.csv", index=False)
    arguments = ["compare", str(path), "Yield ~ 1 + (1 | Batch)", "--prior", "flat", "--seed", "0"]
    assert main([*arguments, "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["group_parameters"]
    assert (row["term"], row["reml"]) == ("1|Batch", 0)
    assert row["lower"] > 0


def test_a_binary_slope_is_checked_beside_a_sparse_factor():
    rng = np.random.default_rng(0)
    g, item, treated = rng.integers([20, 110, 2], size=(600, 3)).T
    y = rng.normal(size=20)[g] + 2 * rng.normal(size=20)[g] * treated + rng.normal(size=600)
    data = pd.DataFrame({"y": y, "g": g, "item": item, "treated": treated})
    result = bl.check_assumptions("y ~ C(item) + treated + (1 | g)", data).results["group slopes"]
    assert result.status == "violated"
    assert "The slope of 'treated' differs" in result.finding
