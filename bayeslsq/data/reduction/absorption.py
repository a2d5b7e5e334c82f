"""Integrate flat effects out of a dataset, which leaves the factor of the within-transformed rows."""

from dataclasses import replace
from functools import partial
from itertools import compress
from operator import add

import numpy as np
from scipy.linalg import qr, solve_triangular

from bayeslsq import limits
from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.absorbed_effects import AbsorbedEffects, stack_columns
from bayeslsq.data.reduction.dataset import Dataset, limit_blas_threads, require_no_groups
from bayeslsq.data.reduction.stream import PartStream
from bayeslsq.data.reduction.triangular_factor import (
    PartialReduction,
    Reduction,
    finish_reduction,
    merge_reductions,
    reduce_chunk,
)
from bayeslsq.data.sources.streaming_error import build_streaming_error
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import format_option
from bayeslsq.solvers.absorption.effect_system import ABSORPTION_TOLERANCE, build_effect_system
from bayeslsq.solvers.absorption.rank import find_singletons
from bayeslsq.solvers.factor import EPS, compress_rows
from bayeslsq.solvers.sparse_matrix import get_sparse_entries
from bayeslsq.types import Array


class AbsorbedColumnsError(BayeslsqError):
    """The absorbed effects span the `columns` of X."""

    columns: frozenset[str]


@limit_blas_threads
def absorb_effects(data: Dataset, checks_columns: bool = True) -> Dataset:
    """Return `data` with the effects of its formula absorbed.

    With `checks_columns`, raise an error if they determine a column.
    """
    structure = data.design.structure
    require_no_groups(data, "Absorbing effects", "Write the absorbed ones as C(...) or (1 | ...).")
    if data.cov is not None or structure.sigma_columns:
        option = format_option("cov" if data.cov is not None else "sigma_formula")
        raise BayeslsqError(
            t"Absorbed effects cannot go with {option}: the within transformation assumes independent errors "
            t"of known relative variance. Write C({structure.absorbed[0]}) among the terms, or use "
            t"{format_option('cluster')} instead."
        )
    names = tuple(sorted(structure.absorbed, key=lambda name: -len(structure.levels[name])))
    level_counts = [len(structure.levels[name]) for name in names]
    mass, means, squares = data.reduction.moments[:, 1:]
    remedy = "Use fewer columns or levels."
    limits.check_cells("The absorbed effects", sum(level_counts) * len(means), limits.MAX_HELD_CELLS, remedy)
    if isinstance(data.source, Rows):
        if get_sparse_entries(data.source.X) is not None:
            remedy = "Absorb the factors with many levels too."
            limits.check_cells(
                "The within-transformed rows", data.source.X.size, limits.MAX_HELD_CELLS, remedy
            )
        absorbed, within = _absorb_in_memory(data.source, names, level_counts, means)
    elif len(names) == 1:
        assert isinstance(data.source, PartStream)
        absorbed, within = _absorb_in_chunks(data.source, names[0], level_counts[0], means)
    else:
        raise build_streaming_error(
            f"Absorbing {len(names)} factors",
            f"Or absorb {names[0]!r} alone, and write C({names[-1]}) among the terms.",
        )
    tolerances = ABSORPTION_TOLERANCE * np.sqrt(squares) + 8 * EPS * np.sqrt(mass) * np.abs(means)
    reduction = replace(finish_reduction(within), totals=data.reduction.totals)
    reduction.factor[0, 1:] = 0
    is_absorbed = np.linalg.norm(reduction.factor[:, 1:-1], axis=0) <= tolerances[:-1]
    if checks_columns and is_absorbed.any():
        columns = list(compress(data.design.columns, is_absorbed))
        error = AbsorbedColumnsError(
            f"The effects of {format_names(structure.absorbed)} absorb {format_names(columns)}: no variation "
            "is left within their levels to estimate a slope from. Remove each from the formula, or use "
            f"group effects, as in (1 | {names[0]}), instead of absorbed ones."
        )
        error.columns = frozenset(columns)
        raise error
    return replace(data, reduction=_remove_rounding_error(reduction, tolerances), absorbed=absorbed)


def _absorb_in_memory(
    rows: Rows, names: tuple[str, ...], level_counts: list[int], origin: Array
) -> tuple[AbsorbedEffects, PartialReduction]:
    codes, weights = [rows.auxiliary.codes[name] for name in names], rows.total_weights
    system, columns = build_effect_system(codes, level_counts, weights), stack_columns(rows, origin)
    effects = system.project_columns(codes, columns, weights)
    singleton_count, is_singleton_level = find_singletons(codes, level_counts, rows.frequencies)
    absorbed = AbsorbedEffects(names, system, origin, effects, is_singleton_level, singleton_count)
    return absorbed, reduce_chunk(replace(rows, X=columns[:-1].T, y=columns[-1]), None)


def _absorb_in_chunks(
    stream: PartStream, name: str, level_count: int, origin: Array
) -> tuple[AbsorbedEffects, PartialReduction]:
    sums: Array = stream.reduce_chunks(
        partial(sum_levels, name, level_count, origin), add, "Summing by level"
    )
    system = build_effect_system([np.arange(level_count)], [level_count], sums[1])
    is_singleton = sums[0] == 1
    absorbed = AbsorbedEffects(
        (name,), system, origin, sums[2:] / sums[1], is_singleton, int(is_singleton.sum())
    )
    within = stream.reduce_chunks(
        partial(_reduce_within, absorbed), merge_reductions, "Absorbing the effects"
    )
    return absorbed, replace(within, factor=within.factor.copy())


def sum_levels(name: str, level_count: int, origin: Array, rows: Rows) -> Array:
    """Return rows of sums by level: the observations, their weights, and each weighted column of [X y]."""
    weights, columns = rows.total_weights, stack_columns(rows, origin)
    summands = [rows.frequencies, weights, *(columns if weights is None else columns * weights)]
    return np.array(
        [np.bincount(rows.auxiliary.codes[name], values, level_count) for values in summands], float
    )


def _reduce_within(absorbed: AbsorbedEffects, rows: Rows) -> PartialReduction:
    return reduce_chunk(absorbed.transform_rows(rows), None)


def _remove_rounding_error(reduction: Reduction, tolerances: Array) -> Reduction:
    """Make exact any linear dependence among the columns, or fit to y, that holds within `tolerances`.

    The rounding error of a within-transformed column scales with its size before the transformation, which
    later tests of rank do not know.
    """
    factor, tolerances = reduction.factor, np.where(tolerances > 0, tolerances, 1)
    scaled = factor[1:, 1:] / tolerances
    if reduction.well_conditioned and (np.linalg.norm(scaled, axis=0) > 1e4).all():
        return reduction
    Q, R, _ = qr(scaled[:, :-1], mode="economic", pivoting=True, check_finite=False)
    rank = int(np.count_nonzero(np.abs(R.diagonal()) > 1))
    projections = Q[:, :rank].T @ scaled
    residual_norm = np.linalg.norm(scaled[:, -1] - Q[:, :rank] @ projections[:, -1])
    slopes = solve_triangular(R[:rank, :rank], projections[:, -1], check_finite=False)
    is_exact_fit = residual_norm <= 1 + np.abs(slopes).sum()
    if rank == len(tolerances) - 1 and not is_exact_fit:
        return reduction
    cleaned = np.zeros((rank + 2, factor.shape[1]))
    cleaned[0], cleaned[1:-1, 1:] = factor[0], projections * tolerances
    cleaned[-1, -1] = 0 if is_exact_fit else residual_norm * tolerances[-1]
    if len(cleaned) == factor.shape[1]:
        cleaned = compress_rows(cleaned)
    elif is_exact_fit:
        cleaned = cleaned[:-1]
    return replace(reduction, factor=cleaned, well_conditioned=False)
