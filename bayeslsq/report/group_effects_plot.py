"""Plot each level's effect beside the estimate from its own rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext
from bayeslsq.types import Array

MAX_LISTED_LEVELS = 40
_MAX_POINTS, _MAX_LABEL_LENGTH, _PANELS_PER_ROW = 5_000, 24, 3
_MAX_RANGE_RATIO = 2


@dataclass(frozen=True)
class EffectPanel:
    """The effects of one column for the `levels` of a grouping.

    `separate` is NaN where it is undetermined.
    """

    title: str
    levels: Sequence[str]
    row_counts: Array  # of each level, with rows weighted by their precision and the column's square
    separate: Array
    pooled: Array
    lower: Array
    upper: Array


def plot_group_effects(title: str, panels: Sequence[EffectPanel]) -> Figure:
    """Draw a panel with one line per level, or a scatter plot if there are more than `MAX_LISTED_LEVELS`."""
    column_count = min(len(panels), _PANELS_PER_ROW)
    row_count = -(-len(panels) // column_count)
    line_count = max(len(p.levels) if len(p.levels) <= MAX_LISTED_LEVELS else 16 for p in panels)
    figure, axes = create_figure(
        max(4.4 * column_count, 7),
        1 + row_count * (1.2 + 0.19 * line_count),
        nrows=row_count,
        ncols=column_count,
        squeeze=False,
    )
    for axis, panel in zip(axes.flat, panels, strict=False):
        (_draw_levels if len(panel.levels) <= MAX_LISTED_LEVELS else _draw_scatter)(axis, panel)
        axis.set_title(escape_mathtext(panel.title), fontsize=10)
    for axis in axes.flat[len(panels) :]:
        axis.remove()
    handles = {
        label: handle
        for axis in axes.flat[: len(panels)]
        for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(escape_mathtext(title), fontsize=11, wrap=True)
    return figure


def _draw_levels(axis: Any, panel: EffectPanel) -> None:
    order, positions = np.argsort(panel.pooled), np.arange(len(panel.levels))
    separate, pooled = panel.separate[order], panel.pooled[order]
    axis.axvline(0, color="0.6", lw=0.8)
    axis.hlines(
        positions,
        panel.lower[order],
        panel.upper[order],
        color=COLORS[0],
        lw=5,
        alpha=0.25,
        label="95% interval",
    )
    axis.hlines(positions, separate, pooled, color=COLORS[4], lw=1)
    axis.plot(separate, positions, "o", color=COLORS[4], mfc="white", ms=5, label="separate estimate")
    axis.plot(pooled, positions, "o", color=COLORS[0], ms=5, label="group effect")
    labels = [panel.levels[index] for index in order]
    labels = [
        text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…" for text in labels
    ]
    axis.set_yticks(positions, list(map(escape_mathtext, labels)), fontsize=8)
    axis.set(xlabel="difference from the population", ylim=(-0.7, len(order) - 0.3))


def _draw_scatter(axis: Any, panel: EffectPanel) -> None:
    indices = np.flatnonzero(np.isfinite(panel.separate))
    shown = np.random.default_rng(0).permutation(indices)[:_MAX_POINTS]
    axis.axhline(0, color="0.6", lw=0.8)
    axis.axline((0, 0), slope=1, color="k", ls=":", lw=1, label="no shrinkage")
    count_note = f" ({len(shown):,} of {len(panel.levels):,} levels)" * (len(shown) < len(panel.levels))
    axis.set(xlabel=f"separate estimate{count_note}", ylabel="group effect")
    if len(shown):
        counts = panel.row_counts[shown]
        norm = LogNorm(counts.min(), max(counts.max(), 2 * counts.min()))
        separate, pooled = panel.separate[shown], panel.pooled[shown]
        # A level with few rows can have a separate estimate that would compress all the others.
        limit = _MAX_RANGE_RATIO * max(np.quantile(np.abs(separate), 0.9), np.abs(pooled).max())
        is_inside = np.abs(separate) <= limit
        points = axis.scatter(
            separate[is_inside], pooled[is_inside], c=counts[is_inside], s=12, norm=norm, lw=0
        )
        for marker, edge in (("<", -limit), (">", limit)):
            if (is_beyond := ~is_inside & (separate * edge > 0)).any():
                edges = np.full(is_beyond.sum(), edge)
                axis.plot(
                    edges, pooled[is_beyond], marker, color="0.3", mfc="none", ms=5, label="beyond the axis"
                )
        axis.figure.colorbar(points, ax=axis, label="effective rows of the level")
