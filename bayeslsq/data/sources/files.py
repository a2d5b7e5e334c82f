"""A path or glob as one table, in any supported file format."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.sources.arrow_files import FeatherFile, ParquetFile
from bayeslsq.data.sources.cell_text import try_parse_floats
from bayeslsq.data.sources.column_chunk import (
    ColumnChunk,
    Notation,
    find_column_indices,
    normalize_column_name,
)
from bayeslsq.data.sources.delimited import DelimitedFile
from bayeslsq.data.sources.json_lines import JsonLinesFile
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.paths import (
    PARQUET_SUFFIXES,
    list_input_files,
    parse_partition_columns,
    translate_read_errors,
)
from bayeslsq.data.sources.reader import Reader
from bayeslsq.data.sources.statistical_files import READ_FUNCTION_NAMES, StatisticalFile
from bayeslsq.data.sources.text_stream import COMPRESSION_SUFFIXES
from bayeslsq.data.sources.workbook import Worksheet
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import Message, format_option, to_message
from bayeslsq.progress import show_status
from bayeslsq.types import Array

type _OpenReader = Callable[[Path, Sequence[str], FileOptions], Reader]

_FORMATS: dict[str, _OpenReader] = {
    **dict.fromkeys(PARQUET_SUFFIXES, ParquetFile),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), FeatherFile),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLinesFile),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), Worksheet),
    **dict.fromkeys(READ_FUNCTION_NAMES, StatisticalFile),
}


def _select_format(path: Path) -> _OpenReader:
    is_compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    open_reader = _FORMATS.get((Path(path.stem) if is_compressed else path).suffix.lower(), DelimitedFile)
    if is_compressed and open_reader not in (DelimitedFile, JsonLinesFile):
        if open_reader is ParquetFile:  # by convention, the suffix names Parquet's internal codec
            return open_reader
        raise BayeslsqError(f"Cannot read {path.name!r}: only text formats may be compressed. Unpack it.")
    return open_reader


def _get_file_version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _get_key(name: str) -> str:
    return normalize_column_name(name, ignore_case=True)


@dataclass(frozen=True)
class _File:
    """One file of a table."""

    path: Path
    name: str  # the path relative to the directory that holds all the files
    version: tuple[int, int]
    reader: Reader
    partition_values: Mapping[str, pd.Series]  # one value for each column that a directory name defines

    @property
    def header(self) -> list[str]:
        return [*self.reader.header, *self.partition_values]

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        if _get_file_version(self.path) != self.version:
            raise BayeslsqError("The file has changed since it was first read. Fit the model again.")
        values = {_get_key(key): value for key, value in self.partition_values.items()}
        constants = {name: values[_get_key(name)] for name in names if _get_key(name) in values}
        for chunk in self.reader.iter_chunks([name for name in names if name not in constants]):
            columns = dict(chunk.columns) | {
                name: pd.Series(value.array.take(np.zeros(chunk.size, np.intp)))
                for name, value in constants.items()
            }
            yield replace(chunk, columns={name: columns[name] for name in names})


class FileTable:
    """The concatenated rows of several files. Columns are matched by case-insensitive name."""

    ignore_case = True

    def __init__(self, data: Any, required_columns: Sequence[str], options: FileOptions) -> None:
        paths = list_input_files(data)
        formats = {_select_format(path): path.name for path in paths}
        if len(formats) > 1:
            raise BayeslsqError(
                f"The files {format_names(formats.values())} differ in format. Narrow the glob."
            )
        (open_reader,) = formats
        required_keys = set(map(_get_key, required_columns))
        # A key with one value is usually a parent directory, and `.` would make it collinear.
        partition_columns = {
            key: values
            for key, values in parse_partition_columns(paths).items()
            if values.nunique(dropna=False) > 1 or _get_key(key) in required_keys
        }
        partition_keys = set(map(_get_key, partition_columns))
        stored_columns = [name for name in required_columns if _get_key(name) not in partition_keys]
        root = os.path.commonpath([path.parent for path in paths])
        self.files: list[_File] = []
        with show_status("Opening files"):
            for index, path in enumerate(paths):
                with translate_read_errors(name := str(path.relative_to(root))):
                    version, reader = _get_file_version(path), open_reader(path, stored_columns, options)
                stored_keys = set(map(_get_key, reader.header))
                partition_values = {
                    key: reader.restore_dtype(key, values).iloc[index : index + 1]
                    for key, values in partition_columns.items()
                    if _get_key(key) not in stored_keys
                }
                self.files.append(_File(path, name, version, reader, partition_values))
        self.header = self.files[0].header
        keys = set(map(_get_key, self.header))
        for file in self.files[1:]:
            self.header += [name for name in file.header if _get_key(name) not in keys]
            keys.update(map(_get_key, file.header))
        with translate_read_errors(self.files[0].name):
            find_column_indices(self.header, required_columns, self.ignore_case)

    def count_rows(self, exact_limit: int) -> int:
        """Count rows. The result may be an estimate above `exact_limit`."""
        total = 0
        for file in self.files:
            with translate_read_errors(file.name):
                total += file.reader.count_rows(exact_limit - total)
        return total

    def _check_columns(self, names: Sequence[str]) -> None:
        """Reject `names` unless every file has each of them."""
        keys_by_file = {file.name: set(map(_get_key, file.header)) for file in self.files}
        for name, key in zip(names, map(_get_key, names), strict=True):
            files_by_presence = {key in keys: file for file, keys in reversed(keys_by_file.items())}
            if len(files_by_presence) > 1:
                raise BayeslsqError(
                    f"In {files_by_presence[False]!r}: There is no column {name!r}, but "
                    f"{files_by_presence[True]!r} has one. Add it, or exclude it from the formula."
                )

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        """Yield the columns in `names`, in row order. Without rows, yield one empty chunk."""
        if len(self.files) > 1:
            self._check_columns(names)
        is_empty = True
        for file in self.files:
            with translate_read_errors(file.name):
                start = 0
                for chunk in file.iter_chunks(names):
                    if chunk.size:
                        yield replace(
                            chunk, location=f"rows {start + 1:,} to {start + chunk.size:,} of {file.name!r}"
                        )
                        start, is_empty = start + chunk.size, False
        if is_empty:
            yield ColumnChunk({name: pd.Series(dtype=float) for name in names}, 0)

    def read_columns(self, names: Sequence[str], numeric_names: Collection[str] = ()) -> ColumnChunk:
        """Read all rows of the columns in `names`.

        Text takes three times the memory of numbers. So each of `numeric_names`, whose spelling the caller
        does not need, is parsed while it is read if all its cells are plain numbers.
        """
        pieces: dict[str, list[pd.Series]] = {name: [] for name in names}
        # A buffer grows in place, where Arrow would keep the memory of concatenated pieces.
        buffers, size, notation = {name: bytearray() for name in numeric_names}, 0, None
        with show_status("Reading rows"):
            for chunk in self.iter_chunks(names):
                notation = notation if size else chunk.notation
                for name, column in chunk.columns.items():
                    if name in buffers and (values := _try_parse_text(column, chunk.notation)) is not None:
                        buffers[name] += values.tobytes()
                    elif name in buffers and size:  # the earlier text is needed after all
                        del pieces, buffers
                        return self.read_columns(names)
                    else:
                        buffers.pop(name, None)
                        pieces[name].append(column)
                size += chunk.size
        columns = {
            name: pd.Series(np.frombuffer(buffers[name]), copy=False)
            if name in buffers
            else _concatenate_columns(pieces.pop(name))
            for name in list(pieces)
        }
        return ColumnChunk(columns, size, notation=notation)

    def describe_missing_markers(self) -> Message:
        """Return a sentence, with a leading space, that shows spellings read as missing; or ''."""
        for file in self.files:
            with translate_read_errors(file.name):
                markers = list(file.reader.find_missing_markers().items())
            if markers:
                examples = "; ".join(f"{format_names(cells)} in {name!r}" for name, cells in markers[:5])
                return to_message(
                    t" These cells are read as missing: {examples}. "
                    t"To replace the list of such spellings, pass {format_option('na_values')}."
                )
        return Message("")


def _try_parse_text(column: pd.Series, notation: Notation | None) -> Array | None:
    is_plain_text = notation and notation.has_float_syntax and isinstance(column.dtype, pd.StringDtype)
    return try_parse_floats(column) if is_plain_text else None


def _concatenate_columns(pieces: list[pd.Series]) -> pd.Series:
    """Concatenate `pieces`. Categories have the order of a piece that holds them all, or are sorted."""
    if len(pieces) == 1:
        return pieces[0]
    column = pd.concat(pieces, ignore_index=True)
    if all(isinstance(piece.dtype, pd.CategoricalDtype) for piece in pieces):
        dtype = max((piece.dtype for piece in pieces), key=lambda dtype: len(dtype.categories))
        is_superset = all(piece.cat.categories.isin(dtype.categories).all() for piece in pieces)
        return column.astype(dtype if is_superset else "category")
    return column
