"""Format numbers with a precision that matches their uncertainty."""

import math

MISSING_TEXT = "-"


def format_number(value: float, format_spec: str = ".5g") -> str:
    """Format `value` with `format_spec`, or return `MISSING_TEXT` for NaN."""
    return MISSING_TEXT if math.isnan(value) else format(value, "z" + format_spec)


def format_to_interval_width(value: float, width: float) -> str:
    """Format `value`, rounded to about 1% of the interval width `width`."""
    if not (math.isfinite(value) and 0 < width < math.inf):
        return format_number(value)
    last_exponent = math.floor(math.log10(width / 30))
    if -7 <= last_exponent <= 5:
        return format_number(round(value, -last_exponent), f".{max(-last_exponent, 0)}f")
    first_exponent = math.floor(math.log10(abs(value))) if value else last_exponent
    return format_number(value, f".{min(max(first_exponent - last_exponent, 0), 16)}e")


def format_interval(lower: float, upper: float) -> str:
    """Format an interval, with both bounds rounded to the same digit."""
    width = upper - lower
    return f"[{format_to_interval_width(lower, width)}, {format_to_interval_width(upper, width)}]"


def format_with_precision(value: float, width: float) -> str:
    """Format `value` with five significant digits, or more if needed to resolve a difference of `width`."""
    digits = math.log10(abs(value) / width) + 3 if abs(value) > width > 0 else 0
    integer_digits = len(f"{abs(value):.0f}") if abs(value) < 1e9 else 0  # 101860 is shorter than 1.0186e+05
    return format_number(value, f".{min(max(int(digits), integer_digits, 5), 17)}g")
