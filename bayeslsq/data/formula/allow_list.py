"""The Python syntax and the names that an expression may use. Everything else is rejected."""

import ast
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from bayeslsq.data.formula.accessors import ATTRIBUTES, METHODS
from bayeslsq.data.formula.contrasts import (
    CategoricalOptions,
    build_categorical_options,
    build_factor_options,
)
from bayeslsq.data.formula.functions import FUNCTIONS
from bayeslsq.data.formula.splines import build_b_spline, build_cubic_spline
from bayeslsq.data.formula.transforms import (
    Transform,
    build_center,
    build_polynomial,
    build_scale,
    build_standardize,
)
from bayeslsq.errors import BayeslsqError

OPERATORS: Mapping[type[ast.AST], str] = {
    ast.Add: "np.add",
    ast.Sub: "np.subtract",
    ast.Mult: "np.multiply",
    ast.Div: "np.divide",
    ast.FloorDiv: "np.floor_divide",
    ast.Mod: "np.mod",
    ast.Pow: "np.power",
    ast.USub: "np.negative",
    ast.UAdd: "np.positive",
    ast.Eq: "np.equal",
    ast.NotEq: "np.not_equal",
    ast.Lt: "np.less",
    ast.LtE: "np.less_equal",
    ast.Gt: "np.greater",
    ast.GtE: "np.greater_equal",
    **dict.fromkeys((ast.In, ast.NotIn), "np.isin"),
    **dict.fromkeys((ast.Invert, ast.Not), "np.logical_not"),
    **dict.fromkeys((ast.BitAnd, ast.And), "np.logical_and"),
    **dict.fromkeys((ast.BitOr, ast.Or), "np.logical_or"),
}
TRANSFORMS: Mapping[str, Callable[..., Transform]] = {
    "center": build_center,
    "scale": build_scale,
    "standardize": build_standardize,
    "poly": build_polynomial,
    "bs": build_b_spline,
    **dict.fromkeys(("cr", "cs"), partial(build_cubic_spline, False)),
    "cc": partial(build_cubic_spline, True),
}
CATEGORICAL_FUNCTIONS: Mapping[str, Callable[..., CategoricalOptions]] = {
    "C": build_categorical_options,
    "factor": build_factor_options,
}
CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf, "np.nan": np.nan, "TRUE": True, "FALSE": False}
POWER_FUNCTIONS = ("np.power", "np.pow", "np.float_power")
SEQUENCE_FUNCTIONS = ("range", "np.arange", "np.linspace")

# These are rejected like any unlisted name, but with a more specific message.
_AGGREGATE_NAMES = frozenset({
    "mean", "nanmean", "average", "median", "nanmedian", "std", "nanstd", "sd", "var", "min", "max", "sum",
    "quantile", "percentile", "cumsum", "cumprod", "diff", "shift", "lag", "roll", "rolling", "rank", "sort",
    "argsort", "pct_change", "groupby",
})  # fmt: skip


def build_unlisted_name_error(factor: str, name: str) -> BayeslsqError:
    """Build the error for the function, method or accessor `name`, which the allow-list lacks."""
    if name.rpartition(".")[2] in _AGGREGATE_NAMES:
        return BayeslsqError(
            f"{factor!r:.200} depends on the other rows, so it would change its meaning on new data. "
            "Use center(...) or scale(...), or add it to the data as a column."
        )
    if name in (*CATEGORICAL_FUNCTIONS, "offset"):
        return BayeslsqError(f"In {factor!r:.200}, {name}(...) must be the outermost call.")
    if name.startswith("."):
        allowed = f"The methods are {', '.join(METHODS)}, and the fields are {', '.join(ATTRIBUTES)}"
    else:
        names = [key for key in FUNCTIONS if key.startswith("np.") == name.startswith("np.")]
        others = (
            []
            if name.startswith("np.")
            else [*TRANSFORMS, *CATEGORICAL_FUNCTIONS, "offset", "I", "Q", "np.<name>"]
        )
        allowed = f"The functions are {', '.join([*names, *others])}"
    return BayeslsqError(
        f"{factor!r:.200} uses {name:.100}, which is not allowed in a formula. Add the result to the data as "
        f"a column. {allowed}."
    )
