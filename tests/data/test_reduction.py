"""Merged chunk reductions match the dense GLS definition."""

from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import toeplitz
from support import add_intercept, simulate_regression

from bayeslsq.data.columns.rows import Rows, validate_and_filter_rows
from bayeslsq.data.reduction.triangular_factor import finish_reduction, merge_reductions, reduce_chunk
from bayeslsq.noise.ar1 import AR1


@given(
    st.integers(0, 1000), st.integers(1, 30), st.lists(st.integers(0, 25)), st.sampled_from([0, 0.8, -0.4])
)
def test_chunks_merge_to_the_definition(seed, p, cuts, rho):
    X, y = simulate_regression(25, p, seed)
    weights = np.random.default_rng(seed).choice([0, 1.0, 3.0], 25)
    parts = [
        reduce_chunk(
            validate_and_filter_rows(Rows(X[a:b], y[a:b], b - a, weights[a:b]), [""] * p, "y", "raise"),
            AR1(rho),
        )
        for a, b in pairwise([0, *sorted(cuts), 25])
    ]
    actual, retained = finish_reduction(reduce(merge_reductions, parts)), weights > 0
    X, Z, weights = X[retained], np.column_stack([add_intercept(X), y])[retained], weights[retained]
    cov = toeplitz(rho ** np.arange(25.0))[np.ix_(retained, retained)] / np.sqrt(np.outer(weights, weights))
    assert actual.factor.T @ actual.factor == pytest.approx(Z.T @ np.linalg.solve(cov, Z), abs=1e-9)
    assert actual.totals.log_det == pytest.approx(np.linalg.slogdet(cov)[1])
    deviations = X - np.average(X, axis=0, weights=weights)
    assert actual.column_sd**2 == pytest.approx(np.average(deviations**2, axis=0, weights=weights))
