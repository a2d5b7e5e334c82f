import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from data.fits import assert_same, fit_coefficients, fit_reference
from hypothesis import given
from hypothesis import strategies as st

import bayeslsq as bl
from bayeslsq.data.columns.numeric_columns import parse_numeric_column
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.load import load_dataset
from bayeslsq.data.sources import delimited
from bayeslsq.data.sources.column_chunk import Notation
from bayeslsq.data.sources.files import FileTable
from bayeslsq.data.sources.options import NO_FILE_OPTIONS
from bayeslsq.data.sources.paths import list_input_files
from bayeslsq.errors import BayeslsqError, BayeslsqWarning

FORMULA = "y ~ x + z + g + k"


@pytest.mark.parametrize(
    "name",
    [
        *("a.csv", "a.tsv", "a[1].CSV", "a.parquet", "a.xlsx", "a.xlsm", "a.ods"),
        *("a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip", "a.csv.zst"),
    ],
)
def test_formats(name, frame, tmp_path):
    path = tmp_path / name
    if name.endswith("parquet"):
        frame.set_index(frame.index.to_numpy() ** 2).to_parquet(path)
    elif name.endswith(("xlsx", "xlsm", "ods")):
        frame.to_excel(path, index=False, engine="odf" if name.endswith("ods") else "openpyxl")
    elif name.endswith("zst"):
        path.write_bytes(pa.compress(frame.to_csv(index=False).encode(), "zstd", asbytes=True))
    else:
        frame.to_csv(path, index=False, sep="\t" if name.endswith("tsv") else ",")
    assert_same(fit_coefficients("y ~ .", str(path)), fit_reference(FORMULA, frame))
    dataset = load_dataset("y ~ .", path, {})
    assert isinstance(dataset.source, Rows)
    np.testing.assert_array_equal(dataset.design.encode_rows(path)[0], dataset.source.X)


LAYOUT_VARIANTS = {
    "semicolons": lambda t: t.replace(",", ";"),
    "bars": lambda t: t.replace(",", "|"),
    "BOM and CRLF": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "CR": lambda t: "Title\r\r" + t.replace("\n", "\r"),
    "empty rows": lambda t: "\n" + t.replace("\n", "\n\n,,,,\n , \n", 9) + ",,,,\n",
    "trailing separators": lambda t: t.replace("\n", ",,\n"),
    "trailing in the header": lambda t: t.replace("\n", ",\n", 1),
    "trailing in the body": lambda t: t.replace("\n", ",\n").replace(",\n", "\n", 1),
    "leading separators": lambda t: "," + t.replace("\n", "\n,"),
    "NUL padding": lambda t: t.replace("north", "north\0\0", 3),
    "spaces": lambda t: t.replace(",", " , "),
    "title": lambda t: 'Survey; final, really\n"Two\nlines"\n\n' + t,
    "padded title": lambda t: "y,,,,\n,,,,\n" + t,
    "sep line": lambda t: "sep=;\n" + t.replace(",", ";"),
    "quotes": lambda t: '"' + t.strip().replace(",", '","').replace("\n", '"\n"') + '"',
}


@pytest.mark.parametrize("variant", LAYOUT_VARIANTS)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ ."])
def test_layout_variants_give_the_same_fit(variant, formula, frame, save):
    assert_same(
        fit_coefficients(formula, save(LAYOUT_VARIANTS[variant](frame.to_csv(index=False)))),
        fit_reference(FORMULA, frame),
    )


def test_the_header_may_be_in_any_case(frame, save):
    assert_same(
        fit_coefficients(FORMULA, save(frame.rename(columns=str.upper).to_csv())),
        fit_reference(FORMULA, frame),
    )


def test_a_column_with_no_name_is_reported(frame, save):
    with pytest.warns(BayeslsqWarning, match="column with no name"):
        assert_same(fit_coefficients("y ~ .", save(frame.to_csv())), fit_reference(FORMULA, frame))


def test_one_column(save):
    assert fit_coefficients("value ~ 1", save("value\n1\n2\n\n6\n")).item() == pytest.approx(3)


@pytest.mark.parametrize(
    ("format_number", "options", "message"),
    [
        (lambda v: f"{v:.2f}".replace(".", ","), {"decimal": ","}, 'decimal=","'),
        (lambda v: f"{v:,.2f}", {"thousands": ","}, 'thousands=","'),
        (lambda v: f"{v:,.0f}", {"thousands": ","}, 'decimal="," or thousands=","'),
        (lambda v: f"{v:,.0f}".replace(",", "."), {"thousands": "."}, 'decimal="." or thousands="."'),
        (lambda v: f"{v:,.2f}".replace(",", "’"), {"thousands": "'"}, 'thousands="\'"'),
        (
            lambda v: f"{v:,.2f}".replace(",", "\u202f").replace(".", ","),
            {"thousands": " ", "decimal": ","},
            'thousands=" " with decimal=","',
        ),
    ],
)
def test_number_separators(format_number, options, message, frame, save):
    frame = frame.assign(y=(frame.x * 1000).round())[["y", "k"]]
    path = save(frame.assign(y=frame.y.map(format_number)).to_csv(sep=";", index=False))
    with pytest.raises(BayeslsqError, match=f"'y' .*{message}"):
        load_dataset("y ~ k", path, {})
    assert_same(fit_coefficients("y ~ k", path, **options), fit_reference("y ~ k", frame))


@pytest.mark.parametrize(
    ("cell", "notation"), [("1.5", (",", None)), ("1,5", (".", ",")), ("0.500", (",", "."))]
)
def test_misplaced_separator_raises(cell, notation):
    with pytest.raises(BayeslsqError, match=f"one cell is '{cell}'"):
        parse_numeric_column("x", pd.Series(["1", cell]), Notation(*notation))


@given(
    st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from([(".", ","), (",", "."), (",", " ")])
)
def test_numbers_round_trip_exactly(values, separators):
    text = [f"{value:,}".translate(str.maketrans(".,", "".join(separators))) for value in values]
    assert parse_numeric_column("x", pd.Series(text), Notation(*separators)).tolist() == values


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("ascii_repeat_count", [0, 20])
def test_encodings(encoding, ascii_repeat_count, frame, save):
    frame = pd.concat([frame.assign(g="north")] * ascii_repeat_count + [frame], ignore_index=True)
    path = save(frame.to_csv(index=False), encoding)
    with pytest.raises(BayeslsqError, match=f'not UTF-8.*encoding="{encoding}"'):
        load_dataset(FORMULA, path, {})
    assert_same(fit_coefficients(FORMULA, path, encoding=encoding), fit_reference(FORMULA, frame))


def test_missing_values_labels_and_booleans(save):
    path = save('y,x,g,t\n1,NA,EU,TRUE\n2,1,"NA",false\n4,2,,TRUE\n3,4,None,True\n5,3,EU,FALSE\n,,EU,\n')
    with pytest.warns(BayeslsqWarning, match="Dropped 3"):
        dataset = load_dataset("y ~ .", path, {"missing": "drop"})
    assert dataset.design.columns == ("x", "g[T.NA]", "g[T.None]", "t")
    np.testing.assert_array_equal(dataset.source.X, [[1, 1, 0, 0], [4, 0, 1, 1], [3, 0, 0, 0]])


def test_na_among_numeric_levels_is_missing(save):
    with pytest.raises(BayeslsqError, match="'k' is missing"):
        load_dataset("y ~ C(k)", save("y,k\n1,1\n2,NA\n4,2\n"), {})


def test_data_cell_equal_to_a_column_name_is_not_the_header(save):
    with pytest.warns(BayeslsqWarning, match="column with no name"):
        dataset = load_dataset("y ~ .", save(",y,answer\n0,1,n\n1,2,y\n2,4,n\n"), {})
    assert (dataset.n, dataset.design.columns) == (3, ("answer[T.y]",))


def test_levels_match_between_files_and_frames(save):
    design = load_dataset("y ~ C(dose)", save("y,dose\n1,0.50\n2,10\n4,2.0\n"), {}).design
    assert design.columns == ("C(dose)[T.2]", "C(dose)[T.10]")
    np.testing.assert_array_equal(design.encode_rows({"dose": [10.0, 0.5, 2]})[0], [[0, 1], [0, 0], [1, 0]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y,x\nkg,cm\n1,2\n2,3\n3,5\n", {}, "'kg'.*units"),
        ("y,x\n1,2\n2,n.a.\n3,5\n", {}, r"'x' .*'n\.a\.'"),
        ("y,x\n1,2020-01-01\n2,2020-01-02\n", {}, "'x' holds dates"),
        ("y,x\n1,2\n2,3,5\n3,5\n", {}, "Row 3 has 3 cell.*'2,3,5'"),
        ("y,x\n1,2,5\n2,3,5\n", {}, "header has 2 cell.*'5'"),
        ("id,y,x\na,1,2\nb,2,5\nTotal,3,7\n", {}, "last row is labelled 'Total'"),
        ("y:x\n1:2\n", {}, 'sep=":"'),
        ("1,2,a\n3,NA,b\n4,5,x\n", {}, r"There is no header.* names 'y', 'x'\."),
        ("1.5 2\n3 4\n", {}, "There is no header"),
        ("y,2019,2020\n1,2,3\n", {}, "no column 'x'"),
        ("y z\n1 2\n", {}, "no column 'x'.*columns are 'y', 'z'"),
        ("x y z city\n1.5 2 3 New York\n2.5 4 1 San Jose\n", {}, "header has 4 cell.*'York'"),
        ("x y z t\n1 2 3 2020-01-01 09:00\n2 4 1 2020-01-02 09:00\n", {}, "header has 4 cell.*'09:00'"),
        ("y x\n1 2\n3 4\n5\n6 7\n", {}, "Row 4 has 1 cell"),
        ("x\ty\tz\n1\t2.5\t3\t\n2\t4\t5\t\n", {}, "'1' is either a row name or a value of 'x'"),
        ("y,x\n1,2\n", {"na_values": {"x": 1}}, "na_values must be a string, a number or a list"),
        ("y;x\n1;2\n", {"sep": ","}, "one column, 'y;x'"),
        ("y,xx\n1,2\n", {}, "Did you mean 'xx'"),
        ("y,x,x\n1,2,3\n", {}, "2 columns called 'x'"),
        ("", {}, "empty"),
        ("y,x", {}, "No rows"),
        ("y,x\n1,2\n", {"sheet": "a"}, 'sheet="a" does not apply to a text file'),
        ("y,x\n1,2\n", {"sep": ";;"}, "one character"),
        ("y,x\n1,2\n", {"encoding": "klingon"}, "not a known encoding"),
        ("y,x\n1,2\n", {"decimal": ",", "thousands": ","}, "same character"),
    ],
)
def test_invalid_files_and_options_raise(text, options, message, save):
    with pytest.raises(BayeslsqError, match=message):
        load_dataset("y ~ x", save(text), options)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz", "a.zip", "a.csv.xz"])
def test_content_that_does_not_match_the_extension_raises(name, save):
    with pytest.raises(BayeslsqError, match=f"Cannot read '{name}'"):
        load_dataset("y ~ x", save("y,x\n1,2\n" * 9, name=name), {})


def test_sheets(frame, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["y is the yield"]}).to_excel(book, sheet_name="About")
        frame.astype({"x": str}).to_excel(book, sheet_name="All", index=False, startrow=3, startcol=1)
        book.sheets["All"]["A1"] = "Yields"
        frame[:50].to_excel(book, sheet_name="2020", index=False)
    with pytest.warns(BayeslsqWarning, match="'2020' could be too.*sheet=\"All\""):
        assert_same(fit_coefficients("y ~ .", path), fit_reference(FORMULA, frame))
    for sheet in ("2020", 2):
        assert_same(fit_coefficients(FORMULA, path, sheet=sheet), fit_reference(FORMULA, frame[:50]))
    with pytest.raises(BayeslsqError, match="Choose from 'About', 'All', '2020'"):
        load_dataset(FORMULA, path, {"sheet": "Data"})


def test_globs(frame, save, tmp_path):
    second = save(frame[60:][frame.columns[::-1]].to_csv(index=False), name="part-10.csv")
    first = save(frame[:60].to_csv(index=False), name="part-2.csv")
    assert list_input_files(tmp_path / "part-*") == [first, second]
    np.testing.assert_array_equal(load_dataset(FORMULA, tmp_path / "part-*", {}).source.y, frame.y)
    save("y,x\n1,2\n", name="part-11.csv")
    for pattern, message in [
        ("part-*", r"In 'part-11\.csv'.*no column 'z'"),
        ("no.csv", "No file"),
        ("", "directory"),
    ]:
        with pytest.raises(BayeslsqError, match=message):
            load_dataset(FORMULA, tmp_path / pattern, {})


def test_new_files_are_read_with_the_options_of_the_fit(frame, save, tmp_path):
    design = load_dataset("y ~ x", save(frame.to_csv(sep=";", decimal=",")), {"decimal": ","}).design
    frame.to_parquet(tmp_path / "new.parquet")
    for path in (save(frame[["x", "g"]].to_csv(decimal=","), name="new.csv"), tmp_path / "new.parquet"):
        np.testing.assert_array_equal(design.encode_rows(path)[0], frame[["x"]])


def test_text_is_parsed_while_it_is_read_unless_its_spelling_matters(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2000)
    rng, count = np.random.default_rng(0), 600
    frame = pd.DataFrame({"y": rng.normal(size=count), "x": rng.normal(size=count)})
    frame["code"] = rng.choice(["01", "1", "2"], count)
    frame["label"] = ["7"] * 200 + rng.choice(["a", "b"], count - 200).tolist()
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    chunk = FileTable(path, [], NO_FILE_OPTIONS).read_columns(["x", "code"], {"x"})
    np.testing.assert_array_equal(chunk.columns["x"], frame.x, strict=True)
    for formula in ("y ~ x + C(code)", "y ~ x + label"):
        pd.testing.assert_series_equal(bl.ols(formula, path).coef, bl.ols(formula, frame).coef)
