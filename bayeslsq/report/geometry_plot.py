"""The geometry plot: likelihood and prior contours in the plane of two slopes."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext
from bayeslsq.types import Array

_MAX_DRAWS = 1500


class Surface(NamedTuple):
    """A negative log density, on the grid and at the mode."""

    values: Array
    at_mode: float


def plot_contours(
    title: str,
    terms: Sequence[str],
    grid: tuple[Array, Array],
    likelihood: Surface,
    prior: Surface,
    draws: Array,
    mode: tuple[str, Array],
    unpenalized: tuple[str, Array] | None,
    notes: Sequence[str],
    bounds: Array,
) -> Figure:
    """Plot the contours, draws and estimates. `mode` and `unpenalized` are (label, point) pairs.

    `bounds` has a row of lower and a row of upper bounds on the two slopes.
    """
    mean = draws.mean(axis=0)
    zero_notes = [
        f"The mode of {term} is exactly {value:g}, at a {'bound' if value in limits else 'corner'} of the "
        f"prior. Its posterior mean averages over all the draws, and is {average:.3g}."
        for term, value, average, limits in zip(terms, mode[1], mean, bounds.T, strict=True)
        if value in limits or (value == 0 and prior.values.any())
    ]
    lines = [escape_mathtext(line) for note in (*zero_notes, *notes) for line in textwrap.wrap(note, 135)]
    figure, ax = create_figure(9.5, 6 + 0.17 * len(lines))
    ax.axhline(0, color="0.75", lw=0.8, zorder=0)
    ax.axvline(0, color="0.75", lw=0.8, zorder=0)
    _shade_excluded_regions(ax, grid, bounds)
    displayed_draws = draws[:: -(-len(draws) // _MAX_DRAWS)]
    ax.scatter(*displayed_draws.T, s=7, color="0.45", alpha=0.3, lw=0, label="posterior draws")
    _draw_contours(ax, grid, likelihood, likelihood.values.min() + np.arange(1, 5) ** 2 / 2, "likelihood", 0)
    base_level = prior.at_mode or float(np.median(prior.values)) / 2
    _draw_contours(
        ax,
        grid,
        prior,
        base_level * np.array([0.25, 0.55, 1.6] if prior.at_mode else [0.3, 1, 2]),
        "prior",
        1,
    )
    points = [
        (unpenalized, "D", "k", 10),
        (("posterior mean", mean), "s", COLORS[2], 8),
        (mode, "*", COLORS[4], 15),
    ]
    for point, marker, color, marker_size in points:
        if point is not None:
            name, (a, b) = point
            label = f"{name}\n({a:.3g}, {b:.3g})"
            ax.plot(a, b, marker, color=color, ms=marker_size, mec="white", mew=0.7, label=label, zorder=4)
    ax.set(xlim=grid[0][[0, -1]], ylim=grid[1][[0, -1]], title=escape_mathtext(title))
    ax.set(
        xlabel=f"slope of {escape_mathtext(terms[0][:60])}",
        ylabel=f"slope of {escape_mathtext(terms[1][:60])}",
    )
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=9, frameon=False, labelspacing=0.9)
    figure.supxlabel("\n".join(lines), fontsize=9, x=0.02, ha="left")
    return figure


def _shade_excluded_regions(ax: Axes, grid: tuple[Array, Array], bounds: Array) -> None:
    label = "outside the bounds"
    for axis, (line, (lower, upper)) in enumerate(zip(grid, bounds.T, strict=True)):
        add_span = ax.axhspan if axis else ax.axvspan
        for start, stop in ((line[0], lower), (upper, line[-1])):
            if start < stop:
                add_span(start, stop, color="0.9", lw=0, zorder=-1, label=label)
                label = ""


def _draw_contours(
    ax: Axes, grid: tuple[Array, Array], surface: Surface, levels: Array, name: str, color_index: int
) -> None:
    """Draw thin contours at `levels`, and a bold one through the mode unless it is the surface's minimum."""
    low, high = surface.values.min(), surface.values.max()
    for line_levels, width, label in (
        (levels, 0.8, "contours"),
        ([surface.at_mode], 2.2, "contour through the mode"),
    ):
        visible_levels = [level for level in line_levels if low + 1e-9 * (high - low) < level < high]
        if visible_levels:
            ax.contour(*grid, surface.values, visible_levels, colors=COLORS[color_index], linewidths=width)
            ax.plot([], [], color=COLORS[color_index], lw=width, label=f"{name} {label}")
