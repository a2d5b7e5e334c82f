"""Parse dates written as text, in any format that determines the date."""

import re
from collections.abc import Sequence

import pandas as pd

_ISO_DATE_PATTERN = re.compile(r"\d{4}[-/]\d\d?(?:[-/]\d\d?(?:[T ].*)?)?")
_QUARTER_PATTERN = r"(?i)^(?:(\d{4})[- ]?Q([1-4])|Q([1-4])[- ]?(\d{4}))$"
# With dots, the day is first by convention. Any other separator is replaced by a space before parsing.
_FORMATS = (
    *("%d %m %Y", "%m %d %Y", "%d.%m.%Y", "%Y.%m.%d", "%m %Y", "%YM%m"),
    *(
        template.format(month)
        for month in ("%b", "%B")
        for template in ("{} %Y", "%Y {}", "%d {} %Y", "{} %d %Y")
    ),
)


def is_date_text(text: str) -> bool:
    """Return whether `text` is a date that starts with its year."""
    return _ISO_DATE_PATTERN.fullmatch(text) is not None


def parse_dates(texts: Sequence[str], is_utc: bool) -> pd.DatetimeIndex:
    """Parse `texts`, which share one format. Raise `ValueError` if they have no reading, or several."""
    if all(map(is_date_text, texts)):
        return pd.to_datetime(list(texts), format="ISO8601", utc=is_utc)
    cells = pd.Series(texts).str.replace(_QUARTER_PATTERN, _format_quarter_start, regex=True)
    cells = cells.str.replace(r"[-/, ]+", " ", regex=True)
    candidates = [pd.DatetimeIndex(pd.to_datetime(cells, format=name, errors="coerce")) for name in _FORMATS]
    readings = [dates for dates in candidates if not dates.hasnans]
    if not readings:
        best = max(candidates, key=lambda dates: dates.notna().sum())
        invalid = [text for text, is_missing in zip(texts, best.isna(), strict=True) if is_missing]
        example = next((text for text in invalid if not is_date_text(text)), invalid[0])
        raise ValueError(
            f"expected dates such as '2024-01-31', '31 Jan 2024' or '2024Q1', all in one format and with "
            f"four-digit years; found {example!r}"
        )
    if (is_ambiguous := readings[0] != readings[-1]).any():
        index = int(is_ambiguous.argmax())
        raise ValueError(
            f"{texts[index]!r} may be {readings[0][index].date()} or {readings[-1][index].date()}, and no "
            "other date decides; write the dates in that form, with the year first"
        )
    return readings[0].tz_localize("UTC" if is_utc else None)


def _format_quarter_start(match: re.Match[str]) -> str:
    return f"{match[1] or match[4]}M{3 * int(match[2] or match[3]) - 2}"
