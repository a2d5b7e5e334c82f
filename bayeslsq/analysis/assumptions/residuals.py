"""What the assumption checks read from a fit: whitened residuals, leverages and fitted values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayeslsq.analysis.assumptions.basis import (
    sum_row_products,
    sum_squared_hat_entries,
)
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.covariance import whiten_rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.limits import CHUNK_CELLS
from bayeslsq.solvers.mixed.solution import FactorEffects
from bayeslsq.solvers.mixed.symmetric_whitening import SymmetricWhitening
from bayeslsq.solvers.rank import Span
from bayeslsq.solvers.sparse_matrix import get_sparse_entries
from bayeslsq.types import Array, Indices, Mask

PURPOSE = "Checking the assumptions"
FITTED_VALUES_LABEL = "the fitted values"


@dataclass(frozen=True)
class Residuals:
    """Under the model, `errors` are i.i.d. errors minus their projection on `basis`."""

    data: Dataset  # with frequencies expanded and rho fixed, so that least squares on it whitens the errors
    input_data: Dataset
    span: Span
    basis: Array  # orthonormal columns that span the whitened design; a `SparseMatrix` if X is one
    fitted: Array  # in the units of y
    errors: Array
    least_squares_errors: Array  # equal to `errors` under normal noise
    unwhitened_basis: Array  # `basis` before whitening by the weights and the covariance
    lad_errors: Array | None = None  # whitened and not clipped; None under normal noise
    disjoint_count: int = 0  # the leading columns of a sparse `basis` that share no row
    group_effects: Sequence[FactorEffects] = ()  # at the REML estimates, which `group_whitening` also uses
    group_whitening: SymmetricWhitening | None = None

    @property
    def rows(self) -> Rows:
        """One row per observation."""
        return self.data.get_rows(PURPOSE)

    @property
    def dof(self) -> int:
        """The residual degrees of freedom."""
        return round(self.data.n) - self.span.rank

    @cached_property
    def free_lad_magnitudes(self) -> Array:
        """The sorted absolute LAD residuals, without the zeros of the rows that determine the fit."""
        assert self.lad_errors is not None
        return np.sort(np.abs(self.lad_errors))[self.span.rank :]

    @cached_property
    def laplace_scale(self) -> float | None:
        """The scale of Laplace noise, from the median absolute residual; None under normal noise."""
        if self.lad_errors is None:
            return None
        mean, scale = self.free_lad_magnitudes.mean(), np.median(self.free_lad_magnitudes) / np.log(2)
        return float(scale if scale > 1e-6 * mean else mean)

    @property
    def correlated_basis(self) -> Array:
        """`basis`, whitened by the weights but not by the covariance."""
        return whiten_rows(self.unwhitened_basis, self.rows, None)

    @property
    def correlated_errors(self) -> Array:
        """The residuals, whitened by the weights but not by the covariance."""
        return whiten_rows((self.rows.y - self.fitted)[:, None], self.rows, None)[:, 0]

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        return (sum_row_products(self.basis) + self.effect_leverage).clip(0, 1)

    @cached_property
    def effect_leverage(self) -> Array:
        """The part of `leverage` from absorbed effects, which `basis` is orthogonal to and does not span."""
        return self.data.compute_effect_leverages(self.rows)

    def find_pairs(self, lag: int) -> tuple[Indices, Indices]:
        """Return the later and the earlier of the rows `lag` apart: in their series, or else in row order."""
        if (positions := self.rows.auxiliary.series_positions) is None:
            return np.arange(lag, len(self.errors)), np.arange(len(self.errors) - lag)
        return np.intersect1d(positions, positions + lag, assume_unique=True, return_indices=True)[1:]

    def compute_pair_factor(self, lag: int, pair_count: int) -> float:
        """Return the number of pairs at `lag` in one series with no gaps, over `pair_count`."""
        return max(len(self.errors) - lag, 1) / max(pair_count, 1)

    def compute_lag_trace(self, lag: int) -> float:
        """Return the sum of the entries of the hat matrix for the rows in `find_pairs`."""
        if self.rows.auxiliary.series_positions is not None:
            return float(np.vdot(*(self.basis[rows] for rows in self.find_pairs(lag))))
        trace, absorbed = float(sum_row_products(self.basis, lag).sum()), self.data.absorbed
        return trace + (absorbed.compute_lag_trace(self.rows, lag) if absorbed else 0)

    def whiten_columns(self, values: Array) -> Array:
        """Whiten `values` as the errors are: by the weights, and by any covariance or group effects."""
        values = whiten_rows(values, self.rows, self.data.cov)
        return values if self.group_whitening is None else self.group_whitening.whiten_columns(values)

    def remove_effects(self, columns: Array) -> Array:
        """Return each row of `columns` minus its projection on any absorbed effects."""
        if absorbed := self.data.absorbed:
            columns = columns.copy()
            absorbed.system.project_columns(
                absorbed.get_codes(self.rows.auxiliary), columns, self.rows.weights
            )
        return columns

    @cached_property
    def is_testable(self) -> Mask:
        """The mask of rows with leverage below 1. The residual of any other row is 0 for every y."""
        return self.leverage < 1 - 1e-8

    @cached_property
    def leverage_correction(self) -> Array:
        """1 / (1 - leverage), or 0 where the leverage is 1."""
        return self.is_testable / np.maximum(1 - self.leverage, 1e-8)

    @cached_property
    def squared_correlation_sums(self) -> Array:
        """The row sums of the squared correlation matrix of the residuals: 1 for independent residuals."""
        correction = self.leverage_correction
        row_sums = sum_squared_hat_entries(self.basis, self.disjoint_count, correction)
        # Rows that share an absorbed level are taken to have the same correction.
        row_sums += self.effect_leverage * correction
        return 1 + np.maximum(correction * (row_sums - self.leverage**2 * correction), 0)

    @cached_property
    def standardized(self) -> Array:
        """The internally studentized residuals."""
        return self.errors * np.sqrt(self.leverage_correction * self.dof / (self.errors @ self.errors))

    def suggest_transform(self, is_log_suitable: bool = True) -> str:
        """Suggest a transform of y. The log is named only if y is positive and is not a log already."""
        if re.match(r"(np\.)?log\w*\(", self.data.design.response):
            return "try another transform of y"
        return (
            "transform y, as in log(y)" if is_log_suitable and self.rows.response.min() > 0 else "transform y"
        )

    @cached_property
    def is_indicator(self) -> Mask:
        """The mask of the columns of a sparse X that hold only 0 and 1, if there is an intercept."""
        entries, count = get_sparse_entries(self.rows.X), self.rows.X.shape[1]
        if entries is None or not self.data.design.intercept:
            return np.zeros(count, dtype=bool)
        return np.bincount(entries.indices[(entries.data != 1) & (entries.data != 0)], minlength=count) == 0

    def read_columns(self, indices: Indices) -> tuple[list[str], Array]:
        """Return the labels of these columns of X, and a (labels, rows) array."""
        labels = [repr(self.data.design.columns[index]) for index in indices]
        return labels, np.ascontiguousarray(self.rows.X[:, indices].T)

    def iter_variables(self) -> Iterator[tuple[list[str], Array]]:
        """Yield the fitted values and then batches of `read_columns`, except for those of `is_indicator`."""
        yield [FITTED_VALUES_LABEL], self.rows.add_offset(self.fitted)[None]
        indices = np.flatnonzero(~self.is_indicator)
        min_batch_size = len(indices) // 12 if get_sparse_entries(self.rows.X) is None else 0
        batch_size = max(2, min_batch_size, CHUNK_CELLS // len(self.errors))
        for start in range(0, len(indices), batch_size):
            yield self.read_columns(indices[start : start + batch_size])
