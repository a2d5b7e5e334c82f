"""The prior path: coefficients against the penalty `alpha`."""

import textwrap
from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext

_POSTERIOR_COLOR, _MODE_COLOR = COLORS[0], COLORS[4]


def plot_path(
    title: str,
    table: pd.DataFrame,
    terms: Sequence[str],
    axis_label: str,
    reference_alphas: Mapping[str, float],
    unpenalized: pd.Series | None,
    notes: Sequence[str],
    ci_prob: float,
) -> Figure:
    """Plot the path. Each panel has an independent y axis, because slopes differ in units."""
    column_count = len(terms) if len(terms) <= 3 else 2 if len(terms) == 4 else 3 if len(terms) <= 9 else 4
    row_count, width = -(-len(terms) // column_count), max(8.5, 3.1 * column_count)
    lines = [escape_mathtext(line) for note in notes for line in textwrap.wrap(note, int(14 * width))]
    figure_height = 1.5 + max(3.2, 2.2 * row_count) + 0.17 * len(lines)
    figure, axes = create_figure(
        width, figure_height, nrows=row_count, ncols=column_count, sharex=True, squeeze=False
    )
    for index, (ax, term) in enumerate(zip(axes.flat, terms, strict=False)):
        path = table[table["term"] == term]
        alpha, band = path["alpha"], f"{100 * ci_prob:g}% credible band"
        ax.axhline(0, color="0.6", lw=0.8)
        ax.plot(alpha, path["mean"], color=_POSTERIOR_COLOR, lw=2.5, label="posterior mean")
        ax.fill_between(
            alpha, path["lower"], path["upper"], color=_POSTERIOR_COLOR, alpha=0.18, lw=0, label=band
        )
        ax.plot(alpha, path["mode"], color=_MODE_COLOR, lw=1.6, ls=(0, (4, 1.5)), label="posterior mode")
        if unpenalized is not None:
            # Drawn on the left spine, because a log axis cannot show alpha = 0.
            label, transform = f"{unpenalized.name} (alpha = 0)", ax.get_yaxis_transform()
            ax.plot(
                0, unpenalized[term], "kD", ms=6, label=label, transform=transform, clip_on=False, zorder=3
            )
        _draw_alpha_axis(ax, reference_alphas)
        ax.set_title(escape_mathtext(term[:40]), fontsize=10)
        ax.tick_params(labelbottom=index + column_count >= len(terms))
    for ax in axes.flat[len(terms) :]:
        ax.remove()
    figure.suptitle(escape_mathtext(title))
    figure.supylabel("coefficient, in the data's own units", fontsize=10)
    figure.supxlabel("\n".join([_format_axis_label(axis_label), *lines]), fontsize=9.5)
    figure.legend(
        *axes.flat[0].get_legend_handles_labels(), loc="outside right upper", fontsize=9, frameon=False
    )
    figure.set_figwidth(width + 2.3)
    return figure


def plot_all_slopes(
    title: str,
    paths: Mapping[str, pd.DataFrame],
    ranked_slopes: Sequence[str],
    axis_label: str,
    reference_alphas: Mapping[str, float],
) -> Figure:
    """Plot one panel for each of `paths`, a frame of alphas by slopes. The first slopes are labelled."""
    figure, axes = create_figure(11.5, 4.4, ncols=len(paths), sharex=True, sharey=True)
    styles = [(color, line_style) for line_style in ("-", "--") for color in COLORS[:6]]
    labelled_slopes = list(ranked_slopes[: len(styles)])
    for ax, (name, path) in zip(axes, paths.items(), strict=True):
        ax.axhline(0, color="0.6", lw=0.8)
        if not (other_paths := path.drop(columns=labelled_slopes)).empty:
            ax.plot(other_paths, color="0.8", lw=0.6)[0].set_label(f"{other_paths.shape[1]:,} other slope(s)")
        for slope, (color, line_style) in zip(labelled_slopes, styles, strict=False):
            # The space keeps a name that starts with "_" in the legend.
            ax.plot(path[slope], color=color, ls=line_style, label=f" {escape_mathtext(slope[:40])}")
        _draw_alpha_axis(ax, reference_alphas)
        ax.set_title(f"posterior {name}", fontsize=10)
    axes[0].set_ylabel("slope per standard deviation of its column")
    figure.suptitle(escape_mathtext(title))
    figure.supxlabel(_format_axis_label(axis_label), fontsize=9.5)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", fontsize=9, frameon=False)
    return figure


def _format_axis_label(axis_label: str) -> str:
    return f"← weaker prior      {axis_label}      stronger prior →"


def _draw_alpha_axis(ax: Axes, reference_alphas: Mapping[str, float]) -> None:
    for name, value in reference_alphas.items():
        line_style = ":" if name == "cross-validated" else "-."
        ax.axvline(value, color="0.2", ls=line_style, lw=1.2, label=f"{name}: alpha = {value:.3g}")
    ax.set_xscale("log")
    ax.margins(x=0)
