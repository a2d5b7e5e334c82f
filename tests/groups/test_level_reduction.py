"""The per-level reduction against dense cross-products and exact arithmetic."""

from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest

from bayeslsq.solvers.mixed.group_factor import GroupFactor, build_sparse_design
from bayeslsq.solvers.mixed.level_reduction import merge_level_reductions, reduce_levels


@pytest.mark.parametrize("seed", range(20))
def test_merged_chunks_give_the_dense_cross_products(seed):
    rng = np.random.default_rng(seed)
    row_count, level_count, width, column_count = rng.integers([1, 1, 1, 0], [40, 15, 4, 6])
    columns = np.column_stack([np.ones(row_count), rng.integers(3, size=(row_count, 3))])[:, seed % 2 :]
    factor = GroupFactor(rng.integers(level_count, size=row_count), level_count, columns[:, :width], (width,))
    X, y = rng.normal(5, size=(row_count, column_count)), rng.normal(size=row_count)
    weights = rng.uniform(0.1, 3, row_count)
    chunks = np.split(np.arange(row_count), np.sort(rng.integers(row_count + 1, size=3)))
    parts = [
        reduce_levels(
            replace(factor, codes=factor.codes[rows], columns=factor.columns[rows]),
            X[rows],
            y[rows],
            weights[rows],
        )
        for rows in chunks
    ]
    actual = reduce(merge_level_reductions, parts).shift_origin(np.zeros(column_count + 2))

    Z = build_sparse_design([factor], weights).toarray()
    D = np.column_stack([np.ones(row_count), X, y]) * np.sqrt(weights)[:, None]
    by_level = Z.reshape(row_count, level_count, width)
    residuals = D - Z @ np.linalg.lstsq(Z, D)[0]
    expected_grams = np.einsum("nla,nlb->lab", by_level, by_level)
    np.testing.assert_allclose(actual.compute_level_grams(), expected_grams, atol=1e-10)
    np.testing.assert_allclose(actual.compute_cross_products().reshape(Z.shape[1], -1), Z.T @ D, atol=1e-10)
    within = actual.within_factor
    np.testing.assert_allclose(within.T @ within, residuals.T @ residuals, atol=1e-10)


def test_within_sum_of_squares_is_accurate_when_levels_are_far_apart():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(10), 6)
    y = 1e7 * rng.normal(size=10)[codes] + rng.normal(size=60)
    levels = [[Fraction(value) for value in level] for level in y.reshape(10, 6)]
    expected = sum((value - sum(level) / 6) ** 2 for level in levels for value in level)
    actual = reduce_levels(GroupFactor(codes, 10, np.ones((60, 1)), (1,)), np.empty((60, 0)), y)
    assert np.sum(actual.within_factor[:, -1] ** 2) == pytest.approx(float(expected), rel=1e-8)
