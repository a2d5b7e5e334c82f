"""Groupings, secondary design matrices and times, against values built by hand."""

import numpy as np
import pandas as pd
import pytest

from bayeslsq import BayeslsqError, limits
from bayeslsq.data.formula.row_structure import GroupTerm, StructureOptions
from bayeslsq.data.formula_loader import load_formula_dataset
from bayeslsq.data.sources.options import NO_FILE_OPTIONS

FRAME = pd.DataFrame(
    {
        "y": [1.0, 3, 6, 8, 10, 14, 2, 5],
        "x": [0.5, 1, 2, 3, 5, 8, 13, 4],
        "g": [10, 9, 10, 9, 2, 2, 10, 9],
        "f": list("aabbaaba"),
    }
)


def load_frame(formula, frame=FRAME, missing="raise", **options):
    return load_formula_dataset(
        formula, frame, {}, missing, None, NO_FILE_OPTIONS, (), StructureOptions(**options)
    )


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(1 | g)", [("g", ("Intercept",), True)]),
        ("(x | C(g))", [("g", ("Intercept", "x"), True)]),
        ("(0 + x | g) - 1 + x", [("g", ("x",), True)]),
        ("(-1 + f | g)", [("g", ("f[a]", "f[b]"), True)]),
        ("(f + log(x) || g)", [("g", ("Intercept", "f[T.b]", "log(x)"), False)]),
        ("(1 | f/g)", [("f", ("Intercept",), True), ("f:g", ("Intercept",), True)]),
        ("((1 | g) + (1 | f))", [("g", ("Intercept",), True), ("f", ("Intercept",), True)]),
    ],
)
def test_group_terms_follow_lme4_syntax(formula, expected):
    assert load_frame(f"y ~ {formula}").design.structure.group_terms == tuple(GroupTerm(*t) for t in expected)


def test_a_column_is_both_a_number_and_a_grouping():
    data = load_frame("y ~ g + (x | g)")
    assert data.design.structure.levels == {"g": ("2", "9", "10")}
    np.testing.assert_array_equal(data.source.X[:, 0], FRAME.g)
    np.testing.assert_array_equal(data.source.auxiliary.codes["g"], [2, 1, 2, 1, 0, 0, 2, 1])
    np.testing.assert_array_equal(data.source.auxiliary.group_matrices[0], np.c_[np.ones(8), FRAME.x])


def test_dot_excludes_groupings():
    assert load_frame("y ~ . + (1 | g)", clusters=("f",)).design.columns == ("x",)


def test_interaction_labels_stay_distinct():
    frame = FRAME.assign(a=["p:q", "p"] * 4, b=["r", "q:r"] * 4)
    assert len(load_frame("y ~ (1 | a:b)", frame).design.structure.levels["a:b"]) == 2


def test_new_rows_need_only_the_requested_roles():
    design = load_frame("y ~ x + (1 | g)", sigma_formula="~ f", clusters=("f",)).design
    assert design.encode_rows({"x": [1.0]}).auxiliary.codes == {}
    new_rows = {"x": [1, 2, 3, np.nan, 1], "g": ["09", "7", "8", "2", "7"], "f": list("abbab")}
    encoded = design.encode_rows(new_rows, ["group_terms", "sigma"])
    np.testing.assert_array_equal(encoded.auxiliary.codes["g"], [1, 3, 4, 0, 3])
    np.testing.assert_array_equal(encoded.auxiliary.sigma_matrix[:, 0], [0, 1, 1, np.nan, 1])
    assert encoded.new_levels == {"g": ("7", "8")}


def test_chunks_of_a_file_give_the_codes_of_a_frame(tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "data.csv", index=False)
    expected = load_frame("y ~ x", clusters=("g", "f")).source.auxiliary
    monkeypatch.setattr(limits, "MAX_FILE_CELLS", 8)
    actual = (
        load_frame("y ~ x", tmp_path / "data.csv", clusters=("g", "f")).source.sample_rows(8, 0).auxiliary
    )
    np.testing.assert_equal(actual.codes, expected.codes)


@pytest.mark.parametrize(
    ("formula", "frame", "message"),
    [
        ("y ~ (1 | g)", FRAME.assign(g=1), "'g' has only the level '1'"),
        ("y ~ x | g", FRAME.assign(g=range(8)), "'g' has a level for each of the 8 rows"),
        ("y ~ (1 | g)", FRAME.assign(g=[np.nan, *range(3), *range(4)]), "'g' is missing"),
        ("y ~ (1 | f)", FRAME.assign(f=list("aAbbaabb")), "both 'a' and 'A'"),
        ("y ~ (1 | g) + (x | g)", FRAME, "Two group terms"),
        ("y ~ x + (0 | g)", FRAME, "has no columns"),
        ("y ~ x:(1 | g)", FRAME, "is added with"),
        ("y ~ x - (1 | g)", FRAME, "is added with"),
        ("y ~ (1 | g | f)", FRAME, "has one"),
        ("y ~ x | g | f", FRAME, "follow one"),
        ("y ~ (x | 1)", FRAME, "followed by grouping columns"),
        ("y ~ (1 | scale(x))", FRAME, "cannot define groups"),
    ],
)
def test_invalid_groupings_are_named(formula, frame, message):
    with pytest.raises(BayeslsqError, match=message):
        load_frame(formula, frame)
