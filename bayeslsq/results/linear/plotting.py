"""Select what `plot_predictions` draws."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayeslsq.errors import LimitError
from bayeslsq.limits import MAX_PLOT_SERIES
from bayeslsq.report.prediction_plot import ObservedPoints, plot_prediction_series
from bayeslsq.results.linear.functions import Distribution, LinearFunctions
from bayeslsq.results.linear.marginal import Axis, Cells, build_marginal_means
from bayeslsq.results.linear.variables import DistinctValues

_CURVE_POINT_COUNT = 200


def plot_marginal_means(
    cells: Cells, variable: str, build_distribution: Callable[[LinearFunctions], Distribution], ci_prob: float
) -> Figure:
    """Plot the marginal means against `variable`, with one series for each of the other cells."""
    variables, distinct = cells.variables, cells.variables.find_distinct_values(variable)
    has_levels = variables.has_levels(variable)
    is_given = any(axis.name == variable for axis in cells.axes)
    if has_levels or not is_given:
        other_axes = cells.axes[:-1] if is_given else cells.axes
        cells = replace(cells, axes=(*other_axes, _build_plot_axis(cells, variable, distinct)))
    if (series_count := math.prod(cells.shape[:-1])) > MAX_PLOT_SERIES:
        raise LimitError(
            f"by and at give {series_count:,} series; the limit of a plot is {MAX_PLOT_SERIES}. Select some "
            "values in at=, or use compute_marginal_means."
        )
    summary = build_distribution(build_marginal_means(cells, variable)).summarize_values(ci_prob)
    points = ObservedPoints(
        distinct.codes if has_levels else distinct.labels[distinct.codes],
        variables.rows.response,
        cells.subset_codes if cells.subset_labels and series_count == cells.shape[0] else None,
    )
    title = "Average prediction" + f", with {100 * ci_prob:g}% intervals" * bool(
        summary["lower"].notna().any()
    )
    labels = (title, variables.data.design.response)
    return plot_prediction_series(summary, cells.shape[-1], points, has_levels, labels)


def _build_plot_axis(cells: Cells, variable: str, distinct: DistinctValues) -> Axis:
    """Return every level, an even grid over the range, or observed values if others may be undefined."""
    variables, count = cells.variables, len(distinct.labels)
    if variables.has_levels(variable):
        return Axis(variable, distinct.cells, distinct.labels)
    if variables.get_kind(variable).name == "numeric" and not any(
        coding.levels for coding in variables.list_codings(variable)
    ):
        grid = np.linspace(distinct.labels[0], distinct.labels[-1], _CURVE_POINT_COUNT)
        return Axis(variable, pd.Series(grid), pd.Index(grid))
    indices = np.linspace(0, count - 1, min(count, _CURVE_POINT_COUNT)).round().astype(int)
    return Axis(variable, distinct.cells.iloc[indices], distinct.labels[indices])
