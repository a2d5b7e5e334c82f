"""Separate the group terms `(x | g)` and the absorbed effects `| a + b` from a formula's other terms."""

from dataclasses import dataclass, replace

from bayeslsq.data.formula.syntax import Chain, Syntax, add_intercept, iter_syntax

_BARS = ("|", "||")


@dataclass(frozen=True)
class SplitSyntax:
    """The parts of the right side of a formula."""

    fixed: Syntax
    group_terms: tuple[tuple[Syntax, Syntax, bool], ...]  # the columns, the groupings, whether correlated
    absorbed: Syntax | None


def split_syntax(syntax: Syntax) -> SplitSyntax:
    """Split a right side. Raise `SyntaxError` for a bar in any other position."""
    absorbed = None
    if isinstance(syntax, Chain) and _is_bar(syntax):
        if syntax.operators != ("|",):
            raise SyntaxError(
                "absorbed effects follow one |, as in y ~ x | firm + year, and a group term is in "
                "parentheses, as in y ~ x + (x || g)"
            )
        absorbed = _replace_carets(syntax.operands[1])
        syntax = syntax.operands[0]
    bars: list[Chain] = []
    fixed = _remove_group_terms(syntax, bars)
    remaining = [fixed, absorbed or 1.0, *(operand for bar in bars for operand in bar.operands)]
    if any(len(bar.operators) > 1 for bar in bars) or any(
        _is_bar(node) for part in remaining for node in iter_syntax(part)
    ):
        raise SyntaxError("a group term has one | and is added with +, as in y ~ x + (1 + x | g)")
    group_terms = tuple((add_intercept(b.operands[0]), b.operands[1], b.operators == ("|",)) for b in bars)
    return SplitSyntax(fixed, group_terms, absorbed)


def _is_bar(syntax: Syntax) -> bool:
    return isinstance(syntax, Chain) and bool(syntax.operators) and syntax.operators[0] in _BARS


def _remove_group_terms(syntax: Syntax, bars: list[Chain]) -> Syntax:
    """Move each summand that is a group term to `bars`, and leave an empty sum in its position."""
    if not isinstance(syntax, Chain) or not syntax.operators:
        return syntax
    if _is_bar(syntax):
        bars.append(syntax)
        return Chain((), ())
    if syntax.operators[0] not in ("+", "-"):
        return syntax
    signed = zip(("+", *syntax.operators), syntax.operands, strict=True)
    operands = tuple(_remove_group_terms(part, bars) if sign == "+" else part for sign, part in signed)
    return replace(syntax, operands=operands)


def _replace_carets(syntax: Syntax) -> Syntax:
    """Read `a^b` as `a:b`, as fixest does."""
    if not isinstance(syntax, Chain):
        return syntax
    operators = tuple(":" if operator == "^" else operator for operator in syntax.operators)
    return Chain(tuple(map(_replace_carets, syntax.operands)), operators)
