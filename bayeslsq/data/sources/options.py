"""The keyword arguments that describe data."""

import codecs
import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypedDict

from bayeslsq.arguments import require_choice
from bayeslsq.data.sources.cell_text import format_label
from bayeslsq.data.sources.column_chunk import Notation
from bayeslsq.data.sources.missing_markers import DEFAULT_NA_VALUES
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.messages import format_option


class DataOptions(TypedDict, total=False):
    """The data options that every entry point accepts."""

    intercept: bool
    weights: Any
    frequencies: Any
    cov: Any
    cov_type: str | None
    max_lag: int | None
    cluster: Any
    sigma_formula: str | None
    missing: str
    sep: str | None
    decimal: str | None
    thousands: str | None
    encoding: str | None
    sheet: str | int | None
    na_values: str | float | Iterable[str | float] | None


@dataclass(frozen=True)
class FileOptions:
    """Validated options for reading files."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    na_values: tuple[str, ...] | None = None
    inherited: bool = False  # true for new data, whose format may differ from the fitted data's

    @property
    def notation(self) -> Notation:
        """The number format. thousands="." implies a decimal comma."""
        return Notation(
            self.decimal or ("," if self.thousands == "." else "."), self.thousands, self.na_values
        )

    @property
    def missing_markers(self) -> tuple[str, ...]:
        """The spellings of a missing value in any column, besides an empty cell."""
        return DEFAULT_NA_VALUES if self.na_values is None else self.na_values

    def check_applicable(self, kind: str, *allowed: str) -> None:
        """Reject file options other than `allowed`. `kind` describes the data in the message."""
        for name in _FILE_OPTIONS:
            if (value := getattr(self, name)) is not None and name not in allowed and not self.inherited:
                option = format_option(name) if name == "na_values" else format_option(name, value)
                raise BayeslsqError(t"{option} does not apply to {kind}. Leave it out.")


_FILE_OPTIONS = ("sep", "decimal", "thousands", "encoding", "sheet", "na_values")
NO_FILE_OPTIONS = FileOptions()
_MISPLACED_OPTION_HINTS = {
    **dict.fromkeys(("seed", "random_seed", "random_state"), "sample() and compare() take random_seed=."),
    **dict.fromkeys(("prior", "priors"), "Model() takes prior=, and compare() takes priors=."),
}


def check_options(options: DataOptions) -> FileOptions:
    """Reject unknown options and invalid values, and return the file options."""
    option_names = DataOptions.__annotations__
    for name in options:
        if name in _MISPLACED_OPTION_HINTS:
            raise BayeslsqError(f"{name}= is not an option here. {_MISPLACED_OPTION_HINTS[name]}")
        if name not in option_names:
            hint = "".join(
                f" Did you mean {match}=?" for match in difflib.get_close_matches(name, option_names, n=1)
            )
            raise BayeslsqError(
                f"{name}= is not an option.{hint} "
                f"Those for data are {format_names(option_names, len(option_names))}."
            )
    require_choice("missing", options.get("missing", "raise"), ("raise", "drop"))
    if options.get("intercept") not in (None, True, False):
        raise BayeslsqError(f"intercept must be True or False; found {options['intercept']!r}.")
    provided_options: dict[str, Any] = {
        name: options.get(name) for name in _FILE_OPTIONS if options.get(name) is not None
    }
    if not provided_options:
        return NO_FILE_OPTIONS
    if provided_options.get("sep") in ("\\t", "tab"):
        provided_options["sep"] = "\t"
    if "na_values" in provided_options:
        provided_options["na_values"] = _normalize_na_values(provided_options["na_values"])
    _check_file_options(file_options := FileOptions(**provided_options))
    return file_options


def _normalize_na_values(na_values: Any) -> tuple[str, ...]:
    is_collection = isinstance(na_values, Iterable) and not isinstance(na_values, str | bytes | Mapping)
    values = list(na_values) if is_collection else [na_values]
    if not all(isinstance(value, str | Real) and not isinstance(value, bool) for value in values):
        raise BayeslsqError(
            f"na_values must be a string, a number or a list such as ['NA', -999]; found {na_values!r}."
        )
    labels = (value.strip() if isinstance(value, str) else format_label(value) for value in values)
    return tuple(filter(None, labels))


def _check_file_options(options: FileOptions) -> None:
    sep, sheet = options.sep, options.sheet
    if sep is not None and not (
        isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n'
    ):
        raise BayeslsqError(
            t"{format_option('sep', sep)} is not a separator. "
            t"Give one character, as in {format_option('sep', ';')}."
        )
    if options.decimal is not None:
        require_choice("decimal", options.decimal, (".", ","))
    if options.thousands is not None:
        require_choice("thousands", options.thousands, (",", ".", " ", "'"))
    if options.thousands == options.notation.decimal:
        raise BayeslsqError(
            t"{format_option('decimal', options.notation.decimal)} and "
            t"{format_option('thousands', options.thousands)} are the same character. Change one."
        )
    if isinstance(sheet, bool) or not isinstance(sheet, str | int | None):
        raise BayeslsqError(t"{format_option('sheet', sheet)} must be a sheet's name, or a zero-based index.")
    try:
        codecs.encode("", options.encoding or "utf-8").hex()
    except LookupError, TypeError, AttributeError:
        option = format_option("encoding", options.encoding)
        raise BayeslsqError(
            t"{option} is not a known encoding. Try {format_option('encoding', 'cp1252')}."
        ) from None
