"""The rows to predict: their design matrix, their noise scales, and their positions in AR series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.arguments import is_number, require_choice
from bayeslsq.capabilities import Gaussian
from bayeslsq.data.arrays import parse_vector
from bayeslsq.data.columns.auxiliary_columns import AuxiliaryColumns
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.unsaved import Unsaved
from bayeslsq.errors import BayeslsqError, emit_warning
from bayeslsq.messages import format_option, to_message
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.noise.protocol import require_response_distribution
from bayeslsq.noise.varying_scale import VaryingScale
from bayeslsq.problem.describe import is_weighted
from bayeslsq.problem.problem import Problem
from bayeslsq.results.absorbed_rows import encode_absorbed_rows
from bayeslsq.results.forecast import locate_new_rows
from bayeslsq.results.groups.group_rows import DEFAULT_GROUP_OPTIONS, GroupOptions
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Array, Indices, Mask


@dataclass(frozen=True)
class NewRows:
    """The rows to predict."""

    X: Array
    index: pd.Index
    offset: Array  # the sum of the formula's offset(...) terms
    row_scales: Array  # of the noise, over sigma; 0 for kind="mean"
    # Under AR errors: each row's position, with step 0 at the last fitted row of its series.
    series_positions: Indices | None
    is_forecast: Mask  # whether the row is conditional on the last fitted residuals
    sigma_matrix: Array | None = None  # the columns of `sigma_formula`, if `row_scales` omits their factor
    absorbed_levels: AuxiliaryColumns | None = None  # if set, X is within-transformed
    group_factors: Sequence[GroupFactor] = ()  # empty if the prediction has no group effects


def prepare_new_rows(
    problem: Problem,
    new_data: Any,
    kind: str,
    weights: Any,
    group_options: GroupOptions = DEFAULT_GROUP_OPTIONS,
    *,
    is_joint: bool = True,
) -> NewRows:
    """Validate and encode the arguments of `predict`. Unless `is_joint`, only forecasts get positions."""
    require_choice("kind", kind, ("response", "marginal", "mean"))
    noise = problem.noise
    if kind != "mean":
        option, mean_option = format_option("kind", kind), format_option("kind", "mean")
        problem.data.require_response_distribution(option, to_message(t"pass {mean_option}"))
        require_response_distribution(
            noise, option, to_message(t"Pass {mean_option} for the conditional quantile.")
        )
    design = problem.data.design
    roles = group_options.list_roles(design)
    if problem.data.absorbed:
        return _prepare_absorbed_rows(problem, new_data, kind, weights)
    if isinstance(noise, VaryingScale) and kind != "mean":
        roles += ("sigma",)
    needs_positions = kind == "response" or (kind == "marginal" and is_joint)
    is_serial = needs_positions and (problem.data.learns_autocorrelation or problem.data.pacf.any())
    if is_serial and isinstance(problem.data.series_ends, Unsaved):
        raise BayeslsqError(
            "A forecast needs the training rows, which a pickled Estimate does not have. Pass "
            'kind="marginal", repeat the fit, or use Model with save_model, which retains the last errors.'
        )
    encoded = design.encode_rows(new_data, (*roles, "series") if is_serial else roles)
    (X, index, offset, auxiliary, _), factors = encoded, group_options.build_factors(design, encoded)
    if kind == "mean":
        return NewRows(
            X, index, offset, np.zeros(len(X)), None, np.zeros(len(X), dtype=bool), group_factors=factors
        )
    row_scales = problem.noise.compute_row_scales(_resolve_weights(problem.data, new_data, index, weights))
    sigma_matrix = auxiliary.sigma_matrix
    if isinstance(noise, VaryingScale) and sigma_matrix is not None and noise.coefficients is not None:
        row_scales, sigma_matrix = row_scales * noise.compute_scale_factors(sigma_matrix, {}), None
    series_positions, is_forecast = None, np.zeros(len(X), dtype=bool)
    if is_serial:
        problem.data.require_unchanged_rows("A forecast")
        series_positions, is_forecast = locate_new_rows(problem.data, encoded, kind == "response")
    return NewRows(
        X, index, offset, row_scales, series_positions, is_forecast, sigma_matrix, group_factors=factors
    )


def _prepare_absorbed_rows(problem: Problem, new_data: Any, kind: str, weights: Any) -> NewRows:
    if not isinstance(problem.noise, Gaussian):
        raise BayeslsqError(
            "The uncertainty of absorbed effects is known only for least squares. Use predict(), or write "
            "the factors among the terms, as in C(g)."
        )
    X, index, offset, levels, _ = encode_absorbed_rows(problem.data, new_data)
    row_scales = np.zeros(len(X))
    if kind != "mean":
        row_scales = problem.noise.compute_row_scales(
            _resolve_weights(problem.data, new_data, index, weights)
        )
    return NewRows(X, index, offset, row_scales, None, np.zeros(len(X), dtype=bool), absorbed_levels=levels)


def add_effect_uncertainty(data: Dataset, new_rows: NewRows) -> NewRows:
    """Add the variance of any absorbed effects to that of the noise, for summaries of one row at a time."""
    if data.absorbed is None or new_rows.absorbed_levels is None:
        return new_rows
    data.require_response_distribution("The uncertainty of absorbed effects", "use predict() for the means")
    variances = data.absorbed.compute_variances(new_rows.absorbed_levels)
    return replace(new_rows, row_scales=np.sqrt(new_rows.row_scales**2 + variances))


def _resolve_weights(data: Dataset, new_data: Any, index: pd.Index, weights: Any) -> Array:
    if weights is None:
        if is_weighted(data) or isinstance(data.cov, KnownCovariance):
            emit_warning(
                "The fitted rows have unequal variances, and the new ones are taken to have weight 1. Pass "
                "weights=."
            )
        weights = 1.0
    elif isinstance(weights, str):
        try:
            weights = new_data[weights]
        except KeyError, IndexError, TypeError:
            raise BayeslsqError(
                f"The new data have no column {weights!r} for weights=. Pass a vector."
            ) from None
    if isinstance(weights, pd.Series) and not weights.index.equals(index):
        raise BayeslsqError("weights has another index than the new data. Align them, or use .to_numpy().")
    values = (
        np.full(len(index), float(weights))
        if is_number(weights)
        else parse_vector("weights", weights, len(index))
    )
    if (is_invalid := (values <= 0) | np.isinf(values)).any():
        raise BayeslsqError(
            f"weights of new rows must be positive and finite; found {values[is_invalid][0]:g}."
        )
    return values
