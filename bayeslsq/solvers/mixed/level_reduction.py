"""Sufficient statistics of [Z 1 X y] for one grouping factor, from a QR decomposition within each level.

With D = [1 X y] - origin and rows multiplied by sqrt(weight), level l has Z_l = Q_l R_l and C_l = Q_l' D_l,
and W'W is the cross-product of the residuals D_l - Q_l C_l. For effects of covariance sigma**2 G,

    D' V^-1 D = W'W + sum_l C_l' (I + R_l G R_l')^-1 C_l,    log |V| = sum_l log |I + R_l G R_l'|.

No term is subtracted, so the result is accurate however large G is.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.limits import CHUNK_CELLS, MAX_LEVEL_CELLS, check_cells
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Array, Indices

_RANK_TOLERANCE = 1e-13  # a column's residual norm within a level, relative to its norm there


@dataclass(frozen=True)
class LevelReduction:
    """The reduction of rows by one grouping factor with L levels and q effects per level.

    Attributes
    ----------
    origin
        (p + 2,) the vector subtracted from [1 X y]. Its first entry is 0.
    level_factors
        (L, q, q) upper triangular R_l. A row is zero where Z_l is rank deficient.
    projections
        (L, q, p + 2) C_l.
    within_factor
        (at most p + 2, p + 2) W.
    """

    origin: Array
    level_factors: Array
    projections: Array
    within_factor: Array

    def compute_level_grams(self) -> Array:
        """Return the (L, q, q) weighted cross-products Z_l' Z_l."""
        return self.level_factors.mT @ self.level_factors

    def compute_cross_products(self) -> Array:
        """Return the (L, q, p + 2) weighted cross-products Z_l' D_l."""
        return self.level_factors.mT @ self.projections

    def shift_origin(self, origin: Array) -> LevelReduction:
        """Return the reduction of [1 X y] - `origin`."""
        shift = self.origin - origin
        return replace(
            self,
            origin=origin,
            projections=self.projections + self.projections[..., :1] * shift,
            within_factor=self.within_factor + self.within_factor[:, :1] * shift,
        )


def reduce_levels(
    factor: GroupFactor, X: Array, y: Array, weights: Array | None = None, origin: Array | None = None
) -> LevelReduction:
    """Reduce rows by `factor`, in memory proportional to levels x q x columns.

    Parameters
    ----------
    factor
        The level codes and the columns of Z.
    X, y
        (n, p) columns without the intercept, and the (n,) response. n may be 0.
    weights
        Each row's weight times its frequency.
    origin
        The vector to subtract from [1 X y]. The default is the column means.
    """
    width, effect_count = X.shape[1] + 2, factor.level_count * factor.width
    check_cells(
        f"The cross-products of {factor.level_count:,} levels with {width - 2:,} columns",
        effect_count * (width + factor.width),
        MAX_LEVEL_CELLS,
        "Use fewer columns or fewer levels.",
    )
    if origin is None:
        origin = np.zeros(width)
        origin[1:-1], origin[-1] = np.ones(len(y)) @ X, np.add.reduce(y)
        origin /= max(len(y), 1)
    step = max(CHUNK_CELLS // width, 2 * effect_count, width)
    result = None
    for start in range(0, max(len(y), 1), step):
        rows = slice(start, start + step)
        columns = np.concatenate(
            [factor.columns[rows].T, np.ones((1, len(y[rows]))), X[rows].T, y[None, rows]]
        )
        columns = np.ascontiguousarray(columns)
        columns[factor.width :] -= origin[:, None]
        if weights is not None:
            columns *= np.sqrt(weights[rows])
        part = _orthogonalize_columns(factor.codes[rows], factor.level_count, columns, origin)
        result = part if result is None else merge_level_reductions(result, part)
    assert result is not None
    return result


def merge_level_reductions(a: LevelReduction, b: LevelReduction) -> LevelReduction:
    """Return the reduction of the rows of `a` and `b`, which have the same level codes, at `a.origin`."""
    b = b.shift_origin(a.origin)
    level_count, effect_width, _ = a.level_factors.shape
    rows = np.concatenate([np.concatenate([r.level_factors, r.projections], axis=2) for r in (a, b)], axis=1)
    codes = np.repeat(np.arange(level_count), 2 * effect_width)
    merged = _orthogonalize_columns(codes, level_count, rows.reshape(len(codes), -1).T.copy(), a.origin)
    within_rows = np.vstack([a.within_factor, b.within_factor, merged.within_factor])
    return replace(merged, within_factor=_compress_tall_rows(within_rows))


def _orthogonalize_columns(codes: Indices, level_count: int, columns: Array, origin: Array) -> LevelReduction:
    """Run modified Gram-Schmidt within every level at once. `columns` is [Z D]', and is overwritten."""
    effect_width = len(columns) - len(origin)
    coefficients = np.zeros((level_count, effect_width, len(columns)))
    squares = [np.bincount(codes, column * column, level_count) for column in columns[:effect_width]]
    for j in range(effect_width):
        residual_squares = np.bincount(codes, columns[j] * columns[j], level_count) if j else squares[0]
        is_independent = residual_squares > _RANK_TOLERANCE**2 * squares[j]
        coefficients[:, j, j] = norms = np.sqrt(residual_squares * is_independent)
        direction = columns[j] / np.where(is_independent, norms, np.inf)[codes]
        for k in range(j + 1, len(columns)):
            coefficients[:, j, k] = products = np.bincount(codes, direction * columns[k], level_count)
            columns[k] -= direction * products[codes]
    return LevelReduction(
        origin,
        coefficients[:, :, :effect_width].copy(),
        coefficients[:, :, effect_width:].copy(),
        _compress_tall_rows(columns[effect_width:].T),
    )


def _compress_tall_rows(rows: Array) -> Array:
    return compress_rows(rows) if len(rows) >= rows.shape[1] else rows
