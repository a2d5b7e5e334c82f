"""Header detection: the header is the row that contains the formula's column names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from bayeslsq.data.sources.cell_text import format_label, is_number_like
from bayeslsq.data.sources.column_chunk import normalize_column_name
from bayeslsq.data.sources.missing_markers import NUMERIC_NA_VALUES
from bayeslsq.errors import BayeslsqError, format_names

HEADER_SEARCH_ROWS = 200
_TOTAL_LABEL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """A candidate header among the first rows of a file or sheet."""

    row: int
    names: list[str]
    match_count: int  # the number of required columns in the row
    name_count: int

    @property
    def score(self) -> tuple[int, int]:
        """The ranking key. `name_count` ranks the header above a title that equals a column name."""
        return self.match_count, self.name_count


def find_header(rows: Sequence[Sequence[object]], required_columns: Iterable[str]) -> Header:
    """Return the first row that contains the most `required_columns`."""
    keys = {normalize_column_name(name, True) for name in required_columns}
    best = Header(0, [], 0, 0)
    width = max((sum(map(_has_content, row)) for row in rows[:HEADER_SEARCH_ROWS]), default=0)
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        names = [format_label(cell) for cell in row]
        match_count = len(keys & {normalize_column_name(name, True) for name in names})
        name_count = sum(bool(name) and (match_count > 0 or not is_number_like(name)) for name in names)
        best = max(best, Header(index, names, match_count, name_count), key=lambda header: header.score)
        if best.match_count == len(keys) and 2 * best.name_count > width:
            break  # too wide to be a title, so all later rows are data
    return best


def check_header(header: Header, body: Sequence[Sequence[object]], required_columns: Sequence[str]) -> None:
    """Reject a `header` that lacks required columns and has no text above any number, so is data."""
    has_only_text = header.name_count > 0 and not any(map(is_number_like, header.names))
    if has_only_text or header.match_count == len(required_columns):
        return
    for row in body:
        for name, cell in zip(header.names, row, strict=False):
            is_text = not (is_number_like(name) or name.lower() in NUMERIC_NA_VALUES)
            if is_text and is_number_like(format_label(cell)):
                return
    raise BayeslsqError(
        f"There is no header: none of the first {HEADER_SEARCH_ROWS} rows names "
        f"{format_names(required_columns)}. Add a first row of column names."
    )


def _has_content(cell: object) -> bool:
    return bool(str(cell).strip())


def is_blank(row: Iterable[object]) -> bool:
    """Return whether `row` contains only whitespace."""
    return not any(map(_has_content, row))


def check_last_row(rows: Sequence[Sequence[object]]) -> None:
    """Reject a totals row at the end of `rows`. A label that also occurs earlier is a category."""
    for index, cell in enumerate(rows[-1] if rows else ()):
        if _TOTAL_LABEL.fullmatch(str(cell).strip()) and all(row[index] != cell for row in rows[:-1]):
            raise BayeslsqError(
                f"The last row is labelled {cell!r}, so it seems to sum up the others. "
                "Remove it, or move it up if it is an observation."
            )


def find_column_positions(names: list[str], body: Sequence[Sequence[object]]) -> list[int]:
    """Return the indices of the columns that have a name or any content."""
    return [j for j, name in enumerate(names) if name or not is_blank(row[j] for row in body if j < len(row))]
