"""The values of expressions and splines, from a frame and from files that are read in chunks."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import patsy
import pytest
from data.fits import fit_coefficients

import bayeslsq as bl
from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.functions import FUNCTIONS
from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, BayeslsqWarning, LimitError

DATES = ["2020-01-31", "2020-02-29", "2021-02-01", "2021-03-15", "2022-03-01", "2022-12-31"]
TABLE = pd.DataFrame(
    {
        "y": [1.0, 3, 6, 8, 10, 14],
        "x": [-2.0, -1, 0.5, 1, 2, 4],
        "z": [1.0, 10, 100, 1000, 10, 1],
        "b": [True, False, True, False, False, True],
        "k": [1, 1, 2, 2, 3, 3],
        "c": pd.Categorical([1, 1, 2, 2, 10, 10]),
        "g": ["ab", "ab", "Cd", "Cd", "ef", "ef"],
        "o": pd.Categorical.from_codes([0, 0, 1, 1, 2, 2], ["low", "mid", "high"], ordered=True),
        "t": pd.to_datetime(DATES),
        "d": pd.to_datetime(DATES).date,
        "s": DATES,
    }
)


@pytest.fixture(params=["frame", "chunks"])
def store_table(request, tmp_path, in_chunks):
    """Return a function that gives the frame itself, or a glob of two Parquet files."""

    def write_files(table):
        table[:3].to_parquet(tmp_path / "1.parquet", index=False)
        table[3:].to_parquet(tmp_path / "2.parquet", index=False)
        return tmp_path / "*.parquet"

    return write_files if request.param == "chunks" else lambda table: table


def build_matrix(formula, data, **options):
    source = load_dataset(formula, data, options).source
    return (source if isinstance(source, Rows) else source.sample_rows(10**6, seed=0)).X


EXPECTED_COLUMNS = {
    "I(o >= 'mid')": [0, 0, 1, 1, 1, 1],
    "I('mid' < o)": [0, 0, 0, 0, 1, 1],
    "o.between('low', 'mid')": [1, 1, 1, 1, 0, 0],
    "I(c == 2)": [0, 0, 1, 1, 0, 0],
    "I(c != '2')": [1, 1, 0, 0, 1, 1],
    "I(c >= 2)": [0, 0, 1, 1, 1, 1],
    "I(c == k)": [1, 1, 1, 1, 0, 0],
    "c.isin([1.0, 10])": [1, 1, 0, 0, 1, 1],
    "c.astype(float)": [1, 1, 2, 2, 10, 10],
    "I(k.astype(str) == '2')": [0, 0, 1, 1, 0, 0],
    "I(k == '2')": [0, 0, 1, 1, 0, 0],
    "I(k in [1, 3])": [1, 1, 0, 0, 1, 1],
    "I(g not in ['ab'])": [0, 0, 1, 1, 1, 1],
    "np.isclose(x, 1.05, atol=0.1)": [0, 0, 0, 1, 0, 0],
    "np.polyval([2, 0, 1], k)": [3, 3, 9, 9, 19, 19],
    "np.clip(x, max=1)": [-2, -1, 0.5, 1, 1, 1],
    "I(~b)": [0, 1, 0, 1, 1, 0],
    "I(b & (x > 0))": [0, 0, 1, 0, 0, 1],
    "I(b | (g == 'ab'))": [1, 1, 1, 0, 0, 1],
    "I(not b and x > 0)": [0, 0, 0, 1, 1, 0],
    "I(b + (x > 0))": [1, 0, 2, 1, 1, 2],
    "I(b.astype(str) == 'True')": [1, 0, 1, 0, 0, 1],
    "I(-1 <= x < 1)": [0, 1, 1, 0, 0, 0],
    "I((x > 0) & (log(x) > 0))": [0, 0, 0, 0, 1, 1],
    "np.where(x > 0, np.log2(x), 9)": [9, 9, -1, 0, 1, 2],
    "np.where(x > 0, 'plus', 'minus')": [0, 0, 1, 1, 1, 1],
    "np.digitize(x, [0, 2])": [0, 0, 1, 1, 2, 2],
    "np.interp(x, [0, 2], [0, 10])": [0, 0, 2.5, 5, 10, 10],
    "np.clip(x, a_min=0, a_max=None)": [0, 0, 0.5, 1, 2, 4],
    "log(z, 10)": [0, 1, 2, 3, 1, 0],
    "log(z, base=0.1)": [0, -1, -2, -3, -1, 0],
    "standardize(x, rescale=False)": [-2.75, -1.75, -0.25, 0.25, 1.25, 3.25],
    "standardize(k, False, 2)": [0.5, 0.5, 1, 1, 1.5, 1.5],
    "g.map({'ab': 5, 'Cd': 7, 'ef': 0})": [5, 5, 7, 7, 0, 0],
    "g.map({'ab': 'u', 'Cd': 'v', 'ef': 'u'})": [0, 0, 1, 1, 0, 0],
    "I(g.str.lower().str[0] == 'c')": [0, 0, 1, 1, 0, 0],
    "g.str.startswith(('a', 'e'))": [1, 1, 0, 0, 1, 1],
    "g.str.contains('c|f', case=False)": [0, 0, 1, 1, 1, 1],
    "I(g + ' ' + o == 'Cd mid')": [0, 0, 1, 1, 0, 0],
    **{f"{column}.dt.month": [1, 2, 2, 3, 3, 12] for column in "tds"},
    **{f"I({column} >= '2021-03-15')": [0, 0, 0, 1, 1, 1] for column in "tds"},
    "I((t - '2020-02-01').dt.days)": [-1, 28, 366, 408, 759, 1064],
    "I(t.dt.day_name() == 'Saturday')": [0, 1, 0, 0, 0, 1],
    "t.dt.weekday": [4, 5, 0, 0, 1, 5],
}


def test_expression_values(store_table):
    actual = build_matrix("y ~ " + " + ".join(EXPECTED_COLUMNS), store_table(TABLE))
    for column, (term, expected) in zip(actual.T, EXPECTED_COLUMNS.items(), strict=True):
        np.testing.assert_allclose(column, expected, atol=1e-12, err_msg=term)


def test_new_data_as_text_use_the_types_of_the_fit():
    design = load_dataset("y ~ " + " + ".join(EXPECTED_COLUMNS), TABLE, {}).design
    new_rows = TABLE[3:].astype({"o": str, "t": str, "d": str, "c": float})
    np.testing.assert_allclose(design.encode_rows(new_rows)[0].T, [v[3:] for v in EXPECTED_COLUMNS.values()])


def test_ordered_comparison_coefficients(store_table):
    np.testing.assert_allclose(fit_coefficients("y ~ I(o >= 'mid')", store_table(TABLE)), [2, 7.5])


def test_categorical_expressions_have_numeric_level_order(store_table):
    names = load_dataset(
        "y ~ C(t.dt.month) + factor(z, [10, 1, 100, 1000]) + factor(k)", store_table(TABLE), {}
    ).names
    assert [name.rpartition("[T.")[2][:-1] for name in names[1:]] == [
        "2",
        "3",
        "12",
        "1",
        "100",
        "1000",
        "2",
        "3",
    ]
    assert names[-1] == "factor(k)[T.3]"


def test_dates_and_booleans_from_text_file(tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    actual = build_matrix("y ~ t.dt.year + I(~b)", tmp_path / "table.csv")
    np.testing.assert_array_equal(actual, np.c_[TABLE.t.dt.year, ~TABLE.b])


def test_date_fields_use_the_time_zone_of_the_column(store_table):
    table = TABLE.assign(t=TABLE.t.dt.tz_localize("UTC").dt.tz_convert("America/New_York"))
    actual = build_matrix("y ~ t.dt.hour + I(t < '2020-02-28 20:00')", store_table(table))
    assert actual.T.tolist() == [[19, 19, 19, 20, 19, 19], [1, 1, 0, 0, 0, 0]]


@pytest.mark.parametrize("term", ["I(log(x) > 0)", "C(log(x) > 0)", "t.dt.day", "I(~b)", "I(o > 'low')"])
def test_missing_operand_gives_a_missing_value(term, store_table):
    table = TABLE.astype({"b": "boolean"})
    table.loc[:1, ["t", "b", "o"]] = None
    with pytest.warns(BayeslsqWarning, match="Dropped 2 row"):
        assert len(build_matrix(f"y ~ {term}", store_table(table), missing="drop")) == 4


def test_comparison_that_matches_no_row_warns(store_table):
    with pytest.warns(BayeslsqWarning, match="is false in every row"):
        load_dataset("y ~ I(g == 'cd')", store_table(TABLE), {})
    assert build_matrix("y ~ I(g == 'ef')", store_table(TABLE)).sum() == 2  # false in the first file only


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(g >= 'Cd')", "have no order; make the column an ordered categorical"),
        ("I(o >= 'medium')", "'medium' is not among the ordered levels 'low', 'mid', 'high'"),
        ("I(b & k == 1)", "add parentheses"),
        ("I(~k)", "expected Booleans, found 2"),
        ("I(x == 'ab')", "cannot be compared with the text 'ab'"),
        ("g.dt.month", "expected dates such as"),
        ("x.dt.month", "expected dates, found numbers"),
        ("t.dt.days", "needs durations"),
        ("log(t)", "found dates"),
        ("I(t - d)", "holds dates or times"),
        ("I(t.dt.tz)", r"uses \.dt\.tz, which is not allowed.*\.dt\.month"),
        ("log(C(k))", "must be the outermost call"),
        ("bs(x, df=2)", "df must be at least 3"),
        ("bs(x, knots=[9])", "enclose all knots"),
        ("cr(x)", "give df or knots"),
        ("poly(x, 1.5)", "degree must be an integer"),
    ],
)
def test_invalid_expression_raises(term, message):
    with pytest.raises(BayeslsqError, match=message):
        load_dataset(f"y ~ {term}", TABLE, {})


def test_numpy_functions_match_numpy():
    data = {"y": [1.0, 2, 4], "u": np.array([0.25, 0.5, 0.75]), "v": np.array([0.5, 0.5, 2.0])}
    expected = {}
    for name in FUNCTIONS:
        function = getattr(np, name.removeprefix("np."))
        if isinstance(function, np.ufunc) and not name.startswith(("np.logical", "np.is", "np.signbit")):
            arguments = ["v + 1"] if "cosh" in name else ["u", "v"][: function.nin]
            values = [data["v"] + 1] if "cosh" in name else [data[argument] for argument in arguments]
            if np.any(result := function(*values)):
                expected[f"{name}({', '.join(arguments)})"] = result
    np.testing.assert_allclose(build_matrix("y ~ " + " + ".join(expected), data).T, list(expected.values()))


@pytest.mark.parametrize(
    "term",
    [
        "cr(x, df=4)",
        "cc(x, df=4)",
        "cr(x, df=4, constraints='center')",
        "cr(x, knots=[1.5, 2], lower_bound=1, upper_bound=3)",
        "bs(x, df=5, include_intercept=True)",
        "bs(x, df=4, degree=1)",
        "g * cr(x, df=4) + cr(z, df=3)",
        "0 + cr(x, df=4) + g",
        "cr(x, df=3):cr(z, df=3)",
    ],
)
def test_spline_has_full_rank_and_the_span_of_patsy(term, frame, store_table):
    frame["n"] = 1 + frame.index % 3
    fit = bl.ols(f"y ~ {term}", store_table(frame), frequencies="n")
    repeated = frame.loc[frame.index.repeat(frame.n)]
    y, X = patsy.dmatrices(f"y ~ {term}", repeated)
    assert len(fit.coef) == np.linalg.matrix_rank(X)
    np.testing.assert_allclose(fit.predict(repeated), (X @ np.linalg.lstsq(X, y)[0]).ravel(), atol=1e-9)


@pytest.mark.parametrize("spline", ["bs(x, df=3, degree=0", "bs(x, df=4", "cr(x, df=4"])
def test_spline_extrapolation(spline, frame, store_table):
    data, new_rows = store_table(frame), {"x": [0, 9, frame.x.min(), frame.x.max()]}

    def encode_rows(mode):
        return load_dataset(f"y ~ {spline}, extrapolation={mode!r})", data, {}).design.encode_rows(new_rows)[
            0
        ]

    at_bounds = encode_rows("extend")[2:]
    np.testing.assert_allclose(encode_rows("na"), np.r_[at_bounds * np.nan, at_bounds], atol=1e-12)
    np.testing.assert_allclose(encode_rows("zero"), np.r_[at_bounds * 0, at_bounds], atol=1e-12)
    np.testing.assert_allclose(encode_rows("clip"), np.r_[at_bounds, at_bounds], atol=1e-12)
    with pytest.raises(BayeslsqError, match=r"the value 0 is outside the spline's bounds.*extrapolation="):
        encode_rows("raise")


def test_rows_outside_the_bounds_do_not_enter_other_transforms(frame, store_table):
    formula = "y ~ center(z) + bs(x, df=3, degree=0, lower_bound=2, extrapolation='na')"
    with pytest.warns(BayeslsqWarning, match=f"Dropped {(frame.x < 2).sum()} row"):
        X = build_matrix(formula, store_table(frame), missing="drop")
    assert X[:, 0].mean() == pytest.approx(0, abs=1e-12)


def test_fitted_states_survive_json(frame):
    dataset = load_dataset(
        "y ~ scale(z) + poly(k, 2) + bs(x, df=4) + cr(z, df=3, constraints='center')", frame, {}
    )
    design = replace(dataset.design, states=json.loads(json.dumps(dataset.design.states)))
    np.testing.assert_array_equal(design.encode_rows(frame)[0], dataset.source.X)


def test_bases_that_exceed_the_memory_limit_are_chunked(frame, monkeypatch):
    expected = fit_coefficients("y ~ bs(x, df=8)", frame, weights=frame.k)
    monkeypatch.setattr(limits, "MAX_HELD_CELLS", 0)
    monkeypatch.setattr(limits, "CHUNK_CELLS", 200)
    np.testing.assert_allclose(fit_coefficients("y ~ bs(x, df=8)", frame, weights=frame.k), expected)
    monkeypatch.setattr(limits, "MAX_DISTINCT_VALUES", 50)
    with pytest.raises(LimitError, match="give the spline its knots"):
        load_dataset("y ~ bs(x, df=8)", frame, {})
