"""Find the mode with a general optimizer on the PyMC model's log density.

Only that density's gradient decides convergence, so agreement with `find_mode` is an independent check. Two
changes of variables make it accurate. Columns are centred and scaled. A value with a Laplace prior is written
u - v with u, v >= 0 and its prior is evaluated at u + v, which is smooth and gives exact zeros at the bounds.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator, cg

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.inference.mode.penalized_fit import get_penalty_factors
from bayeslsq.inference.mode.posterior_mode import Mode, build_mode
from bayeslsq.inference.pymc.model_export import (
    build_pymc_model,
    split_latent,
    substitute_values,
    use_double_precision,
)
from bayeslsq.problem.problem import Problem, build_bounds
from bayeslsq.problem.standard_form import build_standard_form
from bayeslsq.solvers.lad import solve_lad
from bayeslsq.types import Array, Mask

_MAX_CELLS_BY_ROWS = 200_000


class _Objective:
    """Minus the model's log density, of w = [latent values, the arguments of their priors, log sigma]."""

    def __init__(self, problem: Problem) -> None:
        source, k = problem.data.source, problem.basis.latent_count
        model = build_pymc_model(
            problem,
            by_rows=isinstance(source, Rows) and source.X.size <= _MAX_CELLS_BY_ROWS,
            transforms_bounds=False,
        )
        w, direction = pt.vector("w", shape=(2 * k + 1,)), pt.vector("direction", shape=(2 * k + 1,))
        log_density = 0.0
        for factor in model.basic_RVs + model.potentials:
            latent = w[k : 2 * k] if factor in model.free_RVs else w[:k]
            values = split_latent(problem, latent) | {"sigma": w[-1]}
            log_density += substitute_values(model, model.logp([factor], jacobian=False), values)
        gradient = pt.grad(-log_density, w)
        # A few hundred evaluations do not repay compiling.
        options = {"mode": pytensor.compile.mode.Mode("py", "fast_compile"), "on_unused_input": "ignore"}
        self.value_and_gradient = pytensor.function([w], [-log_density, gradient], **options)
        product = pt.grad(gradient @ direction, w, disconnected_inputs="ignore")
        self.hessian_product = pytensor.function([w, direction], product, **options)


@dataclass(frozen=True)
class _Parameterization:
    """Well-scaled variables x = [u, v, log sigma], with w = offset + matrix x."""

    offset: Array
    matrix: sparse.csr_array
    bounds: Array  # a row of lower and a row of upper bounds on x
    latent_bounds: Array
    is_split: Mask  # of the latent values
    unit: Array

    def map_point(self, x: Array) -> Array:
        """Return w."""
        w = self.offset + self.matrix @ x
        w[:-1] = w[:-1].clip(*np.tile(self.latent_bounds, 2))
        return w


def _build_parameterization(problem: Problem, sigma: float) -> _Parameterization:
    (A, b), k = problem.data.system, problem.basis.latent_count
    A = problem.basis.transform_columns(A)
    is_split, prior_information = np.zeros(k, dtype=bool), np.zeros(k)
    for block in problem.blocks:
        is_split[block.column_indices] = get_penalty_factors(block)[0] > 0
        prior_sd = block.compute_typical_sd(block.compute_scale({"sigma": sigma})) * block.unit
        prior_information[block.column_indices] = prior_sd**-2.0
    latent_bounds = build_bounds(problem.blocks, k)
    is_constrained = is_split | np.isfinite(latent_bounds).any(axis=0)
    constant_index = problem.basis.constant_index or 0
    has_constant = problem.data.design.intercept or problem.basis.constant_index is not None
    is_centered, constant = has_constant and not is_constrained[constant_index], A[0, constant_index]
    information = (A[int(is_centered) :] ** 2).sum(axis=0) / sigma**2
    information[constant_index] += is_centered * (constant / sigma) ** 2
    unit = (information + np.where(is_split & (information > 0), 0, prior_information)) ** -0.5
    to_coef, offset = sparse.eye_array(k).tolil(), np.zeros(2 * k + 1)
    # The derivative of |x| at exactly 0 is reported as 0, so the prior's argument is slightly above u + v.
    offset[k:-1], offset[-1] = 1e-200 * unit * is_split, np.log(sigma)
    if is_centered:
        to_coef[constant_index] = np.where(np.arange(k) == constant_index, 1, -A[0] / constant)
        offset[[constant_index, k + constant_index]] = b[0] / constant
    u = (to_coef @ sparse.diags_array(unit)).tocsc()
    v, signs = u[:, is_split], sparse.diags_array(np.where(is_split, 1.0, -1.0))
    sigma_unit = sparse.csr_array([[(2 * problem.data.n) ** -0.5]])
    matrix = sparse.block_array([[u, -v, None], [u, signs @ v, None], [None, None, sigma_unit]])
    bounds = np.repeat([[0.0], [np.inf]], matrix.shape[1], axis=1)
    # Widened by a rounding error, so that `map_point` clips a value at its bound to exactly that bound.
    scaled_bounds = latent_bounds / unit
    bounds[:, :k] = np.where(
        is_split, bounds[:, :k], scaled_bounds + [[-1e-15], [1e-15]] * np.abs(scaled_bounds)
    )
    bounds[0, -1] = -np.inf
    return _Parameterization(
        offset,
        matrix.tocsr(),
        bounds,
        latent_bounds,
        is_split,
        np.concatenate([unit, unit[is_split], [np.inf]]),
    )


def _run_optimizer(
    objective: _Objective, variables: _Parameterization, x: Array, learns_sigma: bool
) -> Array:
    def evaluate_objective(x: Array) -> tuple[float, Array]:
        value, gradient = objective.value_and_gradient(variables.map_point(x))
        return float(value), gradient @ variables.matrix

    sigma_half_width = 10 / variables.matrix[-1, -1] * learns_sigma
    bounds = optimize.Bounds(*variables.bounds.copy())
    bounds.lb[-1], bounds.ub[-1] = -sigma_half_width, sigma_half_width
    options = {"maxiter": 5000 if learns_sigma else 300, "ftol": 1e-15, "gtol": 1e-7, "maxcor": 30}
    return optimize.minimize(
        evaluate_objective, x, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x


def _minimize_latent_penalty(problem: Problem, variables: _Parameterization, x: Array) -> Array:
    """Return the point of least Laplace penalty among those with the same coefficients as `x`.

    The objective is piecewise linear in those directions, where gradient methods stall.
    """
    basis, k = problem.basis, problem.basis.latent_count
    w, weights, is_split = variables.map_point(x), np.zeros(k), variables.is_split
    for block in problem.blocks:
        weights[block.column_indices] = 1 / (block.compute_scale({"sigma": np.exp(w[-1])}) * block.unit)
    latent, weights = w[:k][is_split], weights[is_split]
    null_basis = np.linalg.qr(basis.build_matrix().T, mode="complete")[0][is_split, basis.coefficient_count :]
    no_penalty = np.zeros(null_basis.shape[1])
    shift = (
        null_basis @ solve_lad(null_basis * weights[:, None], latent * weights, no_penalty, no_penalty).coef
    )
    latent = np.where(np.abs(latent - shift) > 1e-11 * np.abs(latent).max(), latent - shift, 0)
    x, indices = x.copy(), np.append(np.flatnonzero(is_split), k + np.arange(len(latent)))
    x[indices] = np.append(latent, -latent).clip(0) / variables.unit[indices]
    return x


def _refine_solution(
    problem: Problem, objective: _Objective, variables: _Parameterization, x: Array
) -> Array:
    """Take Newton steps on the gradient, which is accurate after changes in the density are lost to rounding.

    If some latent values are redundant, the Hessian is singular unless they leave their bounds one at a time.
    """
    (lower, upper), has_converged = variables.bounds, False
    has_elastic_net = any(block.is_invariant and all(get_penalty_factors(block)) for block in problem.blocks)
    is_redundant = not (problem.basis.is_invertible or has_elastic_net)
    for iteration in range(200 if is_redundant else 40):
        if is_redundant and (has_converged or not iteration):
            x = _minimize_latent_penalty(problem, variables, x)
        w = variables.map_point(x)
        gradient = objective.value_and_gradient(w)[1] @ variables.matrix
        is_free = (lower < x) & (x < upper)
        is_released = ~is_free & (np.where(x <= lower, gradient, -gradient) < -1e-8)
        if has_converged and not is_released.any():
            break
        if not is_redundant:
            is_free |= is_released
        elif has_converged:
            is_free[(is_released * np.abs(gradient)).argmax()] = True
        is_free[-1] = problem.learns_sigma
        basis, size = variables.matrix[:, is_free], np.count_nonzero(is_free)
        hessian = LinearOperator(
            (size, size),
            lambda v, w=w, basis=basis: objective.hessian_product(w, basis @ v) @ basis,
            dtype=float,
        )
        step = np.zeros(len(x))
        step[is_free] = cg(hessian, -gradient[is_free], rtol=1e-9, atol=1e-13, maxiter=50 + 5 * size)[0]
        if not np.isfinite(step).all():
            break
        step_lengths = (np.where(step < 0, lower, upper) - x) / step
        x = x + step_lengths[step_lengths > 0].min(initial=1.0) * step
        x = np.where(x < lower + 1e-12, lower, np.where(x > upper - 1e-12, upper, x))
        has_converged = np.abs(step).max() < 1e-8 + 1e-13 * np.abs(x).max()
        if has_converged and not is_redundant:
            break
    return x


def maximize_density(problem: Problem) -> tuple[Array, float]:
    """Return the latent values and sigma of highest density, for a problem with no other unknown."""
    with use_double_precision():
        objective = _Objective(problem)
    candidates, learns_sigma = [], problem.learns_sigma
    with np.errstate(all="ignore"):
        for sigma in _list_initial_sigmas(problem):
            variables = _build_parameterization(problem, sigma)
            x = _run_optimizer(
                objective, variables, np.zeros(len(variables.unit)).clip(*variables.bounds), False
            )
            for _ in range(2):  # the second time in units that suit the new sigma
                previous, x = variables, _run_optimizer(objective, variables, x, learns_sigma)
                variables = _build_parameterization(problem, float(np.exp(previous.map_point(x)[-1])))
                x = np.append(x[:-1] * previous.unit[:-1] / variables.unit[:-1], 0.0).clip(*variables.bounds)
            candidates.append((float(objective.value_and_gradient(variables.map_point(x))[0]), variables, x))
        _, variables, x = min(candidates, key=lambda candidate: np.nan_to_num(candidate[0], nan=np.inf))
        w = variables.map_point(_refine_solution(problem, objective, variables, x))
    return w[: problem.basis.latent_count] + 0.0, problem.sigma if isinstance(
        problem.sigma, float
    ) else float(np.exp(w[-1]))


def _list_initial_sigmas(problem: Problem) -> list[float]:
    if isinstance(problem.sigma, float):
        return [problem.sigma]
    b = problem.data.system[1][int(problem.data.design.intercept) :]
    response_sd = float(np.sqrt(b @ b / problem.data.n)) or 1.0
    is_unimodal = all(block.sigma_power and problem.sigma.density.is_conjugate for block in problem.blocks)
    return [response_sd * factor for factor in ((1.0,) if is_unimodal else (1.0, 0.1, 1e-2, 1e-4))]


@limit_blas_threads
def find_mode_by_pymc(problem: Problem) -> Mode:
    """Return the mode from `maximize_density`. The loss and the penalty weight are computed afterwards."""
    (latent, sigma), standard_form = maximize_density(problem), build_standard_form(problem)
    mode = build_mode(problem, standard_form, standard_form.to_theta(latent), sigma)
    return replace(mode, coef=problem.basis.compute_coefficients(latent))
