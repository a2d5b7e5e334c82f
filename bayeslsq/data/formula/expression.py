"""The factors of a formula, such as `x`, `log(x)` and `C(g)`, as trees of allow-listed operations."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayeslsq.data.columns.categorical_columns import Labels
from bayeslsq.data.columns.numeric_columns import parse_numeric_column
from bayeslsq.data.formula.accessors import ATTRIBUTES, METHODS
from bayeslsq.data.formula.contrasts import CategoricalOptions
from bayeslsq.data.formula.functions import FUNCTIONS
from bayeslsq.data.formula.transforms import State, Transform
from bayeslsq.data.formula.values import Operand, Values, to_labels, to_numbers
from bayeslsq.errors import BayeslsqError, LimitError
from bayeslsq.types import Array

OPERATIONS = {**FUNCTIONS, **METHODS, **ATTRIBUTES}


@dataclass(frozen=True)
class Constant:
    """A number, Boolean, string or None, or a tuple or dict of constants."""

    value: Any


@dataclass(frozen=True)
class Column:
    """A column of the data."""

    name: str


@dataclass(frozen=True)
class Call:
    """A row-wise operation. `function` is a key of `OPERATIONS`, and `source` is the text of the call."""

    source: str
    function: str
    arguments: Mapping[str, Node]  # by parameter name, in the order of the signature


@dataclass(frozen=True)
class TransformCall:
    """A `Transform` of one argument. Its `source` text is the key of its fitted state."""

    source: str
    transform: Transform
    argument: Node


type Node = Constant | Column | Call | TransformCall
type TransformStates = Mapping[str, State]  # by `TransformCall.source`
type FactorValues = Array | Labels  # an array is a vector, or the (rows, columns) matrix of a basis


@dataclass(frozen=True)
class Factor:
    """A column or an expression of columns, which terms multiply."""

    name: str
    expression: Node
    columns: tuple[str, ...]
    categorical_options: CategoricalOptions | None = None  # set for C(...)
    stateful_calls: tuple[TransformCall, ...] = ()
    basis_names: tuple[str, ...] | None = None  # the column suffixes, if the value is a matrix
    is_boolean: bool = False  # whether the expression is a test, such as a comparison
    is_offset: bool = False  # set for offset(...)

    @property
    def is_column(self) -> bool:
        """Whether the factor is a column with no operation applied."""
        return isinstance(self.expression, Column)

    @property
    def spans_constant(self) -> bool:
        """Whether the factor is a basis whose columns sum to 1."""
        return isinstance(self.expression, TransformCall) and self.expression.transform.spans_constant


def make_column_factor(name: str) -> Factor:
    """Return the factor for the column `name`."""
    return Factor(name, Column(name), (name,))


def iter_nodes(node: Node) -> Iterator[Node]:
    """Yield `node` and all its descendants, from left to right."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Call):
            stack.extend(reversed(list(node.arguments.values())))
        elif isinstance(node, TransformCall):
            stack.append(node.argument)


def list_stateful_calls(node: Node) -> list[TransformCall]:
    """Return the calls in `node` that need a fitted state."""
    return [
        call for call in iter_nodes(node) if isinstance(call, TransformCall) and call.transform.is_stateful
    ]


@contextmanager
def add_factor_to_errors(name: str) -> Iterator[None]:
    """Raise errors about invalid values as `BayeslsqError` that names the factor, and allow NaN results."""
    try:
        with np.errstate(all="ignore"):
            yield
    except LimitError as error:
        raise LimitError(t"In {name!r:.200}: {error}") from None
    except BayeslsqError:
        raise
    except (ValueError, TypeError, ArithmeticError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise BayeslsqError(f"{name!r:.200} cannot be computed: {reason}.") from None


def evaluate_node(node: Node, inputs: Mapping[str, Values], states: TransformStates) -> Operand:
    """Evaluate `node` on the columns in `inputs`."""
    match node:
        case Column(name):
            return inputs[name]
        case Constant(value):
            return value
        case Call(_, function, arguments):
            values = {name: evaluate_node(argument, inputs, states) for name, argument in arguments.items()}
            return OPERATIONS[function](**values)
        case TransformCall(source, transform, argument):
            x = to_numbers(evaluate_node(argument, inputs, states))
            return transform.compute_columns(x, states[source] if transform.is_stateful else {})


def evaluate_factor(factor: Factor, inputs: Mapping[str, Values], states: TransformStates) -> FactorValues:
    """Evaluate `factor` on `inputs`, which have no missing values, with the fitted `states`."""
    with add_factor_to_errors(factor.name):
        values = evaluate_node(factor.expression, inputs, states)
        if factor.categorical_options or isinstance(values, Labels):
            return to_labels(values)
        if isinstance(values, pd.Index):
            return parse_numeric_column(factor.name, pd.Series(values))  # raises the error for dates
        return to_numbers(values)
