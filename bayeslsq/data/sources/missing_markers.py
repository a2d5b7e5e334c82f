"""The spellings of a missing value in files that have no types."""

from bayeslsq.errors import BayeslsqError

# Missing in every column, unless quoted. Case matters: "Na" and "None" are common category labels.
DEFAULT_NA_VALUES = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "?")
# Missing in a numeric column, in any case and with or without quotes.
NUMERIC_NA_VALUES = frozenset({"", "none", *map(str.lower, DEFAULT_NA_VALUES)})

type MarkersByColumn = dict[str, list[str]]


class MissingValueError(BayeslsqError):
    """A used column has a missing value, and `missing="raise"`."""
