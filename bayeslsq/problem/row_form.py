"""The rows of a problem whose noise has no sufficient statistics: Student-t, quantile or `sigma_formula`."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from bayeslsq.capabilities import CheckLoss, StudentLoss
from bayeslsq.data.columns.rows import Rows
from bayeslsq.limits import MAX_HELD_CELLS, check_cells
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.varying_scale import VaryingScale, get_base_noise
from bayeslsq.problem.problem import Problem, build_flat_mask
from bayeslsq.problem.sigma_formula import get_sigma_matrix
from bayeslsq.problem.standard_form import StandardForm, build_standard_form, merge_fixed_blocks
from bayeslsq.solvers.factor import factorize_scaled_rows
from bayeslsq.solvers.robust_starts import RobustSearch
from bayeslsq.solvers.scale_regression import ScaleFit, fit_normal_scales
from bayeslsq.types import Array, Mask

RowNoise = StudentLoss | CheckLoss | VaryingScale


def expand_rows(problem: Problem) -> Rows:
    """Return one row per observation."""
    rows = problem.data.get_rows(f"{problem.noise.title} noise")
    if rows.frequencies is not None:
        cells = int(problem.data.n) * (rows.X.shape[1] + 2)
        check_cells("The repeated rows", cells, MAX_HELD_CELLS, "Use a sample of the observations.")
    return rows.expand_frequencies()


def build_orthonormal_basis(A: Array) -> Array:
    """Return orthonormal columns with the span of `A`."""
    if not A.shape[1]:
        return A
    norms = np.linalg.norm(A, axis=0)
    Q, R, _ = qr(A / np.where(norms > 0, norms, 1), mode="economic", pivoting=True, check_finite=False)
    return np.ascontiguousarray(Q[:, np.abs(R.diagonal()) > 1e-11])


def weight_rows(standard_form: StandardForm, weights: Array) -> StandardForm:
    """Return the form, under normal noise, of the rows with these precisions."""
    A, b, scales = standard_form.A, standard_form.b, np.sqrt(weights)
    is_tall = len(b) > A.shape[1] + 1 > 1
    system = factorize_scaled_rows(A, b, scales) if is_tall else np.column_stack([A, b]) * scales[:, None]
    return replace(standard_form, A=system[:, :-1], b=system[:, -1])


@dataclass(frozen=True)
class RowForm:
    """A standard form with one row per observation, and what its pilot fits share."""

    standard_form: StandardForm
    base_noise: NoiseModel
    scale_model: VaryingScale | None
    Z: Array  # the whitened columns of any `sigma_formula`
    _searches: dict[bytes, RobustSearch] = field(default_factory=dict)

    @cached_property
    def noise_free_columns(self) -> Mask:
        """The mask of the columns whose priors do not scale with sigma."""
        form = self.standard_form
        return build_flat_mask([block for block in form.blocks if block.sigma_power], form.A.shape[1])

    @cached_property
    def pilot_columns(self) -> Mask:
        """The mask of the columns that pilot fits use: all, unless they would fit most of the rows."""
        form = self.standard_form
        return form.is_flat | (2 * form.A.shape[1] <= len(form.b))

    def get_search(self, columns: Mask) -> RobustSearch:
        """Return the search for high-breakdown fits by these columns. It is cached."""
        if (key := columns.tobytes()) not in self._searches:
            form = self.standard_form
            self._searches[key] = RobustSearch(build_orthonormal_basis(form.A[:, columns]), form.b)
        return self._searches[key]

    @cached_property
    def scale_design(self) -> Array:
        """The constant, and `Z`."""
        return np.column_stack([np.ones(len(self.Z)), self.Z])

    @cached_property
    def scale_precision(self) -> Array:
        """The prior precision of the coefficients of `Z`."""
        if self.scale_model is None:
            return np.zeros((0, 0))
        factor = self.scale_model.prior_factor @ self.scale_model.whitening
        return factor.T @ factor

    @cached_property
    def scale_pilot(self) -> ScaleFit:
        """The restricted posterior mode of the log scales, under normal noise and the `pilot_columns`."""
        basis = build_orthonormal_basis(self.standard_form.A[:, self.pilot_columns])
        precision = np.pad(self.scale_precision, ((1, 0), (1, 0)))
        return fit_normal_scales(basis, self.standard_form.b, self.scale_design, True, precision)


def get_row_form(problem: Problem) -> RowForm:
    """Return the rows of a problem whose noise is a `RowNoise`. They are cached."""
    if RowForm not in problem.cache:
        rows, noise = expand_rows(problem), problem.noise
        scale_model = noise if isinstance(noise, VaryingScale) else None
        Z = np.zeros((len(rows), 0))
        if scale_model is not None:
            Z = (get_sigma_matrix(rows) - scale_model.center) @ scale_model.whitening
        standard_form = merge_fixed_blocks(build_standard_form(problem, repeat_rows=True))
        problem.cache[RowForm] = RowForm(standard_form, get_base_noise(noise), scale_model, Z)
    row_form: RowForm = problem.cache[RowForm]
    return row_form
