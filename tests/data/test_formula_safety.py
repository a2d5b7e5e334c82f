"""The allow-list, the limits, and seeded fuzzing of the check and the parser."""

import os
import random
import re
import warnings

import formulaic
import numpy as np
import pandas as pd
import pytest

from bayeslsq import limits
from bayeslsq.data.formula.allow_list import TRANSFORMS
from bayeslsq.data.formula.expression import OPERATIONS
from bayeslsq.data.formula.parser import list_named_columns, parse_formula
from bayeslsq.data.load import load_dataset
from bayeslsq.errors import BayeslsqError, BayeslsqWarning, LimitError

# The fuzz tests run this many times their default number of cases.
FUZZ_SCALE = int(os.environ.get("BAYESLSQ_FUZZ_SCALE", "1"))

FORBIDDEN_EXPRESSIONS = [
    "np.savetxt('out.txt', [1]).__sizeof__()",
    "x.to_csv('out.txt')",
    "x.values.tofile('out.txt')",
    "open('out.txt', 'w')",
    "np.load('out.txt')",
    "np.lib.npyio.save('out.txt', x)",
    "np.random.rand()",
    "np.empty(10)",
    "np.log.at(x, 0)",
    "np.add.outer(x, x)",
    "__import__('math')",
    "eval('1')",
    "ｅｖａｌ('1')",
    "getattr(x, 'size')",
    "().__class__",
    "log(x).__class__",
    "'{0.__class__}'.format(x)",
    "x.apply('cumsum')",
    "x.pipe(log)",
    "g.str.repeat(9)",
    "(lambda: 1)()",
    "[v for v in x]",
    "(v := x)",
    "f'{x}'",
    "t'{x}'",
    "b'x'",
    "x[::-1]",
    "(x @ x)",
    "(1 << 99)",
    "(x if x else z)",
    "(x is z)",
    "[*x]",
    "{**x}",
]


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("expression", FORBIDDEN_EXPRESSIONS)
def test_unlisted_operation_is_rejected_before_data_are_read(expression):
    with pytest.raises(BayeslsqError, match="not allowed in a formula"):
        load_dataset(f"y ~ I(x + {expression})", "absent.csv", {})


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("np.log(x, z)", "too many positional arguments"),
        ("np.exp(x, out=z)", "unexpected keyword argument 'out'"),
        ("np.exp(x, function=z)", "unexpected keyword argument 'function'"),
        ("bs(x, df=4, _state={})", "unexpected keyword argument '_state'"),
        ("I(x + [1, 2, 3])", "a list cannot be combined with a column"),
        ("I(g * 1000000000)", "expected numbers, found categories"),
        ("I(g == 'a' * 10**12)", "expected numbers, found 'a'"),
        ("x.isin(z)", "must be a constant"),
        ("poly(poly(x, 99), 99)", "must be the outermost call"),
        ("x.astype('V1000000000')", "astype takes"),
        ("I(0 < (0 < x < 1) < 1)", "chained comparison"),
    ],
)
def test_invalid_argument_of_a_listed_function_raises(term, message, frame):
    with pytest.raises(BayeslsqError, match=message):
        load_dataset(f"y ~ {term}", frame, {})


@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, degree=2000000, raw=True)",
        "poly(x, 10**9)",
        "cr(x, df=50000)",
        "cc(x, 50000)",
        "bs(x, degree=10**6)",
        "bs(x, knots=np.linspace(1, 3, 5000))",
        "bs(x, knots=np.linspace(1, 3, 10**9))",
        "bs(x, knots=np.arange(1, 3, 1e-12))",
        "C(k, levels=list(range(10**12)))",
        "C(k, contr.sum, levels=range(50000))",
        "I(x + 9**9**9**9)",
        "I(x**1000000)",
        "x.round(10**9)",
        "(x + z + g)^1000000000",
        pytest.param(f"I(x + {'9' * 400})", id="long integer"),
        pytest.param(f"I(x + 0x{'f' * 9000})", id="long hexadecimal integer"),
        pytest.param(f"I({'x < ' * 5000}x)", id="long comparison"),
        pytest.param(f"I(g + '{'a' * 5000}')", id="long label"),
        pytest.param(f"I(x + {' ' * 200_000} 1)", id="long expression"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, id="nested terms"),
        pytest.param("log(" * 5000 + "x" + ")" * 5000, id="nested calls"),
        pytest.param(f"I({'-' * 50_000}x)", id="nested signs"),
        pytest.param(f"I({'x + ' * 5000}x)", id="long sum"),
        pytest.param(":".join(f"C(x > {i})" for i in range(40)), id="high order"),
        pytest.param(":".join([f"({' + '.join(f'I(x + {i})' for i in range(1001))})"] * 2), id="many pairs"),
        pytest.param(" + ".join(f"k.isin(range({i}, 60000))" for i in range(3)), id="many ranges"),
    ],
)
def test_oversized_formula_raises_limit_error(terms, frame):
    with pytest.raises(LimitError, match="limit"):
        load_dataset(f"y ~ {terms}", frame, {})


def test_expression_at_the_nesting_limit_is_evaluated(frame):
    count = limits.MAX_NESTING_DEPTH - 5
    dataset = load_dataset(f"y ~ I({' + '.join(['x'] * count)})", frame, {})
    np.testing.assert_allclose(dataset.source.X[:, 0], count * frame.x)
    assert dataset.design.term_structure[0].products[0][0].monomials == ({"x": 1},)


def test_regular_expression_does_not_backtrack():
    data = {"y": [1, 2, 4], "g": ["a" * 200 + "!", "aa", "b"]}
    assert load_dataset("y ~ g.str.contains('^(a+)+$')", data, {}).source.X.T.tolist() == [[0, 1, 0]]


CONSTANTS = [
    "0", "1", "2", "-1", "0.5", "1e308", "np.nan", "np.inf", "True", "None", "'north'", "'mid'", "'2'", "''",
    "'2020-03-01'", "'center'", "'na'", "'('", "[1, 2]", "[]", "['north']", "[[1], [2], [3]]", "{'north': 1}",
    "{1: 'a'}", "range(3)", "str", "float", "contr.sum", "Treatment(2)",
]  # fmt: skip
KEYWORDS = ["df", "degree", "knots", "raw", "levels", "constraints", "lower_bound", "extrapolation", "scale"]
BINARY_OPERATORS = ["+", "-", "*", "/", "**", "%", "==", "!=", "<", ">=", "&", "|", "and", "in"]
FUNCTION_NAMES = [*OPERATIONS, *[*TRANSFORMS, "C", "factor", "I", "np.where"] * 4]


def generate_expression(rng, depth):
    """Return a random, often ill-typed, combination of allowed operations."""
    if depth == 0 or rng.random() < 0.2:
        return rng.choice("xzgkbot")

    def generate_argument():
        return rng.choice(CONSTANTS) if rng.random() < 0.6 else generate_expression(rng, depth - 1)

    first = generate_expression(rng, depth - 1)
    if rng.random() < 0.3:
        return (
            f"({rng.choice(['', '', '~', '-'])}{first} {rng.choice(BINARY_OPERATORS)} {generate_argument()})"
        )
    name, others = (
        rng.choice(FUNCTION_NAMES),
        [generate_argument() for _ in range(rng.choice([0, 0, 1, 1, 2]))],
    )
    if name in (*TRANSFORMS, "C") and rng.random() < 0.5:
        others.append(f"{rng.choice(KEYWORDS)}={rng.choice(CONSTANTS)}")
    if not name.startswith("."):
        return f"{name}({', '.join([first, *others])})"
    return (
        f"{first}{name}" if name.startswith(".dt") and not others else f"{first}{name}({', '.join(others)})"
    )


@pytest.fixture
def mixed_frame(frame):
    levels = pd.Categorical.from_codes(frame.k - 1, ["low", "mid", "high"], ordered=True)
    return frame.assign(b=frame.z > 0, o=levels, t=pd.date_range("2020-01-01", periods=len(frame)))[:20]


def load_or_reject(formula, data):
    """Return the dataset, or None for a `BayeslsqError`. Any other exception fails the test."""
    with warnings.catch_warnings(action="ignore", category=BayeslsqWarning):
        try:
            return load_dataset(formula, data, {})
        except BayeslsqError:
            return None
        except Exception as error:
            error.add_note(f"formula: {formula!r}")
            raise


def test_fuzzed_expression_is_rejected_or_row_wise(mixed_frame):
    rng, original, accepted_count = random.Random(0), mixed_frame.copy(), 0
    for _ in range(600 * FUZZ_SCALE):
        formula = f"y ~ {{{generate_expression(rng, 2)}}}"
        if (dataset := load_or_reject(formula, mixed_frame)) is not None:
            accepted_count, row = accepted_count + 1, rng.randrange(len(mixed_frame))
            actual = dataset.design.encode_rows(mixed_frame.iloc[[row]])[0]
            np.testing.assert_allclose(actual, dataset.source.X[[row]], atol=1e-12, err_msg=formula)
    assert accepted_count > 60
    pd.testing.assert_frame_equal(mixed_frame, original)


def test_fuzzed_context_does_not_hide_a_forbidden_expression():
    rng, accepted_count = random.Random(1), 0
    templates = [
        "y ~ I({})",
        "I({}) ~ x",
        "y ~ x - I({})",
        "y ~ C(g, {})",
        "y ~ bs(x, knots=[{}])",
        "y ~ {{{}}}:z",
    ]
    for _ in range(600 * FUZZ_SCALE):
        formula = rng.choice(templates).format(generate_expression(rng, 2))
        try:
            list_named_columns(formula)
        except BayeslsqError:
            continue
        leaves = list(re.finditer(r"(?<![\w.'])[xzgkbot](?![\w'])", formula))
        leaf = rng.choice([leaf for leaf in leaves if formula[: leaf.start()].strip() != "y ~"])
        if formula.endswith(("~ x", ":z")) and leaf.end() == len(formula):
            continue
        accepted_count += 1
        with pytest.raises(BayeslsqError):
            list_named_columns(
                f"{formula[: leaf.start()]}{rng.choice(FORBIDDEN_EXPRESSIONS)}{formula[leaf.end() :]}"
            )
    assert accepted_count > 100


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_fuzzed_text_raises_only_package_errors(mixed_frame):
    rng, accepted_count = random.Random(2), 0
    originals = [
        "y ~ (x + z + g)^2 - x:z + 0",
        "log(x) ~ . - t + `k` / g",
        "y ~ C(g, contr.treatment('north')) * poly(x, 2) + {z * 2}",
        "y ~ I((o >= 'mid') & ~b) + t.dt.day + g.str[:1]",
    ]
    insertions = [*"~+-*/:^|()[]{}`'\"\\.,=#01 \n\0é\ud800", "**", "%in%", "1e999", "_quoted_78_", "offset("]
    for _ in range(1500 * FUZZ_SCALE):
        text = rng.choice(originals)
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(text) + 1)
            text = text[:index] + rng.choice(["", rng.choice(insertions)]) + text[index + rng.randrange(3) :]
        accepted_count += load_or_reject(text, mixed_frame) is not None
    assert accepted_count > 100


def generate_terms(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["a", "b", "c", "d", "e", "log(a)", "`f`"])
    left, right = generate_terms(rng, depth - 1), generate_terms(rng, depth - 1)
    if rng.random() < 0.15:
        return f"({left} + {right})^{rng.randint(1, 3)}"
    text = f"{left} {rng.choice(['+', '+', '-', ':', '*', '/', '%in%'])} {right}"
    return f"({text})" if rng.random() < 0.5 else text


def test_fuzzed_terms_match_formulaic():
    rng, compared_count = random.Random(3), 0
    for _ in range(300 * FUZZ_SCALE):
        prefix, suffix = rng.choice(["", "0 + ", "-1 + ", "1 + "]), rng.choice(["", " - 1", " + 0", " + 1"])
        text = f"y ~ {prefix}{generate_terms(rng, 3)}{suffix}"
        try:
            formula = parse_formula(text, [], [])
            expected = [str(term) for term in formulaic.Formula(text).rhs]
        except BayeslsqError as error:
            expected = None
            reason = str(error)
        except TypeError:  # formulaic cannot nest within an empty set of terms
            continue
        if expected is None:
            assert "crossed with itself" in reason
            continue
        compared_count += 1
        actual = ["1"] * formula.intercept + [
            ":".join(factor.name for factor in term) for term in formula.terms
        ]
        assert actual == expected, text
    assert compared_count > 200
