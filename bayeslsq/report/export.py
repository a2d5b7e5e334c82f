"""Export data frames as CSV and JSON records, and figures as PNG."""

import io
import math
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayeslsq.escaping import escape_control_characters
from bayeslsq.progress import show_status

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@show_status("Rendering a plot")
def to_png(figure: "Figure") -> bytes:
    """Render `figure` as PNG, and close it so that pyplot does not show it later."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    pyplot.close(figure)
    figure.set_dpi(130)
    # savefig would lay out all the text twice.
    FigureCanvasAgg(figure).print_png(image := io.BytesIO())  # type: ignore[no-untyped-call]
    return image.getvalue()


def to_csv(frame: pd.DataFrame) -> str:
    """Format `frame` at full precision. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    text = {
        name: frame[name].map(_escape_spreadsheet_formula) for name in frame.select_dtypes(exclude="number")
    }
    return frame.assign(**text).to_csv(index=False, lineterminator="\n")


def _escape_spreadsheet_formula(cell: object) -> str:
    text = escape_control_characters(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """Convert the rows to JSON-compatible dicts, with None for NaN and infinity."""
    return [
        {
            name: None if isinstance(cell, float) and not math.isfinite(cell) else cell
            for name, cell in row.items()
        }
        for row in frame.to_dict("records")
    ]
