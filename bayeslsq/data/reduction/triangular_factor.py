"""Reduce whitened rows of [1 X y] to a factor, chunk by chunk.

Under normal noise the data enter every fit through this factor and a few totals alone.
`merge_reductions(reduce_chunk(a), reduce_chunk(b))` equals the reduction of a followed by b.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np

from bayeslsq.data.columns.moments import Moments
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.covariance import Covariance, whiten_rows
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.ar1 import AR1, compute_transition
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.solvers.factor import EPS, compress_rows, factorize_array, factorize_blocks
from bayeslsq.solvers.rank import Span, is_clearly_full_rank
from bayeslsq.types import Array, Mask

_MIN_ESTIMATED_WIDTH = 50  # below this, a pivoted QR costs little more than a condition estimate


@dataclass(frozen=True)
class Totals:
    """Sums over the rows, which add up across chunks."""

    rows: int = 0
    n: float = 0  # rows, counting repeats
    weight: float = 0  # the sum of weights times frequencies: the n of scikit-learn's alpha
    log_det: float = 0  # of the errors' covariance, without sigma
    dropped: int = 0

    def __add__(self, other: Totals) -> Totals:
        return Totals(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Reduction:
    """The sufficient statistics of the rows under normal noise."""

    # R with R'R = Z'Z for whitened Z = [1 X y]. Its first row holds the means and the rest is centred.
    factor: Array
    totals: Totals
    well_conditioned: bool
    # Correlation distorts the factor's moments, so under it they are stored separately.
    uncorrelated_moments: Array | None = None
    span: int = 0  # the row count before filtering
    border: Border | None = None  # under AR(1) errors with a known rho, with the origin restored

    @cached_property
    def moments(self) -> Array:
        """Three rows, for [1 X y] with rows weighted by their precision: mass, means, sums of squares."""
        if self.uncorrelated_moments is not None:
            return self.uncorrelated_moments
        top, centered = self.factor[0], self.factor[1:]
        return np.array(
            [np.full(len(top), top[0] ** 2), top / top[0], np.einsum("ij,ij->j", centered, centered)]
        )

    @cached_property
    def is_constant(self) -> Mask:
        """Whether each column of X is constant, up to rounding."""
        mass, mean, squares = self.moments[:, 1:-1]
        return np.sqrt(squares / mass) <= 8 * EPS * np.abs(mean)

    @property
    def constant_values(self) -> Array:
        """The value of each constant column of X, and NaN for the others."""
        return np.where(self.is_constant, self.moments[1, 1:-1], np.nan)

    @cached_property
    def column_sd(self) -> Array:
        """Each column of X's standard deviation. A constant column gets its magnitude, or else 1."""
        mass, mean, squares = self.moments[:, 1:-1]
        return np.where(self.is_constant, np.where(mean == 0, 1.0, np.abs(mean)), np.sqrt(squares / mass))

    @cached_property
    def clearly_independent(self) -> bool:
        """Whether [1 X y] has full rank by a wide margin, so that no subset of columns needs analysis."""
        if not self.well_conditioned:
            return self.factor.shape[1] >= _MIN_ESTIMATED_WIDTH and is_clearly_full_rank(self.factor)
        sizes = zip(self.factor.diagonal().tolist(), self.factor[0].tolist(), strict=False)
        return all(abs(pivot) >= 1e-12 * abs(mean) for pivot, mean in sizes)

    @cached_property
    def spans(self) -> dict[tuple[bytes, bool], Span]:
        """The cache of `compute_span` on this factor, by column mask and by whether there is an intercept."""
        return {}

    @property
    def mean_precision(self) -> float:
        """The rows' average precision: 1 unless there are weights or a covariance matrix."""
        return float(self.moments[0, 0] / self.totals.n)


@dataclass(frozen=True)
class Border:
    """The rows that link a chunk to its neighbours under AR(1) errors.

    The first row is not in the chunk's factor.
    """

    rho: float
    first: Array  # weighted rows of [1 X y] less the origin
    last: Array
    before: int  # rows removed ahead of the first, and behind the last
    after: int


@dataclass(frozen=True)
class PartialReduction:
    """The reduction of consecutive rows, ready to be merged with its neighbours."""

    origin: Array  # subtracted from [1 X y] first
    factor: Array
    totals: Totals
    span: int
    well_conditioned: bool = False
    uncorrelated_moments: Array | None = None
    border: Border | None = None


def reduce_chunk(rows: Rows, cov: Covariance, pieces: Sequence[Array] | None = None) -> PartialReduction:
    """Reduce validated rows, whose X may be given in `pieces`.

    A learned autocorrelation counts as independence.
    """
    blocks, totals = RowBlocks(rows, pieces=pieces), _compute_totals(rows)
    origin = blocks.origin
    if len(rows) == 0:
        return PartialReduction(origin, np.zeros((0, blocks.width)), totals, rows.span)
    if isinstance(cov, KnownCovariance):
        factor, is_well_conditioned = factorize_array(whiten_rows(blocks.build_shifted_rows(), rows, cov))
        totals += Totals(log_det=2 * np.log(cov.cholesky.diagonal()).sum())
        uncorrelated_moments = _compute_moments(
            _compute_sums(blocks.build_weighted_rows() / np.sqrt(cov.variances)[:, None]), origin
        )
        return PartialReduction(origin, factor, totals, rows.span, is_well_conditioned, uncorrelated_moments)
    if isinstance(cov, AR1) and cov.rho and not cov.has_columns:
        return _reduce_ar1(blocks, float(cov.rho), totals)
    if cov is not None and any(cov.pacf or ()):
        weighted = blocks.build_weighted_rows()
        innovations, log_det = cov.compute_innovations(weighted, rows.series_positions, {})
        factor, is_well_conditioned = factorize_array(innovations)
        moments = _compute_moments(_compute_sums(weighted), origin)
        return PartialReduction(
            origin, factor, totals + Totals(log_det=log_det), rows.span, is_well_conditioned, moments
        )
    factor, is_well_conditioned = blocks.compute_factor()
    return PartialReduction(origin, factor, totals, rows.span, is_well_conditioned)


def _reduce_ar1(blocks: RowBlocks, rho: float, totals: Totals) -> PartialReduction:
    rows, positions = blocks.rows, blocks.rows.positions
    steps = compute_transition(rho, np.diff(positions))
    first, last = blocks.build_weighted_rows(0, 1), blocks.build_weighted_rows(-1)
    sums = {-1: _compute_sums(first)}

    def build_innovations(start: int, stop: int, output_buffer: Array | None) -> Array:
        block = blocks.build_weighted_rows(start, stop + 1)
        sums[start] = _compute_sums(block[1:])
        return steps.select_steps(slice(start, stop)).compute_innovations(block[1:], block[:-1])

    factor, is_well_conditioned = factorize_blocks(
        build_innovations, len(rows) - 1, blocks.width, blocks.step
    )
    uncorrelated_moments = _compute_moments(
        np.sum([sums[start] for start in sorted(sums)], axis=0), blocks.origin
    )
    border = Border(rho, first[0], last[0], int(positions[0]), rows.span - 1 - int(positions[-1]))
    totals += Totals(log_det=2 * np.log(steps.innovation_sd).sum())
    return PartialReduction(
        blocks.origin, factor, totals, rows.span, is_well_conditioned, uncorrelated_moments, border
    )


def _compute_totals(rows: Rows) -> Totals:
    repeats, weights = rows.frequencies, rows.total_weights
    n = len(rows) if repeats is None else float(repeats.sum())
    log_det = 0.0
    if rows.weights is not None:
        log_det = -float(
            np.add.reduce(np.log(rows.weights)) if repeats is None else np.log(rows.weights) @ repeats
        )
    return Totals(len(rows), n, n if weights is None else float(weights.sum()), log_det, rows.dropped)


def _compute_sums(block: Array) -> Array:
    return np.array([block[:, 0] @ block, np.einsum("ij,ij->j", block, block)])


def _compute_moments(sums: Array, origin: Array) -> Array:
    mass, offset = np.full(len(origin), sums[0, 0]), sums[0] / sums[0, 0]
    return np.array([mass, origin + offset, np.maximum(sums[1] - mass * offset**2, 0)])


def merge_reductions(a: PartialReduction, b: PartialReduction) -> PartialReduction:
    """The reduction of the rows of `a` followed by those of `b`."""
    totals, span = a.totals + b.totals, a.span + b.span
    if b.totals.rows == 0:
        border = a.border and replace(a.border, after=a.border.after + b.span)
        return replace(a, totals=totals, span=span, border=border)
    if a.totals.rows == 0:
        border = b.border and replace(b.border, before=b.border.before + a.span)
        return replace(b, totals=totals, span=span, border=border)

    def shift_origin(rows: Array) -> Array:
        return rows + rows[..., :1] * (b.origin - a.origin)

    stack, border, uncorrelated_moments = [a.factor, shift_origin(b.factor)], None, None
    if a.border and b.border and a.uncorrelated_moments is not None and b.uncorrelated_moments is not None:
        step = compute_transition(a.border.rho, np.array([a.border.after + b.border.before + 1]))
        stack.append(step.compute_innovations(shift_origin(b.border.first), a.border.last))
        totals += Totals(log_det=2 * float(np.log(step.innovation_sd[0, 0])))
        border = replace(a.border, last=shift_origin(b.border.last), after=b.border.after)
        uncorrelated_moments = np.array(
            astuple(Moments(*a.uncorrelated_moments) + Moments(*b.uncorrelated_moments))
        )
    return PartialReduction(
        a.origin, compress_rows(np.vstack(stack)), totals, span, False, uncorrelated_moments, border
    )


def finish_reduction(partial: PartialReduction) -> Reduction:
    """The reduction of all the rows, in the data's own origin."""
    if partial.totals.rows == 0:
        raise BayeslsqError(
            f"No rows are left to fit: of {partial.span:,}, {partial.totals.dropped:,} have missing values "
            "and any others have zero weight. Check the data."
        )
    factor, border = partial.factor, partial.border
    if border:
        factor = compress_rows(np.vstack([factor, border.first]))
        first, last = (row + row[0] * partial.origin for row in (border.first, border.last))
        border = replace(border, first=first, last=last)
    factor[0] += factor[0, 0] * partial.origin
    return Reduction(
        factor, partial.totals, partial.well_conditioned, partial.uncorrelated_moments, partial.span, border
    )
