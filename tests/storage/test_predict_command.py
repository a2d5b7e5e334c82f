"""`bayeslsq sample --out`, then `bayeslsq predict`."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_models import FRAME, NEW_ROWS

import bayeslsq as bl
from bayeslsq.cli import main

PROGRAM = [sys.executable, "-c", "import sys; from bayeslsq.cli import main; sys.exit(main())"]
FORMULA = "y ~ bs(x, df=4) + g"


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Fit by the command line, and delete the data."""
    with contextlib.chdir(directory := tmp_path_factory.mktemp("model")):
        FRAME.to_csv("data.csv", index=False)
        labels = [*(f"00{i}" for i in range(6)), "=1+1"]
        NEW_ROWS.drop(columns="y").assign(id=labels).to_csv("new.csv", index=False)
        assert main(["sample", "data.csv", FORMULA, "--draws", "20", "--out", "model.nc"]) == 0
        Path("data.csv").unlink()
    return directory


@pytest.fixture(autouse=True)
def working_directory(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(model_directory.copy(tmp_path / "copy"))


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main(["predict", *arguments]), *capsys.readouterr())


def test_new_process_predicts_without_the_data():
    result = subprocess.run(
        [*PROGRAM, "predict", "model.nc", "new.csv"], capture_output=True, text=True, check=True
    )
    actual = pd.read_csv(io.StringIO(result.stdout))
    expected = bl.ols(FORMULA, FRAME).predict_interval(NEW_ROWS)
    assert (list(actual), result.stderr) == (["mean", "sd", "lower", "upper"], "")
    np.testing.assert_allclose(actual[["mean", "lower", "upper"]], expected[["mean", "lower", "upper"]])


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["--kind", "mean", "--ci-prob", "0.5"], {"kind": "mean", "ci_prob": 0.5}),
        (["--weights", "w"], {"weights": "w"}),
    ],
)
@pytest.mark.slow
def test_options_match_the_library(arguments, options, run):
    assert run("model.nc", "new.csv", *arguments, "--format", "json", "--out", "out.json")[:2] == (0, "")
    model, idata = bl.load_model("model.nc")
    actual = pd.DataFrame(json.loads(Path("out.json").read_text()))
    pd.testing.assert_frame_equal(actual, model.predict(idata, NEW_ROWS, **options))


def test_group_options_match_the_library(run):
    path = str(Path(__file__).with_name("layout_2") / "groups.nc")
    model, idata = bl.load_model(path)
    (new_rows := NEW_ROWS.assign(h=99)).to_csv("groups.csv", index=False)
    assert "'99'" in run(path, "groups.csv")[2]
    for flag, options in (
        ("--allow-new-levels", {"allow_new_levels": True}),
        ("--no-groups", {"include_groups": False}),
    ):
        actual = pd.read_csv(io.StringIO(run(path, "groups.csv", flag)[1]))
        pd.testing.assert_frame_equal(actual, model.predict(idata, new_rows, **options))


def test_copied_columns_stay_text(run):
    lines = run("model.nc", "new.csv", "--keep", "id", "--keep", "h")[1].splitlines()
    assert [line.split(",")[:2] for line in (lines[0], lines[1], lines[-1])] == [
        ["id", "h"],
        ["000", "10"],
        ["'=1+1", "20"],
    ]


@pytest.mark.slow
def test_incomplete_row_keeps_its_line(run):
    NEW_ROWS.assign(x=NEW_ROWS["x"].mask(NEW_ROWS.index == 1)).to_csv(
        "gap.csv", sep=";", decimal=",", index=False
    )
    actual, expected = (
        pd.read_csv(io.StringIO(run("model.nc", *arguments)[1]))
        for arguments in (["gap.csv", "--decimal", ","], ["new.csv"])
    )
    expected.loc[1] = np.nan
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new.csv", "model.nc"], "not a netCDF-4 file"),
        (["model.nc", "new.csv", "--out", "new.csv"], "it is an input"),
        (["model.nc", "new.csv", "--out", "model.nc"], "it is an input"),
        (["model.nc", "new.csv", "--out", "out.xlsx"], "End its name in .csv"),
        (["model.nc", "new.csv", "--keep", "di"], "no column 'di'"),
        (["model.nc", "new.csv", "--ci-prob", "95"], "95"),
    ],
)
def test_invalid_command_is_reported(arguments, message, run):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert message in " ".join(err.split())
