"""Spellings of a missing value in files, and `na_values`."""

import csv

import numpy as np
import pandas as pd
import pytest
from data.fits import fit_coefficients

from bayeslsq.data.load import load_dataset
from bayeslsq.data.sources import delimited
from bayeslsq.errors import BayeslsqError, BayeslsqWarning

TEXT = "y,sex\n1,female\n3,female\n6,male\n8,male\n20,{}\n"


@pytest.mark.parametrize("marker", ["NA", "N/A", "#N/A", "<NA>", "NaN", "null", "?", "  NA "])
def test_unquoted_marker_is_missing_in_a_text_column(marker, save):
    path, note = save(TEXT.format(marker)), f"{marker.strip()!r} in 'sex'. To replace the list"
    with pytest.raises(BayeslsqError, match=r"'sex' is missing.*na_values=") as raised:
        load_dataset("y ~ sex", path, {})
    with pytest.warns(BayeslsqWarning, match=r"Dropped 1 row.*na_values=") as warned:
        np.testing.assert_allclose(fit_coefficients("y ~ sex", path, missing="drop"), [2, 5])
    assert note in str(raised.value)
    assert note in str(warned[0].message)


@pytest.mark.parametrize(
    ("cell", "options"),
    [('"NA"', {}), ("Na", {}), ("None", {}), ("NA", {"na_values": []}), ("NA", {"na_values": "?"})],
)
def test_other_cells_are_levels(cell, options, save):
    np.testing.assert_allclose(
        fit_coefficients("y ~ sex", save(TEXT.format(cell)), **options), [20, -18, -13]
    )


def test_quotes_do_not_protect_a_marker_if_numbers_are_quoted_too(save, tmp_path):
    frame = pd.read_csv(save(TEXT.format("NA")))
    frame.to_csv(tmp_path / "quoted.csv", index=False, na_rep="NA", quoting=csv.QUOTE_ALL)
    with pytest.raises(BayeslsqError, match="'NA' in 'sex'"):
        load_dataset("y ~ sex", tmp_path / "quoted.csv", {})


@pytest.mark.parametrize("formula", ["y ~ k + g", "y ~ C(k) + g"])
def test_na_values_match_quoted_text_and_numbers_by_value(formula, save):
    path = save('y,k,g\n1,1,a\n2,-999.0,a\n3,2,"unknown"\n4,2,b\n5,-999,b\n6,1,NA\n')
    with pytest.warns(BayeslsqWarning, match="Dropped 3 row.*'-999' in 'k'; 'unknown' in 'g'"):
        dataset = load_dataset(formula, path, {"na_values": [-999, "unknown"], "missing": "drop"})
    assert dataset.source.y.tolist() == [1, 4, 6]


def test_na_values_replaces_the_default_in_numeric_columns(save):
    with pytest.raises(BayeslsqError, match=r"one cell is 'NA'.*na_values="):
        load_dataset("y ~ x", save("y,x\n1,2\n2,NA\n3,.\n4,5\n"), {"na_values": "."})


def test_marker_in_a_late_chunk_is_shown(save, in_chunks, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 512)
    path = save("y,sex\n" + "1,female\n3,female\n6,male\n8,male\n" * 100 + "20,?\n")
    with pytest.warns(BayeslsqWarning, match=r"Dropped 1 row.*'\?' in 'sex'"):
        np.testing.assert_allclose(fit_coefficients("y ~ sex", path, missing="drop"), [2, 5])


def test_markers_in_a_workbook(save, tmp_path):
    path = tmp_path / "a.xlsx"
    pd.read_csv(save(TEXT.format("NA"))).to_excel(path, index=False, na_rep="NA")
    with pytest.warns(BayeslsqWarning, match="'NA' in 'sex'"):
        np.testing.assert_allclose(fit_coefficients("y ~ sex", path, missing="drop"), [2, 5])
    np.testing.assert_allclose(fit_coefficients("y ~ sex", path, na_values=[]), [20, -18, -13])
