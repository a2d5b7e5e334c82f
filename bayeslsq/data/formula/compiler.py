"""Translate the text of one factor into a tree of allow-listed operations.

Python only parses the text. No part of it reaches `eval`, `getattr` or an import: each syntax node is either
mapped to an entry of a fixed table or rejected, before any data are read.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from inspect import Signature, signature
from itertools import pairwise
from typing import Any

import numpy as np

from bayeslsq.data.formula import allow_list
from bayeslsq.data.formula.accessors import ATTRIBUTES, METHODS
from bayeslsq.data.formula.allow_list import CATEGORICAL_FUNCTIONS
from bayeslsq.data.formula.budget import Budget, build_overflow_error
from bayeslsq.data.formula.contrasts import CONTRASTS, CategoricalOptions
from bayeslsq.data.formula.expression import (
    OPERATIONS,
    Call,
    Column,
    Constant,
    Factor,
    Node,
    TransformCall,
    add_factor_to_errors,
    evaluate_node,
    iter_nodes,
    list_stateful_calls,
)
from bayeslsq.data.formula.functions import FUNCTIONS
from bayeslsq.data.formula.python_syntax import (
    ALIAS_PATTERN,
    ParsedExpression,
    get_dotted_name,
    parse_expression,
    split_accessor,
)
from bayeslsq.data.formula.values import Booleans, Option, to_integer, to_numbers
from bayeslsq.errors import BayeslsqError
from bayeslsq.limits import MAX_DEGREE


@cache
def get_signature(function: Callable[..., Any]) -> Signature:
    """Return the signature of an allow-listed function."""
    return signature(function)


def compile_factor(text: str, constant_budget: Budget) -> Factor:
    """Check `text` against the allow-list and return its factor. Sequences draw on `constant_budget`.

    Raises `SyntaxError` if `text` is not a Python expression.
    """
    return _Compiler(parse_expression(text), constant_budget).build_factor()


@dataclass
class _Compiler:
    parsed: ParsedExpression
    constant_budget: Budget
    name: str = ""

    def build_factor(self) -> Factor:
        tree = self.parsed.tree
        self.name = self.parsed.get_source(tree)
        options: CategoricalOptions | None = None
        is_offset = False
        with add_factor_to_errors(self.name):
            match tree:
                case ast.Call(ast.Name(name), [first, *others], keywords) if name in CATEGORICAL_FUNCTIONS:
                    tree, options = first, self.call_builder(CATEGORICAL_FUNCTIONS[name], others, keywords)
                case ast.Call(ast.Name("offset"), arguments, keywords):
                    if len(arguments) != 1 or keywords:
                        raise ValueError("offset() takes one expression")
                    tree, is_offset = arguments[0], True
            root = self.compile_node(tree)
            basis_names = root.transform.basis_names if isinstance(root, TransformCall) else None
            if options or is_offset:
                self.check_operand(root)
        columns = tuple(dict.fromkeys(node.name for node in iter_nodes(root) if isinstance(node, Column)))
        if not columns:
            raise BayeslsqError(f"{self.name!r:.200} uses no column of the data. Remove it from the formula.")
        calls = tuple(list_stateful_calls(root))
        is_boolean = not (options or is_offset) and _is_boolean(root)
        return Factor(self.name, root, columns, options, calls, basis_names, is_boolean, is_offset)

    def compile_node(self, node: ast.expr) -> Node:
        match node:
            case ast.Constant(int() | float() | str() | None as value):
                return Constant(value)
            case ast.List(items) | ast.Tuple(items):
                return Constant(tuple(map(self.compile_constant, items)))
            case ast.Dict(keys, items) if None not in keys:
                pairs = zip(filter(None, keys), items, strict=True)
                return Constant(
                    {self.compile_constant(key): self.compile_constant(item) for key, item in pairs}
                )
            case ast.Name() | ast.Attribute():
                return self.compile_name(node)
            case ast.Call():
                return self.compile_call(node)
            case ast.BinOp(op=ast.BitXor()):
                power = self.name.replace(" ^ ", "**")
                raise BayeslsqError(f"In {self.name!r}, ^ means exclusive or. For a power, write {power}.")
            case ast.BinOp(left, operator, right) if function := allow_list.OPERATORS.get(type(operator)):
                return self.build_call(node, function, [self.compile_node(left), self.compile_node(right)])
            case ast.UnaryOp(operator, operand):
                return self.build_call(
                    node, allow_list.OPERATORS[type(operator)], [self.compile_node(operand)]
                )
            case ast.BoolOp(operator, operands):
                return self.join_nodes(node, type(operator), list(map(self.compile_node, operands)))
            case ast.Compare(ops=operators) if all(type(op) in allow_list.OPERATORS for op in operators):
                return self.compile_comparison(node)
            case ast.Subscript(ast.Attribute(text, "str"), ast.Slice(start, stop, None)):
                bounds = [self.compile_node(bound) if bound else Constant(None) for bound in (start, stop)]
                return self.build_call(node, ".str.slice", [self.compile_node(text), *bounds])
            case ast.Subscript(ast.Attribute(text, "str"), index):
                return self.build_call(node, ".str.get", [self.compile_node(text), self.compile_node(index)])
        raise BayeslsqError(
            f"{self.name!r:.200} contains {self.parsed.get_source(node)!r:.100}, whose syntax is "
            "not allowed in a formula. Add the result to the data as a column."
        )

    def compile_name(self, node: ast.Name | ast.Attribute) -> Node:
        """Compile a constant, a field or a column. A column may share its name with a function."""
        name = get_dotted_name(node)
        if name in allow_list.CONSTANTS:
            return Constant(allow_list.CONSTANTS[name])
        if isinstance(node, ast.Name):
            return Column(self.parsed.quoted_names.get(name, name))
        receiver, accessor = split_accessor(node)
        if accessor in ATTRIBUTES:
            return self.build_call(node, accessor, [self.compile_node(receiver)])
        if accessor == ".values":
            return self.compile_node(receiver)
        if name.startswith("np."):
            raise allow_list.build_unlisted_name_error(self.name, name)
        if not name or accessor.startswith((".dt.", ".str.")) or ALIAS_PATTERN.search(name):
            raise allow_list.build_unlisted_name_error(self.name, accessor)
        return Column(name)

    def compile_constant(self, node: ast.expr) -> Any:
        if (name := get_dotted_name(node)) in CONTRASTS:
            return CONTRASTS[name]()
        if isinstance(node, ast.Call) and (name := get_dotted_name(node.func)) in CONTRASTS:
            return self.call_builder(CONTRASTS[name], node.args, node.keywords)
        if not isinstance(compiled := self.compile_node(node), Constant):
            raise ValueError(f"expected a constant, found {self.parsed.get_source(node):.60}")
        return compiled.value

    def compile_comparison(self, node: ast.Compare) -> Node:
        operands = [node.left, *node.comparators]
        if any(isinstance(getattr(operand, "op", None), ast.BitAnd | ast.BitOr) for operand in operands):
            raise ValueError("& and | bind before comparisons, so add parentheses, as in (x > 0) & (z > 0)")
        compiled = list(map(self.compile_node, operands))
        # A chain evaluates each inner operand twice, so nested chains would take exponential time.
        if len(node.ops) > 1 and any(isinstance(n, ast.Compare) for o in operands for n in ast.walk(o)):
            raise ValueError("a chained comparison cannot contain another comparison")
        comparisons = [
            self.build_call(node, allow_list.OPERATORS[type(operator)], pair, _get_keywords(operator))
            for operator, pair in zip(node.ops, pairwise(compiled), strict=True)
        ]
        return self.join_nodes(node, ast.And, comparisons)

    def join_nodes(self, node: ast.expr, operator: type[ast.AST], operands: Sequence[Node]) -> Node:
        return reduce(lambda *pair: self.build_call(node, allow_list.OPERATORS[operator], pair), operands)

    def compile_call(self, node: ast.Call) -> Node:
        name, arguments = get_dotted_name(node.func), node.args
        match name, arguments, node.keywords:
            case "I" | "list" | "np.array" | "np.asarray", [operand], []:
                return self.compile_node(operand)
            case "Q", [ast.Constant(str(column))], []:
                return Column(column)
            case "I" | "Q", _, _:
                raise ValueError("I() takes one expression, and Q() takes one column name as a string")
        if name in allow_list.SEQUENCE_FUNCTIONS:
            builder = self.build_linspace if name == "np.linspace" else self.build_range
            return Constant(self.call_builder(builder, arguments, node.keywords))
        if name in allow_list.TRANSFORMS:
            if not arguments or isinstance(operand_node := self.compile_node(arguments[0]), Constant):
                raise ValueError(f"the first argument of {name}() must use a column")
            transform = self.call_builder(allow_list.TRANSFORMS[name], arguments[1:], node.keywords)
            return TransformCall(self.parsed.get_source(node), transform, self.check_operand(operand_node))
        if isinstance(node.func, ast.Attribute) and not name.startswith("np."):
            receiver, name = split_accessor(node.func)
            if name == ".astype" and arguments and (type_name := get_dotted_name(arguments[0])):
                arguments = [ast.Constant(type_name.removeprefix("np.")), *arguments[1:]]
            arguments = [receiver, *arguments]
        if name not in FUNCTIONS and name not in METHODS:
            raise allow_list.build_unlisted_name_error(self.name, name or self.parsed.get_source(node.func))
        keywords = {str(keyword.arg): self.compile_node(keyword.value) for keyword in node.keywords}
        return self.build_call(node, name, list(map(self.compile_node, arguments)), keywords)

    def build_call(
        self, node: ast.expr, function: str, arguments: Sequence[Node], keywords: Mapping[str, Node] = {}
    ) -> Node:
        """Bind the arguments of `function`. Return its value if they are all constants."""
        function_signature = get_signature(OPERATIONS[function])
        call = Call(
            self.parsed.get_source(node), function, function_signature.bind(*arguments, **keywords).arguments
        )
        if all(isinstance(argument, Constant) for argument in call.arguments.values()):
            return _evaluate_constant(call)
        if function in allow_list.POWER_FUNCTIONS and isinstance(
            exponent := call.arguments["exponent"], Constant
        ):
            to_integer("exponent", np.ceil(np.abs(to_numbers(exponent.value))).max().item(), limit=MAX_DEGREE)
        for parameter, argument in call.arguments.items():
            if function_signature.parameters[parameter].annotation is not Option:
                self.check_operand(argument)
            elif not isinstance(argument, Constant):
                raise ValueError(f"the argument {parameter} of {function} must be a constant")
        return call

    def check_operand(self, node: Node) -> Node:
        """Return `node` if it has one value per row, or one value for all rows."""
        if isinstance(node, Constant) and isinstance(node.value, tuple | dict):
            raise ValueError("a list cannot be combined with a column; add it to the data as a column")
        if isinstance(node, TransformCall) and node.transform.basis_names:
            raise ValueError(f"{node.source} has several columns, so it must be the outermost call")
        return node

    def call_builder[T](
        self, builder: Callable[..., T], arguments: Sequence[ast.expr], keywords: Sequence[ast.keyword]
    ) -> T:
        """Call `builder` with constant arguments."""
        options = {str(keyword.arg): self.compile_constant(keyword.value) for keyword in keywords}
        bound = signature(builder).bind(*map(self.compile_constant, arguments), **options)
        return builder(*bound.args, **bound.kwargs)

    def build_range(self, start: Option, stop: Option = None, step: Option = 1) -> tuple[float, ...]:
        start, stop = (0, start) if stop is None else (start, stop)
        self.constant_budget.add_count(abs((stop - start) / step))
        return tuple(np.arange(start, stop, step).tolist())

    def build_linspace(self, start: Option, stop: Option, num: Option = 50) -> tuple[float, ...]:
        self.constant_budget.add_count(count := to_integer("num", num, 0))
        return tuple(np.linspace(float(start), float(stop), count).tolist())


def _get_keywords(operator: ast.cmpop) -> dict[str, Node]:
    return {"invert": Constant(True)} if isinstance(operator, ast.NotIn) else {}


def _is_boolean(node: Node) -> bool:
    return isinstance(node, Call) and get_signature(OPERATIONS[node.function]).return_annotation is Booleans


def _evaluate_constant(call: Call) -> Constant:
    result = evaluate_node(call, {}, {})
    numbers = to_numbers(result)
    if call.function in allow_list.POWER_FUNCTIONS and np.isinf(numbers).any():
        raise build_overflow_error()
    value = (numbers == 1 if isinstance(result, Booleans) else numbers).tolist()
    return Constant(tuple(value) if isinstance(value, list) else value)
