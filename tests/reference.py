"""Public data with published answers, from the directory that BAYESLSQ_REFERENCE_DIR names."""

import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

MISSING_REFERENCE_REASON = "BAYESLSQ_REFERENCE_DIR is not set"
NIST_REGRESSIONS = ["norris", "pontius", "noint1", "noint2", "longley", "filip"]
NIST_REGRESSIONS += [f"wampler{i}" for i in range(1, 6)]


def load_reference(name):
    """Return the data frame of the data set `name`, and its cases by id."""
    root = os.environ.get("BAYESLSQ_REFERENCE_DIR")
    if not root:
        pytest.skip(MISSING_REFERENCE_REASON)
    directory = Path(root) / name
    cases = json.loads((directory / "expected.json").read_text())["cases"]
    return pd.read_csv(directory / "data.csv"), {c["id"]: c for c in cases}


def count_correct_digits(values, certified):
    """Return the minimum log relative error of `values`, up to the 15 digits that NIST certifies."""
    relative_errors = np.abs(np.asarray(values) / np.array(certified, dtype=float) - 1)
    return float(-np.log10(np.clip(relative_errors.max(), 1e-15, 1)))


def assert_printed(values, printed):
    """Assert that each of `values` rounds to the corresponding string in `printed`."""
    for value, text in zip(np.atleast_1d(values), np.atleast_1d(printed), strict=True):
        last_digit = 10.0 ** Decimal(str(text)).as_tuple().exponent
        assert abs(value - float(text)) <= 0.5001 * last_digit, (value, text)
