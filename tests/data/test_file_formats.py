"""Aligned text, row names, workbook errors, partitions and typed file formats."""

import json
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from data.fits import assert_same, fit_coefficients, fit_reference

from bayeslsq.data.load import load_dataset
from bayeslsq.data.sources import delimited
from bayeslsq.errors import BayeslsqError, BayeslsqWarning

FORMULA = "y ~ x + z + g + k"


def format_r_table(frame, sep, quote='"'):
    """Format as R's `write.table`: quoted text, and row names that the header omits."""
    rows = [frame.columns, *([str(index + 1), *row] for index, *row in frame.itertuples())]
    return "".join(
        sep.join(f"{quote}{cell}{quote}" if cell and isinstance(cell, str) else str(cell) for cell in row)
        + "\n"
        for row in rows
    )


@pytest.mark.parametrize("options", [{}, {"sep": " "}])
@pytest.mark.parametrize(
    "format_table",
    [
        lambda f: f.to_string(index=False),
        lambda f: f.to_string(),
        lambda f: "Effect of x on y in 2020\n\n" + f.to_string(index=False).replace("\n", "  \r\n"),
        lambda f: f.to_string(index=False).replace("  ", "\t"),
        lambda f: f.to_csv(index=False, sep=" "),
    ],
)
def test_aligned_columns(format_table, options, frame, save, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 512)
    frame["g"] = frame.g.str.replace(" ", "_")
    assert_same(
        fit_coefficients("y ~ .", save(format_table(frame)), **options), fit_reference(FORMULA, frame)
    )


def test_single_spaces_may_enclose_an_empty_cell(frame, save):
    path = save(frame.assign(z=frame.z.mask(frame.k == 1)).to_csv(index=False, sep=" "))
    assert_same(fit_coefficients("y ~ x + g", path), fit_reference("y ~ x + g", frame))


@pytest.mark.parametrize("sep", [" ", "\t", ",", ";"])
def test_row_names_are_excluded(sep, frame, save):
    frame = frame.sample(100, random_state=0)
    assert_same(fit_coefficients("y ~ .", save(format_r_table(frame, sep))), fit_reference(FORMULA, frame))


@pytest.mark.parametrize("quote", ['"', ""])
def test_row_names_with_an_empty_last_column(quote, frame, save):
    path = save(format_r_table(frame.assign(note=""), "\t", quote))
    assert_same(fit_coefficients(FORMULA, path), fit_reference(FORMULA, frame))


def test_trailing_tabs_are_not_row_names_if_the_last_column_is_used(save):
    path = save("y\tx\n1\t2\t\n2\t4\t\n3\t6\t\n")
    np.testing.assert_allclose(fit_coefficients("y ~ x", path), [0, 0.5], atol=1e-12)


def test_r_escapes_and_missing_values(save):
    path = save('"y" "g"\n"1" 1 "a  \\"b\\""\n"2" 2 NA\n"3" 4 "NA"\n')
    with pytest.warns(BayeslsqWarning, match="Dropped 1 row"):
        assert fit_coefficients("y ~ g", path, missing="drop").to_dict() == pytest.approx(
            {"Intercept": 4, 'g[T.a  "b"]': -3}
        )


def write_workbook(path, hidden_sheet=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == hidden_sheet else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(path)
    return path


@pytest.mark.parametrize(("row", "error"), [(["#REF!"] * 2, "#REF!"), ([9, "#DIV/0!"], "#DIV/0!")])
def test_error_cells_raise_unless_declared_missing(row, error, tmp_path):
    rows = [[], ["y", "x", "unused"], [1, 0, "#NAME?"], row, [3, 1], [7, "#N/A"]]
    path = write_workbook(tmp_path / "a.xlsx", data=rows)
    with pytest.raises(BayeslsqError, match=f"error '{error}' in row 4 of the sheet"):
        load_dataset("y ~ x", path, {"missing": "drop"})
    with pytest.warns(BayeslsqWarning, match="Dropped 2 row"):
        actual = fit_coefficients("y ~ x", path, missing="drop", na_values=[error, "#N/A"])
    np.testing.assert_allclose(actual, [1, 2])


@pytest.mark.parametrize(("sheet", "expected"), [(None, 2), (0, 2), ("old", 1)])
def test_hidden_sheet_is_read_only_by_name(sheet, expected, tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", "old", old=[["y"], [1]], new=[["y"], [2]])
    assert fit_coefficients("y ~ 1", path, sheet=sheet).item() == pytest.approx(expected)


def test_workbook_without_a_header(tmp_path):
    with pytest.raises(BayeslsqError, match="There is no header"):
        load_dataset("y ~ x", write_workbook(tmp_path / "a.xlsx", data=[[1, 2], [3, 4.5]]), {})


WRITERS = {
    "a.feather": lambda f, path: f.to_feather(path, chunksize=50),
    "a.parquet.gz": lambda f, path: f.to_parquet(path, compression="gzip"),
    "a.jsonl": lambda f, path: f.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda f, path: f.to_json(path, orient="records", lines=True),
    "a.dta": lambda f, path: f.to_stata(path, write_index=False, version=118),
    "a.sav": pyreadstat.write_sav,
    "a.sas7bdat": pyreadstat.write_sas7bdat,
    "a.xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("name", WRITERS)
def test_typed_formats(name, frame, tmp_path, in_chunks):
    frame = frame.sample(frac=1, random_state=0)
    WRITERS[name](frame, tmp_path / name)
    assert_same(fit_coefficients("y ~ .", tmp_path / name), fit_reference(FORMULA, frame))
    dataset = pickle.loads(pickle.dumps(load_dataset("y ~ z", tmp_path / name, {})))
    np.testing.assert_allclose(dataset.design.encode_rows(tmp_path / name)[0], frame[["z"]])
    (tmp_path / name).write_text("y,x\n1,2\n" * 99)
    with pytest.raises(BayeslsqError, match=name):
        load_dataset("y ~ x", tmp_path / name, {})


def write_labeled_file(frame, path, labels):
    if path.suffix == ".dta":
        frame.to_stata(path, write_index=False, version=118, value_labels={"k": labels})
    else:
        pyreadstat.write_sav(frame, path, variable_value_labels={"k": labels})
    return path


@pytest.mark.parametrize("name", ["a.dta", "a.sav"])
def test_value_labels(name, frame, tmp_path):
    path = write_labeled_file(frame, tmp_path / name, {1: "low", 2: "mid", 3: "high", 9: "unused"})
    actual = fit_coefficients("y ~ k", path)
    assert list(actual.index) == ["Intercept", "k[T.mid]", "k[T.high]"]
    np.testing.assert_allclose(actual, fit_reference("y ~ C(k)", frame))

    write_labeled_file(frame, path, {1: "no", 2: "yes", 3: "yes"})
    assert list(fit_coefficients("y ~ k", path).index) == ["Intercept", "k[T.yes (2)]", "k[T.yes (3)]"]

    write_labeled_file(frame, path, {3: "refused"})
    with pytest.raises(BayeslsqError, match=r"'3 = refused'.*na_values=\[\]"):
        load_dataset("y ~ k", path, {})
    assert_same(fit_coefficients("y ~ k", path, na_values=[]), fit_reference("y ~ k", frame))
    with pytest.warns(BayeslsqWarning, match="'3 = refused'.*used as numbers"):
        load_dataset("y ~ k", path, {"na_values": 99})
    for marker in ("refused", 3):
        with pytest.warns(BayeslsqWarning, match="Dropped"):
            actual = fit_coefficients("y ~ k", path, na_values=marker, missing="drop")
        assert_same(actual, fit_reference("y ~ k", frame[frame.k < 3]))


@pytest.fixture(params=[False, True], ids=["whole", "chunks"])
def either_mode(request):
    if request.param:
        request.getfixturevalue("in_chunks")


@pytest.mark.usefixtures("either_mode")
def test_numeric_categorical_in_parquet(frame, tmp_path):
    frame = frame.sort_values("k", ascending=False).astype({"k": "category"})
    frame.to_parquet(tmp_path / "a.parquet")
    assert_same(fit_coefficients("y ~ .", tmp_path / "a.parquet"), fit_reference(FORMULA, frame))


@pytest.mark.usefixtures("either_mode")
@pytest.mark.parametrize(("pattern", "dtype"), [("", "int64"), ("*", "category"), ("**/*.parquet", "int64")])
def test_partition_keys_are_columns(pattern, dtype, frame, tmp_path):
    root, frame = tmp_path / "run=1", frame.astype({"k": dtype})
    frame.to_parquet(root, partition_cols=["g", "k"])
    (root / "_SUCCESS").touch()
    assert_same(fit_coefficients("y ~ .", root / pattern), fit_reference(FORMULA, frame))


def test_null_and_constant_partitions(frame, tmp_path):
    frame.assign(g=frame.g.mask(frame.k == 1)).to_parquet(tmp_path, partition_cols=["g"])
    with pytest.warns(BayeslsqWarning, match="Dropped"):
        design = load_dataset("y ~ g", tmp_path, {"missing": "drop"}).design
    X = design.encode_rows(tmp_path / "g=west*")[0]
    np.testing.assert_array_equal(X, [[0, 1]] * sum((frame.g == "west end") & (frame.k > 1)))


def test_directory_with_a_transaction_log_is_refused(frame, tmp_path):
    frame.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(BayeslsqError, match=r"Delta Lake.*deleted rows"):
        load_dataset(FORMULA, tmp_path, {})


def test_column_that_only_later_files_have(frame, save, tmp_path):
    save(frame[:60].to_csv(index=False), name="a.csv")
    save(frame[60:].assign(w=1).to_csv(index=False), name="b.csv")
    with pytest.raises(BayeslsqError, match=r"In 'a\.csv'.* no column 'w', but 'b\.csv' has"):
        load_dataset("y ~ .", tmp_path / "*.csv", {})
    assert_same(fit_coefficients("y ~ . - w", tmp_path / "*.csv"), fit_reference(FORMULA, frame))


def test_large_nullable_integers_in_parquet(tmp_path):
    k = pd.array([2**62, 2**62 + 1, None], dtype="Int64")
    pd.DataFrame({"y": [1, 3, 9], "k": k}).to_parquet(tmp_path / "a.parquet")
    with pytest.warns(BayeslsqWarning, match="Dropped 1 row"):
        np.testing.assert_allclose(
            fit_coefficients("y ~ C(k)", tmp_path / "a.parquet", missing="drop"), [1, 2]
        )


def test_json_lines_as_python_writes_them(save):
    records = [{"y": 1, "k": 2**62, "note": 1}, {"y": "3", "k": 2**62 + 1, "note": "a"}, {"y": np.nan}]
    path = save("\ufeff" + "\r\n".join(map(json.dumps, records)) + "\n\n", name="a.jsonl")
    with pytest.warns(BayeslsqWarning, match="Dropped 1 row"):
        np.testing.assert_allclose(fit_coefficients("y ~ C(k)", path, missing="drop"), [1, 2])
    with pytest.raises(BayeslsqError, match=r"Record 1 is not a JSON object \(it is a list\)"):
        load_dataset("y ~ k", save(json.dumps(records), name="a.json"), {})
