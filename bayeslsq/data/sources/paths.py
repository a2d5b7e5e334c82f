"""Expand a path, directory or glob to files, and read partition columns from directory names."""

import glob
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from bayeslsq.errors import BayeslsqError

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_READ_ERRORS = (
    OSError,
    EOFError,
    pa.ArrowException,
    CalamineError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Raise any error from reading a file as a `BayeslsqError` that contains the file's `name`."""
    try:
        yield
    except BayeslsqError as error:
        raise type(error)(t"In {name!r}: {error}") from None
    except _READ_ERRORS as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise BayeslsqError(
            f"Cannot read {name!r}: {reason}. Check that it is complete and matches its extension."
        ) from None


def is_path(data: object) -> bool:
    """Return whether `data` is a path or a glob."""
    return isinstance(data, str | PathLike)


def list_input_files(data: Any) -> list[Path]:
    """List the files of a path or glob in natural order (`part-2`, `part-10`); [] for other data."""
    if not is_path(data):
        return []
    path = Path(data).expanduser()
    with translate_read_errors(path.name):
        if path.is_file():
            return [path.absolute()]
        if path.exists() and not path.is_dir():
            raise BayeslsqError("It is not a regular file, so it cannot be read twice. Save it to a file.")
        matches = {path} if path.is_dir() else set(map(Path, glob.glob(str(path), recursive=True)))
        # Spark and Dask write marker files such as _SUCCESS and _metadata beside the data.
        files = {match for match in matches if match.is_file() and (match.suffix or match.name[0] != "_")}
        files = files or {file for match in matches if match.is_dir() for file in _list_parquet_files(match)}
    if not files:
        raise BayeslsqError(f"No file matches {str(data)!r}. Check the file name and the directory.")
    return [file.absolute() for file in sorted(sorted(files), key=_get_natural_sort_key)]


def _list_parquet_files(directory: Path) -> list[Path]:
    for pattern, name in _TRANSACTION_LOGS.items():
        if any(directory.glob(pattern)):
            raise BayeslsqError(
                f"It is a table in {name} format, whose files may hold deleted rows. "
                "Read it with that format's library, and pass the frame."
            )
    files = [
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in PARQUET_SUFFIXES
        and file.is_file()
        and not any(part[0] in "._" and "=" not in part for part in file.relative_to(directory).parts)
    ]
    if not files:
        raise BayeslsqError(
            f"It is a directory with no Parquet files. Name its files, as in {str(directory / '*.csv')!r}."
        )
    return files


def _get_natural_sort_key(path: Path) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]


def parse_partition_columns(paths: Sequence[Path]) -> dict[str, pd.Series]:
    """Return the value for each of `paths` of each key in their `key=value` directory names."""
    records = [
        {
            unquote(key): unquote(value)
            for key, equals, value in (part.partition("=") for part in path.parts[:-1])
            if key and equals
        }
        for path in paths
    ]
    keys = dict.fromkeys(key for record in records for key in record)
    return {
        key: _parse_partition_values([record.get(key, _NULL_PARTITION) for record in records]) for key in keys
    }


def _parse_partition_values(values: list[str]) -> pd.Series:
    """Return booleans or numbers if all `values` are such, and otherwise text. '01' is a code, so text."""
    column = pd.Series([None if value == _NULL_PARTITION else value for value in values], dtype="str")
    observed = column.dropna()
    if observed.str.lower().isin(("true", "false")).all():
        return column.str.lower().map({"true": True, "false": False}).astype("boolean")
    if observed.str.fullmatch(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?").all():
        return pd.to_numeric(column, dtype_backend="numpy_nullable")
    return column.astype("category")
