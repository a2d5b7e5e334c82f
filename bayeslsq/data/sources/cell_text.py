"""Classify and normalize the text of one cell."""

import re
import unicodedata
from typing import Any

import pandas as pd
import pyarrow as pa

from bayeslsq.types import Array

_INTEGER_WITH_ZERO_FRACTION = re.compile(r"(-?\d+)\.0+")
# Full-width characters and no-break spaces. NFKC is not used, because it also maps m² to m2.
_WIDTH_TRANSLATION = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys(
    (0xA0, 0x202F, 0x3000), 0x20
)
# A formatted number: any separators, a currency symbol, or a unit after a space.
_NUMBER_LIKE_PATTERN = re.compile(
    r"[-+−–('<>]?(?:[$€£¥]|[A-Z]{3}\s)?\s?[-+−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?(?:\s?[%$€£¥]|\s[^\d\s]{1,4})?[-)]?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_PATTERN = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}"
    rf"|{_MONTH} \d\d?, \d{{4}})(?:[T ,].*)?|\d\d?:\d\d:\d\d.*"
    rf"|\d{{4}} (?=.{{3,4}}$){_MONTH}",
    re.IGNORECASE,
)


def format_label(cell: Any) -> str:
    """Normalize a category label: strip padding, apply NFC, and remove an integer's zero fraction."""
    text = (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).replace("\0", "").strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_WIDTH_TRANSLATION))
    integer_match = "." in text and _INTEGER_WITH_ZERO_FRACTION.fullmatch(text)
    return integer_match[1] if integer_match else text


def is_number_like(text: str) -> bool:
    """Return whether `text` is a number in some locale or format, such as "$1,200" or "3 kg"."""
    return _NUMBER_LIKE_PATTERN.fullmatch(text) is not None and DATE_PATTERN.fullmatch(text) is None


def cast_to_float(text: pd.Series) -> Array:
    """Cast strings that are float literals to float64, with NaN for missing values."""
    return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)


def try_parse_floats(text: pd.Series) -> Array | None:
    """Cast strings to float64; None if any is empty, padded or not a float literal."""
    try:
        return cast_to_float(text)
    except pa.ArrowInvalid:
        return None
