"""Expand the syntax of a formula into its terms, with formulaic's semantics and order."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain

from bayeslsq.data.formula.budget import Budget
from bayeslsq.data.formula.expression import Factor, make_column_factor
from bayeslsq.data.formula.group_syntax import SplitSyntax, split_syntax
from bayeslsq.data.formula.groupings import Grouping
from bayeslsq.data.formula.syntax import Chain, Syntax, iter_syntax, parse_syntax
from bayeslsq.errors import BayeslsqError, LimitError, emit_warning
from bayeslsq.limits import MAX_INTERACTION_ORDER, MAX_PRODUCTS

type Term = tuple[Factor, ...]
type _Indices = tuple[int, ...]  # the factors of a term, in the order written; empty for the intercept
type _TermSet = dict[frozenset[int], _Indices]


@dataclass(frozen=True)
class Formula:
    """A formula with `.` expanded. Main effects come first, as written, and then interactions."""

    response: Factor
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Factor, ...]  # added to the mean with a coefficient of 1
    group_terms: tuple[GroupFormula, ...] = ()
    absorbed: tuple[Grouping, ...] = ()  # if there are any, `intercept` is True, as they span it
    text: str = ""  # with `dot_columns`, what it was parsed from; empty within a group term
    dot_columns: tuple[str, ...] = ()
    absorbed_terms: tuple[str, ...] = ()  # they get no columns, but affect the coding of interactions

    @cached_property
    def predictors(self) -> tuple[Factor, ...]:
        """The distinct factors on the right."""
        return tuple({factor.name: factor for term in self.terms for factor in term}.values())

    @property
    def has_complete_spline(self) -> bool:
        """Whether some predictor is a spline whose columns sum to 1."""
        return any(factor.spans_constant for factor in self.predictors)


@dataclass(frozen=True)
class GroupFormula:
    """A group term, `(columns | grouping)`."""

    columns: Formula
    grouping: Grouping
    is_correlated: bool


@dataclass(frozen=True)
class _CheckedSyntax:
    response: Factor
    right_side: SplitSyntax
    columns: tuple[str, ...]
    has_dot: bool


def list_named_columns(text: str) -> tuple[str, ...]:
    """Return the columns that the formula `text` names."""
    return _check_syntax(text).columns


def parse_formula(text: str, header: Sequence[str], reserved: Collection[str]) -> Formula:
    """Parse `text`, in which `.` is every column of `header` that is neither reserved nor in the response."""
    syntax = _check_syntax(text)
    if not syntax.has_dot:
        return _expand_formula(text, ())
    if "" in header:
        emit_warning("A column with no name is left out of the formula's '.'. Give it a name to use it.")
    right_side = syntax.right_side
    grouping_syntax = Chain((right_side.absorbed or 1.0, *(term[1] for term in right_side.group_terms)), ())
    excluded = {"", *syntax.response.columns, *reserved, *_list_columns(grouping_syntax)}
    return _expand_formula(text, tuple(name for name in header if name not in excluded))


def _list_columns(syntax: Syntax) -> list[str]:
    return [name for node in iter_syntax(syntax) if isinstance(node, Factor) for name in node.columns]


def _build_syntax_error(text: str, reason: str) -> BayeslsqError:
    return BayeslsqError(
        f"The formula {text!r:.300} cannot be read: {reason}. "
        "A formula is like 'y ~ x + log(z)', with names that contain spaces or signs in `backticks`."
    )


@lru_cache(maxsize=64)
def _check_syntax(text: str) -> _CheckedSyntax:
    try:
        response, right_side = parse_syntax(text)
        split = split_syntax(right_side)
        parts = [split.fixed, split.absorbed or 1.0, *(p for term in split.group_terms for p in term[:2])]
        nodes = [node for part in parts for node in iter_syntax(part)]
        for node in nodes:
            if isinstance(node, Chain) and set(node.operators) != {"+"}:
                _check_operators(node)
    except SyntaxError as error:
        raise _build_syntax_error(text, error.msg) from None
    except UnicodeEncodeError:
        raise _build_syntax_error(text, "it is not valid Unicode") from None
    if not isinstance(response, Factor) or response.categorical_options or response.is_offset:
        raise BayeslsqError(
            f"The left of {text!r:.300} must be one column of numbers. For arithmetic, write I(a - b) ~ ..."
        )
    columns = tuple(dict.fromkeys([*response.columns, *_list_columns(right_side)]))
    return _CheckedSyntax(response, split, columns, "." in nodes)


def _check_operators(node: Chain) -> None:
    """Reject invalid exponents, and a factor crossed with itself, which looks like its power."""
    for operator, left, right in zip(node.operators, node.operands, node.operands[1:], strict=False):
        if operator != "+" and any(
            _has_offset(side) for side in ((right,) if operator == "-" else (left, right))
        ):
            raise SyntaxError("offset(...) must be added with +, as in + offset(-z) or + offset(a * b)")
        is_power = operator in ("^", "**")
        is_repeated = operator in ("*", ":") and isinstance(right, Factor) and right == left
        if isinstance(left, Factor) and (is_power or is_repeated):
            is_quoted = left.columns == (left.name,) and not left.name.isidentifier()
            base = f"`{left.name}`" if is_quoted else left.name
            exponent = right if isinstance(right, float) else 2
            raise BayeslsqError(
                f"In a formula, {operator} crosses terms, and {left.name!r} crossed with itself is just "
                f"{left.name!r}. For a power, write I({base}**{exponent:g})."
            )
        if is_power and not (
            len(node.operators) == 1 and isinstance(right, float) and right >= 1 and right % 1 == 0
        ):
            raise SyntaxError(f"{operator} must be followed by one positive integer")


def _has_offset(syntax: Syntax) -> bool:
    return any(isinstance(node, Factor) and node.is_offset for node in iter_syntax(syntax))


@lru_cache(maxsize=16)
def _expand_formula(text: str, dot_columns: tuple[str, ...]) -> Formula:
    syntax, expander = _check_syntax(text), _Expander(dot_columns)
    response, right_side = syntax.response, syntax.right_side
    try:
        formula = _expand_terms(expander, response, right_side.fixed)
        group_terms = tuple(
            GroupFormula(_expand_terms(expander, response, columns), grouping, is_correlated)
            for columns, groupings, is_correlated in right_side.group_terms
            for grouping in _expand_groupings(expander, response, groupings)
        )
        if any(term.columns.offsets for term in group_terms):
            raise SyntaxError("offset(...) must be outside a group term")
        absorbed = _expand_groupings(expander, response, right_side.absorbed)
    except SyntaxError as error:
        raise _build_syntax_error(text, error.msg) from None
    intercept = formula.intercept or bool(absorbed)
    return replace(
        formula,
        intercept=intercept,
        group_terms=group_terms,
        absorbed=absorbed,
        text=text,
        dot_columns=dot_columns,
    )


def _expand_groupings(expander: _Expander, response: Factor, syntax: Syntax | None) -> tuple[Grouping, ...]:
    if syntax is None:
        return ()
    formula = _expand_terms(expander, response, syntax)
    if formula.intercept or formula.offsets or not formula.terms or "." in iter_syntax(syntax):
        raise SyntaxError("| must be followed by grouping columns")
    return tuple(map(Grouping, formula.terms))


def _expand_terms(expander: _Expander, response: Factor, syntax: Syntax) -> Formula:
    term_set = expander.expand_syntax(syntax)
    terms = tuple(
        tuple(expander.factors[index] for index in indices)
        for indices in sorted(filter(None, term_set.values()), key=len)
    )
    factors = {response.name: response}
    for factor in chain.from_iterable(terms):
        if (first := factors.setdefault(factor.name, factor)) is not factor and first != factor:
            raise BayeslsqError(f"{factor.name!r} is both a column and an expression. Rename the column.")
    if any(len(term) == 1 and term[0].name == response.name for term in terms):
        raise BayeslsqError(f"{response.name!r} is on both sides of the formula. Remove it on the right.")
    offsets = tuple(term[0] for term in terms if term[0].is_offset)
    return Formula(response, tuple(t for t in terms if not t[0].is_offset), frozenset() in term_set, offsets)


def _build_term_set(terms: Iterable[_Indices]) -> _TermSet:
    """Collect `terms`, retaining the first spelling of each."""
    term_set: _TermSet = {}
    for term in terms:
        if len(key := frozenset(term)) > MAX_INTERACTION_ORDER:
            raise LimitError(
                f"A term of the formula multiplies {len(key)} factors; the limit is {MAX_INTERACTION_ORDER}. "
                "Cross fewer columns."
            )
        if key not in term_set:
            term_set[key] = tuple(dict.fromkeys(term))
    return term_set


def _add_terms(term_set: _TermSet, added: _TermSet) -> _TermSet:
    """Add the new terms of `added` to `term_set` in place, and return it."""
    for key, term in added.items():
        term_set.setdefault(key, term)
    return term_set


class _Expander:
    """Evaluates the term algebra, with each distinct factor represented by its index in `factors`."""

    def __init__(self, dot_columns: Sequence[str]) -> None:
        self.factors: list[Factor] = []
        self.indices: dict[tuple[str, bool], int] = {}
        self.dot_columns = dot_columns
        self.budget = Budget("products of terms", MAX_PRODUCTS, "Cross fewer columns.")

    def get_index(self, factor: Factor) -> int:
        # A column may have the same name as an expression, such as "log(x)".
        index = self.indices.setdefault((factor.name, factor.columns == (factor.name,)), len(self.factors))
        if index == len(self.factors):
            self.factors.append(factor)
        return index

    def build_main_effects(self, factors: Iterable[Factor]) -> _TermSet:
        return {frozenset(term := (self.get_index(factor),)): term for factor in factors}

    def expand_syntax(self, syntax: Syntax) -> _TermSet:
        match syntax:
            case Factor():
                return self.build_main_effects([syntax])
            case ".":
                self.budget.add_count(len(self.dot_columns))
                return self.build_main_effects(map(make_column_factor, self.dot_columns))
            case 1.0:
                return {frozenset(): ()}
            case Chain(operands=()):
                return {}
            case Chain((base, float(exponent)), ("^" | "**",)):
                return self.raise_terms(self.expand_syntax(base), int(exponent))
            case Chain((first, *others), operators):
                # Among summands, 0 means -1.
                is_zero = first == 0 and operators[0] in "+-"
                term_set = {} if is_zero else self.expand_syntax(first)
                for operator, operand in zip(operators, others, strict=True):
                    if operand == 0 and operator in "+-":
                        operator, operand = "-" if operator == "+" else "+", 1.0
                    term_set = self.apply_operator(operator, term_set, self.expand_syntax(operand))
                return term_set
        raise SyntaxError("a number is not a term; for arithmetic write I(2 * x)")

    def apply_operator(self, operator: str, left: _TermSet, right: _TermSet) -> _TermSet:
        """Combine two term sets, either of which may be modified."""
        match operator:
            case "+":
                return _add_terms(left, right)
            case "-":
                for key in right:
                    left.pop(key, None)
                return left
            case ":":
                return self.cross_terms(left, right)
            case "*":
                products = self.cross_terms(left, right)
                return _add_terms(_add_terms(left, right), products)
        parents, nested = (left, right) if operator == "/" else (right, left)
        self.budget.add_count(len(parents))
        all_parents = _build_term_set([tuple(chain.from_iterable(parents.values()))])
        return _add_terms(parents, self.cross_terms(all_parents, nested))

    def cross_terms(self, left: _TermSet, right: _TermSet) -> _TermSet:
        self.budget.add_count(len(left) * len(right))
        return _build_term_set(first + second for first in left.values() for second in right.values())

    def raise_terms(self, base: _TermSet, exponent: int) -> _TermSet:
        if exponent > MAX_INTERACTION_ORDER:
            raise LimitError(
                f"The formula crosses terms to the power {exponent:,}; the limit is {MAX_INTERACTION_ORDER}. "
                "Use a smaller power."
            )
        term_set = base
        for _ in range(exponent - 1):
            term_set = self.cross_terms(term_set, base)
        return term_set
