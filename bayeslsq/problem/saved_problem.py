"""The problem of a loaded model. It holds the results that prediction would compute from the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayeslsq.noise.protocol import VectorParameter
from bayeslsq.priors import ScalarPrior
from bayeslsq.problem.problem import Problem
from bayeslsq.types import Array, Indices


@dataclass(frozen=True)
class SavedClosedForm:
    """Coefficients `mean + root @ (sigma t)`, for a spherical t with `dof` degrees of freedom."""

    mean: Array
    root: Array
    dof: float
    sigma: float

    def compute_row_moments(self, rows: Array, ratio: Array, is_in_row_space: bool) -> tuple[Array, Array]:
        """As `GaussianPosterior.compute_row_moments`, at the ratio of the fit."""
        projections = rows @ self.root
        return (rows @ self.mean)[:, None], np.vecdot(projections, projections)[:, None]


@dataclass(frozen=True, kw_only=True)
class SavedProblem(Problem):
    """Its `blocks`, its `basis`, its rows and their factor are `UNSAVED`."""

    description: str
    specification: dict[str, Any]
    closed_form: SavedClosedForm | None
    sigma_moment_order: float
    moment_orders: Array  # indexed by `is_forecast`, `varies_constants` and the coefficient
    selection_terms: Indices

    @cached_property
    def _problem_without_blocks(self) -> Problem:
        return Problem(self.data, self.basis, (), self.noise, self.sigma, self.prior, {})

    @cached_property
    def parameter_priors(self) -> dict[str, ScalarPrior]:
        """Those of the noise. Prediction does not use the scales of the coefficients' priors."""
        return self._problem_without_blocks.parameter_priors

    @cached_property
    def vector_parameters(self) -> dict[str, VectorParameter]:
        return self._problem_without_blocks.vector_parameters

    @cached_property
    def column_selection_terms(self) -> Indices:
        return self.selection_terms
