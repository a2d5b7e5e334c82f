"""The tokenizer and the grammar of formulas.

    formula     = sum "~" grouped
    grouped     = sum (("|" | "||") sum)*
    sum         = ("+" | "-")* product (("+" | "-")+ product)*
    product     = interaction (("*" | "/" | "%in%") interaction)*
    interaction = power (":" power)*
    power       = atom (("^" | "**") atom)*
    atom        = factor | number | "." | "(" grouped ")"

An invalid formula raises `SyntaxError`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bayeslsq.data.formula.accessors import ATTRIBUTES
from bayeslsq.data.formula.budget import Budget, check_depth
from bayeslsq.data.formula.compiler import compile_factor
from bayeslsq.data.formula.expression import Factor, make_column_factor
from bayeslsq.data.formula.python_syntax import STRING_PATTERN
from bayeslsq.errors import LimitError
from bayeslsq.limits import MAX_EXPRESSION_LENGTH, MAX_SEQUENCE_VALUES

_PRECEDENCE = {"|": 0, "||": 0, "+": 1, "-": 1, "*": 2, "/": 2, "%in%": 2, ":": 3, "^": 4, "**": 4}
_WORD = r"""[^\s~+\-*/:^|%()\[\]{}`'",;=<>!&]+"""
_TOKEN_PATTERN = re.compile(
    rf"\s*+(?:(?P<symbol>\*\*|\|\||%in%|[~+\-*/:^|()])|`(?P<quoted>[^`]+)`|(?P<word>{_WORD})|(?P<other>\S))"
)
_SUFFIX_PATTERN = re.compile(r"[(\[{]|(?:\.\w+)+")
_BRACKET_PATTERN = re.compile(
    rf"""{STRING_PATTERN}|`[^`]*`|(?P<open>[(\[{{])|(?P<close>[)\]}}])|(?P<quote>['"`])"""
)
_NUMBER_PATTERN = re.compile(r"[0-9]+\.?[0-9]*|\.[0-9]+")


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators of one precedence. A flat chain keeps a long sum shallow."""

    operands: tuple[Syntax, ...]
    operators: tuple[str, ...]  # operators[i] precedes operands[i + 1]


type Token = Factor | float | str  # a string is an operator, a parenthesis or "."
type Syntax = Chain | Token


def parse_syntax(text: str) -> tuple[Syntax, Syntax]:
    """Return the two sides of the formula `text`. The right side starts with the implicit intercept."""
    tokens = list(_iter_tokens(text))
    if tokens.count("~") != 1 or "~" in (tokens[0], tokens[-1]):
        raise SyntaxError("it needs a response, then ~, then the predictors")
    index = tokens.index("~")
    return _parse_side(tokens[:index]), _parse_side([1.0, "+", *tokens[index + 1 :]])


def add_intercept(syntax: Syntax) -> Syntax:
    """Return the sum `syntax` with the implicit intercept in front."""
    if isinstance(syntax, Chain) and syntax.operators and syntax.operators[0] in ("+", "-"):
        return Chain((1.0, *syntax.operands), ("+", *syntax.operators))
    return Chain((1.0, syntax), ("+",))


def iter_syntax(syntax: Syntax) -> Iterator[Syntax]:
    """Yield `syntax` and all its descendants, from left to right."""
    stack = [syntax]
    while stack:
        yield (syntax := stack.pop())
        if isinstance(syntax, Chain):
            stack.extend(reversed(syntax.operands))


def _iter_tokens(text: str) -> Iterator[Token]:
    budget = Budget("values in sequences", MAX_SEQUENCE_VALUES, "Use shorter ranges.")
    position = 0
    while match := _TOKEN_PATTERN.match(text, position):
        word, position = match["word"], match.end()
        start = position - len(match[0].lstrip())
        if match["symbol"] or word == ".":
            yield match["symbol"] or "."
        elif word and _NUMBER_PATTERN.fullmatch(word):
            yield float(word)
        elif match["other"] == "{":
            position = _find_closing_bracket(text, start)
            if text[position - 1] != "}":
                raise SyntaxError("'{' is not closed")
            yield _compile_source(text[start + 1 : position - 1], budget)
        elif match["other"]:
            raise SyntaxError(f"{match['other']!r} is unexpected at character {position}")
        else:
            while suffix := _SUFFIX_PATTERN.match(text, position):
                position = suffix.end() if suffix[0][0] == "." else _find_closing_bracket(text, position)
            if position > match.end() or (word and word.endswith(tuple(ATTRIBUTES))):
                yield _compile_source(text[start:position], budget)
            else:
                yield make_column_factor(word or match["quoted"])


def _find_closing_bracket(text: str, start: int) -> int:
    """Return the position after the bracket that closes the one at `start`."""
    depth = 0
    for match in _BRACKET_PATTERN.finditer(text, start):
        if match["quote"]:
            raise SyntaxError(f"the quote at character {match.end()} is not closed")
        check_depth(depth := depth + bool(match["open"]) - bool(match["close"]))
        if depth == 0:
            return match.end()
    raise SyntaxError(f"{text[start]!r} is not closed")


def _compile_source(source: str, budget: Budget) -> Factor:
    if len(source) > MAX_EXPRESSION_LENGTH:
        raise LimitError(
            f"An expression in the formula has {len(source):,} characters; the limit is "
            f"{MAX_EXPRESSION_LENGTH:,}. Add its result to the data as a column."
        )
    return compile_factor(source, budget)


def _parse_side(tokens: list[Token]) -> Syntax:
    stack = tokens[::-1]
    syntax = _parse_chain(stack, 0, 0)
    if stack:
        raise SyntaxError(f"an operator is missing before {_format_token(stack[-1])}")
    return syntax


def _format_token(token: Token) -> str:
    return f"{token.name if isinstance(token, Factor) else token!r:.60}"


def _get_precedence(stack: list[Token]) -> int:
    """Return the precedence of the next token, or -1 if it is not an operator."""
    return _PRECEDENCE.get(stack[-1], -1) if stack and isinstance(stack[-1], str) else -1


def _parse_chain(stack: list[Token], min_precedence: int, depth: int) -> Syntax:
    """Consume operators of at least `min_precedence` from `stack`, which holds the tokens in reverse."""
    check_depth(depth)
    is_signed = min_precedence <= _PRECEDENCE["+"] == _get_precedence(stack)
    syntax = Chain((), ()) if is_signed else _parse_atom(stack, depth)
    while (precedence := _get_precedence(stack)) >= min_precedence:
        operands, operators = [syntax], []
        while _get_precedence(stack) == precedence:
            operator = str(stack.pop())
            while precedence == _PRECEDENCE["+"] == _get_precedence(stack):
                operator = "+" if stack.pop() == operator else "-"
            operators.append(operator)
            operands.append(_parse_chain(stack, precedence + 1, depth + 1))
        syntax = Chain(tuple(operands), tuple(operators))
    return syntax


def _parse_atom(stack: list[Token], depth: int) -> Syntax:
    if not stack:
        raise SyntaxError("it ends with an operator")
    token = stack.pop()
    if not isinstance(token, str) or token == ".":
        return token
    if token != "(":
        raise SyntaxError(f"a term is missing before {token!r}")
    # One pair of parentheses can add a chain for each precedence to the tree.
    syntax = _parse_chain(stack, 0, depth + 4)
    if not stack or stack.pop() != ")":
        raise SyntaxError("'(' is not closed, or an operator is missing")
    return syntax
