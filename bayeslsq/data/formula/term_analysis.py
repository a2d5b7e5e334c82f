"""Derive the `TermStructure` of a formula from the expressions of its factors, without reading any row."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from bayeslsq.data.formula.design_columns import Coding, Layout
from bayeslsq.data.formula.expression import Call, Column, Constant, Factor, Node, TransformCall
from bayeslsq.data.formula.splines import BSpline
from bayeslsq.data.formula.term_structure import FactorCoding, TermStructure
from bayeslsq.data.formula.transforms import Polynomial, Scale
from bayeslsq.limits import MAX_DEGREE


def build_term_structure(
    layout: Layout, factors: Iterable[Factor], boolean_columns: Collection[str]
) -> tuple[TermStructure, ...]:
    """Return the structure of each term of `layout`, in column order.

    Parameters
    ----------
    layout
        The coded products of each term.
    factors
        The factors that `layout` names.
    boolean_columns
        The data columns that hold Booleans.
    """
    factors_by_name = {factor.name: factor for factor in factors}
    level_orders: dict[tuple[str, frozenset[str]], tuple[str, ...]] = {}

    def describe_coding(coding: Coding) -> FactorCoding:
        factor = factors_by_name[coding.factor]
        if not coding.levels:
            is_boolean = factor.is_boolean or (factor.is_column and factor.columns[0] in boolean_columns)
            return _describe_boolean(factor) if is_boolean else _describe_numeric(factor, len(coding.names))
        variable, level_count = _format_variable(factor.expression), len(coding.levels)
        contrasts = coding.contrasts
        if contrasts is None:
            contrasts = np.eye(level_count, len(coding.names), len(coding.names) - level_count)
        level_order = level_orders.setdefault((variable, frozenset(coding.levels)), coding.levels)
        if level_order != coding.levels:
            row_indices = {level: index for index, level in enumerate(coding.levels)}
            contrasts = contrasts[[row_indices[level] for level in level_order]]
        return FactorCoding(variable, contrasts, ())

    return tuple(
        TermStructure(name, tuple(tuple(map(describe_coding, product)) for product in products))
        for name, products in layout.products.items()
    )


def _format_variable(node: Node) -> str:
    assert not isinstance(node, Constant)
    return node.name if isinstance(node, Column) else node.source


def _describe_boolean(factor: Factor) -> FactorCoding:
    node, contrasts = factor.expression, np.array([[0.0], [1.0]])
    while isinstance(node, Call) and node.function == "np.logical_not":
        node, contrasts = next(iter(node.arguments.values())), contrasts[::-1]
    return FactorCoding(_format_variable(node), contrasts, ())


def _describe_numeric(factor: Factor, column_count: int) -> FactorCoding:
    node = factor.expression
    if isinstance(node, TransformCall) and factor.basis_names:
        base = _find_monomial(node.argument)
        has_implicit_first = isinstance(node.transform, BSpline) and not node.transform.include_intercept
        if factor.spans_constant or has_implicit_first:
            function_count = len(factor.basis_names) + has_implicit_first
            contrasts = np.eye(function_count, column_count, column_count - function_count)
            return FactorCoding(factor.name, contrasts, (dict(base or {factor.name: 1}),))
        degrees = range(1, column_count + 1) if isinstance(node.transform, Polynomial) else [1] * column_count
        monomials = [_raise_monomial(base, degree) for degree in degrees]
    else:
        monomials = [_find_monomial(node)]
    return FactorCoding(
        factor.name, None, tuple(dict(monomial or {factor.name: 1}) for monomial in monomials)
    )


def _find_monomial(node: Node) -> Counter[str]:
    """Return the least common multiple of the monomials of `node`, or else `node` as a variable."""
    if isinstance(node, Constant):
        return Counter()
    if isinstance(node, TransformCall) and isinstance(node.transform, Scale):
        return _find_monomial(node.argument)
    monomial = _find_call_monomial(node) if isinstance(node, Call) else None
    if monomial is None or monomial.total() > MAX_DEGREE:
        return Counter([_format_variable(node)])
    return monomial


def _find_call_monomial(call: Call) -> Counter[str] | None:
    match call.function, list(call.arguments.values()):
        case ("np.negative" | "np.positive", [operand]) | ("np.divide", [operand, Constant()]):
            return _find_monomial(operand)
        case "np.multiply", [left, right]:
            return _find_monomial(left) + _find_monomial(right)
        case "np.add" | "np.subtract", [left, right]:
            return _find_monomial(left) | _find_monomial(right)
        case "np.square", [base]:
            return _raise_monomial(_find_monomial(base), 2)
        case "np.power", [base, Constant(int(power) | float(power))] if power >= 0 and power % 1 == 0:
            return _raise_monomial(_find_monomial(base), int(power))
    return None


def _raise_monomial(monomial: Counter[str], power: int) -> Counter[str]:
    return +Counter({variable: exponent * power for variable, exponent in monomial.items()})
