"""Datasets whose rows are read one part at a time, once per pass."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from bayeslsq.data.columns.rows import Rows, concatenate_rows
from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.formula.row_structure import RowStructure
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.group_reduction import reduce_group_factors
from bayeslsq.data.reduction.series_index import SeriesEnds
from bayeslsq.data.reduction.triangular_factor import (
    PartialReduction,
    finish_reduction,
    merge_reductions,
    reduce_chunk,
)
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.data.sources.streaming_error import build_streaming_error
from bayeslsq.limits import check_design
from bayeslsq.messages import format_call, format_option
from bayeslsq.noise.ar1 import AR1
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.progress import track_progress
from bayeslsq.solvers.mixed.level_reduction import LevelReduction, merge_level_reductions
from bayeslsq.threads import count_available_cores, create_worker_pool, limit_blas_to_one_thread
from bayeslsq.types import Array

MAX_PENDING_PARTITIONS = 4  # parts processed concurrently, which bounds memory on any number of cores

type Convert = Callable[[Any], Iterable[Rows]]  # maps a part to one or more chunks of validated rows
type ReducePart = Callable[[Any, AR1 | None], Iterable[PartialReduction]]  # reduces each of those chunks


class Parts(Protocol):
    """One or more consecutive parts of the data. Implementations are picklable."""

    def map_parts[T](self, function: Callable[[Any], T]) -> Iterator[T]:
        """Lazily yield `function(part)` for each part, in order."""

    def reduce_parts[T](
        self, function: Callable[[int, Any], T], combine: Callable[[T, T], T], label: str
    ) -> T:
        """Reduce `function(part_index, part)` over the parts by `combine`. `label` is the progress text."""


@dataclass(frozen=True)
class LocalParts:
    """Parts that this process reads sequentially."""

    read_chunks: Callable[[], Iterator[ColumnChunk]]
    row_count: int  # an estimate, for the progress bar
    is_read_bound: bool = False  # reading is the bottleneck, so one core is reserved for it

    def map_parts[T](self, function: Callable[[Any], T]) -> Iterator[T]:
        """Lazily yield `function(part)` for each part, in order."""
        return map(function, self.read_chunks())

    def reduce_parts[T](
        self, function: Callable[[int, Any], T], combine: Callable[[T, T], T], label: str
    ) -> T:
        """Run `function(part_index, part)` in a thread pool, and `combine` the results from left to right."""
        thread_count = min(max(count_available_cores() - self.is_read_bound, 1), MAX_PENDING_PARTITIONS)
        with (
            track_progress(label, self.row_count) as advance,
            limit_blas_to_one_thread(),
            create_worker_pool(thread_count) as pool,
        ):

            def iter_results() -> Iterator[T]:
                pending: deque[Future[T]] = deque()
                for part_index, part in enumerate(self.read_chunks()):
                    pending.append(pool.submit(function, part_index, part))
                    advance(part.size)
                    if len(pending) > thread_count + 1:
                        yield pending.popleft().result()
                yield from (future.result() for future in pending)

            return reduce(combine, iter_results())


@dataclass(frozen=True)
class PartStream:
    """The validated rows of `parts`, which can be read again."""

    parts: Parts
    convert: Convert
    row_count: int

    def sample_rows(self, size: int, seed: int) -> Rows:
        """Return a Bernoulli sample of expected size `size`, labeled by row index in the data."""
        samples = self.parts.reduce_parts(
            partial(_subsample_part, self.convert, size / self.row_count, seed), add, "Sampling rows"
        )
        return concatenate_rows(samples)

    def reduce_chunks[T](self, function: Callable[[Rows], T], combine: Callable[[T, T], T], label: str) -> T:
        """Reduce `function(rows)` over the chunks by `combine`, in one pass. `label` is the progress text."""
        return self.parts.reduce_parts(
            partial(_reduce_chunks, self.convert, function, combine), combine, label
        )

    def compute_uncorrelated_factor(self) -> Array:
        """Return the factor of the weighted rows, from one pass over them."""
        merged = self.reduce_chunks(partial(reduce_chunk, cov=None), merge_reductions, "Reading rows again")
        return finish_reduction(replace(merged, factor=merged.factor.copy())).factor

    def reduce_levels(self, structure: RowStructure) -> LevelReduction:
        """Return the reduction by the only grouping factor of `structure`, from one pass over the rows."""
        reductions = self.parts.reduce_parts(
            partial(_reduce_part_levels, self.convert, structure), _merge_levels, "Reading groups"
        )
        return reductions[0]


def _merge_levels(left: list[LevelReduction], right: list[LevelReduction]) -> list[LevelReduction]:
    """Each list is empty if it stands for no rows, whose origin would be arbitrary."""
    return [merge_level_reductions(*left, *right)] if left and right else left or right


def _reduce_part_levels(
    convert: Convert, structure: RowStructure, part_index: int, part: Any
) -> list[LevelReduction]:
    reductions = (reduce_group_factors(structure, rows) for rows in convert(part) if len(rows))
    return reduce(_merge_levels, reductions, [])


def _reduce_chunks[T](
    convert: Convert, function: Callable[[Rows], T], combine: Callable[[T, T], T], part_index: int, part: Any
) -> T:
    return reduce(combine, map(function, convert(part)))


def _subsample_part(convert: Convert, fraction: float, seed: int, part_index: int, part: Any) -> list[Rows]:
    rng = np.random.default_rng([seed, part_index])
    return [rows.take(rng.random(len(rows)) < fraction) for rows in convert(part)]


def _reduce_part(reduce_part: ReducePart, cov: AR1 | None, part_index: int, part: Any) -> PartialReduction:
    return reduce(_merge_within_limit, reduce_part(part, cov))


def _merge_within_limit(left: PartialReduction, right: PartialReduction) -> PartialReduction:
    check_design(left.totals.rows + right.totals.rows, len(left.origin) - 2)
    return merge_reductions(left, right)


def check_streamable(cov: Any) -> None:
    """Raise if `cov` requires all rows in memory."""
    if isinstance(cov, AR1) and cov.rho is None:
        raise build_streaming_error(
            t"Estimating rho, in {format_option('cov', format_call('AR1'))} with no value,"
        )
    if isinstance(cov, Autoregression) and (cov.has_columns or not isinstance(cov, AR1)):
        raise build_streaming_error(f"Positioning the rows of {cov}" if cov.has_columns else f"cov={cov}")
    if not isinstance(cov, AR1 | None):
        raise build_streaming_error("A covariance matrix")


def build_streamed_dataset(
    design: Design, parts: Parts, convert: Convert, reduce_part: ReducePart, cov: AR1 | None
) -> Dataset:
    """Build a dataset in one pass over `parts`.

    Parameters
    ----------
    design, parts
        The columns, and the source of the rows.
    convert
        Maps a part to its validated rows, for later passes.
    reduce_part
        Maps a part and `cov` to the reductions of its chunks.
    cov
        The error correlation.
    """
    merged = parts.reduce_parts(partial(_reduce_part, reduce_part, cov), _merge_within_limit, "Reading rows")
    # An array returned by a Dask worker may be read-only.
    reduction = finish_reduction(replace(merged, factor=merged.factor.copy()))
    ends = SeriesEnds(reduction.border.last[None], np.zeros(1, dtype=np.intp)) if reduction.border else None
    return Dataset(
        design, PartStream(parts, convert, reduction.totals.rows), cov, reduction, series_ends=ends
    )
