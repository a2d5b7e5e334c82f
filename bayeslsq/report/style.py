"""The color palette, figure creation and text escaping that all plots use."""

from typing import Any

from matplotlib import pyplot
from matplotlib.figure import Figure

from bayeslsq.escaping import escape_control_characters

# Okabe and Ito's palette, whose colors are distinct under the common color vision deficiencies.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#F0E442"]


def escape_mathtext(text: object) -> str:
    """Escape `text` so that matplotlib draws it literally, and does not parse `$x$` as mathtext."""
    return escape_control_characters(str(text)).replace("$", r"\$")


def create_figure(width: float, height: float, **subplots: Any) -> tuple[Figure, Any]:
    """Create a figure of `width` x `height` inches. Return it and its axes, as `pyplot.subplots` does."""
    figure, axes = pyplot.subplots(figsize=(width, height), layout="constrained", **subplots)
    if "inline" in pyplot.get_backend():
        # A notebook displays both the open figures and the cell's value, so it would show this one twice.
        pyplot.close(figure)
    return figure, axes
