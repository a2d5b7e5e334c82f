"""Plot the cross-validation error against the penalty."""

import pandas as pd
from matplotlib.figure import Figure

from bayeslsq.report.style import COLORS, create_figure, escape_mathtext


def plot_cross_validation(title: str, scores: pd.DataFrame, selected_alpha: float) -> Figure:
    """Draw `mean` ± `se` of `scores` against `alpha`, and mark the minimum and `selected_alpha`."""
    figure, axes = create_figure(7.5, 4.5)
    alpha, mean, se = scores["alpha"], scores["mean"], scores["se"]
    axes.plot(alpha, mean, color=COLORS[0], lw=2, label="mean over folds")
    axes.fill_between(
        alpha, mean - se, mean + se, color=COLORS[0], alpha=0.18, lw=0, label="± 1 standard error"
    )
    best = mean.idxmin()
    axes.plot(alpha[best], mean[best], "o", color=COLORS[0], label=f"minimum: alpha = {alpha[best]:.3g}")
    axes.axvline(selected_alpha, color="k", ls=":", label=f"selected: alpha = {selected_alpha:.3g}")
    axes.set(xscale="log", xlabel="alpha", ylabel="held-out mean squared error")
    if mean.max() > 10 * mean.min() > 0:
        axes.set_yscale("log")
    axes.set_title(escape_mathtext(title), fontsize=11, wrap=True)
    axes.legend(frameon=False)
    return figure
