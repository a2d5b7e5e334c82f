"""Plot fitted curves or fitted levels with their intervals, over the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext
from bayeslsq.types import Array, Indices

_MAX_POINT_COUNT = 5_000
_MAX_TICK_COUNT = 40
_MAX_LABEL_LENGTH = 40
_MAX_LEGEND_ROWS = 20
_MAX_BAND_COUNT = 7  # with more series, the bands are fainter and the colors come from a color map


@dataclass(frozen=True)
class ObservedPoints:
    """The fitted rows. For a variable with levels, `x` holds level indices."""

    x: Any
    y: Array
    series_indices: Indices | None  # None if the rows do not belong to series


def _format_label(value: object) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return escape_mathtext(text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…")


def plot_prediction_series(
    summary: pd.DataFrame, value_count: int, points: ObservedPoints, has_levels: bool, labels: tuple[str, str]
) -> Figure:
    """Draw `mean`, `lower` and `upper` of `summary`, in which each series has `value_count` consecutive rows.

    The last level of its index is the horizontal axis. `labels` holds the title and the response's name.
    """
    figure, axes = create_figure(7.5, 4.5)
    index, series_count = summary.index, len(summary) // value_count
    x = index.get_level_values(-1)[:value_count]
    has_many_series = series_count > _MAX_BAND_COUNT
    colors: Any = colormaps["turbo"](np.linspace(0.05, 0.95, series_count)) if has_many_series else COLORS
    shifts = (np.arange(series_count) - (series_count - 1) / 2) * 0.7 / series_count
    _draw_points(axes, points, colors, shifts if has_levels else None)
    handles, names = [], []
    for number in range(series_count):
        part = summary.iloc[number * value_count : (number + 1) * value_count]
        mean, lower, upper, color = part["mean"], part["lower"], part["upper"], colors[number]
        if has_levels:
            positions = np.arange(value_count) + shifts[number]
            axes.vlines(positions, lower, upper, color=color, lw=2)
            handles += axes.plot(
                positions, mean, "o", color=color, ms=8 if len(summary) < 50 else 3, mec="white"
            )
        else:
            axes.fill_between(x, lower, upper, color=color, alpha=0.06 if has_many_series else 0.2, lw=0)
            handles += axes.plot(x, mean, color=color, lw=1.2 if has_many_series else 2)
        if index.nlevels > 1:
            names.append(", ".join(map(_format_label, part.index[0][:-1])))
    if has_levels:
        step = -(-value_count // _MAX_TICK_COUNT)
        ticks = list(map(_format_label, x[::step]))
        axes.set_xticks(range(0, value_count, step), ticks, rotation=90 if len("".join(ticks)) > 60 else 0)
        axes.set_xlim(-0.5, value_count - 0.5)
    if names:
        title = ", ".join(map(_format_label, index.names[:-1]))
        column_count = -(-series_count // _MAX_LEGEND_ROWS)
        figure.legend(
            handles,
            names,
            title=title,
            loc="outside right upper",
            frameon=False,
            ncols=column_count,
            fontsize=9,
        )
    axes.set(xlabel=escape_mathtext(index.names[-1]), ylabel=escape_mathtext(labels[1]))
    axes.set_title(escape_mathtext(labels[0]), fontsize=11)
    return figure


def _draw_points(axes: Axes, points: ObservedPoints, colors: Any, shifts: Array | None) -> None:
    """Draw at most `_MAX_POINT_COUNT` rows. With `shifts`, they are jittered around each series' position."""
    rng = np.random.default_rng(0)
    shown = rng.choice(len(points.y), min(len(points.y), _MAX_POINT_COUNT), replace=False)
    x, series = points.x[shown], None if points.series_indices is None else points.series_indices[shown]
    if shifts is not None:
        x = x + rng.uniform(-0.2, 0.2, len(x)) / len(shifts) + (0 if series is None else shifts[series])
    color = "0.45" if series is None else np.asarray(colors)[series]
    is_dense = len(shown) > 1_000
    axes.scatter(x, points.y[shown], s=5 if is_dense else 14, c=color, alpha=0.2 if is_dense else 0.4, lw=0)
