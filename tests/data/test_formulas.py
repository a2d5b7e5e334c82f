import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import pytest
from data.fits import assert_same, fit_coefficients, fit_reference
from hypothesis import given
from hypothesis import strategies as st

from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, BayeslsqWarning


def assert_matches_formulaic(formula, frame):
    expected = formulaic.model_matrix(formula, frame, context={"sqrt": np.sqrt})
    dataset = load_dataset(formula, frame, {})
    assert dataset.names == tuple(expected.rhs.columns)
    X = expected.rhs.drop(columns="Intercept", errors="ignore").to_numpy(dtype=float)
    np.testing.assert_allclose(dataset.source.X, X, atol=1e-12)
    np.testing.assert_allclose(dataset.source.y, expected.lhs.iloc[:, 0])
    design = pickle.loads(pickle.dumps(dataset.design))
    np.testing.assert_allclose(design.encode_rows(frame.iloc[[7]])[0], X[[7]], atol=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ 1",
        "y ~ . - z - 1",
        "y ~ 0 + g + x",
        "y ~ -1 + x",
        "y ~ x:z + g + x",
        "y ~ g / x",
        "y ~ x %in% g",
        "y ~ g * bs(x, df=5, include_intercept=True)",
        "y ~ 0 + bs(x, df=5, include_intercept=True) + g",
        "y ~ (x + z + g)^2",
        "y ~ .^2",
        "log(x) ~ . - g",
        "y ~ . + log(x) - `z`",
        "y ~ exp(z) + sqrt(x) + np.sin(x) + I(x**2) + {z * x} + I(x > 2)",
        "y ~ center(x) + scale(z) + I(center(x)**2) + scale(log(x), center=False) + standardize(k)",
        "scale(x) ~ poly(scale(z), 2)",
        "y ~ poly(x, 3) + poly(z, 2, raw=True)",
        "y ~ bs(x, df=5):g + cr(z, df=3, constraints='center')",
        "y ~ C(k) + C(g, contr.treatment('süd'))",
        "y ~ C(k, Treatment(reference=2)) * C(g, Sum)",
        "y ~ C(k, levels=[3, 1, 2]) + C(g, contr.poly) + C(x > 2)",
        "y ~ C(g, {'a': [1, 0, -1], 'b': [1, -2, 1]})",
        "y ~ I(g == 'north') + Q('x')",
    ],
)
def test_columns_and_names_match_formulaic(formula, frame):
    assert_matches_formulaic(formula, frame)


PRODUCTS = st.lists(
    st.sampled_from(["a", "b", "C(c)", "x", "poly(z, 2)"]), min_size=1, max_size=3, unique=True
)


@given(st.lists(PRODUCTS, min_size=1, max_size=4), st.sampled_from(["", " - 1"]))
def test_random_interactions_match_formulaic(products, ending):
    rng = np.random.default_rng(1)
    numbers = {name: rng.normal(size=40) for name in "xyz"}
    levels = {"a": list("pqr"), "b": list("uv"), "c": [1, 2, 10]}
    frame = pd.DataFrame(numbers | {name: rng.choice(values, 40) for name, values in levels.items()})
    assert_matches_formulaic("y ~ " + " + ".join(map(":".join, products)) + ending, frame)


def test_terms_list_their_columns(frame):
    terms = load_dataset("y ~ g + x", frame, {}).design.terms
    assert terms == {"g": ("g[T.süd]", "g[T.west end]"), "x": ("x",)}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("y ~ log(x)^3", r"I\(log\(x\)\*\*3\)"),
        ("y ~ xx", "no column 'xx'. Did you mean 'x'"),
        ("y ~ X", "Did you mean 'x'"),
        ("y ~ . - zz", "Did you mean 'z'"),
        ("y ~ log(frame)", "no column 'frame'"),
        ("y ~ logg(x)", "uses logg, which is not allowed.*log, log2"),
        ("y ~ I(x - x.mean())", "depends on the other rows.*center"),
        ("y ~ I(x > np.median(x))", "depends on the other rows"),
        ("y ~ np.cumsum(x)", "depends on the other rows"),
        ("y ~ x.shift(1)", "depends on the other rows"),
        ("y ~ np.mean(x)", "depends on the other rows"),
        ("y ~ log(g)", r"'log\(g\)' cannot be computed"),
        ("y ~ poly(k, 3)", "more than 3 distinct values"),
        ("y ~ scale(0 * x)", "constant"),
        ("y ~ C(g, Treatment('east'))", "east"),
        ("y ~ C(k, levels=[1, 2])", "level '3'"),
        ("y ~ I(2)", "uses no column"),
        ("y ~ x + 2", "not a term"),
        ("y ~ x +", "cannot be read"),
        ("y ~ log(x", "cannot be read"),
        ("y ~ x z", "backticks"),
        ("y ~ ", "then the predictors"),
        ("x + z", "needs a response"),
        ("", "needs a response"),
        ("y + x ~ z", "one column of numbers"),
        ("g ~ x", "response 'g' must be one column of numbers"),
        ("y ~ y + x", "both sides"),
        ("y ~ 0", "neither predictors nor an intercept"),
    ],
)
def test_invalid_formulas_raise(formula, message, frame):
    with pytest.raises(BayeslsqError, match=message) as error_info:
        load_dataset(formula, frame, {})
    assert "\x1b" not in str(error_info.value)


UNUSUAL_NAMES = [
    "<b>",
    "$x$",
    "[red]",
    "=1+1",
    "a`b",
    "km/h",
    "1/0",
    "log(x)",
    "a:b",
    "1",
    ".",
    "{x}",
    "it's",
    "class",
    "é é",
]


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ (.)"])
def test_column_names_are_never_evaluated(formula):
    values = np.random.default_rng(2).normal(size=(40, len(UNUSUAL_NAMES) + 1))
    dataset = load_dataset(formula, pd.DataFrame(values, columns=["y", *UNUSUAL_NAMES]), {})
    assert dataset.design.columns == tuple(UNUSUAL_NAMES)
    np.testing.assert_array_equal(dataset.source.X, values[:, 1:])


def test_quoted_names_have_separate_transform_states(frame):
    renamed = frame.rename(columns={"y": "km/h", "x": "a b", "z": "a-b", "g": "C", "k": "it's"})
    actual = fit_coefficients("`km/h` ~ center(`a b`) + center(`a-b`) + C(C) + log(`it's`)", renamed)
    assert list(actual.index[1:3]) == ["center(`a b`)", "center(`a-b`)"]
    expected = fit_reference("y ~ center(x) + center(z) + g + np.log(k)", frame)
    np.testing.assert_allclose(actual, expected.iloc[[0, 3, 4, 1, 2, 5]])


def test_dotted_names_need_no_quotes(frame):
    actual = fit_coefficients(
        "y ~ log(Sepal.Length) + Sepal.Length.clip(2) + g.str.upper()",
        frame.rename(columns={"x": "Sepal.Length"}),
    )
    np.testing.assert_allclose(
        actual, fit_reference("y ~ np.log(x) + x.clip(2) + g", frame).iloc[[0, 3, 4, 1, 2]]
    )


def test_ambiguous_names_raise(frame):
    with pytest.raises(BayeslsqError, match="both a column and an expression"):
        load_dataset("y ~ . + log(x)", frame.rename(columns={"z": "log(x)"}), {})
    with pytest.raises(BayeslsqError, match="'x:k' would stand for two"):
        load_dataset("y ~ . + x:k", frame.rename(columns={"z": "x:k"}), {})
    with pytest.raises(BayeslsqError, match="'Intercept' would stand for two"):
        load_dataset("y ~ .", frame.assign(Intercept=1), {})
    with pytest.raises(BayeslsqError, match="2 columns called 'x'"):
        load_dataset("y ~ .", frame.rename(columns={"z": "x"}), {})


def test_small_types_are_computed_in_float64():
    data = {"y": [1, 2, 4], "a": np.array([200, 100, 3], "uint8"), "b": np.array([200, 7, 1], "uint8")}
    X = load_dataset("y ~ I(a**10) + a:b", data, {}).source.X
    np.testing.assert_allclose(X[0], [200.0**10, 40_000])


def test_a_factor_with_one_level_is_reported(frame):
    with pytest.warns(BayeslsqWarning, match="'g' gets no coefficient"):
        actual = fit_coefficients("y ~ x + g", frame.assign(g="north"))
    assert_same(actual, fit_reference("y ~ x", frame))


def test_formula_with_1500_terms():
    values = np.random.default_rng(3).uniform(1, 2, size=(5, 1501))
    frame = pd.DataFrame(values).add_prefix("v")
    dataset = load_dataset("log(v0) ~ " + " + ".join(frame.columns[1:]), frame, {})
    np.testing.assert_array_equal(dataset.source.X, values[:, 1:])


def test_formula_without_splines_or_contrasts_imports_neither_formulaic_nor_dask():
    script = (
        "import sys; from bayeslsq.data.load import load_dataset;"
        "load_dataset('log(y) ~ .^2', {'y': [1, 2, 4], 'g': ['a', 'b', 'a']}, {});"
        "assert not {'formulaic', 'dask', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_id_column_warns_unless_explicitly_categorical():
    frame = pd.DataFrame(
        {"y": np.arange(30.0), "name": [f"n{i}" for i in range(30)], "pair": list("abcdefghijklmno") * 2}
    )
    with pytest.warns(BayeslsqWarning, match="'name' looks like an ID: it has 30 levels in 30 rows"):
        load_dataset("y ~ .", frame, {})
    assert len(load_dataset("y ~ C(name)", frame, {}).names) == 30
    assert len(load_dataset("y ~ . - name", frame, {}).names) == 15
