"""Differentiate a factor of a formula with respect to one variable, row by row."""

import numpy as np

from bayeslsq.data.formula.column_kinds import NUMERIC, read_column, read_operand
from bayeslsq.data.formula.expression import Factor, evaluate_factor
from bayeslsq.data.sources.column_chunk import ColumnChunk
from bayeslsq.errors import BayeslsqError
from bayeslsq.results.linear.variables import FittedVariables
from bayeslsq.types import Array, Indices

_RELATIVE_TOLERANCE = 1e-6  # between successive quotients; the error of the second is much smaller
_ROUNDING_ERROR = 16 * np.finfo(float).eps
_STEP_RATIO = 8
_BLOCK_ROW_COUNT = 12_000  # so that the temporary vectors stay in cache


def differentiate_factor(variables: FittedVariables, factor: Factor, chunk: ColumnChunk, name: str) -> Array:
    """Return the derivative of `factor` in the variable `name`, with one column per column of the factor.

    Each row's central difference is refined until it converges, because no single step suits both log(x)
    near zero and a spline far from it. Steps stay within the fitted range, outside which a spline may be
    undefined.
    """
    if factor.is_column:
        return np.ones((chunk.size, 1))
    blocks = chunk.iter_slices(_BLOCK_ROW_COUNT)
    return np.concatenate([_differentiate_block(variables, factor, block, name) for block in blocks])


def _differentiate_block(variables: FittedVariables, factor: Factor, chunk: ColumnChunk, name: str) -> Array:
    x, (lower, upper) = np.asarray(read_column(chunk, name, NUMERIC)), variables.compute_range(name)
    width = upper - lower
    if not width:
        lower, upper, width = -np.inf, np.inf, abs(lower) or 1.0
    inputs = {other: read_operand(chunk, other, variables.get_kind(other)) for other in factor.columns}

    def compute_quotients(rows: Indices | slice, steps: Array) -> tuple[Array, Array]:
        """Return the difference quotients of `rows`, and the factor's magnitude over the step."""
        centers, selected = x[rows], {other: values[rows] for other, values in inputs.items()}
        left = np.maximum(centers - steps, np.minimum(centers, lower))
        right = np.minimum(centers + steps, np.maximum(centers, upper))
        left_values, right_values = (
            np.asarray(evaluate_factor(factor, selected | {name: point}, variables.states)).reshape(
                len(point), -1
            )
            for point in (left, right)
        )
        distances = right - left
        return (right_values - left_values) / distances[:, None], _compute_row_norms(right_values) / distances

    rows: Indices | slice = slice(None)  # those that have not converged
    magnitudes = np.abs(x)
    steps = np.maximum(1e-5 * width, 1e-10 * magnitudes)
    with np.errstate(all="ignore"):
        derivatives = previous = compute_quotients(rows, steps)[0]
        initial_norms = _compute_row_norms(derivatives)
        while True:
            steps = steps / _STEP_RATIO
            current, rounding_scales = compute_quotients(rows, steps)
            norms = _compute_row_norms(current)
            tolerances = _RELATIVE_TOLERANCE * np.fmax(initial_norms[rows], norms)
            tolerances += _ROUNDING_ERROR * (rounding_scales + magnitudes[rows] * norms / steps)
            is_pending = ~((_compute_row_norms(current - previous) <= tolerances) & np.isfinite(tolerances))
            is_last = steps < 1e-12 * np.maximum(magnitudes[rows], 1e-30 * width)
            if (is_exhausted := is_pending & is_last).any():
                is_divergent = is_exhausted & ~(norms <= 1.01 * _compute_row_norms(previous))
                if is_divergent.any():
                    raise BayeslsqError(
                        f"{factor.name!r} has no finite slope at {name} = {x[rows][is_divergent][0]:g}. Pass "
                        f"other values in at={{{name!r}: [...]}}, or use compute_marginal_means."
                    )
            derivatives[rows] = current
            if not (is_pending := is_pending & ~is_last).any():
                return derivatives
            rows = np.arange(len(x))[rows][is_pending]
            steps = steps[is_pending]
            previous = current[is_pending]


def _compute_row_norms(values: Array) -> Array:
    return np.abs(values[:, 0]) if values.shape[1] == 1 else np.abs(values) @ np.ones(values.shape[1])
