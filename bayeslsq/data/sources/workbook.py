"""Spreadsheet workbooks."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.data.sources.header import (
    HEADER_SEARCH_ROWS,
    check_header,
    check_last_row,
    find_column_positions,
    find_header,
    is_blank,
)
from bayeslsq.data.sources.missing_markers import MarkersByColumn
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.reader import Reader
from bayeslsq.errors import BayeslsqError, emit_warning, format_names
from bayeslsq.messages import format_option


class Worksheet(Reader):
    """A reader for `options.sheet`, or the first visible sheet that contains `required_columns`."""

    def __init__(self, path: Path, required_columns: Sequence[str], options: FileOptions) -> None:
        options.check_applicable("a workbook", "sheet", "decimal", "thousands", "na_values")
        self.options = options
        self.markers_by_column: MarkersByColumn = {}
        with CalamineWorkbook.from_path(str(path)) as book:
            names = _list_candidate_sheets(book, options.sheet)
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
            first_rows = {name: _read_rows(sheet, HEADER_SEARCH_ROWS) for name, sheet in sheets.items()}
            headers = {name: find_header(rows, required_columns) for name, rows in first_rows.items() if rows}
            if not headers:
                raise BayeslsqError(f"The sheet(s) {format_names(names)} are empty.")
            selected_name = max(headers, key=lambda name: headers[name].match_count)
            header, rows = headers[selected_name], _read_rows(sheets[selected_name])
            first_row_number = 1 + (sheets[selected_name].start or (0, 0))[0]
        if alternatives := [
            name
            for name in headers
            if name != selected_name and headers[name].match_count == len(required_columns)
        ]:
            emit_warning(
                t"Sheet {selected_name!r} of {path.name!r} is used, "
                t"but {format_names(alternatives)} could be too. "
                t"Choose with {format_option('sheet', selected_name)}."
            )
        indices = [index for index in range(header.row + 1, len(rows)) if not is_blank(rows[index])]
        self.rows = [rows[index] for index in indices]
        self.row_numbers = [first_row_number + index for index in indices]
        check_header(header, self.rows[:HEADER_SEARCH_ROWS], required_columns)
        check_last_row(self.rows[-HEADER_SEARCH_ROWS:])
        self.column_indices = find_column_positions(header.names, self.rows)
        self.header = [header.names[index] for index in self.column_indices]

    def count_rows(self, exact_limit: int) -> int:
        """Return the number of non-blank rows below the header."""
        return len(self.rows)

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        """Yield the columns in `names` as one chunk."""
        columns = {
            name: self._read_column(name, self.column_indices[index])
            for name, index in find_column_indices(self.header, names, True).items()
        }
        yield ColumnChunk(columns, len(self.rows), notation=self.options.notation)

    def _read_column(self, name: str, index: int) -> pd.Series:
        """Return a column with its missing markers masked. Reject any other error cell."""
        cells = [row[index] for row in self.rows]
        text_cells = dict.fromkeys(cell for cell in cells if isinstance(cell, str))
        markers = [cell for cell in text_cells if cell.strip() in self.options.missing_markers]
        for row_number, cell in zip(self.row_numbers, cells, strict=True):
            if type(cell) is _ErrorText and cell not in markers:
                raise BayeslsqError(
                    t"{name!r} holds the error {str(cell)!r} in row {row_number:,} of the sheet. "
                    t"Correct it, or treat it as missing with {format_option('na_values', str(cell))}."
                )
        column = pd.Series(cells, dtype=object)
        if not markers:
            return column
        self.markers_by_column[name] = list(dict.fromkeys(cell.strip() for cell in markers))
        return column.mask(column.isin(markers))

    def find_missing_markers(self) -> MarkersByColumn:
        return self.markers_by_column


class _ErrorText(str):
    """The text of an error cell, such as '#DIV/0!'."""


def _read_rows(sheet: CalamineSheet, row_count: int | None = None) -> list[list[Any]]:
    rows: list[list[Any]] = sheet.to_python(nrows=row_count, preserve_errors=True)
    return [
        [_ErrorText(cell.value) if type(cell) is CellError else cell for cell in row]
        if CellError in map(type, row)
        else row
        for row in rows
    ]


def _list_candidate_sheets(book: CalamineWorkbook, sheet: str | int | None) -> list[str]:
    """Return the selected sheet, or else all visible worksheets. Only its name selects a hidden sheet."""
    names = [
        metadata.name
        for metadata in book.sheets_metadata
        if metadata.visible == SheetVisibleEnum.Visible and metadata.typ == SheetTypeEnum.WorkSheet
    ]
    if sheet is None:
        return names
    if sheet in book.sheet_names:
        return [str(sheet)]
    if str(sheet).isdecimal() and int(sheet) < len(names):
        return [names[int(sheet)]]
    raise BayeslsqError(
        t"{format_option('sheet', sheet)} is not in the workbook. "
        t"Choose from {format_names(book.sheet_names)}."
    )
