"""Parse the text of one factor as a Python expression, in which names may be quoted with backticks."""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from bayeslsq.data.formula.budget import build_overflow_error, check_depth

STRING_PATTERN = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ALIAS_PATTERN = re.compile(r"_quoted_[0-9a-f]+_")
_STRING_OR_QUOTED_NAME = re.compile(rf"{STRING_PATTERN}|`([^`]+)`")


@dataclass(frozen=True)
class ParsedExpression:
    """A syntax tree of bounded depth, with its normalized source text."""

    tree: ast.expr
    source: bytes  # syntax nodes have UTF-8 offsets
    quoted_names: Mapping[str, str]  # by the alias that replaces each name in backticks

    def get_source(self, node: ast.expr) -> str:
        """Return the text of `node`, with the backticks restored."""
        text = self.source[node.col_offset : node.end_col_offset].decode()
        return ALIAS_PATTERN.sub(lambda match: f"`{self.quoted_names.get(match[0], match[0])}`", text)


def parse_expression(text: str) -> ParsedExpression:
    """Parse `text`. Raise `SyntaxError` if it is not an expression, or `LimitError` if it is too deep."""
    quoted_names: dict[str, str] = {}

    def replace_quoted_name(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        quoted_names[alias := f"_quoted_{match[1].encode().hex()}_"] = match[1]
        return f" {alias} "

    try:
        tree = ast.parse(_STRING_OR_QUOTED_NAME.sub(replace_quoted_name, text).strip(), mode="eval").body
    except RecursionError, MemoryError:  # how Python's parser reports a stack overflow
        check_depth(math.inf)
    _check_size(tree)
    source = ast.unparse(tree)  # normalizes spacing, so that one expression has one name
    return ParsedExpression(ast.parse(source, mode="eval").body, source.encode(), quoted_names)


def _check_size(tree: ast.expr) -> None:
    stack: list[tuple[ast.AST, int]] = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        match node:
            case ast.Constant(int(value)) if value.bit_length() > 1023:
                raise build_overflow_error()
            case ast.BoolOp(values=operands) | ast.Compare(comparators=operands):
                depth += len(operands) - 1  # a flat chain stands for nested binary operations
        check_depth(depth)
        stack.extend((child, depth + 1) for child in ast.iter_child_nodes(node))


def get_dotted_name(node: ast.expr) -> str:
    """Return the text of a name such as `np.log` or `Sepal.Length`, or "" for any other node."""
    if isinstance(node, ast.Attribute):
        return (prefix := get_dotted_name(node.value)) and f"{prefix}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def split_accessor(node: ast.Attribute) -> tuple[ast.expr, str]:
    """Split `x.str.upper` into the node of `x` and ".str.upper"."""
    if isinstance(node.value, ast.Attribute) and node.value.attr in ("str", "dt"):
        return node.value.value, f".{node.value.attr}.{node.attr}"
    return node.value, f".{node.attr}"
