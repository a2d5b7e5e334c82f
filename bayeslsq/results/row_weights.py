"""Each row's weight under Student-t noise: its expected precision, relative to that under normal noise."""

import numpy as np
import pandas as pd

from bayeslsq.capabilities import StudentLoss
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_option
from bayeslsq.noise.varying_scale import compute_draw_scales, get_base_noise
from bayeslsq.problem.problem import Problem
from bayeslsq.results.pointwise import compute_draw_residuals, make_observation_getter, split_row_blocks
from bayeslsq.results.tree import Posterior
from bayeslsq.solvers.robust_starts import compute_row_weights


def has_row_weights(problem: Problem) -> bool:
    """Return whether the noise is Student's t."""
    return isinstance(get_base_noise(problem.noise), StudentLoss)


def average_row_weights(problem: Problem, posterior: Posterior) -> pd.Series:
    """Return the mean of each row's weight over the draws."""
    noise = get_base_noise(problem.noise)
    if not isinstance(noise, StudentLoss):
        raise BayeslsqError(
            t"Row weights require {format_option('noise', 'student_t')}; the noise is {problem.noise.title}."
        )
    rows, parameters = problem.data.get_rows("Row weights"), posterior.parameters
    get_observations, weights = make_observation_getter(problem, rows), np.empty(len(rows))
    for block in split_row_blocks(len(rows), len(posterior.coef)):
        residuals = compute_draw_residuals(problem, posterior, rows, block, get_observations(block))
        scales = compute_draw_scales(problem.noise, rows.auxiliary[block].sigma_matrix, parameters)
        weights[block] = compute_row_weights(residuals, scales, noise.get_nu(parameters)).mean(axis=1)
    return pd.Series(weights, index=rows.labels, name="row_weight")
