"""Arrow and Polars types that have no direct pandas equivalent."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from data.fits import assert_same, fit_coefficients, fit_reference

from bayeslsq.errors import BayeslsqWarning

Y = [1, 3, 6, 8, 20]
LABELS = ["a", "a", "b", "b", None]
INTEGERS = [2**62, 2**62, 2**62 + 1, 2**62 + 1, None]


@pytest.mark.parametrize("as_pandas", [False, True])
@pytest.mark.parametrize(
    "column",
    [
        pa.array(INTEGERS),
        pa.array(INTEGERS, pa.uint64()),
        pa.array(INTEGERS).dictionary_encode(),
        pa.array(LABELS, pa.string_view()),
        pa.array(LABELS).dictionary_encode("encode"),
        pc.run_end_encode(LABELS),
        pa.DictionaryArray.from_arrays([0, 2, 1, 1, None], ["a", "b", "a"]),
        pa.DictionaryArray.from_arrays([0, 0, 1, 1, 2], [0.5, 1.5, np.nan]),
        pa.DictionaryArray.from_arrays([0, 0, 1, 1, None], pa.array(["a", "b"], pa.string_view())),
        pa.chunked_array([pa.array(part).dictionary_encode() for part in (LABELS[:2], LABELS[2:])]),
    ],
    ids=lambda column: str(column.type),
)
def test_arrow_levels(column, as_pandas):
    table = pa.table({"y": Y, "k": column})
    data = table.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else table
    with pytest.warns(BayeslsqWarning, match="Dropped 1 row"):
        np.testing.assert_allclose(fit_coefficients("y ~ C(k)", data, missing="drop"), [2, 5])


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128, pl.UInt128])
def test_polars_integers(dtype):
    data = pl.DataFrame({"y": Y, "k": INTEGERS}).cast(dtype)
    with pytest.warns(BayeslsqWarning, match="Dropped 1 row"):
        np.testing.assert_allclose(fit_coefficients("y ~ C(k)", data, missing="drop"), [2, 5])


def test_stored_index_is_a_column_only_if_named(frame):
    frame = frame[["y", "x", "k"]].sample(frac=1, random_state=0)
    table, expected = pa.Table.from_pandas(frame), fit_reference("y ~ x + k", frame)
    assert_same(fit_coefficients("y ~ .", table), expected)
    assert_same(fit_coefficients("y ~ .", pl.from_arrow(table)), expected)
    assert_same(fit_coefficients(table, "y"), expected)
    table = pa.Table.from_pandas(frame.set_index("k"))
    assert_same(fit_coefficients("y ~ x + k", table), expected)
    assert_same(fit_coefficients("y ~ .", table), fit_reference("y ~ x", frame))


def test_polars_column_names_are_not_patterns(frame):
    data = pl.from_pandas(frame[["y", "x", "z"]].rename(columns={"x": "*", "z": "^y$"}))
    np.testing.assert_allclose(fit_coefficients("y ~ .", data), fit_reference("y ~ x + z", frame))
