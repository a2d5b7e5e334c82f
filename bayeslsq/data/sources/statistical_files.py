"""Stata, SPSS and SAS files. The used columns are loaded whole."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bayeslsq.data.sources.cell_text import format_label
from bayeslsq.data.sources.column_chunk import ColumnChunk, find_column_indices
from bayeslsq.data.sources.options import FileOptions
from bayeslsq.data.sources.reader import Reader
from bayeslsq.errors import BayeslsqError, emit_warning, format_names
from bayeslsq.messages import Message, format_option

READ_FUNCTION_NAMES = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


class StatisticalFile(Reader):
    """A reader that converts columns with value labels to categoricals."""

    def __init__(self, path: Path, required_columns: Sequence[str], options: FileOptions) -> None:
        options.check_applicable("a Stata, SPSS or SAS file", "encoding", "na_values")
        self.path, self.options = path, options
        self.header = self._read_file(metadataonly=True)[1].column_names

    def _read_file(self, **arguments: Any) -> tuple[pd.DataFrame, Any]:
        import pyreadstat

        read = getattr(pyreadstat, READ_FUNCTION_NAMES[self.path.suffix.lower()])
        if self.options.encoding and read is not pyreadstat.read_por:
            arguments["encoding"] = self.options.encoding
        try:
            return read(self.path, **arguments)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise BayeslsqError(
                t"{str(error).rstrip('.')}. Check that the file is complete and matches its extension, "
                t"or name its encoding, as in {format_option('encoding', 'cp1252')}."
            ) from None

    def count_rows(self, exact_limit: int) -> int:
        """Return 0, which disables chunks: whether a column is categorical depends on all its values."""
        return 0

    def iter_chunks(self, names: Sequence[str]) -> Iterator[ColumnChunk]:
        stored_names = {
            name: self.header[index] for name, index in find_column_indices(self.header, names, True).items()
        }
        frame, metadata = self._read_file(usecols=list(stored_names.values()) or self.header[:1])
        columns = {
            name: self._apply_labels(name, frame[stored], metadata.variable_value_labels.get(stored, {}))
            for name, stored in stored_names.items()
        }
        yield ColumnChunk(columns, len(frame))

    def _apply_labels(self, name: str, column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
        """Mask `na_values`, by code or label. Return a categorical in code order if all codes have labels."""
        na_values = self.options.na_values or ()
        if not (labels or na_values):
            return column
        codes = sorted(column.dropna().unique().tolist())
        missing_codes = [
            code for code in codes if format_label(code) in na_values or labels.get(code) in na_values
        ]
        column = column.mask(column.isin(missing_codes))
        codes = [code for code in codes if code not in missing_codes]
        used_labels = {code: labels[code] for code in codes if code in labels}
        if not used_labels:
            return column
        if len(used_labels) < len(codes) and not isinstance(codes[0], str):
            self._check_partial_labels(name, used_labels)
            return column
        # Codes that share a label remain separate levels.
        is_shared = pd.Series([labels.get(code, code) for code in codes]).duplicated(keep=False)
        categories = [
            f"{labels.get(code, code)} ({format_label(code)})" if shared else labels.get(code, code)
            for code, shared in zip(codes, is_shared, strict=True)
        ]
        return pd.Series(pd.Categorical(column, codes, ordered=True).rename_categories(categories))

    def _check_partial_labels(self, name: str, labels: Mapping[Any, str]) -> None:
        """Require `na_values` to say whether codes such as 99 = refused are measurements."""
        if self.options.na_values == ():
            return
        pairs = format_names(f"{format_label(code)} = {label}" for code, label in labels.items())
        description = f"{name!r} has labels for only some of its values: {pairs}."
        if self.options.na_values is None and not self.options.inherited:
            raise BayeslsqError(
                t"{description} List those that mean a missing value in {format_option('na_values')}, "
                t"or pass {format_option('na_values', Message('[]', '""'))} to use all of them as numbers."
            )
        emit_warning(f"{description} They are used as numbers.")
