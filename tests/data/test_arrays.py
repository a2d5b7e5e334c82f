import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from data.fits import assert_same, fit_coefficients, fit_reference

from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, BayeslsqWarning


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pd.DataFrame.convert_dtypes, lambda X: X.astype(object), pl.from_pandas, pa.table, dict],
)
def test_named_columns(convert, frame):
    X = frame[["x", "k"]]
    assert_same(fit_coefficients(convert(X), frame.y), fit_reference("y ~ x + k", frame))
    assert_same(fit_coefficients(convert(X), frame.y, weights="k"), fit_reference("y ~ x", frame, frame.k))
    design = load_dataset(X, frame.y, {}).design
    np.testing.assert_array_equal(design.encode_rows(convert(frame[["k", "g", "x"]]))[0], X)


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        np.ndarray.tolist,
        np.ma.array,
        scipy.sparse.csr_array,
        pd.DataFrame,
        lambda X: X.astype(">f8"),
    ],
)
def test_unnamed_columns(convert, frame):
    X = frame[["x", "z"]].to_numpy()
    assert_same(
        fit_coefficients(convert(X), frame.y),
        fit_reference("y ~ x0 + x1", frame.assign(x0=frame.x, x1=frame.z)),
    )
    np.testing.assert_array_equal(load_dataset(X, frame.y, {}).design.encode_rows(convert(X))[0], X)


@pytest.mark.parametrize(
    "convert", [list, pd.Series.to_frame, lambda y: y.to_numpy()[:, None], pl.from_pandas, pa.array]
)
def test_one_column_in_any_form(convert, frame):
    expected_coefficients = fit_reference("y ~ x - 1", frame)
    np.testing.assert_allclose(
        fit_coefficients(convert(frame.x), convert(frame.y), intercept=False), expected_coefficients
    )


@pytest.mark.parametrize(
    "apply_mask",
    [
        lambda x, is_missing: np.ma.array(x, mask=is_missing),
        lambda x, is_missing: pd.Series(x, dtype="Int64").mask(is_missing),
    ],
)
def test_masked_and_nullable_values_are_missing(apply_mask, frame):
    is_missing = frame.index < 2
    X = apply_mask(frame.k.to_numpy(), is_missing)
    with pytest.raises(BayeslsqError, match=r"'x0' is missing .* 2 row"):
        load_dataset(X, frame.y, {})
    with pytest.raises(BayeslsqError, match=r"'y' is missing .* 2 row"):
        load_dataset(frame.x, X, {})
    with pytest.warns(BayeslsqWarning, match="Dropped 2 row"):
        np.testing.assert_allclose(
            fit_coefficients(X, frame.y, missing="drop"), fit_reference("y ~ k", frame[2:])
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda f: (f[["x", "g"]], f.y, {}), "'g' holds text.*formula"),
        (lambda f: (f[["k"]].astype("category"), f.y, {}), "'k' holds text or categories"),
        (lambda f: (f[["x", "g"]].to_numpy(), f.y, {}), "'x1' holds text"),
        (lambda f: (f[["x"]].astype(str), f.y, {}), "numbers as text"),
        (lambda f: (np.arange(120).astype("datetime64[D]"), f.y, {}), "dates"),
        (lambda f: (f.x.to_numpy() + 1j, f.y, {}), "complex"),
        (lambda f: (f.x, f.y + 1j, {}), "complex"),
        (lambda f: (f.x / 0, f.y, {}), "'x' is infinite"),
        (lambda f: (np.ones((120, 2, 2)), f.y, {}), r"shape \(120, 2, 2\)"),
        (lambda f: ([[1, 2], [3]], [1, 2], {}), "differ in length"),
        (lambda f: (None, f.y, {}), "NoneType"),
        (lambda f: (f.x, None, {}), "'y' must be one column"),
        (lambda f: (f.x, f.g, {}), "'y' should hold numbers"),
        (lambda f: (f.x, f[["y", "z"]], {}), r"shape \(120, 2\)"),
        (lambda f: (f.x, [1, 2], {}), "each of 120 rows; found 2"),
        (lambda f: (f[["x"]], f.y[::-1], {}), "y has a different index from X"),
        (
            lambda f: (f[["x"]].to_numpy(), f.y, {"weights": f.k[::-1]}),
            "weights has a different index from y",
        ),
        (lambda f: (f[["x"]].to_numpy(), f.y, {"weights": "k"}), "X has no names"),
        (lambda f: (f[["x", "x"]], f.y, {}), "'x' would stand for two"),
        (lambda f: (f[[]], f.y, {"intercept": False}), "nothing to fit"),
        (lambda f: (np.empty((0, 2)), [], {}), "No rows"),
        (lambda f: (f.x, f.y, {"sep": ";"}), 'sep=";" does not apply'),
        (lambda f: (f.x, f.y, {"intercept": "no"}), "True or False"),
    ],
)
def test_invalid_arguments_raise(arguments, message, frame):
    with pytest.raises(BayeslsqError, match=message):
        load_dataset(*arguments(frame))


def test_new_rows(frame, tmp_path):
    design = load_dataset(frame[["x", "z"]], frame.y, {}).design
    new = np.array([[1, 2], [np.nan, 3]])
    np.testing.assert_array_equal(design.encode_rows(new)[0], [[1, 2], [np.nan, np.nan]])
    assert new[1, 1] == 3
    (tmp_path / "new.csv").write_text("z,x\n2,1\n")
    for row in ([1, 2], pd.Series({"z": 2, "x": 1}), tmp_path / "new.csv"):
        np.testing.assert_array_equal(design.encode_rows(row)[0], [[1, 2]])
    for invalid_rows, message in [
        (np.ones((2, 3)), r"2 column.*\(2, 3\)"),
        ([[1, np.inf]], "'z' is infinite"),
    ]:
        with pytest.raises(BayeslsqError, match=message):
            design.encode_rows(invalid_rows)


def test_numbered_columns_are_matched_by_number(frame):
    X = pd.DataFrame(frame[["x", "z"]].to_numpy())
    design = load_dataset(X, frame.y, {}).design
    for new in (X[[1, 0]], X.add_prefix("x")[["x1", "x0"]], frame[["x", "z"]]):
        np.testing.assert_array_equal(design.encode_rows(new)[0], X)


def test_large_arrays_are_copied_only_with_keep(frame, monkeypatch):
    monkeypatch.setattr("bayeslsq.data.load.MAX_COPIED_CELLS", 100)
    X = frame[["x", "z"]].to_numpy()
    assert np.shares_memory(load_dataset(X, frame.y, {}).source.X, X)
    assert not np.shares_memory(load_dataset(X, frame.y, {}, keep=True).source.X, X)
