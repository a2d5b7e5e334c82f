"""Parse a linear hypothesis such as `2*a + b = 1`. The text is never evaluated as code.

Coefficient names may contain operators and spaces, so at each position the longest known name is matched.
"""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.limits import MAX_NESTING_DEPTH
from bayeslsq.types import Array

_RELATION = re.compile(r"==?|[<>]=?")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_OPERAND_END = re.compile(r"\s*(?:[-+*/=<>)]|!=|\Z)")
_UNKNOWN_NAME = re.compile(r"(?:\[[^\]]*\]|\([^)]*\)|[^-+*/=<>)])*")
_MAX_LISTED_NAMES = 50


@dataclass(frozen=True)
class Hypothesis:
    """The statement that `form @ [*coefficients, 1]`, the left side minus the right, relates to zero."""

    text: str
    form: Array
    relation: str  # "=", "<", "<=", ">" or ">="


def _remove_spaces(text: str) -> str:
    return "".join(text.split())


class HypothesisParser:
    """A recursive-descent parser. Each value is a vector of weights for `names`, followed by a constant."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._text, self._position = names, "", 0
        self._indices = {name: index for index, name in enumerate(names)}
        # A formula respaces its expressions, so I(x**2) must match the name I(x ** 2).
        self._expression_indices: dict[str, int | None] = {}
        for name, index in self._indices.items():
            if "(" in name:
                key = _remove_spaces(name)
                self._expression_indices[key] = None if key in self._expression_indices else index
        self._max_operand_length = 2 * max(map(len, names))

    def parse_hypothesis(self, text: str) -> Hypothesis:
        """Parse `text`. Without a relation, it states that the expression is zero."""
        self._text, self._position = text, 0
        with np.errstate(all="ignore"):
            form, relation = self._parse_sum(0), "="
            if match := _RELATION.match(text, self._position):
                self._position, relation = match.end(), match[0].replace("==", "=")
                form = form - self._parse_sum(0)
        if self._peek_character():
            raise self._build_error(f"{text[self._position :]!r:.60} is unexpected")
        if not np.isfinite(form).all():
            raise self._build_error("it divides by zero or overflows")
        if not form[:-1].any():
            raise self._build_error("it does not depend on any coefficient")
        return Hypothesis(text.strip(), form, relation)

    def build_unit_form(self, name: str) -> Array:
        """Return the form of the coefficient `name`."""
        if name not in self._indices:
            closest = difflib.get_close_matches(name, self._names, n=1)
            hint = f" Did you mean {closest[0]!r}?" if closest else ""
            raise BayeslsqError(
                f"There is no coefficient {name!r:.200}.{hint} "
                f"The coefficients are {format_names(self._names, _MAX_LISTED_NAMES)}."
            )
        return np.eye(1, len(self._names) + 1, self._indices[name])[0]

    def _build_error(self, reason: str) -> BayeslsqError:
        return BayeslsqError(
            f"The hypothesis {self._text!r:.200} cannot be tested: {reason}. It must be linear in the "
            "coefficients, with at most one of =, < and >, as in 'a = b' or '2*a + b > 1'."
        )

    def _peek_character(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end."""
        while self._text[self._position : self._position + 1].isspace():
            self._position += 1
        return self._text[self._position : self._position + 1]

    def _parse_sum(self, depth: int) -> Array:
        total = self._parse_product(depth)
        while (operator := self._peek_character()) in ("+", "-"):
            self._position += 1
            total = total + self._parse_product(depth) * (1 if operator == "+" else -1)
        return total

    def _parse_product(self, depth: int) -> Array:
        left = self._parse_operand(depth)
        while (operator := self._peek_character()) in ("*", "/"):
            self._position += 1
            right = self._parse_operand(depth)
            if not right[:-1].any():
                left = left * right[-1] if operator == "*" else left / right[-1]
            elif operator == "*" and not left[:-1].any():
                left = left[-1] * right
            else:
                raise self._build_error("it multiplies two coefficients, or divides by one")
        return left

    def _parse_operand(self, depth: int) -> Array:
        if depth > MAX_NESTING_DEPTH:
            raise self._build_error(f"it is nested more than {MAX_NESTING_DEPTH} levels deep")
        character, text, start = self._peek_character(), self._text, self._position
        name, name_end = self._match_name()
        number = _NUMBER.match(text, start)
        if number and number.end() >= name_end and _OPERAND_END.match(text, number.end()):
            if number.end() == name_end:
                raise self._build_error(
                    f"{name} is both a number and a coefficient; write `{name}` for the coefficient, "
                    f"or {float(name):e} for the number"
                )
            self._position = number.end()
            return np.append(np.zeros(len(self._names)), float(number[0]))
        if name_end > start:
            self._position = name_end
            return self.build_unit_form(name)
        self._position += 1
        if character in ("+", "-"):
            return self._parse_operand(depth + 1) * (1 if character == "+" else -1)
        if character == "(":
            form = self._parse_sum(depth + 1)
            if self._peek_character() != ")":
                raise self._build_error("a parenthesis is not closed")
            self._position += 1
            return form
        if character == "`" and (end := text.find("`", start + 1)) > 0:
            self._position = end + 1
            return self.build_unit_form(text[start + 1 : end])
        if (unknown := _UNKNOWN_NAME.match(text, start)) and unknown[0]:
            return self.build_unit_form(unknown[0].strip())  # raises the error that lists the names
        raise self._build_error(f"a name or a number is missing at character {start + 1}")

    def _match_name(self) -> tuple[str, int]:
        """Return the longest name that starts here and precedes an operator, and the index of its end."""
        text, start = self._text, self._position
        for end in range(min(len(text), start + self._max_operand_length), start, -1):
            if _OPERAND_END.match(text, end):
                candidate = text[start:end]
                index = self._indices.get(candidate, self._expression_indices.get(_remove_spaces(candidate)))
                if index is not None:
                    return self._names[index], end
        return "", start
