from functools import reduce

import numpy as np
import pytest

from bayeslsq.data.load import load_dataset


def get_codings(formula, data):
    terms = load_dataset(formula, data, {}).design.term_structure
    return [coding for term in terms for product in term.products for coding in product]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        *((term, [{"x": 1}]) for term in ["x", "center(x)", "scale(x)", "I(2*x+1)", "I(-(x - np.pi) / 3)"]),
        *((term, [{"x": 2}]) for term in ["I(x**2)", "{center(x)**2.0}", "I(x*x - x)", "np.square(x)"]),
        ("I(x*z)", [{"x": 1, "z": 1}]),
        ("I((x - 1)**2 * scale(z) + x)", [{"x": 2, "z": 1}]),
        ("poly(x, 3)", [{"x": 1}, {"x": 2}, {"x": 3}]),
        ("poly(log(x), 2, raw=True)", [{"log(x)": 1}, {"log(x)": 2}]),
        ("cr(x, df=4, constraints='center')", [{"x": 1}] * 4),
        ("log(x)", [{"log(x)": 1}]),
        ("I(log(x)**2)", [{"log(x)": 2}]),
        ("I((x + z)**2)", [{"x": 2, "z": 2}]),
        ("I(x / z)", [{"x / z": 1}]),
        ("I(x**0.5)", [{"x ** 0.5": 1}]),
        ("I(x**-1)", [{"x ** (-1)": 1}]),
    ],
)
def test_leading_monomials(term, expected, frame):
    [coding] = get_codings(f"y ~ {term}", frame)
    assert coding.contrasts is None
    assert list(coding.monomials) == expected


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g * x",
        "y ~ 0 + g + C(k, contr.sum):C(g, contr.helmert):x",
        "y ~ g:C(k)",
        "y ~ g + C(g, levels=['süd', 'west end', 'north']):x",
        "y ~ b * C(k, Treatment(2)) * poly(x, 2, raw=True)",
    ],
)
def test_structure_reproduces_the_design_matrix(formula, frame):
    frame["b"] = frame.z > 0
    dataset = load_dataset(formula, frame, {})

    def build_columns(coding):
        if coding.contrasts is None:
            return np.column_stack([frame.x ** monomial["x"] for monomial in coding.monomials])
        return coding.contrasts[np.unique(frame[coding.factor], return_inverse=True)[1]]

    def multiply_rowwise(fast, slow):
        return np.array([np.kron(b, a) for a, b in zip(fast, slow, strict=True)])

    terms = dataset.design.term_structure
    blocks = [reduce(multiply_rowwise, map(build_columns, p)) for term in terms for p in term.products]
    assert [term.name for term in terms] == list(dataset.design.terms)
    np.testing.assert_allclose(np.hstack(blocks), dataset.source.X)


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_structure_of_chunked_data(extension, frame, tmp_path, in_chunks):
    path = tmp_path / f"data.{extension}"
    getattr(frame.assign(b=frame.z > 0), f"to_{extension}")(path, index=False)
    flag, comparison, group, square = get_codings("y ~ b + I(x > 2) + g + I(center(x)**2)", path)
    assert (flag.factor, comparison.factor, group.factor) == ("b", "x > 2", "g")
    assert flag.contrasts.tolist() == comparison.contrasts.tolist() == [[0], [1]]
    assert group.contrasts.tolist() == [[0, 0], [1, 0], [0, 1]]
    assert square.monomials == ({"x": 2},)


def test_arrays_have_one_term_per_column(frame):
    codings = get_codings(frame[["x", "z"]], frame.y)
    assert [(coding.factor, coding.monomials) for coding in codings] == [
        ("x", ({"x": 1},)),
        ("z", ({"z": 1},)),
    ]
