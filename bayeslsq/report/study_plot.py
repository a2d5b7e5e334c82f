"""A sampling study: each estimator's bias, variance, mean squared error and coverage."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext

_MARKERS = "osD^vP"


def plot_study(
    title: str, table: pd.DataFrame, summary: pd.DataFrame, terms: Sequence[str], ci_prob: float
) -> Figure:
    """Plot each statistic relative to the first estimator's error for that term, as terms differ in units."""
    names, term_count = list(summary.index), table["term"].nunique()
    by_name = {
        name: pd.concat([summary.loc[[name]], part.set_index("term").loc[list(terms)]])
        for name, part in table.groupby("estimator")
    }
    baseline_mse = by_name[names[0]]["mse"].replace(0, np.nan).to_numpy()
    baseline_name = escape_mathtext(names[0])
    panels = {
        "bias": ("Bias", f"relative to {baseline_name}'s\nroot mean squared error", np.sqrt(baseline_mse), 0),
        "variance": ("Variance", f"relative to {baseline_name}'s\nmean squared error", baseline_mse, 1),
        "mse": ("Mean squared error", f"relative to {baseline_name}'s", baseline_mse, 1),
        "coverage": (
            f"Coverage of {100 * ci_prob:g}% intervals",
            "fraction that contain the true value",
            1,
            ci_prob,
        ),
    }
    positions = np.append(-0.3, np.arange(1, len(terms) + 1))
    figure_height = 2.3 + len(positions) * (0.16 + 0.08 * len(names))
    figure, axes = create_figure(12, figure_height, ncols=len(panels), sharey=True)
    for ax, (column, (heading, label, divisor, reference)) in zip(axes, panels.items(), strict=True):
        ax.axvline(reference, color="0.35", ls="--", lw=1)
        for position in positions[::2]:
            ax.axhspan(position - 0.5, position + 0.5, color="0.94", zorder=0)
        for j, name in enumerate(names):
            statistics = by_name[name]
            ax.errorbar(
                statistics[column] / divisor,
                positions + 0.7 * ((j + 0.5) / len(names) - 0.5),
                xerr=2 * statistics[f"{column}_se"] / divisor,
                fmt=_MARKERS[j % len(_MARKERS)],
                ms=4.5,
                color=COLORS[j % len(COLORS)],
            )
        ax.set_title(heading, fontsize=11)
        ax.set_xlabel(label)
        ax.locator_params(axis="x", nbins=4)
        if column in ("variance", "mse"):
            ax.set_xlim(left=0)
    axes[-1].xaxis.set_major_formatter(PercentFormatter(1))
    axes[0].set_yticks(positions, ["all slopes", *(escape_mathtext(term[:30]) for term in terms)])
    axes[0].get_yticklabels()[0].set_fontweight("bold")
    axes[0].set_ylim(positions[-1] + 0.5, positions[0] - 0.5)
    labels = [
        escape_mathtext(name) + " (no intervals)" * bool(summary["coverage"].isna()[name]) for name in names
    ]
    legend_title = "Error bars are ± 2 Monte Carlo standard errors."
    legend_title += f" {len(terms)} of {term_count:,} terms are shown." * (len(terms) < term_count)
    figure.legend(
        axes[0].containers,
        labels,
        loc="outside lower center",
        ncols=min(len(names), 4),
        title=legend_title,
        frameon=False,
    )
    figure.suptitle(escape_mathtext(title))
    return figure
