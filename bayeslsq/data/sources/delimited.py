"""Delimited text files. Cells are read as strings, so no type is inferred from the first rows."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bayeslsq.data.sources.arrow_columns import convert_arrow_column
from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.data.sources.header import HEADER_SEARCH_ROWS, check_last_row, find_column_positions, is_blank
from bayeslsq.data.sources.missing_markers import MarkersByColumn
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.reader import Reader
from bayeslsq.data.sources.text_layout import infer_layout
from bayeslsq.data.sources.text_stream import CollapsedStream, decode_stream, open_stream
from bayeslsq.errors import BayeslsqError
from bayeslsq.messages import format_option

_BLOCK_BYTES = 1 << 22
_POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


class DelimitedFile(Reader):
    """A reader for the rows of a text file below its header."""

    def __init__(self, path: Path, required_columns: Sequence[str], options: FileOptions) -> None:
        options.check_applicable("a text file", "sep", "decimal", "thousands", "encoding", "na_values")
        self.path, self.options = path, options
        with self._translate_decode_errors(), open_stream(path) as (_, stream):
            lines = list(islice(decode_stream(stream, options.encoding), HEADER_SEARCH_ROWS))
        if is_blank(lines):
            raise BayeslsqError("The file is empty.")
        lines[0] = lines[0].removeprefix("\ufeff")
        self.layout = layout = infer_layout(lines, required_columns, options)
        names = [""] * layout.has_row_names + layout.header.names
        self.header_width = len(names)
        self.column_indices = find_column_positions(names, layout.rows)[layout.has_row_names :]
        self.header = [names[index] for index in self.column_indices]
        widths = Counter(len(row) for row in layout.rows if len(row) > max(self.column_indices, default=0))
        self.width = widths.most_common(1)[0][0] if widths else self.header_width
        self.has_rows = bool(layout.rows) or len(lines) == HEADER_SEARCH_ROWS
        self.first_null_batches: dict[str, int] = {}  # by column, the index of the first batch with a marker

    @contextmanager
    def _translate_decode_errors(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, pa.ArrowInvalid) as error:
            if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
                raise
            raise BayeslsqError(
                t"The file is not {self.options.encoding or 'UTF-8'} text. Name its encoding, such as "
                t"{format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}. "
                t"A binary format is recognized by its extension, such as .parquet, .xlsx, .dta or .sav."
            ) from None

    def count_rows(self, exact_limit: int) -> int:
        """Count lines. Above `exact_limit`, extrapolate from the bytes read so far."""
        line_count = 0
        with open_stream(self.path) as (raw, stream):
            while block := stream.read(_BLOCK_BYTES):
                newline_count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
                line_count += newline_count or block.count(b"\r")
                if line_count > exact_limit:
                    return line_count * raw.size() // raw.tell()
        return line_count

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        """Yield the columns in `names`, one block of the file at a time."""
        column_indices = {
            name: self.column_indices[j] for name, j in find_column_indices(self.header, names, True).items()
        }
        self._check_ambiguous_points(column_indices)
        last_batch = None
        for batch_index, batch in enumerate(self._iter_batches(self.options.missing_markers)):
            for extra in batch.columns[self.header_width :]:
                if len(extra_cells := extra.filter(pc.invert(_is_blank_cell(extra)))):
                    raise BayeslsqError(
                        f"The header has {self.header_width} cell(s), "
                        f"but a row goes on to {extra_cells[0].as_py() or 'a missing value'!r}. "
                        'Name every column, and put "quotes" around cells that hold the separator.'
                    )
            if len(batch := _drop_blank_rows(batch)):
                last_batch, columns = batch, {}
                for name, index in column_indices.items():
                    column = _mask_padded_markers(batch.column(index), self.options.missing_markers)
                    if column.null_count:
                        self.first_null_batches.setdefault(name, batch_index)
                    columns[name] = convert_arrow_column(column)
                yield ColumnChunk(columns, len(batch), notation=self.options.notation)
        if last_batch is not None:
            check_last_row(list(zip(*last_batch[-HEADER_SEARCH_ROWS:].to_pydict().values(), strict=True)))

    def find_missing_markers(self) -> MarkersByColumn:
        """Parse the first batch with a marker again, because Arrow does not keep the text of a null."""
        if not self.first_null_batches:
            return {}
        batch_index, markers = min(self.first_null_batches.values()), self.options.missing_markers
        names = [name for name, index in self.first_null_batches.items() if index == batch_index]
        batch = next(islice(self._iter_batches(()), batch_index, None))
        markers_by_column = {}
        for name, index in find_column_indices(self.header, names, True).items():
            cells = pc.utf8_trim_whitespace(batch.column(self.column_indices[index]))
            markers_by_column[name] = cells.filter(pc.is_in(cells, pa.array(markers))).unique().to_pylist()
        return markers_by_column

    def _iter_batches(self, null_values: Sequence[str]) -> Iterator[Any]:
        if not self.has_rows:
            return
        schema = pa.schema([(str(index), pa.string()) for index in range(self.width)])
        layout, encoding = self.layout, self.options.encoding
        invalid_rows = []

        def handle_invalid_row(row: Any) -> str:
            if is_blank(row.text.replace('"', "").split(self.layout.sep)):
                return "skip"
            invalid_rows.append(row)
            return "error"

        read = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=max(_BLOCK_BYTES, 256 * self.width),
            skip_rows=layout.header_line_count,
            column_names=schema.names,
            encoding="utf8" if layout.is_aligned else encoding or "utf8",
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.layout.sep, newlines_in_values=True, invalid_row_handler=handle_invalid_row
        )
        convert = pyarrow.csv.ConvertOptions(
            column_types=schema,
            null_values=null_values,
            strings_can_be_null=True,
            quoted_strings_can_be_null=self.options.na_values is not None or layout.quotes_numbers,
        )
        try:
            with self._translate_decode_errors(), open_stream(self.path) as (_, stream):
                if layout.is_aligned:
                    stream = io.BufferedReader(CollapsedStream(decode_stream(stream, encoding)))
                yield from pyarrow.csv.open_csv(stream, read, parse, convert)
        except pa.ArrowInvalid:
            if not invalid_rows:
                raise
            row = invalid_rows[0]
            raise BayeslsqError(
                t"Row {row.number:,} has {row.actual_columns} cell(s) "
                t"under {format_option('sep', self.layout.sep)}, "
                t"where the others have {row.expected_columns}: {row.text[:80]!r}. Correct or remove it, "
                t'and put "quotes" around cells that hold the separator.'
            ) from None

    def _check_ambiguous_points(self, column_indices: dict[str, int]) -> None:
        """Reject values such as 1.234 in semicolon-separated files, where "." may group thousands."""
        if self.layout.sep != ";" or self.options.decimal or self.options.thousands:
            return
        dotted_cells = {
            cell.strip()
            for row in self.layout.rows
            for cell in row
            if re.fullmatch(r"\s*[+-]?\d*\.\d+\s*", cell)
        }
        if not all(map(_POINT_OR_THOUSANDS.fullmatch, dotted_cells)):
            return
        for name, index in column_indices.items():
            for cell in (row[index].strip() for row in self.layout.rows if index < len(row)):
                if cell in dotted_cells:
                    raise BayeslsqError(
                        t"{name!r} holds {cell!r}, where the point may mark decimals or thousands. "
                        t"Pass {format_option('decimal', '.')} or {format_option('thousands', '.')}."
                    )


def _mask_padded_markers(column: Any, markers: Sequence[str]) -> Any:
    """Set cells such as ' NA' to null. Arrow matches only cells without padding."""
    if not (markers and (np.frombuffer(column.buffers()[2] or b"", np.uint8) == ord(" ")).any()):
        return column
    is_padded = pc.or_(pc.starts_with(column, " "), pc.ends_with(column, " "))
    if not is_padded.true_count:
        return column
    is_marker = pc.is_in(pc.utf8_trim_whitespace(column), pa.array(markers))
    return pc.if_else(pc.and_(is_padded, is_marker), None, column)


def _is_blank_cell(column: Any) -> Any:
    return pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(False)


def _drop_blank_rows(batch: Any) -> Any:
    is_blank_row = _is_blank_cell(batch.column(0))
    for column in batch.columns[1:]:
        if not is_blank_row.true_count:
            break
        is_blank_row = pc.and_(is_blank_row, _is_blank_cell(column))
    return batch.filter(pc.invert(is_blank_row)) if is_blank_row.true_count else batch
