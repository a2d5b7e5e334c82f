"""The data of one regression, as every layer above sees them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from string.templatelib import Template
from typing import Any, Protocol, cast

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.formula.protocol import INTERCEPT, Design
from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.data.reduction.absorbed_effects import AbsorbedEffects
from bayeslsq.data.reduction.covariance import Covariance
from bayeslsq.data.reduction.group_reduction import reduce_group_factors
from bayeslsq.data.reduction.sandwich_types import RobustLikelihood, SandwichOptions
from bayeslsq.data.reduction.series_index import SeriesEnds
from bayeslsq.data.reduction.shared_matrix import SharedMatrix
from bayeslsq.data.reduction.triangular_factor import Reduction, finish_reduction, reduce_chunk
from bayeslsq.data.reduction.unsaved import Unsaved, build_unsaved_error
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.data.sources.streaming_error import build_streaming_error
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.noise.autoregression import AR, Autoregression
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.noise.series.state_space import compute_phi
from bayeslsq.solvers.mixed.level_reduction import LevelReduction
from bayeslsq.threads import select_blas_threads
from bayeslsq.types import Array


class Stream(Protocol):
    """Rows that are not held in memory, and can be read again. It can be pickled."""

    def sample_rows(self, size: int, seed: int) -> Rows:
        """About `size` of the validated rows, each as likely as any other, in order."""

    def compute_uncorrelated_factor(self) -> Array:
        """Return the factor of the weighted rows, from one pass over them."""

    def reduce_levels(self, structure: RowStructure) -> LevelReduction:
        """Return the reduction by the only grouping factor of `structure`, from one pass over the rows."""


@dataclass(frozen=True)
class Dataset:
    """A design, its rows or the means to read them, and their reduction."""

    design: Design
    source: Rows | Stream
    cov: Covariance
    reduction: Reduction
    raw_columns: ColumnChunk | None = None  # from `copy_raw_columns`, including the rows that are not used
    absorbed: AbsorbedEffects | None = None  # if set, `reduction` is within-transformed and `source` is not
    sandwich_options: SandwichOptions | None = None
    robust: RobustLikelihood | None = None  # if set, `reduction` holds that likelihood
    series_ends: SeriesEnds | None = None  # under AR errors
    shared_matrix: SharedMatrix | None = None  # set if X is the caller's own array
    cache: dict[type, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    has_integrated_groups: bool = False  # whether `reduction` is whitened by the group effects' covariance

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every coefficient, the intercept first."""
        return (INTERCEPT, *self.design.columns) if self.design.intercept else self.design.columns

    @property
    def observation_count(self) -> float:
        """The number of observations, counting repeats."""
        return self.reduction.totals.n

    @property
    def n(self) -> float:
        """The power of 1 / sigma in the likelihood: `observation_count`, less one per absorbed effect."""
        if self.robust:
            return self.robust.sandwich.dof + len(self.robust.sandwich.variances)
        return self.reduction.totals.n - (self.absorbed.rank if self.absorbed else 0)

    @property
    def has_row_likelihood(self) -> bool:
        """Whether the likelihood is that of the rows in `source`, and not of `reduction` alone."""
        return self.absorbed is None and self.robust is None and not self.has_integrated_groups

    @property
    def system(self) -> tuple[Array, Array]:
        """(A, b) such that |b - A coef|**2 is the whitened residual sum of squares, for every coef."""
        factor = self.reduction.factor
        return factor[:, 0 if self.design.intercept else 1 : -1], factor[:, -1]

    @property
    def learns_autocorrelation(self) -> bool:
        """Whether the errors are autoregressive, of any order, with their autocorrelation unknown."""
        return isinstance(self.cov, Autoregression) and self.cov.pacf is None

    @property
    def correlation_name(self) -> str:
        """The name under which results report the autocorrelation."""
        return "phi" if isinstance(self.cov, AR) else "rho"

    @property
    def pacf(self) -> Array:
        """The partial autocorrelations of AR errors, which are 0 until known. Other errors have none."""
        cov = self.cov
        return np.array(cov.pacf or [0.0] * cov.order if isinstance(cov, Autoregression) else [])

    @property
    def rho(self) -> float:
        """The lag 1 correlation of AR errors once it is known, or else 0."""
        return float(self.pacf[:1].sum())

    @cached_property
    def uncorrelated_factor(self) -> Array:
        """The factor of [1 X y] with each row weighted by its marginal precision, ignoring correlation."""
        if self.robust:
            return self.robust.row_reduction.factor
        if self.reduction.uncorrelated_moments is None:
            return self.reduction.factor
        if not isinstance(rows := self.source, Rows):
            return rows.compute_uncorrelated_factor()
        if isinstance(self.cov, KnownCovariance):
            rows = replace(rows, weights=(1.0 if rows.weights is None else rows.weights) / self.cov.variances)
        return finish_reduction(reduce_chunk(rows, None)).factor

    @cached_property
    def level_reductions(self) -> list[LevelReduction]:
        """The reduction of the weighted rows by each grouping factor, ignoring correlation."""
        structure = self.design.structure
        if isinstance(self.source, Unsaved):
            raise build_unsaved_error()
        if len(structure.group_factors) == 1 and not isinstance(self.source, Rows):
            return [self.source.reduce_levels(structure)]
        return reduce_group_factors(structure, self.get_rows("More than one grouping factor"))

    def compute_effect_leverages(self, rows: Rows) -> Array:
        """Return the leverage of some fitted rows through any absorbed effects. It is cached for `source`."""
        if self.absorbed is None:
            return np.zeros(len(rows))
        if rows is not self.source:
            return self.absorbed.compute_leverages(rows)
        if AbsorbedEffects not in self.cache:
            self.cache[AbsorbedEffects] = self.absorbed.compute_leverages(rows)
        return self.cache[AbsorbedEffects]

    def drop_sandwich(self) -> Dataset:
        """Return the dataset as it is without `cov_type` and `cluster`."""
        if self.sandwich_options is None:
            return self
        reduction = self.robust.row_reduction if self.robust else self.reduction
        return replace(self, reduction=reduction, sandwich_options=None, robust=None)

    def require_response_distribution(self, purpose: str, alternative: str = "") -> None:
        """Raise if a sandwich covariance leaves y without the distribution that `purpose` needs."""
        if options := self.sandwich_options:
            raise BayeslsqError(
                t"{purpose} needs a distribution for y, and {options.option} gives one only for the "
                t"coefficients. Refit without that option{alternative and ', or '}{alternative}."
            )

    def format_correlation(self, source: str) -> str:
        """Return a clause that says at which value, and from what `source`, the autocorrelation is fixed."""
        values = ", ".join(f"{value:.3f}" for value in compute_phi(self.pacf.tolist()))
        return f"{self.correlation_name} is fixed at {source}, {values}"

    def get_rows(self, purpose: str) -> Rows:
        """Return all the rows, or raise an error that says that `purpose` requires them in memory."""
        if not isinstance(self.source, Rows):
            build_error = build_unsaved_error if isinstance(self.source, Unsaved) else build_streaming_error
            raise build_error(purpose)
        return self.source

    def require_unchanged_rows(self, purpose: str) -> None:
        """Raise if X is the caller's own array, and was modified since it was loaded."""
        if self.shared_matrix:
            self.shared_matrix.require_unchanged(purpose)


def require_no_groups(data: Dataset, purpose: str, remedy: str | Template = "") -> None:
    """Raise an error that says that `purpose` does not support group terms, if `data` has any."""
    if factors := data.design.structure.group_factors:
        names = format_names(factor.grouping for factor in factors)
        raise BayeslsqError(
            t"{purpose} does not support group terms, which the formula has for {names}. {remedy}"
        )


def compute_fitted_values(X: Array, coef: Array) -> Array:
    """X times the slopes, plus the intercept if `coef` has one more entry than X has columns."""
    first = len(coef) - X.shape[1]
    return X @ coef[first:] + coef[:first].sum()


def limit_blas_threads[F: Callable[..., Any]](function: F) -> F:
    """Set the BLAS thread count from the size of the first argument: a dataset, or an object with `.data`."""

    @wraps(function)
    def call_function(first: Any, *args: Any, **options: Any) -> Any:
        data = getattr(first, "data", first)
        with select_blas_threads(min(data.reduction.totals.rows, len(data.design.columns) + 2)):
            return function(first, *args, **options)

    return cast(F, call_function)
