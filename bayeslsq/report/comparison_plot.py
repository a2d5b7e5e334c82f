"""Posteriors beside classical estimates: densities for a few terms, intervals for many."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from scipy.ndimage import gaussian_filter1d

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext
from bayeslsq.types import Array

MAX_PANELS = 20
MAX_FOREST_ROWS = 300
_MAX_TICKS = 60
_LABEL_PADDING = 7  # in points
_MIN_CURVE_DRAWS = 10
_GRID_SIZE = 512
_ZERO_LINE_STYLE: dict[str, Any] = {"color": "0.55", "linewidth": 1.0, "linestyle": ":", "zorder": 1}
_OLS_LINE_STYLE: dict[str, Any] = {"color": "black", "linewidth": 1.0, "linestyle": "--", "zorder": 2}
_OLS_TICK_STYLE: dict[str, Any] = {
    "color": "black",
    "marker": "|",
    "markersize": 13,
    "linestyle": "",
    "zorder": 2,
}
_MEAN_STYLE: dict[str, Any] = {"marker": "o", "markersize": 4, "linestyle": "", "zorder": 5}
_MODE_STYLE: dict[str, Any] = {
    "marker": "D",
    "markersize": 6,
    "markerfacecolor": "white",
    "linestyle": "",
    "zorder": 4,
}


@dataclass(frozen=True)
class PlotLabels:
    """The names of the response, of least squares (OLS, WLS or GLS), and of each prior's estimator."""

    response: str
    least_squares: str
    estimator_names: Mapping[str, str]


def plot_densities(
    table: pd.DataFrame, draws: Mapping[str, Array], terms: Sequence[str], labels: PlotLabels
) -> Figure:
    """Plot one panel per term, with independent axes. `draws` maps each prior to a (draws, terms) array."""
    column_count = (
        len(terms) if len(terms) <= 3 else 2 if len(terms) == 4 else 3 if len(terms) in (5, 6, 9) else 4
    )
    row_count = math.ceil(len(terms) / column_count)
    figure_height = (2.9 if row_count == 1 else 2.2) * row_count + 1.3
    figure, grid = create_figure(
        max(3.1 * column_count, 11), figure_height, nrows=row_count, ncols=column_count, squeeze=False
    )
    figure.set_layout_engine("constrained", wspace=0.08, hspace=0.08, h_pad=0.08, w_pad=0.08)
    panels = grid.ravel()[: len(terms)]
    for unused_axes in grid.ravel()[len(terms) :]:
        unused_axes.remove()

    colors, indexed = _assign_colors(table), table.set_index(["term", "prior"])
    for name, values in draws.items():
        for axes, column in zip(panels, values.T, strict=True):
            _draw_density(axes, column, colors[name])
    for term, axes in zip(terms, panels, strict=True):
        rows = indexed.loc[term]
        for index, name in enumerate(colors):
            _draw_intervals(axes, rows.loc[[name]], np.array([-0.14 * (index + 1)]), colors[name])
        if np.isfinite(ols := rows["ols"].iloc[0]):
            axes.axvline(ols, **_OLS_LINE_STYLE)
        _configure_density_axes(axes, rows)
        axes.set_title(escape_mathtext(_truncate_name(term)))
    response = escape_mathtext(_truncate_name(labels.response))
    title = (
        f"Posterior of each coefficient for {response}, in the data's own units (curves scaled to one height)"
    )
    _add_legend(figure, title, table, labels, _OLS_LINE_STYLE)
    return figure


def _draw_density(axes: Axes, draws: Array, color: str) -> None:
    # Under a spike-and-slab prior, the heights of the curve and of a bar at 0 are their probabilities.
    nonzero = draws[draws != 0]
    fraction = len(nonzero) / len(draws) if len(nonzero) >= min(_MIN_CURVE_DRAWS, len(draws)) else 0
    if fraction < 1:
        axes.vlines(0, 0, 1 - fraction, color=color, linewidth=4, alpha=0.6)
    if fraction and np.ptp(nonzero):
        grid, density = _estimate_density(nonzero)
        axes.plot(grid, fraction * density / density.max(), color=color, linewidth=1.6)


def _estimate_density(draws: Array) -> tuple[Array, Array]:
    """Return a grid over the central draws, and a normal kernel estimate of their unnormalized density."""
    lower, first_quartile, third_quartile, upper = np.quantile(draws, [0.025, 0.25, 0.75, 0.975])
    # Extreme draws from a heavy tail would make the grid too coarse. A bound on the draws ends the curve.
    padding = 0.75 * (upper - lower) or np.ptp(draws)
    limits = max(draws.min(), lower - padding), min(draws.max(), upper + padding)
    counts, edges = np.histogram(draws, _GRID_SIZE, limits)
    # The rate n**(-1/7) is the one for estimating a slope, and so locates a peak with less noise.
    bandwidth = 0.55 * (third_quartile - first_quartile) * len(draws) ** (-1 / 7)
    width_in_bins = max(bandwidth / (edges[1] - edges[0]), 1)
    return (edges[:-1] + edges[1:]) / 2, gaussian_filter1d(counts.astype(float), width_in_bins)


def _configure_density_axes(axes: Axes, rows: pd.DataFrame) -> None:
    padding = 0.3 * (rows["upper"] - rows["lower"])
    x_values = pd.concat([rows["lower"] - padding, rows["upper"] + padding, rows["ols"], rows["classical"]])
    left, right = x_values.min(), x_values.max()
    if left - 2 * (right - left) < 0 < right + 2 * (right - left):
        left, right = min(left, 0), max(right, 0)
    else:
        # Including zero would compress the densities to less than a third of the axis.
        position, text, alignment = (
            (0.0, "← 0 is far off", "left") if left > 0 else (1.0, "0 is far off →", "right")
        )
        axes.text(position, 0.9, text, transform=axes.transAxes, horizontalalignment=alignment, color="0.4")
    axes.axvline(0, **_ZERO_LINE_STYLE)
    margin = 0.05 * (right - left) or 1.0
    axes.set(xlim=(left - margin, right + margin), ylim=(-0.14 * (len(rows) + 0.8), 1.06), yticks=[])
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.locator_params(axis="x", nbins=4)
    axes.ticklabel_format(axis="x", scilimits=(-3, 5))


def plot_forest(table: pd.DataFrame, column_sd: pd.Series, labels: PlotLabels) -> Figure:
    """Plot one row per slope, in the order of `column_sd`, multiplied by it for a common scale."""
    displayed_sd, colors = column_sd.iloc[:MAX_FOREST_ROWS], _assign_colors(table)
    column_count = 2 if len(displayed_sd) <= 80 else 3
    row_count = math.ceil(len(displayed_sd) / column_count)
    figure_height = row_count * max(0.2, 0.085 * (len(colors) + 0.6)) + 2.0
    figure, panels = create_figure(12.4, figure_height, ncols=column_count, sharex=True)
    indexed = table.set_index(["prior", "term"])
    for start, axes in zip(range(0, len(displayed_sd), row_count), panels, strict=True):
        panel_sd = displayed_sd.iloc[start : start + row_count]
        positions = np.arange(len(panel_sd), dtype=float)
        for index, name in enumerate(colors):
            rows = indexed.loc[name].loc[panel_sd.index].mul(panel_sd, axis=0)
            _draw_intervals(axes, rows, positions + (index + 1) / (len(colors) + 1) - 0.5, colors[name], 0.7)
        axes.plot(rows["ols"], positions, **_OLS_TICK_STYLE)
        axes.axvline(0, **_ZERO_LINE_STYLE)
        stripes = [[(0, y - 0.5), (1, y - 0.5), (1, y + 0.5), (0, y + 0.5)] for y in positions[::2]]
        style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "facecolors": "0.95", "zorder": 0}
        axes.add_collection(PolyCollection(stripes, **style), autolim=False)
        _label_rows(axes, [escape_mathtext(_truncate_name(term)) for term in panel_sd.index])
        axes.set_ylim(row_count - 0.5, -0.5)
        axes.tick_params(top=True, labeltop=True, left=False)
        axes.locator_params(axis="x", nbins=5)
    subject = (
        "Slopes"
        if len(displayed_sd) == len(column_sd)
        else f"The {len(displayed_sd)} largest of {len(column_sd):,} slopes"
    )
    response = escape_mathtext(_truncate_name(labels.response))
    unit_text = f"the change in {response} per standard deviation of each column"
    _add_legend(figure, f"{subject}, as {unit_text}, the largest first", table, labels, _OLS_TICK_STYLE)
    return figure


def _label_rows(axes: Axes, names: list[str]) -> None:
    """Label the rows.

    Of many, only the longest names become ticks, which each pass of the layout measures.
    """
    order = sorted(range(len(names)), key=lambda index: -len(names[index]))
    ticks = sorted(order if len(names) <= _MAX_TICKS else order[:3])
    axes.tick_params(axis="y", length=0, pad=_LABEL_PADDING)
    axes.set_yticks(ticks, [names[index] for index in ticks], fontsize=9)
    transform, vertical, horizontal = axes.get_yaxis_text1_transform(_LABEL_PADDING)
    for index in order[len(ticks) :]:
        axes.text(
            0,
            index,
            names[index],
            transform=transform,
            va=vertical,
            ha=horizontal,
            fontsize=9,
            in_layout=False,
        )


def append_scale_panel(figure: Figure, scales: pd.DataFrame, table: pd.DataFrame) -> None:
    """Extend `figure` downward with each block's learned scale, in the colors of the priors in `table`."""
    colors, all_blocks = _assign_colors(table), scales["block"].unique()
    blocks = pd.Index(all_blocks[:MAX_PANELS])
    panel_height, bottom_margin, top_margin = len(blocks) * (0.15 + 0.1 * len(colors)), 0.6, 0.45  # in inches
    added_height = bottom_margin + panel_height + top_margin
    height = figure.get_figheight() + added_height
    figure.set_figheight(height)
    engine = figure.get_layout_engine()
    assert isinstance(engine, ConstrainedLayoutEngine)
    engine.set(rect=(0, added_height / height, 1, 1 - added_height / height))
    axes = figure.add_axes((0.25, bottom_margin / height, 0.65, panel_height / height), xscale="log")
    for index, (name, color) in enumerate(colors.items()):
        rows = scales[(scales["prior"] == name) & scales["block"].isin(blocks)]
        positions = blocks.get_indexer(pd.Index(rows["block"])) + (index + 1) / (len(colors) + 1) - 0.5
        axes.hlines(positions, rows["lower"], rows["upper"], color=color, linewidth=2)
        axes.plot(rows["median"], positions, color=color, marker="|", markersize=8, linestyle="")
    axes.set_yticks(range(len(blocks)), [escape_mathtext(_truncate_name(block)) for block in blocks])
    truncation_note = f" (the first {len(blocks)} of {len(all_blocks):,})" * (len(blocks) < len(all_blocks))
    axes.set(ylim=(len(blocks) - 0.5, -0.5), xlabel="block_tau: posterior median and 95% interval")
    axes.set_title(f"Learned scale of each block{truncation_note}")


def _draw_intervals(axes: Axes, rows: pd.DataFrame, positions: Array, color: str, size: float = 1.0) -> None:
    axes.hlines(positions, rows["lower"], rows["upper"], color=color, linewidth=2 * size, zorder=3)
    for name, style in (("classical", _MODE_STYLE), ("mean", _MEAN_STYLE)):
        axes.plot(rows[name], positions, color=color, **style | {"markersize": style["markersize"] * size})


def _assign_colors(table: pd.DataFrame) -> dict[str, str]:
    return dict(zip(table["prior"].unique(), cycle(COLORS)))


def _truncate_name(name: str, max_length: int = 34) -> str:
    """Elide the middle of a long name, because such names usually differ at their ends."""
    return name if len(name) <= max_length else f"{name[: max_length // 2 - 1]}…{name[-max_length // 2 :]}"


def _add_legend(
    figure: Figure, title: str, table: pd.DataFrame, labels: PlotLabels, ols: dict[str, Any]
) -> None:
    """Add the title and legend at the top, where they are visible without scrolling a tall figure."""
    entries = [
        (
            Line2D([], [], color=color, linewidth=3),
            f"{escape_mathtext(_truncate_name(name, 44))} prior ({labels.estimator_names[name]})",
        )
        for name, color in _assign_colors(table).items()
    ]
    entries += [
        (Line2D([], [], color="0.3", marker="o", markersize=4), "posterior mean and 95% interval"),
        (
            Line2D([], [], color="0.3", **_MODE_STYLE),
            "classical estimate: the joint mode, not each curve's peak",
        ),
        *([(Line2D([], [], **ols), labels.least_squares)] if table["ols"].notna().any() else []),
        (Line2D([], [], **_ZERO_LINE_STYLE), "zero"),
    ]
    handles, texts = zip(*entries, strict=True)
    figure.legend(
        handles,
        texts,
        loc="outside upper center",
        ncols=3,
        frameon=False,
        title=title,
        title_fontsize="large",
    )
