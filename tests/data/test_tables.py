import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from data.fits import assert_same, fit_coefficients, fit_reference

from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, BayeslsqWarning
from bayeslsq.noise.ar1 import AR1

FORMULA = "y ~ x + z + g"


@pytest.fixture(
    params=[pd.DataFrame, pl.from_pandas, pa.table, dict], ids=["pandas", "polars", "arrow", "dict"]
)
def make_table(request):
    return request.param


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f.convert_dtypes(),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.astype(object),
        lambda f: f.astype({"g": "string"}),
        lambda f: f.astype({"g": pd.CategoricalDtype(["unused", "north", "süd", "west end"])}),
        lambda f: f.astype({"z": pd.SparseDtype(float)}),
        lambda f: f.assign(x=[Decimal(str(value)) for value in f.x]),
        lambda f: f.set_index(np.zeros(len(f))),
        lambda f: f.to_dict("list"),
        lambda f: f.to_dict("records"),
        lambda f: f.to_records(),
        lambda f: {name: np.array(column.tolist()) for name, column in f.items()},
        lambda f: pl.from_pandas(f).lazy(),
        lambda f: pl.from_pandas(f).to_dict(),
        lambda f: pl.from_pandas(f).cast({"g": pl.Categorical, "k": pl.Int128}),
        lambda f: pa.table(f.to_dict("list") | {"g": pa.array(f.g).dictionary_encode()}),
    ],
)
def test_every_table_type_gives_the_same_fit(convert, frame):
    frame["flag"] = frame.k > 1
    expected_values = fit_reference(f"{FORMULA} + flag + C(k):x", frame.astype({"flag": float}))
    assert_same(fit_coefficients(f"{FORMULA} + flag + C(k):x", convert(frame)), expected_values)


def test_a_declared_order_sets_the_reference(frame, make_table):
    frame["g"] = pd.Categorical(frame.g, ["west end", "north", "süd"], ordered=True)
    data = (
        pl.from_pandas(frame).cast({"g": pl.Enum(frame.g.cat.categories)})
        if make_table is pl.from_pandas
        else frame
    )
    assert_same(
        fit_coefficients(FORMULA, data if make_table is pl.from_pandas else make_table(data)),
        fit_reference(FORMULA, frame),
    )


@pytest.mark.parametrize(("column", "formula"), [("x", "y ~ center(x)"), ("g", "y ~ g:x"), ("y", "y ~ x")])
def test_missing_values(column, formula, frame, make_table):
    frame.loc[[3, 9], column] = None
    frame["z"] = np.nan
    with pytest.raises(BayeslsqError, match=f"'{column}' is missing .* 2 row.*missing=\"drop\""):
        load_dataset(formula, make_table(frame), {})
    with pytest.warns(BayeslsqWarning, match="Dropped 2 row") as warned:
        actual = fit_coefficients(formula, make_table(frame), missing="drop")
    assert len(warned) == 1
    assert_same(actual, fit_reference(formula, frame.drop([3, 9])))


def test_missing_values_from_a_transform(frame):
    with pytest.raises(BayeslsqError, match=rf"'log\(z\)' is missing .* {(frame.z < 0).sum()} row"):
        load_dataset("y ~ log(z)", frame, {})
    formula = "y ~ center(np.log(z)) + center(x)"
    with pytest.warns(BayeslsqWarning, match="Dropped"):
        assert_same(
            fit_coefficients(formula, frame, missing="drop"), fit_reference(formula, frame[frame.z > 0])
        )


@pytest.mark.parametrize("cov", ["matrix", "ar1"])
def test_dropped_rows_leave_the_weights_and_cov_and_keep_the_spacing(cov, frame):
    matrix = 0.6 ** np.abs(np.subtract.outer(frame.index, frame.index))
    frame.loc[[0, 5, 6], "x"] = np.nan
    with pytest.warns(BayeslsqWarning, match="Dropped 3"):
        actual = fit_coefficients(
            "y ~ x", frame, missing="drop", weights=frame.k, cov=AR1(0.6) if cov == "ar1" else matrix
        )
    retained = frame.dropna()
    sigma = matrix[np.ix_(retained.index, retained.index)] / np.sqrt(np.outer(retained.k, retained.k))
    np.testing.assert_allclose(actual, sm.GLS(retained.y, sm.add_constant(retained.x), sigma).fit().params)


@pytest.mark.parametrize("formula", ["y ~ x:g", "y ~ I(1 / x)", "y ~ scale(x)"])
def test_infinity_is_never_dropped(formula, frame, make_table):
    frame.loc[4, "x"] = np.inf
    with pytest.raises(BayeslsqError, match="'x' is infinite in 1 row"):
        load_dataset(formula, make_table(frame), {"missing": "drop"})


def test_weight_column_is_excluded_from_the_dot(frame, make_table):
    assert_same(
        fit_coefficients("y ~ .", make_table(frame), weights="k"), fit_reference(FORMULA, frame, frame.k)
    )
    assert_same(
        fit_coefficients(FORMULA, make_table(frame), weights=list(frame.k)),
        fit_reference(FORMULA, frame, frame.k),
    )


def test_missing_weight_error_names_the_column(frame):
    with pytest.raises(BayeslsqError, match=r"'k' is missing .* 1 row"):
        load_dataset(FORMULA, frame.assign(k=frame.k.mask(frame.index == 2)), {"weights": "k"})


def test_frequencies_are_repeated_rows_for_transforms_too(frame):
    formula = "y ~ scale(x) + poly(z, 2)"
    assert_same(
        fit_coefficients(formula, frame, frequencies="k"),
        fit_coefficients(formula, frame.loc[frame.index.repeat(frame.k)]),
    )


def test_zero_weight_removes_a_row_from_levels_and_transforms(frame):
    retained = frame.g != "north"
    formula = "y ~ center(x) + g"
    assert_same(fit_coefficients(formula, frame, weights=retained), fit_reference(formula, frame[retained]))


def test_indexes_must_agree(frame):
    with pytest.raises(BayeslsqError, match="weights has a different index from the data"):
        load_dataset(FORMULA, frame, {"weights": frame.k[::-1]})
    with pytest.raises(BayeslsqError, match="x has a different index from y"):
        load_dataset("y ~ x", {"y": frame.y, "x": frame.x[::-1]}, {})


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda x: x.astype(str).mask(x.index == 50, "n.a."), r"one cell is 'n\.a\.'.*C\(x\)"),
        (lambda x: x.astype(str).str.replace(".", ","), r"one cell is '2,2739'.*decimal=\",\""),
        (lambda x: "$" + x.astype(str), r"'\$2\.2739'.*no units, currency"),
        (lambda x: x.astype(str), "numbers as text"),
        (lambda x: pd.to_datetime(x.index, unit="D"), r"dates.*\.dt\.days"),
        (lambda x: pd.to_datetime(x.index, unit="D").date, "dates"),
        (lambda x: pd.to_datetime(x.index, unit="D").strftime("%d/%m/%Y"), "dates"),
        (lambda x: pd.to_timedelta(x.index, unit="D"), "dates or times"),
        (lambda x: [[value] * 2 for value in x], "Convert it to real numbers"),
    ],
)
def test_non_numeric_cells_raise(corrupt, message, frame, make_table):
    with pytest.raises(BayeslsqError, match=f"'x' .*{message}"):
        load_dataset(FORMULA, make_table(frame.assign(x=corrupt(frame.x))), {})


def test_c_declares_a_column_categorical(frame):
    frame["k"] = frame.k.map({1: "1", 2: "2", 3: "3+"})
    assert_same(fit_coefficients("y ~ C(k)", frame), fit_reference("y ~ C(k)", frame))


def test_na_and_none_are_categories(frame, make_table):
    frame["g"] = frame.k.map({1: "EU", 2: "NA", 3: "None"})
    assert_same(fit_coefficients(FORMULA, make_table(frame)), fit_reference(FORMULA, frame))


def test_spaces_and_unicode_form_make_no_new_category(frame, make_table):
    unnormalized = [
        f" {unicodedata.normalize('NFD', g)}\u00a0" if row % 2 else g for row, g in enumerate(frame.g)
    ]
    unnormalized[frame.g.tolist().index("north")] = "ｎｏｒｔｈ"
    assert_same(
        fit_coefficients(FORMULA, make_table(frame.assign(g=unnormalized))), fit_reference(FORMULA, frame)
    )


@pytest.mark.parametrize("similar_label", ["North", "north."])
def test_labels_that_nearly_match(similar_label, frame, make_table):
    frame.loc[100:, "g"] = similar_label
    with pytest.raises(BayeslsqError, match=rf"both 'north' and '{similar_label}'.*C\(g\)"):
        load_dataset(FORMULA, make_table(frame), {})
    assert_same(fit_coefficients("y ~ C(g)", make_table(frame)), fit_reference("y ~ C(g)", frame))
    assert_same(
        fit_coefficients("y ~ g", make_table(frame.astype({"g": "category"}))), fit_reference("y ~ g", frame)
    )


def test_new_data(frame, make_table):
    design = load_dataset("y ~ center(x) + g", frame, {}).design
    new = pd.DataFrame({"g": [" süd", None, "north"], "other": np.nan, "x": [2.0, 1.0, np.nan]})
    expected_values = [[2 - frame.x.mean(), 1, 0], [np.nan] * 3, [np.nan] * 3]
    np.testing.assert_allclose(design.encode_rows(make_table(new))[0], expected_values)
    np.testing.assert_allclose(design.encode_rows(make_table(new[:1]))[0], expected_values[:1])
    np.testing.assert_allclose(design.encode_rows(make_table(new[1:]))[0], expected_values[1:])
    for column, cell, message in [
        ("g", "east", "'g' has the level 'east'"),
        ("g", 1.0, "'g' has the level '1'"),
        ("x", "many", "'x' should hold numbers"),
        ("x", np.inf, "'x' is infinite"),
    ]:
        with pytest.raises(BayeslsqError, match=message):
            design.encode_rows(make_table(new[:1].assign(**{column: cell})))
    with pytest.raises(BayeslsqError, match="no column 'x'"):
        design.encode_rows(make_table(new[["g"]]))


def test_one_new_row_in_any_form(frame):
    design = load_dataset("y ~ x + g", frame, {}).design
    row = {"g": "süd", "x": 2}
    for new in (
        row,
        [row],
        pd.Series(row),
        {"g": "süd", "x": [2]},
        [[2, "süd"]],
        np.array([2, "süd"], object),
    ):
        np.testing.assert_array_equal(design.encode_rows(new)[0], [[2, 1, 0]])
    assert list(design.encode_rows(pd.DataFrame(row, index=["a", "a"]))[1]) == ["a", "a"]
    assert design.encode_rows(frame[:0])[0].shape == (0, 3)


def test_an_intercept_alone_predicts_for_every_row(frame, make_table):
    assert load_dataset("y ~ 1", frame, {}).design.encode_rows(make_table(frame))[0].shape == (len(frame), 0)


def test_a_spline_does_not_extrapolate(frame):
    with pytest.raises(BayeslsqError, match=r"bs\(x, df=4\).*extrapolation"):
        load_dataset("y ~ bs(x, df=4)", frame, {}).design.encode_rows({"x": 9})


def test_rows_share_no_memory_with_the_input(frame):
    data = {name: frame[name].to_numpy(dtype=float, copy=True) for name in "yxk"}
    rows = load_dataset("y ~ x", data, {"weights": "k"}, keep=True).source
    assert not any(np.shares_memory(a, b) for a in (rows.X, rows.y, rows.weights) for b in data.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "k"}, "weight= is not an option. Did you mean weights="),
        ({"seed": 1}, "take random_seed="),
        ({"prior": None}, "takes priors="),
        ({"cov": "ar1"}, "to estimate rho, .* found 'ar1'"),
        ({"weights": "kk"}, "Did you mean 'k'"),
        ({"weights": "g"}, "'g' should hold numbers"),
        ({"weights": [1, 2]}, "one value for each of 120 rows"),
        ({"weights": "z"}, "not negative"),
        ({"weights": np.zeros(120)}, "No rows are left"),
        ({"missing": "skip"}, "'raise', 'drop'"),
        ({"intercept": False}, "intercept=False does not apply to a formula"),
        ({"decimal": ","}, 'decimal="," does not apply'),
    ],
)
def test_invalid_options_raise(options, message, frame):
    with pytest.raises(BayeslsqError, match=message):
        load_dataset(FORMULA, frame, options)


def test_invalid_data_argument_raises(frame):
    for first, second, message in [
        (FORMULA, frame.to_numpy(), "needs a data frame"),
        (frame, FORMULA, "formula comes before the data"),
        (FORMULA, frame[:0], "No rows are left"),
        ("y ~ x", {"y": [1, 2, 3], "x": [1, 2]}, "3 in 'y' and 2 in 'x'"),
    ]:
        with pytest.raises(BayeslsqError, match=message):
            load_dataset(first, second, {})
