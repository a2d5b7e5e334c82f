"""Limits on the work that parsing one formula may cause."""

from dataclasses import dataclass

from bayeslsq.errors import LimitError
from bayeslsq.limits import MAX_NESTING_DEPTH


@dataclass
class Budget:
    """A running count of `quantity`, which may not exceed `limit`."""

    quantity: str
    limit: int
    remedy: str
    count: float = 0

    def add_count(self, count: float) -> None:
        """Add `count`, or raise `LimitError`. Call it before doing the work."""
        self.count += count
        if not self.count <= self.limit:  # also rejects NaN
            raise LimitError(
                f"The formula expands to {self.count:,.0f} or more {self.quantity}; "
                f"the limit is {self.limit:,}. {self.remedy}"
            )


def build_overflow_error() -> LimitError:
    """Build the error for a constant that float64 cannot represent."""
    return LimitError("A constant in the formula exceeds 1e308, the limit of float64. Use a smaller one.")


def check_depth(depth: float) -> None:
    """Raise if a syntax tree of this `depth` is too deep for recursion."""
    if depth > MAX_NESTING_DEPTH:
        raise LimitError(
            f"The formula nests over {MAX_NESTING_DEPTH} operations or parentheses, which is the limit. "
            "Add an intermediate result to the data as a column."
        )
