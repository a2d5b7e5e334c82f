"""Pilot fits under Student-t noise and `sigma_formula`: the local modes, and the rows' precisions at each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.capabilities import StudentLoss
from bayeslsq.errors import ConvergenceWarning, emit_warning
from bayeslsq.kernels.noise.nu_prior import MIN_NU
from bayeslsq.noise.varying_scale import get_base_noise
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.quantile_correction import get_quantile_correction
from bayeslsq.problem.row_form import RowForm, get_row_form, weight_rows
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.robust_starts import RobustSearch, compute_row_weights
from bayeslsq.solvers.scale_regression import ScaleFit, fit_student
from bayeslsq.types import Array

_SEARCH_NU, _LEAST_SQUARES_NU, _MAX_PILOT_NU = 1.0, 8.0, 30.0
_MAX_MODE_COUNT = 4
_PILOT_TOLERANCE = 0.05  # of the log likelihood
_SUBSTANTIAL_LOG_RATIO = 7.0
_NEGLIGIBLE_LOG_RATIO = 20.0  # of the likelihoods of two modes, besides one for each coefficient


@dataclass(frozen=True)
class RowStart:
    """The noise parameters near one mode."""

    weights: Array  # each row's precision, at the typical sigma
    nu: float
    gamma: Array  # the coefficients of `RowForm.Z`
    deficit: float = 0.0  # of the log likelihood, from that of the highest mode


def compute_min_nu(row_count: int, rank: int) -> float:
    """Return a nu at which the likelihood is safely bounded, although some fit passes through `rank` rows."""
    return max(MIN_NU, 1.5 * rank / max(row_count - rank, 1))


def list_student_fits(
    search: RobustSearch,
    Z: Array,
    nu: float | None,
    max_nu: float,
    separation: float,
    tolerance: float = 1e-18,
) -> list[ScaleFit]:
    """Return the local maxima of the likelihood that the search leads to, the highest first."""
    min_nu = min(compute_min_nu(*search.basis.shape), max_nu)
    limits = (min_nu, max_nu) if nu is None else None
    starts = search.find_local_maxima(
        nu or max(_SEARCH_NU, min_nu), nu or max(_LEAST_SQUARES_NU, min_nu), separation
    )
    fits = [
        fit_student(search.basis, search.y, Z, s.coef, s.sigma, s.nu, limits, tolerance) for s in starts[:12]
    ]
    return sorted((fit for fit in fits if fit.is_converged), key=lambda fit: -fit.log_likelihood)


def find_row_starts(row_form: RowForm) -> list[RowStart]:
    """Return a start for each well-separated mode that may have posterior mass, the highest first."""
    noise, Z, starts = row_form.base_noise, row_form.Z, []
    is_sigma_known = isinstance(row_form.standard_form.sigma, float)
    gamma = row_form.scale_pilot.eta[1:] if Z.shape[1] and not is_sigma_known else np.zeros(Z.shape[1])
    if not isinstance(noise, StudentLoss):
        return [RowStart(np.exp(-2 * Z @ gamma), math.inf, gamma)]
    search = row_form.get_search(row_form.pilot_columns)
    row_count, rank = search.basis.shape
    if row_count > rank + 1:
        nu, separation = noise.nu and max(noise.nu, compute_min_nu(row_count, rank)), 3 + math.sqrt(rank)
        design = row_form.scale_design[:, : 1 if is_sigma_known else None]
        fits: list[ScaleFit] = []
        for fit in list_student_fits(search, design, nu, _MAX_PILOT_NU, separation, _PILOT_TOLERANCE):
            sigma, deficit = math.exp(fit.eta[0]), fits[0].log_likelihood - fit.log_likelihood if fits else 0
            is_distinct = all(np.linalg.norm(fit.coef - other.coef) > separation * sigma for other in fits)
            if is_distinct and deficit < _NEGLIGIBLE_LOG_RATIO + rank and len(fits) < _MAX_MODE_COUNT:
                fits.append(fit)
                scales = np.exp(design @ fit.eta)
                weights = compute_row_weights(search.y - search.basis @ fit.coef, scales, fit.nu)
                gamma = gamma if is_sigma_known else fit.eta[1:]
                starts.append(RowStart(weights * (sigma / scales) ** 2, noise.nu or fit.nu, gamma, deficit))
    return starts or [RowStart(np.exp(-2 * Z @ gamma), noise.nu or _LEAST_SQUARES_NU, gamma)]


def find_highest_start(problem: Problem) -> RowStart | None:
    """Return the start for a sampler without mode jumps, and warn if another mode is nearly as high.

    It is None unless the noise is Student's t. Any group effects count as noise.
    """
    if not isinstance(get_base_noise(problem.noise), StudentLoss):
        return None
    starts = find_row_starts(get_row_form(problem))
    if (mode_count := sum(start.deficit < _SUBSTANTIAL_LOG_RATIO for start in starts)) > 1:
        emit_warning(
            f"The Student-t likelihood has {mode_count} separate modes of similar height. With group terms "
            "or "
            "NUTS the chains may stay in one, so the intervals can be too narrow. Inspect the rows of low "
            "weight in compute_row_weights, or give a larger nu.",
            ConvergenceWarning,
        )
    return starts[0]


def build_corrected_form(problem: Problem) -> StandardForm:
    """Return the form of `get_row_form`, with the correction of any working likelihood."""
    form = get_row_form(problem).standard_form
    if not problem.noise.is_working_likelihood:
        return form
    assert isinstance(form.sigma, float)
    A, b = get_quantile_correction(problem).correct_rows(form.A, form.b, form.sigma)
    return replace(form, A=A, b=b)


def build_start_form(standard_form: StandardForm, start: RowStart) -> StandardForm:
    """Return a form under absolute or squared loss whose posterior is close to the mode of `start`."""
    return standard_form if standard_form.noise.degree == 1 else weight_rows(standard_form, start.weights)
