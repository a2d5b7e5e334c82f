"""Add the average of the absorbed effects to marginal means."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.limits import MAX_FACTOR_CELLS, check_cells
from bayeslsq.results.linear.functions import LinearFunctions
from bayeslsq.solvers.absorption.effect_system import build_indicators


def add_absorbed_effects(
    data: Dataset, matrix: sparse.csc_array, functions: LinearFunctions
) -> LinearFunctions:
    """Return `functions` plus the effects, which each row of `matrix` averages for a run of the functions.

    Given the slopes, that average is the effects' fit to y minus their fit to X times the slopes, plus an
    independent normal error. A sandwich covariance leaves the variance of that error unknown.
    """
    absorbed, rows = data.absorbed, data.get_rows("Absorbed effects")
    assert absorbed is not None
    system, (subset_count, _) = absorbed.system, matrix.shape
    cell_count = subset_count * sum(system.level_counts)
    check_cells("The averaged effects", cell_count, MAX_FACTOR_CELLS, "Use a column with fewer levels in by.")
    level_sums = (
        matrix @ build_indicators(absorbed.get_codes(rows.auxiliary), system.level_counts)
    ).toarray()
    scales = np.full(subset_count, np.nan)
    if data.sandwich_options is None:
        precisions = np.ones(len(rows)) if rows.total_weights is None else rows.total_weights
        norms = np.sqrt(matrix**2 @ (1 / precisions))
        scales = np.sqrt(np.vecdot(level_sums, system.solve_effects(level_sums, norms)))
    repeat_count = len(functions.index) // subset_count
    fits = np.repeat(absorbed.origin + level_sums @ absorbed.effects.T, repeat_count, axis=0)
    return replace(
        functions,
        weights=functions.weights - fits[:, :-1],
        constants=functions.constants + fits[:, -1],
        error_scales=np.repeat(scales, repeat_count),
    )
