import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from rich.cells import cell_len
from scipy import stats

import bayeslsq as bl
from bayeslsq.report.document import Column, Paragraph, Section, Table
from bayeslsq.report.number_format import format_interval, format_to_interval_width, format_with_precision
from bayeslsq.report.terminal import to_text

MARKUP_NAMES = ["<b>", "$x$", "[red]", "=1+1", "<img src=x onerror=alert(1)>"]


@pytest.fixture(autouse=True)
def _isolate_display(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def markup_comparison():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    y = pd.Series(X[:, 0] + rng.normal(size=60), name="</title>$y$")
    priors = {"<i>": bl.Flat(), "_$p$": bl.Laplace()}
    return bl.compare(
        pd.DataFrame(X * [1e-9, 1e9, 1, 1, 1], columns=MARKUP_NAMES), y, priors=priors, random_seed=1
    )


@pytest.fixture(scope="module")
def large_comparison():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 300))
    X, y = X * 10 ** rng.uniform(-6, 6, 300), 3 * X[:, 7] + rng.normal(size=400)
    return X, bl.compare(X, y, priors=[bl.Flat(), bl.Normal()], draws=200, random_seed=1)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (format_to_interval_width(-0.0001, 1), "0.00"),
        (format_to_interval_width(1234.56, 500), "1230"),
        (format_to_interval_width(np.nan, 1), "-"),
        (format_to_interval_width(1.2345e-12, 5e-13), "1.23e-12"),
        (format_interval(1e9 - 0.5, 1e9 + 0.5), "[999999999.50, 1000000000.50]"),
        (format_with_precision(1e9 + 0.25, 1), "1000000000.25"),
        (format_with_precision(101858.3, 5e4), "101858"),
        (format_with_precision(0.0, 1), "0"),
    ],
)
def test_number_formats_retain_significant_digits(actual, expected):
    assert actual == expected


def test_wide_table_is_split_and_control_characters_are_escaped():
    columns = [Column(f"c{index}", [str(index) * 20] * 2, f"group {index // 2}") for index in range(6)]
    table = Table(Column("term", ["価格", "a\x1b[2J"], numeric=False), columns)
    text = to_text([Section("Title\x07", [table, Paragraph("word " * 50)])])
    assert "\x1b" not in text
    assert "\x07" not in text
    assert text.count("a\\x1b[2J") == 3
    assert max(map(cell_len, text.splitlines())) <= 80
    assert len({cell_len(line) for line in text.splitlines() if line.startswith(("価格", "a\\"))}) == 1


def test_names_are_escaped_in_terminal_and_notebook(markup_comparison):
    assert all(f"\n{name} " in str(markup_comparison) for name in MARKUP_NAMES)
    assert "&lt;b&gt;" in markup_comparison._repr_html_()
    assert not any(tag in markup_comparison._repr_html_() for tag in ("<b>", "<i>", "<img", "</title>"))


def test_each_panel_shows_its_terms_posterior_and_estimates(markup_comparison):
    figure = markup_comparison.plot()
    figure.canvas.draw()
    assert [axes.get_title() for axes in figure.axes] == [
        "Intercept",
        *(n.replace("$", r"\$") for n in MARKUP_NAMES),
    ]
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert {"<i> prior (OLS)", r"_\$p\$ prior (lasso)", "OLS", "zero"} <= set(legend)
    ols = markup_comparison.ols.table()
    for axes, (term, rows) in zip(
        figure.axes, markup_comparison.coefficients.groupby("term", sort=False), strict=True
    ):
        x_values = {line.get_xdata()[0] for line in axes.lines}
        assert {0, *rows["ols"], *rows["classical"], *rows["mean"]} <= x_values
        left, right = axes.get_xlim()
        assert left < rows["lower"].min() < rows["upper"].max() < right
        assert right - left < 5 * (rows["upper"].max() - rows["lower"].min())
        x, density = axes.lines[0].get_data()
        expected = stats.t(markup_comparison.ols.dof, *ols.loc[term, ["coef", "se"]]).pdf(x)
        np.testing.assert_allclose(density, expected / expected.max(), atol=0.12)


def test_terms_argument_selects_panels(large_comparison):
    comparison = large_comparison[1]
    assert [axes.get_title() for axes in comparison.plot(["x9", "x7"]).axes] == ["x9", "x7"]
    with pytest.raises(bl.BayeslsqError, match="'z' is not known"):
        comparison.plot(["z"])


def test_forest_plot_has_common_scale_and_no_overlapping_labels(large_comparison):
    X, comparison = large_comparison
    figure = comparison.plot()
    figure.canvas.draw()
    columns = ([*axes.get_yticklabels(), *axes.texts] for axes in figure.axes)
    labels = [
        label for column in columns for label in sorted(column, key=lambda label: label.get_position()[1])
    ]
    assert sorted(label.get_text() for label in labels) == sorted(f"x{j}" for j in range(300))
    assert labels[0].get_text() == "x7"
    assert not labels[0].get_window_extent().overlaps(labels[1].get_window_extent())
    ticks = next(line for line in figure.axes[0].lines if line.get_marker() == "|")
    assert ticks.get_xdata()[0] == pytest.approx(comparison.ols.coef["x7"] * X[:, 7].std())


def test_interrupted_write_preserves_existing_report(markup_comparison, tmp_path, monkeypatch):
    def write_then_interrupt(self, text, **options):
        self.write_bytes(b"half")
        raise KeyboardInterrupt

    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(
        "bayeslsq.analysis.comparison.sections.build_full_report", lambda _: [Section("Title", [])]
    )
    monkeypatch.setattr(type(path), "write_text", write_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        markup_comparison.to_html(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_report_in_a_browser(markup_comparison, tmp_path):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    markup_comparison.to_html(path := tmp_path / "report.html")
    assert not pyplot.get_fignums()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 420, "height": 800}
        )
        requests, console_messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(path.as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert console_messages == []
        assert page.title() == "Regression of </title>$y$: 60 rows, 5 slopes"
        assert page.locator("b, i, script").count() == 0
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 1000)") == [True, True]
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        headings = page.locator("h2").all_inner_texts()
        assert {"Priors", "Convergence", "Assumptions", "The models in full"} <= set(headings)
        modes = page.locator("section", has=page.locator("h2", has_text="which are the posterior modes"))
        assert modes.locator("tbody th").all_inner_texts() == ["Intercept", *MARKUP_NAMES]
        displayed = np.array(modes.locator("tbody td").all_inner_texts(), dtype=float).reshape(-1, 2)
        np.testing.assert_allclose(
            displayed.T.ravel(), markup_comparison.coefficients["classical"], rtol=1e-4
        )


def test_every_plot_takes_a_factors_name_for_its_columns():
    data = {"y": np.random.default_rng(0).normal(size=30), "x": np.arange(30), "g": list("abc") * 10}
    comparison = bl.compare("y ~ x + g", data, priors={"ridge": bl.Normal(alpha=1)}, random_seed=1)
    model, columns = comparison.models["ridge"], ["g[T.b]", "g[T.c]"]
    for figure in (comparison.plot("g"), bl.prior_path(model, alphas=3).plot("g")):
        assert [axes.get_title() for axes in figure.axes] == columns
    axes = bl.plot_geometry(model, terms=["g"]).axes[0]
    assert [axes.get_xlabel(), axes.get_ylabel()] == [f"slope of {column}" for column in columns]
