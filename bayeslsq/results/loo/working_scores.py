"""Leave-one-out scores of a working likelihood, which must not depend on its calibrated sigma."""

import numpy as np

from bayeslsq.problem.problem import Problem
from bayeslsq.results.loo.row_selection import LooRows
from bayeslsq.types import Array


def rescale_working_scores(
    problem: Problem, loo_rows: LooRows, left_out: Array, left_in: Array
) -> tuple[Array, Array]:
    """Return the log densities at the sigma that fits the held-out losses best.

    The calibrated sigma sets the posterior's width, and differs between formulas. At the best sigma, the
    total score is a decreasing function of the held-out check loss alone.
    """
    sigma, rows, noise = problem.sigma, loo_rows.rows, problem.noise
    assert isinstance(sigma, float)
    row_scales = noise.compute_row_scales(np.ones(len(rows)) if rows.weights is None else rows.weights)
    peaks = noise.compute_log_density(np.zeros(len(rows)), sigma * row_scales, {})[loo_rows.usable]
    ratio = np.average(peaks - left_out, weights=loo_rows.repeats)
    return peaks - np.log(ratio) - (peaks - left_out) / ratio, peaks - np.log(ratio) - (
        peaks - left_in
    ) / ratio
