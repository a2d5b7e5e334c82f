"""Express the leave-one-out densities of transformed responses on the scale of one variable."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.data.formula.column_kinds import NUMERIC, read_column
from bayeslsq.data.formula.design import FormulaDesign
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.errors import BayeslsqError
from bayeslsq.results.linear.derivatives import differentiate_factor
from bayeslsq.results.linear.variables import FittedVariables
from bayeslsq.results.loo.scores import LooScores
from bayeslsq.types import Array


@dataclass(frozen=True)
class ResponseTransform:
    """For each fitted row: the untransformed variable y, and log |d response / d y|."""

    y: Array
    log_jacobian: Array

    def convert_scores(self, scores: LooScores) -> LooScores:
        """Return the log densities of y, given those of the response."""
        loo_rows, log_jacobian = scores.loo_rows, self.log_jacobian[scores.loo_rows.usable]
        return replace(
            scores,
            loo_rows=replace(loo_rows, rows=replace(loo_rows.rows, y=self.y, offset=None)),
            left_out=scores.left_out + log_jacobian,
            left_in=scores.left_in + log_jacobian,
        )


def find_response_transforms(datasets: Mapping[str, Dataset]) -> dict[str, ResponseTransform]:
    """Return the transform of each model whose response is an expression, by the model's name.

    A response that all the models share is left on its own scale if it cannot be converted, because its
    Jacobian would not change their differences.
    """
    responses = {
        name: data.design.formula.response
        for name, data in datasets.items()
        if isinstance(data.design, FormulaDesign)
    }
    transforms = {}
    for name, response in responses.items():
        if response.is_column:
            continue
        shared = (c for c in response.columns if all(c in other.columns for other in responses.values()))
        try:
            transforms[name] = _compute_transform(datasets[name], next(shared, response.columns[0]))
        except BayeslsqError as error:
            if len({data.design.response for data in datasets.values()}) == 1:
                return {}
            raise BayeslsqError(t"Model {name!r} cannot be compared. {error}") from None
    return transforms


def _compute_transform(data: Dataset, name: str) -> ResponseTransform:
    """Return the transform from the variable `name` to the response. Other variables are held fixed."""
    assert isinstance(data.design, FormulaDesign)
    response = data.design.formula.response
    variables = FittedVariables(data, f"The Jacobian of {response.name!r}")
    chunk, remedy = variables.read_chunk(response.columns), "Give all the models the same response."
    if variables.get_kind(name) != NUMERIC or name in variables.names:
        raise BayeslsqError(
            f"In {response.name!r}, {name!r} is not numeric, or is also a predictor. {remedy}"
        )
    y = np.asarray(read_column(chunk, name, NUMERIC))
    try:
        slopes = differentiate_factor(variables, response, chunk, name)[:, 0]
    except BayeslsqError:
        raise BayeslsqError(
            f"{response.name!r} has an infinite slope or a jump at an observed value of {name!r}, as sqrt "
            f"has at 0, so {name!r} has no finite density there. Add a constant to {name!r} in the transform."
        ) from None
    sign, values = np.sign(slopes[0]), variables.rows.response
    increments = sign * np.diff(values[np.argsort(y)]) if len(response.columns) == 1 else np.zeros(1)
    if (sign * slopes <= 0).any() or (increments < -1e-9 * np.abs(values).max()).any():
        raise BayeslsqError(f"{response.name!r} is not strictly monotonic in {name!r}. {remedy}")
    return ResponseTransform(y, np.log(np.abs(slopes)))
