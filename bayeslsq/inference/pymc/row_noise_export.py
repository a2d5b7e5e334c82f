"""The parts of the PyMC model for `sigma_formula` and for the correction of `Quantile` noise."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayeslsq.data.columns.rows import Rows
from bayeslsq.noise.protocol import Parameters
from bayeslsq.noise.varying_scale import SIGMA_BETA, VaryingScale
from bayeslsq.priors.protocol import TYPICAL_SIGMA
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.quantile_correction import get_quantile_correction
from bayeslsq.problem.row_form import expand_rows


def add_sigma_coefficients(noise: VaryingScale, parameters: Parameters) -> dict[str, Any]:
    """Add `sigma_beta` to the model in context, and return it and the typical sigma, by name."""
    pm.modelcontext(None).add_coord("sigma_term", noise.columns)
    root = np.linalg.qr(noise.prior_root.T, mode="r")
    cholesky = root.T * np.sign(root.diagonal())
    values = pm.MvNormal(SIGMA_BETA, np.zeros(len(root)), chol=cholesky, dims="sigma_term")
    return {SIGMA_BETA: values, TYPICAL_SIGMA: parameters["sigma"] * pt.exp(pt.dot(noise.center, values))}


def build_corrected_mean(problem: Problem, rows: Rows, intercept: Any, beta: Any) -> Any:
    """Return the location of each of `rows` at which the check loss is the corrected one."""
    expanded, first = expand_rows(problem), int(problem.data.design.intercept)
    scales = problem.noise.compute_row_scales(
        np.ones(len(expanded)) if rows.weights is None else expanded.weights
    )
    assert isinstance(problem.sigma, float)
    A, b = get_quantile_correction(problem).correct_rows(
        np.column_stack([np.ones(len(expanded)), expanded.X])[:, 1 - first :] / scales[:, None],
        expanded.y / scales,
        problem.sigma,
    )
    indices = np.searchsorted(expanded.positions, rows.positions)  # the repeats of a row are equal
    A, b = (A * scales[:, None])[indices], (b * scales)[indices]
    return rows.response - b + A[:, :first].sum(axis=1) * intercept + pt.dot(A[:, first:], beta)
