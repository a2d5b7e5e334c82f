"""The diagnostic plot: one panel for each assumption."""

import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext
from bayeslsq.types import Array, Indices

_MAX_POINTS, _MAX_BARS = 2000, 12
_DATA_COLOR, _TREND_COLOR, _VIOLATION_COLOR, _REFERENCE_COLOR = COLORS[0], COLORS[1], COLORS[4], "0.35"
_RESIDUAL_LABEL = "standardised residual"
_STANDARDIZED_QUANTILES = {"normal": stats.norm.ppf, "Laplace": stats.laplace(scale=0.5**0.5).ppf}


def plot_checks(title: str, table: pd.DataFrame, plot_data: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Plot the statuses in `table`. `plot_data` holds the keyword arguments of each assumption's panel."""
    figure, axes = create_figure(12, 7.2, nrows=2, ncols=3)
    figure.suptitle(escape_mathtext(title))
    results = table.set_index("assumption")
    for ax, (name, draw_panel) in zip(axes.flat, _PANELS.items(), strict=True):
        status, finding = results.loc[name, ["status", "finding"]]
        title_style: dict[str, Any] = (
            {"color": _VIOLATION_COLOR, "weight": "bold"} if status == "violated" else {}
        )
        ax.set_title(f"{name.capitalize()}: {status}", loc="left", fontsize=11, **title_style)
        if plot_data[name]:
            draw_panel(ax, **plot_data[name])
            bottom, top = ax.get_ylim()
            ax.set_ylim(bottom, top + 0.09 * len(ax.get_legend_handles_labels()[1]) * (top - bottom))
            ax.legend(fontsize=8, framealpha=1, loc="upper right" if name == "collinearity" else "upper left")
        else:
            wrapped_text = "\n".join(map(escape_mathtext, textwrap.wrap(finding, 44)))
            ax.text(
                0.5,
                0.5,
                wrapped_text,
                ha="center",
                va="center",
                color=_REFERENCE_COLOR,
                transform=ax.transAxes,
            )
            ax.set(xticks=[], yticks=[])
    return figure


def _draw_points(ax: Axes, x: Array, y: Array) -> None:
    """Plot all points, or a sample of `_MAX_POINTS` together with the extremes."""
    displayed: Indices | slice = slice(None)
    label = None
    if len(x) > _MAX_POINTS:
        extreme = [np.argpartition(-values, 10)[:10] for values in (x, -x, y, -y)]
        displayed = np.unique(
            np.concatenate([np.random.default_rng(0).choice(len(x), _MAX_POINTS), *extreme])
        )
        label = "a sample of rows, and the extremes"
    ax.scatter(
        x[displayed],
        y[displayed],
        s=10,
        alpha=0.7 if len(x) < 300 else 0.3,
        color=_DATA_COLOR,
        lw=0,
        label=label,
    )


def _draw_binned_means(ax: Axes, x: Array, y: Array, label: str) -> None:
    """Plot the points, and the mean of y in quantile bins of x."""
    _draw_points(ax, x, y)
    edges = np.unique(x)
    if len(edges) > 8:
        edges = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) // 25, 4, 20)), endpoint=False))
    bin_means = pd.DataFrame({"x": x, "y": y}).groupby(np.searchsorted(edges, x, side="right")).mean()
    ax.plot(bin_means["x"], bin_means["y"], "o-", color=_TREND_COLOR, ms=4, lw=2, label="local mean")
    ax.set_xlabel(escape_mathtext(label[:60]))


def _draw_linearity_panel(ax: Axes, x: Array, y: Array, label: str) -> None:
    _draw_binned_means(ax, x, y, label)
    ax.axhline(0, color=_REFERENCE_COLOR, ls="--", lw=1, label="expected if linear")
    ax.set_ylabel(_RESIDUAL_LABEL)


def _draw_variance_panel(ax: Axes, x: Array, y: Array, label: str) -> None:
    _draw_binned_means(ax, x, y, label)
    ax.axhline(y.mean(), color=_REFERENCE_COLOR, ls="--", lw=1, label="expected if constant")
    ax.set_ylabel(f"absolute {_RESIDUAL_LABEL}")


def _draw_collinearity_panel(ax: Axes, labels: list[str], y: Array, limit: float) -> None:
    displayed = y[:_MAX_BARS]
    ax.barh(range(len(displayed)), displayed - 1, left=1, color=_DATA_COLOR, height=0.6)
    ax.set_yticks(
        range(len(displayed)),
        [escape_mathtext(name[:21] + "…" * (len(name) > 21)) for name in labels[:_MAX_BARS]],
    )
    ax.axvline(limit, color=_REFERENCE_COLOR, ls="--", lw=1, label=f"limit of {limit:g}")
    truncation_note = f"\n(the largest {_MAX_BARS} of {len(y):,})" * (len(y) > _MAX_BARS)
    ax.set(xscale="log", xlim=(1, 2 * max(limit, y[0])), xlabel=f"variance inflation factor{truncation_note}")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.invert_yaxis()


def _draw_independence_panel(ax: Axes, x: list[int | str], y: Array, limit: Array) -> None:
    positions = np.arange(len(x))
    ax.bar(positions, 2 * limit, bottom=-limit, width=1, color="0.88", label="not significant")
    ax.bar(positions, y, width=0.4, color=_DATA_COLOR)
    ax.axhline(0, color=_REFERENCE_COLOR, lw=1)
    ax.set_xticks(positions, map(str, x))
    y_limit = 1.3 * max(limit.max(), np.abs(y).max(), 0.1)
    ax.set(xlabel="lag, in rows", ylabel="correlation of residuals", ylim=(-y_limit, y_limit))


def _draw_normality_panel(ax: Axes, y: Array, distribution: str = "normal") -> None:
    expected = _STANDARDIZED_QUANTILES[distribution]((np.arange(len(y)) + 0.5) / len(y))
    # Subsample uniformly in the expected quantile, which retains every point in the tails.
    displayed = np.unique(np.searchsorted(expected, np.linspace(expected[0], expected[-1], _MAX_POINTS)))
    ax.scatter(expected[displayed], np.sort(y)[displayed], s=10, color=_DATA_COLOR, lw=0)
    ax.axline((0, 0), slope=1, color=_REFERENCE_COLOR, ls="--", lw=1, label=f"expected if {distribution}")
    ax.set(xlabel=f"{distribution} quantile", ylabel=_RESIDUAL_LABEL)


def _draw_outlier_panel(ax: Axes, x: Array, y: Array, outlier_indices: Indices, labels: list[object]) -> None:
    _draw_points(ax, x, y)
    ax.axhline(0, color=_REFERENCE_COLOR, lw=1)
    ax.axvline(x.mean(), color=_REFERENCE_COLOR, ls="--", lw=1, label="average leverage")
    if len(outlier_indices):
        displayed = outlier_indices[:_MAX_POINTS]
        ax.scatter(
            x[displayed],
            y[displayed],
            s=30,
            color=_VIOLATION_COLOR,
            marker="D",
            lw=0,
            label="outlier, with its row label",
        )
    label_groups: dict[int, list[str]] = {}  # points whose labels would overlap have one joint label
    for row, label in zip(outlier_indices, labels, strict=False):
        overlapping = (
            i
            for i in label_groups
            if abs(x[i] - x[row]) < 0.2 * x.max() and abs(y[i] - y[row]) < 0.05 * np.ptp(y)
        )
        label_groups.setdefault(next(overlapping, row), []).append(escape_mathtext(str(label)[:20]))
    for row, names in label_groups.items():
        ax.annotate(", ".join(names), (x[row], y[row]), (4, 3), textcoords="offset points", fontsize=8)
    ax.margins(0.1)
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel="leverage", ylabel=_RESIDUAL_LABEL, xlim=(0, None))


_PANELS: dict[str, Callable[..., None]] = {
    "linearity": _draw_linearity_panel,
    "collinearity": _draw_collinearity_panel,
    "constant variance": _draw_variance_panel,
    "independence": _draw_independence_panel,
    "normality": _draw_normality_panel,
    "influential outliers": _draw_outlier_panel,
}
