"""Zellner's g-prior, whose mode is g / (1 + g) times least squares."""

import math
from dataclasses import dataclass

import numpy as np

from bayeslsq.arguments import require_positive
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors.normal import NormalBlock
from bayeslsq.priors.protocol import BindingContext, Prior, PriorBlock
from bayeslsq.priors.scalar_priors import InverseGamma
from bayeslsq.types import Indices


class GPriorBlock(NormalBlock):
    """Normal(0, sigma * tau) on orthonormal columns, which the problem's basis provides. tau**2 is g."""

    family = "GPrior"
    estimator_name = "shrunken least squares"

    def format_distribution(self, tau_label: str) -> str:
        g = f"{tau_label}**2" if self.learns_tau else f"{self.get_tau({}) ** 2:.6g}"
        return f"Normal(0, {g} sigma**2 inv(X'X)) with the flat columns projected out"


@dataclass(frozen=True, repr=False)
class GPrior(Prior):
    """Zellner's prior: the slopes are jointly Normal(0, g sigma**2 inv(X'X)).

    X holds the prior's columns, whitened by any weights or known covariance, after the intercept and any flat
    columns are projected out. Its mode is g / (1 + g) times the least-squares slopes.

    Parameters
    ----------
    g
        A positive number. By default g is learned under Zellner and Siow's InverseGamma(1 / 2, n / 2), and
        the draws hold its square root as `tau`.
    """

    g: float | None = None

    def __post_init__(self) -> None:
        if self.g is not None:
            require_positive("GPrior's g", self.g)

    def bind_columns(self, context: BindingContext, column_indices: Indices) -> PriorBlock:
        if context.get_term_indices()[column_indices[0]] < 0:
            raise BayeslsqError("GPrior applies only to slopes. Give 'Intercept' a Flat or Normal prior.")
        return GPriorBlock(
            column_indices=column_indices,
            center=np.zeros(len(column_indices)),
            unit=np.ones(len(column_indices)),
            tau=InverseGamma(0.5, context.row_count / 2) if self.g is None else math.sqrt(self.g),
            sigma_power=1,
        )
