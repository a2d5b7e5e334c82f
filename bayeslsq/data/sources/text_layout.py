"""Infer the separator, the header and any row names of a text file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bayeslsq.data.sources.cell_text import is_number_like
from bayeslsq.data.sources.header import Header, check_header, find_header, is_blank
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.text_stream import collapse_whitespace
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_option

SEPARATORS = ",;\t|"
_TIME_PATTERN = re.compile(r"\d\d?:\d\d")


@dataclass(frozen=True)
class TextLayout:
    """The first lines of a file, parsed with one separator."""

    sep: str
    is_aligned: bool  # fields are separated by runs of spaces and tabs
    header: Header
    header_line_count: int  # the lines up to and including the header
    rows: list[list[str]]  # the non-blank rows below the header
    first_line: str  # the text of rows[0]
    has_row_names: bool = False  # each row starts with a field that the header omits

    @property
    def rank(self) -> tuple[int, bool]:
        """The count of required columns in the header, and whether all rows have one sufficient width."""
        widths = set(map(len, self.rows))
        return self.header.match_count, len(widths) == 1 and widths.pop() >= len(self.header.names)

    @property
    def quotes_numbers(self) -> bool:
        """Whether every field is quoted, numbers included, so that quotes do not indicate text."""
        unquoted_text = re.sub(r'"[^"]*"', "", self.first_line).replace(self.sep, "")
        return bool(self.rows) and not unquoted_text.strip() and any(map(is_number_like, self.rows[0]))


def infer_layout(lines: list[str], required_columns: Sequence[str], options: FileOptions) -> TextLayout:
    """Return the layout under which a row of `lines` contains the most `required_columns`."""
    separators, text = options.sep or SEPARATORS, "".join(lines)
    # Every separator that does not occur gives the same single column, which cannot hold two names.
    single_column_sep = next((sep for sep in separators if sep not in text), None)
    candidates = [
        sep for sep in separators if sep in text or (sep == single_column_sep and len(required_columns) < 2)
    ]
    layout = max(
        (_parse_layout(lines, sep, required_columns) for sep in candidates or separators[0]),
        key=lambda candidate: candidate.header.score,
    )
    best_rank = (len(required_columns), True)
    if options.sep == " " or (options.sep is None and layout.rank < best_rank):
        aligned = _parse_layout(list(map(collapse_whitespace, lines)), " ", required_columns, is_aligned=True)
        single_spaced = _parse_layout(lines, " ", required_columns)
        spaced = single_spaced if aligned.rank < single_spaced.rank == best_rank else aligned
        is_unsplit = len(layout.header.names) <= 1 and layout.header.match_count < len(required_columns)
        if options.sep or spaced.rank > layout.rank or (spaced.rank == layout.rank and is_unsplit):
            layout = spaced
    header = layout.header
    check_header(header, layout.rows, required_columns)
    if len(header.names) == 1 and header.match_count < len(required_columns):
        raise BayeslsqError(
            t"The header is read as one column, {header.names[0][:80]!r}. Name the separator, as in "
            t"{format_option('sep', ':')}, or the encoding, as in {format_option('encoding', 'utf-16')}."
        )
    return replace(layout, has_row_names=_has_row_names(layout, required_columns, options))


def _parse_layout(
    lines: list[str], sep: str, required_columns: Sequence[str], is_aligned: bool = False
) -> TextLayout:
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ")
    rows, end_lines = [], [0]
    try:
        for row in reader:
            rows.append(row)
            end_lines.append(reader.line_num)
    except csv.Error:
        pass  # with the wrong separator, a wide row exceeds csv.field_size_limit()
    header_candidates = rows
    if is_aligned and any(rows):  # the words of a title are not fields
        [(width, _)] = Counter(len(row) for row in reversed(rows) if row).most_common(1)
        header_candidates = [row if width - len(row) in (0, 1) else [] for row in rows]
    header = find_header(header_candidates, required_columns)
    indices = [index for index in range(header.row + 1, len(rows)) if not is_blank(rows[index])]
    first_line = "".join(lines[end_lines[indices[0]] : end_lines[indices[0] + 1]]) if indices else ""
    header_line_count = end_lines[header.row + 1] if rows else 0
    return TextLayout(sep, is_aligned, header, header_line_count, [rows[i] for i in indices], first_line)


def _has_row_names(layout: TextLayout, required_columns: Sequence[str], options: FileOptions) -> bool:
    """Return whether rows have one more field than the header because of row names, as R writes them.

    The other causes of an extra field are a trailing separator and an unquoted separator within a value.
    """
    names, rows = layout.header.names, layout.rows
    if not (rows and all(names[:1] + names[-1:]) and all(len(row) == len(names) + 1 for row in rows)):
        return False
    first_cells = [row[0].strip() for row in rows]
    if len(set(first_cells)) < len(rows) or not all(first_cells):
        return False
    is_quoted = layout.first_line.startswith('"') and not layout.quotes_numbers
    is_integer = all(map(str.isdecimal, first_cells))
    is_text = not any(map(is_number_like, first_cells))
    has_split_timestamp = layout.is_aligned and any(map(_TIME_PATTERN.match, rows[0][2:]))
    if not is_quoted and (has_split_timestamp or not (is_integer or is_text)):
        return False
    if not is_blank(row[-1] for row in rows):
        return layout.sep != "," or is_quoted
    # The last field is empty: either the last column is, or each row ends with a separator.
    if is_quoted and is_integer:
        return True
    matches = [find_header([[name]], required_columns).match_count for name in (names[0], names[-1])]
    if matches[-1] or not (is_integer or is_text):
        return False
    is_counter = is_integer and first_cells in (
        [str(start + index) for index in range(len(rows))] for start in (0, 1)
    )
    starts_with_response = (
        not options.inherited and find_header([names[:1]], required_columns[:1]).match_count
    )
    if starts_with_response and (is_counter or is_text):
        return True
    if layout.sep not in "\t ":
        return False
    raise BayeslsqError(
        f"Each row has one more cell than the header, and the last is empty, so {first_cells[0]!r} is "
        f"either a row name or a value of {names[0]!r}. Add a name at the start of the header for row "
        "names, or else at its end."
    )
