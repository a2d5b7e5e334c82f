"""The invariant basis, against latent columns that are built from the rows."""

import itertools

import numpy as np
import pandas as pd
import pytest

from bayeslsq.data.load import load_dataset
from bayeslsq.problem.invariant_basis import build_invariant_basis


def simulate_frame(row_count=90):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["y", "x", "z"]).assign(
        g=rng.choice(list("abcd"), row_count, p=[0.4, 0.3, 0.2, 0.1]),
        h=rng.choice(list("pqr"), row_count),
        flag=rng.random(row_count) < 0.4,
        w=rng.uniform(0.5, 2, row_count),
    )


def build_basis(dataset, is_normal=False, excluded=("Intercept",)):
    prior_indices = -np.isin(dataset.names, excluded).astype(np.intp)
    is_normal = np.full(len(prior_indices), is_normal)
    return build_invariant_basis(dataset.design, lambda: dataset.reduction.factor, prior_indices, is_normal)


def compute_latent_columns(formula, data, new_data=None, is_normal=False):
    """Return the penalized latent columns at `new_data`, centered and standardized on `data`."""
    dataset = load_dataset(formula, data, {"weights": "w"})
    basis = build_basis(dataset, is_normal)

    def transform_rows(rows):
        X = dataset.design.encode_rows(rows)[0]
        return basis.transform_columns(np.column_stack([np.ones((len(X), int(dataset.design.intercept))), X]))

    fitted = transform_rows(data)
    means = np.average(fitted, axis=0, weights=data.w)
    sds = np.where(basis.is_mapped, 1, np.sqrt(np.average((fitted - means) ** 2, axis=0, weights=data.w)))
    is_penalized = np.arange(len(means)) != (0 if dataset.design.intercept else basis.constant_index)
    return (transform_rows(data if new_data is None else new_data) - means)[:, is_penalized] / sds[
        is_penalized
    ]


def assert_same_columns(actual, expected):
    """Assert equality up to the order and the signs of the columns."""
    assert actual.shape == expected.shape
    distances = np.minimum(*(np.abs(actual[:, :, None] + s * expected[:, None]).max(axis=0) for s in (1, -1)))
    np.testing.assert_allclose([distances.min(axis=0), distances.min(axis=1)], 0, atol=1e-6)


def test_latent_columns_are_residuals_of_indicators_and_products():
    data = simulate_frame()
    root_weights = np.sqrt(data.w.values / data.w.sum())[:, None]

    def compute_residuals(columns, *lower):
        lower = np.column_stack([np.ones(len(data)), *lower])
        residuals = columns - lower @ np.linalg.lstsq(lower * root_weights, columns * root_weights)[0]
        return residuals / np.sqrt(np.mean(np.sum((residuals * root_weights) ** 2, axis=0)))

    g, h, cells = (pd.get_dummies(labels).to_numpy(float) for labels in (data.g, data.h, data.g + data.h))
    x = data[["x"]].values
    parts = [(g,), (h,), (x,), (x**2, x), (g * x, g, x), (cells, g, h)]
    expected = np.hstack([compute_residuals(*part) for part in parts])
    assert_same_columns(compute_latent_columns("y ~ g * h + g * x + I(x**2)", data), expected)


@pytest.mark.parametrize(
    ("formula", "recoded"),
    [
        ("g + x", "0 + g + x"),
        ("g * x", "g + g:x"),
        ("g * x", "0 + C(g, contr.sum) * center(x)"),
        ("g * h", "g:h"),
        ("g * h * x", "x * C(h, contr.helmert) * C(g, contr.poly)"),
        ("flag * x", "C(flag, contr.sum) + C(flag):x"),
        ("flag * x", "flag + x + I(x * flag)"),
        ("bs(x, df=5) + z", "0 + bs(x, df=6, include_intercept=True) + z"),
        ("cr(x, df=4) * z", "z * cr(x, df=4)"),
        ("g * (x + I(x**2))", "poly(x, 2) * g"),
        ("x * z + I(x**2) + I(x**3)", "poly(x, 3, raw=True) + z + I(x * z)"),
    ],
)
@pytest.mark.parametrize("has_empty_cells", [False, True])
def test_recoding_permutes_the_latent_columns(formula, recoded, has_empty_cells):
    data = simulate_frame()
    if has_empty_cells:
        data = data[(data.g != "d") | (data.index == data.index[data.g == "d"][0])]
        data = data[(data.g != "a") | (data.h != "p")]
    grid = pd.DataFrame(
        itertools.product("abcd", "pqr", [True, False], [-1, 1]), columns=["g", "h", "flag", "x"]
    )
    grid["z"] = np.linspace(-1, 1, len(grid))

    def recode_rows(rows):
        g = rows.g.map({"a": "z", "b": "y", "c": "b", "d": "a"})
        return rows.assign(g=g, flag=~rows.flag, x=50 - 3 * rows.x, z=1e4 * rows.z + 7e4)

    actual = compute_latent_columns(f"y ~ {recoded}", recode_rows(data), recode_rows(grid))
    assert_same_columns(actual, compute_latent_columns(f"y ~ {formula}", data, grid))


def test_square_of_a_sum_does_not_depend_on_origins():
    data, formula = simulate_frame(), "y ~ x + z + I((x - z)**2)"
    actual = compute_latent_columns(formula, data.assign(x=data.x + 100))
    assert_same_columns(actual, compute_latent_columns(formula, data))


def test_normal_prior_is_reduced_to_full_rank_with_the_same_covariance():
    data = simulate_frame()
    per_level = compute_latent_columns("y ~ g", data)
    reduced = compute_latent_columns("y ~ C(g, contr.diff)", data, is_normal=True)
    assert (per_level.shape[1], reduced.shape[1]) == (4, 3)
    np.testing.assert_allclose(reduced @ reduced.T / 3, per_level @ per_level.T / 4, atol=1e-12)


def test_coefficients_reproduce_the_latent_fit():
    dataset = load_dataset("y ~ z + g * x + h", simulate_frame(), {})
    basis, A = build_basis(dataset), dataset.system[0]
    latent = np.random.default_rng(0).normal(size=(2, 5, len(basis.source_indices)))
    actual = basis.compute_coefficients(latent) @ A.T
    np.testing.assert_allclose(actual, latent @ basis.transform_columns(A).T, atol=1e-10)
    terms = {column: term for term, columns in dataset.design.terms.items() for column in columns}
    counts = pd.Series([terms[dataset.names[j]] for j in basis.source_indices[1:]]).value_counts()
    assert counts.to_dict() == {"z": 1, "g": 4, "x": 1, "h": 3, "g:x": 4}


def test_columns_under_other_priors_keep_their_own_coefficients():
    dataset = load_dataset("y ~ g + x + I(x**2)", simulate_frame(), {})
    basis = build_basis(dataset, excluded=["Intercept", "x", "g[T.b]"])
    matrix = basis.build_matrix()
    np.testing.assert_array_equal(matrix[:5], np.eye(5, 6))


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ log(w) + flag + C(x > 0) + I(z**2)", "y ~ 0 + x + z"])
def test_plain_columns_need_no_map(formula):
    assert build_basis(load_dataset(formula, simulate_frame(), {})).is_identity


@pytest.mark.parametrize(
    "formula", ["y ~ k + I(k**2)", "y ~ g * C(g)", "y ~ 0 + one + x + g", "y ~ flag:x * g"]
)
def test_degenerate_terms_get_a_moderate_scale(formula):
    data = simulate_frame().assign(k=lambda frame: frame.flag + 3.0, one=1.0)
    dataset = load_dataset(formula, data, {})
    matrix = build_basis(dataset).build_matrix()
    assert np.abs(matrix).max() < 100
    assert np.linalg.matrix_rank(matrix) == len(dataset.names)
