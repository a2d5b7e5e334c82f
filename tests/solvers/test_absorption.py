"""The solver for absorbed effects, against dense linear algebra on the indicator columns."""

import numpy as np
import pytest

from bayeslsq import limits
from bayeslsq.errors import LimitError
from bayeslsq.solvers.absorption.effect_system import build_effect_system
from bayeslsq.solvers.absorption.rank import find_null_space, find_singletons
from bayeslsq.solvers.absorption.uncertainty import (
    compute_effect_covariances,
    compute_effect_variances,
    sample_effect_errors,
)


def build_dense_indicators(codes, level_counts):
    return np.hstack([np.eye(count)[c] for c, count in zip(codes, level_counts, strict=True)])


def sample_factors(rng, factor_count, row_count):
    """Sparse enough for empty levels, singletons and several components."""
    level_counts = sorted(rng.integers(1, 25, factor_count).tolist(), reverse=True)
    return [rng.integers(0, count, row_count) for count in level_counts], level_counts


@pytest.mark.parametrize("factor_count", [1, 2, 3, 4, 5])
def test_rank_and_estimability_match_dense_algebra(factor_count):
    rng = np.random.default_rng(factor_count)
    for _ in range(60):
        codes, level_counts = sample_factors(rng, factor_count, rng.integers(1, 90))
        D, system = (
            build_dense_indicators(codes, level_counts),
            build_effect_system(codes, level_counts, None),
        )
        rank, is_redundant = np.linalg.matrix_rank(D), system.null_space.is_redundant
        assert system.null_space.rank == rank == np.linalg.matrix_rank(D[:, ~is_redundant])
        new_codes = [rng.integers(0, count, 30) for count in level_counts]
        new_rows = build_dense_indicators(new_codes, level_counts)
        expected = np.abs(new_rows - new_rows @ np.linalg.pinv(D, rcond=1e-10) @ D).max(axis=1) < 1e-8
        np.testing.assert_array_equal(system.find_estimable_rows(new_codes), expected)


def test_rank_of_exporter_year_importer_year_and_pair_effects():
    exporter, importer, year = np.indices((30, 30, 12)).reshape(3, -1)
    codes = [exporter * 30 + importer, exporter * 12 + year, importer * 12 + year]
    assert find_null_space(codes, list(map(np.bincount, codes))).rank == 30 * 30 * 12 - 29 * 29 * 11


@pytest.mark.parametrize("max_level_count", [0, 1000])
@pytest.mark.parametrize("factor_count", [1, 2, 3])
def test_projection_and_covariances_match_dense_algebra(monkeypatch, factor_count, max_level_count):
    monkeypatch.setattr(limits, "MAX_DIRECT_LEVELS", max_level_count)
    monkeypatch.setattr(limits, "MAX_INVERTED_LEVELS", max_level_count)
    monkeypatch.setattr("bayeslsq.solvers.absorption.uncertainty._BLOCK_CELLS", 100)
    rng = np.random.default_rng(factor_count)
    for _ in range(10):
        codes, level_counts = sample_factors(rng, factor_count, 60)
        weights, columns = rng.lognormal(size=60), rng.normal(size=(3, 60))
        D, system = (
            build_dense_indicators(codes, level_counts),
            build_effect_system(codes, level_counts, weights),
        )
        covariance = D @ np.linalg.pinv(D.T * weights @ D, rcond=1e-11) @ D.T
        residuals = columns.copy()
        effects = system.project_columns(codes, residuals, weights)
        np.testing.assert_allclose(residuals, columns - columns * weights @ covariance, atol=1e-9)
        np.testing.assert_allclose(effects @ D.T, columns - residuals, atol=1e-10)
        np.testing.assert_allclose(compute_effect_variances(system, codes), covariance.diagonal(), atol=1e-9)
        if max_level_count:
            others = rng.permutation(60)
            actual = compute_effect_covariances(system, codes, [c[others] for c in codes])
            actual += (codes[0] == codes[0][others]) / system.first_weights[codes[0]]
            np.testing.assert_allclose(actual, covariance[np.arange(60), others], atol=1e-9)


def test_joint_draws_have_the_covariance_of_the_effects():
    rng = np.random.default_rng(0)
    codes, level_counts = sample_factors(rng, 2, 40)
    D = build_dense_indicators(codes, level_counts)
    errors = sample_effect_errors(build_effect_system(codes, level_counts, None), codes, rng, 40_000)
    np.testing.assert_allclose(np.cov(errors), D @ np.linalg.pinv(D), atol=5 * np.sqrt(2 / 40_000))


@pytest.mark.parametrize("year_count", [0, 5])
def test_long_chain_of_levels_is_solved_past_the_direct_limit(year_count):
    rng, firm_count = np.random.default_rng(0), 3 * limits.MAX_DIRECT_LEVELS
    worker = np.repeat(np.arange(2 * firm_count - 2), 3)
    codes = [worker, worker // 2 + (np.arange(len(worker)) % 3 == 0)]
    level_counts = [2 * firm_count - 2, firm_count]
    if year_count:
        codes, level_counts = [*codes, rng.integers(0, year_count, len(worker))], [*level_counts, year_count]
    column = sum(rng.normal(size=count).cumsum()[c] for c, count in zip(codes, level_counts, strict=True))
    residuals = column[None].copy()
    build_effect_system(codes, level_counts, None).project_columns(codes, residuals, None)
    assert np.linalg.norm(residuals) < 1e-11 * np.linalg.norm(column)


def test_singletons_are_removed_recursively():
    codes = [np.array([0, 0, 1, 1, 2, 2, 3, 3, 4]), np.array([0, 1, 0, 1, 1, 2, 2, 3, 3])]
    count, is_singleton_level = find_singletons(codes, [5, 4], None)
    assert (count, np.flatnonzero(is_singleton_level).tolist()) == (5, [2, 3, 4, 7, 8])
    assert find_singletons(codes, [5, 4], np.array([1.0] * 8 + [2.0]))[0] == 0


def test_covariances_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_INVERTED_LEVELS", 2)
    monkeypatch.setattr(limits, "MAX_LEVEL_SOLVE_CELLS", 30)
    codes = list(np.indices((4, 3)).reshape(2, -1))
    with pytest.raises(LimitError, match="10 rows at a time, not 12"):
        compute_effect_variances(build_effect_system(codes, [4, 3], None), codes)
