import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from data.fits import assert_same, fit_coefficients, fit_reference, solve_dataset

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, BayeslsqWarning
from bayeslsq.noise.ar1 import AR1

pytestmark = pytest.mark.usefixtures("in_chunks")


@pytest.fixture(params=["csv", "parquet"])
def write_parts(request, tmp_path):
    def write_files(frame):
        for number, rows in enumerate([slice(0, 0), slice(0, 50), slice(50, 51), slice(51, None)]):
            part = frame[rows].convert_dtypes()
            getattr(part, f"to_{request.param}")(tmp_path / f"{number}.{request.param}", index=False)
        return tmp_path / f"*.{request.param}"

    return write_files


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ x + z",
        "y ~ g * x + C(z > 0)",
        "scale(y) ~ center(x) * g + I(scale(z)**2) + poly(center(k), 2, raw=True)",
        "y ~ bs(x, knots=[2], lower_bound=1, upper_bound=3) + poly(z, 2)",
        "y ~ bs(x, df=5, include_intercept=True) + cr(scale(z), df=4) + C(center(x) > 0)",
    ],
)
@pytest.mark.parametrize(
    "options", [{}, {"weights": "k"}, {"frequencies": "n"}, {"cov": AR1(0.7), "weights": "n"}]
)
def test_chunked_fit_matches_in_memory_fit(formula, options, frame, write_parts):
    frame["n"] = np.where(frame.index.isin(range(40, 70)), 0, frame.index % 3)
    frame["k"] = frame.k + 0.5 * (frame.index == 119)
    frame.loc[115:, "g"] = "a late level"
    streamed, in_memory = (
        load_dataset(formula, write_parts(frame), options),
        load_dataset(formula, frame, options),
    )
    assert not isinstance(streamed.source, Rows)
    assert streamed.names == in_memory.names
    assert_same(solve_dataset(streamed), solve_dataset(in_memory))
    assert vars(streamed.reduction.totals) == pytest.approx(vars(in_memory.reduction.totals))
    copy = pickle.loads(pickle.dumps(streamed))
    np.testing.assert_allclose(copy.source.sample_rows(1000, seed=0).X, in_memory.source.X, atol=1e-12)


def test_ar1_keeps_its_spacing_across_chunks_and_missing_rows(frame, write_parts):
    frame.loc[[0, *range(45, 80)], "x"] = np.nan
    with pytest.warns(BayeslsqWarning, match="Dropped 36 row") as warned:
        actual = fit_coefficients("y ~ x", write_parts(frame), cov=AR1(0.9), missing="drop")
    assert len(warned) == 1
    retained = frame.dropna()
    sigma = 0.9 ** np.abs(np.subtract.outer(retained.index, retained.index))
    np.testing.assert_allclose(
        actual, sm.GLS(retained.y, sm.add_constant(retained.x), sigma).fit().params, rtol=1e-10
    )


def test_transforms_are_fitted_on_the_retained_rows(frame, write_parts):
    formula = "y ~ center(np.log(z)) + center(x) + g"
    with pytest.warns(BayeslsqWarning, match="Dropped"):
        assert_same(
            fit_coefficients(formula, write_parts(frame), missing="drop"),
            fit_reference(formula, frame[frame.z > 0]),
        )


def test_a_text_column_that_starts_empty(frame, write_parts):
    frame.loc[:60, "g"] = None
    with pytest.warns(BayeslsqWarning, match="Dropped 61"):
        assert_same(
            fit_coefficients("y ~ g", write_parts(frame), missing="drop"),
            fit_reference("y ~ g", frame.dropna()),
        )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"cov": AR1()}),
        ("y ~ x", {"cov": np.eye(120)}),
        ("y ~ x", {"weights": np.ones(120)}),
    ],
)
def test_operations_that_require_all_rows_raise(formula, options, frame, write_parts):
    with pytest.raises(BayeslsqError, match="needs all the rows at once"):
        load_dataset(formula, write_parts(frame), options)


def test_errors_in_the_last_chunk_report_their_location(frame, write_parts):
    frame.loc[119, ["x", "g"]] = np.nan, "North"
    with pytest.raises(BayeslsqError, match=r"In rows \d+ to 69 of '3\..*'x' is missing"):
        load_dataset("y ~ x", write_parts(frame), {})
    with pytest.raises(BayeslsqError, match="both 'north' and 'North'"):
        load_dataset("y ~ g", write_parts(frame), {})


@pytest.mark.parametrize("column", ["y", "x", "z"])
@pytest.mark.parametrize("row", [0, 7, 50, 119])  # row 50 is a file's only one
@pytest.mark.parametrize("options", [{}, {"cov": AR1(0.5)}, {"weights": "k"}])
def test_nonfinite_value_is_reported_in_any_row(column, row, options, frame, tmp_path):
    for value, problem in ((np.nan, "missing"), (np.inf, "infinite")):
        frame.loc[row, column] = value
        for number, rows in enumerate([slice(50), slice(50, 51), slice(51, None)]):
            frame[rows].to_parquet(tmp_path / f"{number}.parquet")
        with pytest.raises(BayeslsqError, match=f"'{column}' is {problem}"):
            load_dataset("y ~ x + x:z", tmp_path / "*.parquet", options)


def test_a_subsample_is_seeded_and_uniform(frame, write_parts):
    frame.loc[:9, "k"] = 0
    stream = load_dataset("y ~ x", write_parts(frame), {"weights": "k"}).source
    sample = stream.sample_rows(55, seed=1)
    selected = frame.iloc[sample.positions]
    np.testing.assert_array_equal(np.c_[sample.y, sample.X, sample.weights], selected[["y", "x", "k"]])
    assert 40 < len(sample) < 70
    assert 50 < sample.positions.mean() < 80
    assert (
        list(stream.sample_rows(55, seed=1).labels)
        == list(sample.labels)
        != list(stream.sample_rows(55, 2).labels)
    )
    assert len(stream.sample_rows(1000, seed=1)) == 110


def test_a_file_that_has_changed_is_not_read_again(frame, write_parts):
    dataset = load_dataset("y ~ x", write_parts(frame), {})
    write_parts(pd.concat([frame, frame]))
    with pytest.raises(BayeslsqError, match="has changed"):
        dataset.source.sample_rows(10, seed=0)


def test_frame_whose_design_exceeds_the_memory_limit_is_chunked(frame, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_CELLS", 0)
    formula = "y ~ g * C(k) * x"
    dataset = load_dataset(formula, frame, {"weights": frame.x})
    assert not isinstance(dataset.source, Rows)
    assert_same(
        solve_dataset(pickle.loads(pickle.dumps(dataset))), fit_reference(formula, frame, frame.x), 1e-9
    )
