"""Half-Cauchy local scales in a PyMC model, and the partly non-centred form that NUTS needs under them.

A coefficient is z times its approximate conditional posterior sd. Where its prior scale is far below its
standard error that is the non-centred form, and where it is far above, the centred one.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform

from bayeslsq.capabilities import HalfCauchyMixture
from bayeslsq.problem.problem import Problem, build_flat_mask
from bayeslsq.types import Array, Mask

LOCAL_SCALE = "local_scale"


def select_local_scale_columns(problem: Problem) -> Mask:
    """Return which latent values have a local scale."""
    blocks = [block for block in problem.blocks if isinstance(block, HalfCauchyMixture)]
    return ~build_flat_mask(blocks, problem.basis.latent_count)


def expand_local_scales(problem: Problem, local_scales: Any) -> Any:
    """Return one local scale per latent value, with 1 for those that have none."""
    return pt.ones(problem.basis.latent_count)[np.flatnonzero(select_local_scale_columns(problem))].set(
        local_scales
    )


def add_local_scales(problem: Problem) -> Any:
    """Add any local scales to the model in context, and return one factor per latent value."""
    if count := np.count_nonzero(select_local_scale_columns(problem)):
        return expand_local_scales(problem, pm.HalfCauchy(LOCAL_SCALE, 1, shape=int(count)))
    return np.ones(problem.basis.latent_count)


def compute_conditional_sd(prior_scale: Any, standard_errors: Array) -> Any:
    """Return the posterior sd of a coefficient with a normal prior and a normal likelihood."""
    return prior_scale / pt.sqrt(1 + (prior_scale / standard_errors) ** 2)


class ConditionalTransform(Transform):  # type: ignore[misc]
    """Divides the slopes that have a local scale by their conditional sd.

    The last input is the prior scale.
    """

    name = "scaled"

    def __init__(self, problem: Problem) -> None:
        data, first = problem.data, int(problem.data.design.intercept)
        A, b = data.system
        norms = np.linalg.norm(problem.basis.transform_columns(A)[first:, first:], axis=0)
        residual_norm = np.linalg.norm(b[len(data.names) :]) or np.linalg.norm(b[first:]) / 2 or 1.0
        self._standard_errors = residual_norm / np.sqrt(data.n) / np.where(norms > 0, norms, 1)
        self._has_local_scale = select_local_scale_columns(problem)[first:]

    def _compute_unit(self, prior_scale: Any) -> Any:
        return pt.where(
            self._has_local_scale, compute_conditional_sd(prior_scale, self._standard_errors), 1.0
        )

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / self._compute_unit(inputs[-1])

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * self._compute_unit(inputs[-1])

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self._compute_unit(inputs[-1]))
