"""Convert a penalty weight to each library's convention."""

import numpy as np

from bayeslsq.inference.mode.penalized_fit import get_degree, get_penalty_factors
from bayeslsq.problem.problem import Problem

CONVENTIONS = ("sklearn", "statsmodels", "glmnet", "textbook")


def convert_penalty(problem: Problem, weight: float) -> dict[str, float]:
    """Return the main prior's penalty for a fit that minimizes loss + weight * penalty, with squares halved.

    A library that has no such estimator is omitted.
    """
    if problem.main_block is None or problem.main_block.estimator_name:
        return {}
    if not any(factors := get_penalty_factors(problem.main_block)):
        return {}
    total_weight, is_lasso = problem.data.reduction.totals.weight, get_degree(problem.main_block) == 1
    if problem.noise.loss_degree == 1:
        return (
            {"sklearn": weight / (2 * total_weight), "textbook": weight}
            if is_lasso
            else {"textbook": weight / 2}
        )
    alpha = weight / total_weight
    # glmnet scales y to unit variance, which does not commute with a ridge penalty.
    y = problem.data.system[1][int(problem.data.design.intercept) :]
    glmnet = alpha * (factors[0] + factors[1] * float(np.sqrt(y @ y / total_weight)))
    if is_lasso:
        return {"sklearn": alpha, "statsmodels": alpha, "glmnet": glmnet, "textbook": 2 * weight}
    return {"sklearn": weight, "statsmodels": alpha, "glmnet": glmnet, "textbook": weight}
