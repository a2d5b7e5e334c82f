"""Least-squares coefficients from `load_dataset`, and reference values from statsmodels."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from bayeslsq.data.load import load_dataset


def solve_dataset(dataset):
    return pd.Series(np.linalg.lstsq(*dataset.system)[0], index=dataset.names)


def fit_coefficients(first, second, **options):
    return solve_dataset(load_dataset(first, second, options))


def fit_reference(formula, frame, weights=1.0):
    return smf.wls(formula, frame, weights=weights).fit().params


def assert_same(actual, expected, tolerance=1e-10):
    assert sorted(actual.index) == sorted(expected.index)
    np.testing.assert_allclose(actual[expected.index], expected, rtol=tolerance, atol=tolerance)
