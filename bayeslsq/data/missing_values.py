"""Report the missing values of a dataset, with their spellings in a file."""

from collections.abc import Callable

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.sources.column_chunk import Table
from bayeslsq.data.sources.files import FileTable
from bayeslsq.data.sources.missing_markers import MissingValueError
from bayeslsq.errors import BayeslsqError, emit_warning


def report_missing_values(load: Callable[[], Dataset], table: Table | None = None) -> Dataset:
    """Return `load()`, and warn if it dropped rows. The warning or error shows the markers in `table`."""
    describe_markers = table.describe_missing_markers if isinstance(table, FileTable) else str
    try:
        dataset = load()
    except MissingValueError as error:
        raise BayeslsqError(t"{error}{describe_markers()}") from None
    if (totals := dataset.reduction.totals).dropped:
        emit_warning(
            t"Dropped {totals.dropped:,} row(s) with missing values; {totals.rows:,} are used."
            t"{describe_markers()}"
        )
    return dataset
