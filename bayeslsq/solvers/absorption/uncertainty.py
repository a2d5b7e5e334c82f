"""The covariance inv(D'WD) of the effects, between the sums of effects of estimable rows.

Eliminating the first factor splits it into 1 / weight within each of that factor's levels, plus g' inv(S) g.
The reduced row g holds the other factors' indicators, minus their mean in the row's first-factor level.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq import limits
from bayeslsq.errors import LimitError
from bayeslsq.solvers.absorption.effect_system import Codes, EffectSystem, build_indicators
from bayeslsq.solvers.absorption.rank import compute_level_starts
from bayeslsq.types import Array, Indices

if TYPE_CHECKING:
    from bayeslsq.solvers.absorption.schur import SchurComplement

_BLOCK_CELLS = 500_000


def compute_effect_variances(system: EffectSystem, codes: Codes) -> Array:
    """Return d' inv(D'WD) d for each row d of `codes`."""
    variances, schur = system.first_scales[codes[0]] ** 2, system.schur
    if schur is None:
        return variances
    if len(schur.is_free) > limits.MAX_INVERTED_LEVELS:
        return variances + _solve_variances(system, schur, codes)
    columns = _list_columns(system, codes)
    variances += sum(schur.inverse[left, right] for left, right in product(columns, repeat=2))
    for rows, indices, means, products in _iter_level_blocks(system, schur, codes[0]):
        squares = np.bincount(means.coords[0], means.data * products[means.coords], len(products))
        variances[rows] += squares[indices] - 2 * sum(products[indices, each[rows]] for each in columns)
    return variances.clip(min=0)


def compute_effect_covariances(system: EffectSystem, codes: Codes, other_codes: Codes) -> Array:
    """Return the part g' inv(S) h of the covariance between each row of `codes` and that of `other_codes`."""
    covariances, schur = np.zeros(len(codes[0])), system.schur
    if schur is None:
        return covariances
    _require_inverse(schur, "")
    columns = _list_columns(system, codes)
    for rows, indices, _, products in _iter_level_blocks(system, schur, codes[0]):
        other = _build_reduced_rows(system, schur, [each[rows] for each in other_codes]).tocoo()
        i, j = other.coords
        entries = sum(schur.inverse[each[rows][i], j] for each in columns) - products[indices[i], j]
        covariances[rows] = np.bincount(i, other.data * entries, len(rows))
    return covariances


def sample_effect_errors(
    system: EffectSystem, codes: Codes, rng: np.random.Generator, draw_count: int
) -> Array:
    """Draw D e jointly for the rows of `codes`, where e is Normal(0, inv(D'WD)), with a column per draw."""
    levels, indices = np.unique(codes[0], return_inverse=True)
    errors = (rng.standard_normal((len(levels), draw_count)) * system.first_scales[levels, None])[indices]
    if (schur := system.schur) is not None:
        _require_inverse(schur, " Use predict(), which does not need joint draws.")
        normals = rng.standard_normal((len(schur.is_free), draw_count)) * schur.is_free[:, None]
        effects = solve_triangular(schur.cholesky, normals, check_finite=False)
        errors += _build_reduced_rows(system, schur, codes) @ effects
    return errors


def _list_columns(system: EffectSystem, codes: Codes) -> list[Indices]:
    """Return each row's index in S, for each factor but the first."""
    starts = compute_level_starts(system.level_counts[1:])
    return [start + each for start, each in zip(starts, codes[1:], strict=False)]


def _build_level_means(system: EffectSystem, schur: "SchurComplement", levels: Indices) -> Any:
    return schur.cross[levels] * system.first_scales[levels, None]


def _build_reduced_rows(system: EffectSystem, schur: "SchurComplement", codes: Codes) -> Any:
    means = _build_level_means(system, schur, codes[0]).tocsr()
    return build_indicators(codes[1:], system.level_counts[1:]) - means


def _iter_level_blocks(
    system: EffectSystem, schur: "SchurComplement", first_codes: Indices
) -> Iterator[tuple[Indices, Indices, Any, Array]]:
    """Yield blocks of levels: their rows, those rows' indices in the block, the means, and means inv(S)."""
    order, step = np.argsort(first_codes), max(1, _BLOCK_CELLS // len(schur.is_free))
    is_first = np.diff(first_codes[order], prepend=-1) > 0
    level_indices, starts = is_first.cumsum() - 1, np.flatnonzero(is_first)
    for start, stop in pairwise([*starts[::step], len(order)]):
        rows = order[start:stop]
        means = _build_level_means(system, schur, first_codes[rows[is_first[start:stop]]]).tocoo()
        yield rows, level_indices[start:stop] - level_indices[start], means, means.tocsr() @ schur.inverse


def _solve_variances(system: EffectSystem, schur: "SchurComplement", codes: Codes) -> Array:
    """Return g' inv(S) g, with one iterative solution per row."""
    variances, max_count = np.empty(len(codes[0])), limits.MAX_LEVEL_SOLVE_CELLS // len(schur.is_free)
    if len(variances) > max_count:
        _require_inverse(schur, f" That allows {max_count:,} rows at a time, not {len(variances):,}.")
    rows, step = _build_reduced_rows(system, schur, codes), max(1, _BLOCK_CELLS // len(schur.is_free))
    for start in range(0, len(variances), step):
        right_sides = rows[start : start + step].toarray().T
        tolerances = 1e-7 * np.linalg.norm(right_sides, axis=0) / np.sqrt(schur.gram.diagonal().max())
        variances[start : start + step] = np.vecdot(
            right_sides.T, schur.solve_system(right_sides, tolerances).T
        )
    return variances


def _require_inverse(schur: "SchurComplement", advice: str) -> None:
    if len(schur.is_free) > limits.MAX_INVERTED_LEVELS:
        raise LimitError(
            "The covariance of the absorbed effects, which gives each row's leverage, is computed for up to "
            f"{limits.MAX_INVERTED_LEVELS:,} levels outside the largest factor; found {len(schur.is_free):,}."
            + advice
        )
