"""Which rows leave-one-out scores, and how their scores add up."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.data.reduction.in_memory_dataset import drop_observation
from bayeslsq.data.sources.streaming_error import build_streaming_error
from bayeslsq.errors import BayeslsqError
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.problem.column_rank import compute_column_span
from bayeslsq.problem.moment_orders import compute_sigma_moment_order
from bayeslsq.problem.problem import Problem
from bayeslsq.results.pointwise import make_observation_getter, split_row_blocks
from bayeslsq.solvers.cluster_leverage import MAX_LEVERAGE
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.solvers.sparse_matrix import get_sparse_entries
from bayeslsq.types import Array, Mask

SUBSAMPLE = 10_000  # rows scored, where the data are not in memory
_RANK_BUDGET = 2e9  # multiplications


@dataclass(frozen=True)
class LooRows:
    """The rows that are scored. Each stands for `repeats` observations, times `expansion` in a subsample."""

    rows: Rows
    usable: Mask
    expansion: float
    unit: str = "row"  # or "level", if each entry of `rows` stands for a level of a grouping

    @property
    def repeats(self) -> Array:
        """The frequency of each usable row."""
        return (np.ones(len(self.rows)) if self.rows.frequencies is None else self.rows.frequencies)[
            self.usable
        ]

    @property
    def notes(self) -> list[str]:
        """What a reader must know of which rows were scored."""
        notes = []
        if not self.usable.all():
            notes.append(
                f"LOO leaves out {self.unit}(s) {self.rows.format_labels(~self.usable)}: each alone "
                "determines a coefficient with a flat prior, so it has no leave-one-out density."
            )
        if self.expansion != 1:
            notes.append(f"LOO is scaled up from a seeded subsample of {len(self.rows):,} rows.")
        return notes

    def compute_total(self, values: Array) -> tuple[float, float]:
        """Return the sum over all observations of a value per usable row, and its standard error."""
        repeats = self.repeats
        squares = (values - np.average(values, weights=repeats)) ** 2
        # The second part is the error of subsampling.
        variance = self.expansion * (repeats + (self.expansion - 1) * repeats**2) @ squares
        variance *= repeats.sum() / max(repeats.sum() - 1, 1)  # the sample variance, as in ArviZ
        return float(self.expansion * repeats @ values), float(np.sqrt(variance))


@limit_blas_threads
def select_loo_rows(*problems: Problem) -> LooRows:
    """Return the rows that have a leave-one-out density under all `problems`, which share their data."""
    data = problems[0].data
    data.require_response_distribution("LOO")
    if isinstance(data.source, Rows):
        rows = data.source
    elif data.cov is None:
        rows = data.source.sample_rows(SUBSAMPLE, seed=0)
    else:
        raise build_streaming_error("LOO with correlated errors")
    usable = data.compute_effect_leverages(rows) < MAX_LEVERAGE
    relaxed = map(_relax_improper_blocks, problems)
    for problem in {
        (p.is_flat.tobytes(), p.basis.constant_index): p for p in relaxed if p.is_flat.any()
    }.values():
        usable &= ~_find_indispensable_rows(problem, rows)
    if not usable.any() or data.n < 2 or min(map(compute_sigma_moment_order, problems)) <= 1:
        raise BayeslsqError(
            "LOO needs more rows: without any one, too little is left. Add rows, or use proper priors."
        )
    return LooRows(rows, usable, data.reduction.totals.rows / len(rows))


def _relax_improper_blocks(problem: Problem) -> Problem:
    """Remove the bound from each flat prior that has only one, if the posterior is proper without it."""
    count = np.count_nonzero(problem.is_improper)
    if not problem.has_bounds or compute_column_span(problem.data, problem.is_improper).rank < count:
        return problem
    return replace(problem, blocks=tuple(block for block in problem.blocks if block.is_proper))


def _find_indispensable_rows(problem: Problem, rows: Rows) -> Mask:
    """Return the rows without which some coefficient with a flat prior is not determined."""
    data, is_flat, complements = problem.data, problem.is_flat, np.empty(len(rows))
    # The triangular factor weights the rows as normal noise does.
    get_observations = make_observation_getter(replace(problem, noise=NormalNoise()), rows)
    A, b = data.system
    triangle = eliminate_columns(problem.select_flat_columns(A), b, is_flat[is_flat]).triangle
    if get_sparse_entries(rows.X) is None:
        inverse, width = None, len(is_flat)
    else:
        inverse, width = problem.expand_flat_rows(lapack.dtrtri(triangle)[0]), max(len(triangle), 16)
    for block in split_row_blocks(len(rows), width):
        A = get_observations(block).A
        if inverse is None:
            half = solve_triangular(
                triangle, problem.select_flat_columns(A).T, trans="T", check_finite=False
            ).T
        else:
            half = A @ inverse
        complements[block] = 1 - np.vecdot(half, half)
    is_indispensable = complements <= 1e-9
    if rows is data.source and is_indispensable.any():
        # A large weight or an extreme x also gives a leverage of 1, to rounding. The rank distinguishes them.
        suspects, count = np.flatnonzero(is_indispensable), np.count_nonzero(is_flat)
        max_count = max(3, int(_RANK_BUDGET / (len(rows) * len(is_flat) ** 2 + 1e6)))
        for row in suspects[np.argsort(-complements[suspects])][
            : max_count if len(rows) > count else 0
        ].tolist():
            is_indispensable[row] = compute_column_span(drop_observation(data, row), is_flat).rank < count
    return is_indispensable
