"""The example data."""

import numpy as np
from sklearn.datasets import load_diabetes

import bayeslsq as bl


def test_diabetes_equals_scikit_learns_copy():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    np.testing.assert_array_equal(bl.load_example("diabetes"), np.column_stack([y, X]))
