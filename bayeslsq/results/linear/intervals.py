"""Confidence and prediction intervals of an estimate, for new rows."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from bayeslsq.arguments import require_probability
from bayeslsq.capabilities import Gaussian
from bayeslsq.errors import BayeslsqError
from bayeslsq.problem.problem import Problem
from bayeslsq.results.forecast import linearize_forecasts
from bayeslsq.results.groups.group_fit import GroupFit
from bayeslsq.results.groups.group_rows import GroupOptions
from bayeslsq.results.linear.functions import LinearFunctions, build_prediction_distribution
from bayeslsq.results.new_rows import add_effect_uncertainty, prepare_new_rows
from bayeslsq.results.pointwise import add_intercept_column
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.types import Array


def compute_prediction_intervals(
    problem: Problem,
    coef: Array,
    covariance: SamplingCovariance,
    new_data: Any,
    kind: str,
    ci_prob: float,
    weights: Any,
    group_fit: GroupFit | None,
    group_options: GroupOptions,
) -> pd.DataFrame:
    """Return the result of `Estimate.predict_interval`."""
    require_probability("ci_prob", ci_prob)
    if kind in ("response", "marginal") and covariance.sigma is None:
        raise BayeslsqError(
            f"kind={kind!r} needs a distribution for y, but these standard errors ({covariance.label}) "
            'assume none. Pass kind="mean".'
        )
    new_rows = add_effect_uncertainty(
        problem.data, prepare_new_rows(problem, new_data, kind, weights, group_options, is_joint=False)
    )
    rows, offset, row_scales = add_intercept_column(problem, new_rows.X), new_rows.offset, new_rows.row_scales
    if new_rows.series_positions is not None:
        rows, shifts, row_scales = linearize_forecasts(
            problem.data, new_rows.series_positions, new_rows.is_forecast, rows, row_scales
        )
        offset = offset + shifts
    functions = LinearFunctions(rows, offset, new_rows.index, group_factors=new_rows.group_factors)
    distribution = build_prediction_distribution(functions, problem.data, coef, covariance, group_fit)
    probability = (1 + ci_prob) / 2
    critical_value = stdtrit(distribution.dof, probability)
    noise_quantile = (
        stdtrit(group_fit.solution.sigma_dof, probability)
        if group_fit and group_fit.solution
        else critical_value
    )
    if kind != "mean" and not isinstance(problem.noise, Gaussian):
        # The factor allows for the error of sigma, as Student's t does under normal noise.
        noise_quantile *= problem.noise.compute_quantiles(np.array([probability]), {})[0] / ndtri(probability)
    # Adding the two half-widths in quadrature is exact for normal noise.
    half_widths = np.hypot(
        critical_value * distribution.scale, noise_quantile * (covariance.sigma or 0) * row_scales
    )
    mean = distribution.center
    return pd.DataFrame(
        {"mean": mean, "lower": mean - half_widths, "upper": mean + half_widths}, new_rows.index
    )
