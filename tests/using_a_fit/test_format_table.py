"""`format_table`: its numbers, and names that must stay text in every format."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats
from support import FOUR_ROWS, simulate_regression

import bayeslsq as bl

NAMES = [
    *("a_b & 50% #1 {c}", r"\input{x} $y$ ^~", "<b>bold</b> &amp;", "a|b \\| c", "*star* _under_ `code`"),
    *("[link](page) www.example.com", "[1]", "a--b", "β ≥ é ą 中", 'say "x"'),
]


def read_cells(html):
    rows = ElementTree.fromstring(f"<div>{html.replace('<br>', ' ')}</div>").iter("tr")
    return [[cell.text or "" for cell in row] for row in rows]


def format_named_table(table_format):
    X, y = simulate_regression(30, len(NAMES))
    fit = bl.ols(pd.DataFrame(X, columns=NAMES), pd.Series(y, name=NAMES[2]))
    return bl.format_table({NAMES[1]: fit, NAMES[3]: fit}, table_format)


def test_table_has_each_fit_in_a_column():
    model = bl.Model("y ~ 1", FOUR_ROWS)
    idata = model.sample(random_seed=0)
    fits = [bl.ridge("y ~ x - 1", FOUR_ROWS, alpha=4), bl.ols("y ~ x", FOUR_ROWS), (model, idata)]
    rows = read_cells(bl.format_table(fits, "html", digits=2))
    y = FOUR_ROWS["y"]
    interval = stats.t.interval(0.95, 3, np.mean(y), stats.sem(y))
    assert rows[:5] == [
        ["", "(1)", "(2)", "(3)"],
        ["Intercept", "", "10.00", "10.00"],
        ["", "", "(0.71)", "[{:.2f}, {:.2f}]".format(*interval)],
        ["x", "1.00", "2.00", ""],
        ["", "", "(0.71)", ""],
    ]
    assert ["sigma", "", "1.41", f"{np.median(idata['posterior']['sigma']):.2f}"] in rows
    assert ["Estimator", "Ridge", "OLS", "Posterior"] in rows
    assert ["Observations", "4", "4", "4"] in rows
    assert ["R²", "", "0.800", ""] in rows


@pytest.mark.parametrize("unit", [1e-20, 1e-4, 1, 1e20])
def test_numbers_resolve_their_standard_error(unit):
    X, y = simulate_regression(30, 2)
    fit = bl.ols(X * unit, y)
    _, (name, coef), (_, se), following = read_cells(bl.format_table(fit, "html", terms=["x1"]))[:4]
    assert (name, following[0]) == ("x1", "sigma")
    assert (float(coef), float(se[1:-1])) == pytest.approx(
        (fit.coef["x1"], fit.se["x1"]), abs=0.05 * fit.se["x1"]
    )


def test_comparison_has_least_squares_and_each_prior():
    comparison = bl.compare(*simulate_regression(30, 2), priors=[bl.Flat(), bl.Normal()], random_seed=0)
    rows = read_cells(bl.format_table(comparison, "html"))
    assert rows[0] == ["", "OLS", "flat", "normal"]
    means = comparison.coefficients.query("term == 'x0'")["mean"]
    assert rows[3] == ["x0", *(f"{value:.3f}" for value in (comparison.ols.coef["x0"], *means))]


def test_names_stay_text():
    rows = read_cells(format_named_table("html"))
    assert rows[0] == ["", NAMES[1], NAMES[3]]
    assert [row[0] for row in rows[3 : 2 * len(NAMES) + 3 : 2]] == NAMES
    assert read_cells(MarkdownIt().enable("table").render(format_named_table("markdown"))) == rows[:-1]
    latex = format_named_table("latex")
    assert r"\textbackslash{}input\{x\} \$y\$" in latex
    assert r"a\_b \& 50\% \#1" in latex


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    table = format_named_table("latex")
    (tmp_path / "table.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}", "utf-8"
    )
    result = subprocess.run(
        ["pdflatex", "-halt-on-error", "table.tex"],
        cwd=tmp_path,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert result.returncode == 0, result.stdout[-1000:]


def test_invalid_arguments_raise():
    fit = bl.ols("y ~ x", FOUR_ROWS)
    for arguments, message in (
        (([], "html"), "one or more fits"),
        (([bl.Model("y ~ x", FOUR_ROWS)], "html"), r"\(model, idata\) pair; found Model"),
        (([fit], "pdf"), "format='pdf' is not known"),
    ):
        with pytest.raises(bl.BayeslsqError, match=message):
            bl.format_table(*arguments)
