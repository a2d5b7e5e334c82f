"""A change of variables that makes the group effects' posterior nearly standard normal, for NUTS.

The centred form has a funnel where a level has few data, and the non-centred form where it has many. Here
each level's effects are their conditional mean plus a root of their conditional covariance times z. For the
factor with the most effects that is exact under normal noise. For the others, and for the coefficients, the
later variables are integrated out at rough estimates of the variances, which only affect the efficiency.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse
from scipy.sparse.linalg import lsmr

from bayeslsq.data.formula.group_labels import build_group_coords
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.inference.pymc.group_export import (
    STANDARD_EFFECTS,
    add_reported_variables,
    build_effect_system,
    build_roots,
    compute_group_fit,
    list_variable_names,
)
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.problem.problem import Problem
from bayeslsq.solvers.mixed.group_factor import GroupFactor, build_sparse_design
from bayeslsq.types import Array

_MIN_SIGNAL = 0.1  # a pilot variance times the mean Z'WZ, over sigma**2


def _estimate_variances(problem: Problem) -> tuple[float, list[Array]]:
    """Return moment estimates of sigma and of the sds over sigma, from each factor on its own."""
    data, variances, moments = problem.data, [], []
    A, b = data.uncorrelated_factor[:, :-1], data.uncorrelated_factor[:, -1]
    norms = np.linalg.norm(A, axis=0).clip(np.finfo(float).tiny)
    combination = np.append(-np.linalg.lstsq(A / norms, b)[0] / norms, 1)
    if A.shape[1] > data.n / 2:  # least squares would fit the effects too
        combination[:-1] = 0
        combination[0] = -b[0] / A[0, 0]
    for block, reduction in zip(problem.group_blocks, data.level_reductions, strict=True):
        reduction = reduction.shift_origin(0 * reduction.origin)
        R, dof = reduction.level_factors @ block.basis, data.n - reduction.level_factors[..., 0].size
        variances.append(np.sum((reduction.within_factor @ combination) ** 2) / max(dof, 1))
        moments.append((np.matvec(R.mT, reduction.projections @ combination) ** 2, (R**2).sum(axis=1)))
    variance = max(min(variances), 1e-8 * float(b[1:] @ b[1:]) / data.n) or 1.0
    variance = problem.sigma**2 if isinstance(problem.sigma, float) else variance
    ratios = []
    for squares, grams in moments:
        grams = grams.clip(np.finfo(float).tiny)
        ratios.append(
            np.sqrt(((squares / grams).mean(axis=0) / variance - 1).clip(_MIN_SIGNAL) / grams.mean(axis=0))
        )
    return float(np.sqrt(variance)), ratios


def _standardize_levels(root: Any, grams: Array, gradients: Any, sigma: Any, z: Any) -> tuple[Any, Any]:
    """Return the (q, levels) non-centred effects and the log Jacobian, from each level's Cholesky factor."""
    (count, q, _), relative = grams.shape, root / sigma
    linear_terms = relative.T @ gradients / sigma
    if q == 1:
        precisions = 1 + relative**2 * grams[:, 0, 0]
        return linear_terms / precisions + z / pt.sqrt(precisions), -pt.log(precisions).sum() / 2
    products = (relative[:, None, :, None] * relative[None, :, None, :]).reshape((q * q, q * q))
    lower = pt.linalg.cholesky(np.eye(q) + pt.dot(grams.reshape(count, -1), products).reshape((count, q, q)))
    solved = pt.linalg.solve_triangular(lower, linear_terms.T, lower=True, b_ndim=1)
    values = pt.linalg.solve_triangular(lower.mT, solved + z.T, lower=False, b_ndim=1)
    return values.T, -pt.log((lower * np.eye(q)).sum(axis=2)).sum()


class GroupMap:
    """The group parameters as a function of standard variables, given sigma and the coefficients."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._system = problem, build_effect_system(problem)
        self._sigma, self._ratios = _estimate_variances(problem)
        pairs = zip(self._system.factors, problem.group_blocks, strict=True)
        self._factors = [replace(factor, columns=factor.columns @ block.basis) for factor, block in pairs]
        self._last = int(np.argmax([factor.level_count * factor.width for factor in self._factors]))

    def _build_scaled_design(self, indices: list[int]) -> sparse.csr_array:
        """Return the columns that multiply standard effects, times sigma, at the pilot variances."""
        return build_sparse_design(
            [replace(self._factors[f], columns=self._factors[f].columns * self._ratios[f]) for f in indices]
        )

    def build_marginal_problem(self) -> Problem:
        """Return a problem without groups, whose reduction has their effects integrated out."""
        data = self._problem.data
        system = self._system
        Z = self._build_scaled_design(list(range(len(self._factors))))
        effects = np.column_stack(
            [lsmr(Z, column, 1.0, 1e-9, 1e-9, maxiter=500)[0] for column in system.dense.T]
        )
        factor = np.linalg.qr(np.vstack([system.dense - Z @ effects, effects, system.remainder]), mode="r")
        factor[0] += factor[0, 0] * system.origin
        reduction = replace(data.reduction, factor=factor, well_conditioned=False)
        data = replace(data, reduction=reduction, cov=None)
        return replace(self._problem, data=data, noise=NormalNoise(), group_blocks=())

    def _compute_level_products(self, f: int) -> tuple[Array, Array]:
        """Return Z'Z by level and Z'[1 X y], with the last factor integrated out unless it is f."""
        factor, dense = self._factors[f], self._system.dense
        Z = build_sparse_design([factor])
        grams, products = _multiply_level_blocks(factor, Z.T), Z.T @ dense
        if f != self._last:
            last, other = self._factors[self._last], self._build_scaled_design([self._last])
            roots = np.linalg.inv(
                np.linalg.cholesky(np.eye(last.width) + _multiply_level_blocks(last, other.T))
            )
            positions = np.arange(last.level_count + 1)
            whitened = sparse.bsr_array((roots, positions[:-1], positions)) @ other.T
            coupling = (whitened @ Z).T
            grams -= _multiply_level_blocks(factor, coupling)
            products -= coupling @ (whitened @ dense)
        return grams, products

    def add_roots(self, values: dict[str, Any]) -> list[Any]:
        """Add the covariances' standard variables to the model in context, and their values to `values`."""
        variables, names = {}, list_variable_names(self._problem)
        for block, ratios, (sd_names, partial_name) in zip(
            self._problem.group_blocks, self._ratios, names, strict=True
        ):
            for name, ratio in zip(sd_names, ratios, strict=True):
                values[name] = np.log(ratio * self._sigma) + pm.Flat(f"z_{name}")
                variables[name] = pt.exp(values[name])
            if count := len(block.partial_shapes):
                values[partial_name] = pm.Flat(f"z_{partial_name}", shape=count)
                variables[partial_name] = pt.sigmoid(values[partial_name])
        return build_roots(self._problem, variables)

    def compute_intercept_scale(self, roots: list[Any], sigma: Any) -> Any:
        """Return sigma times the ratio of the intercept's sd to that at the pilot variances."""
        total_weight = self._problem.data.reduction.totals.weight
        pilot, current = 1 / total_weight, sigma**2 / total_weight
        for factor, root, ratios in zip(
            self._problem.data.design.structure.group_factors, roots, self._ratios, strict=True
        ):
            if factor.columns[0] == INTERCEPT:
                pilot += ratios[0] ** 2 / len(factor.levels)
                current += root[0, 0] ** 2 / len(factor.levels)
        return pt.sqrt(current / pilot)

    def add_effects(self, roots: list[Any], sigma: Any, coef: Any, values: dict[str, Any]) -> Any:
        """Add the effects to the model in context and to `values`, and return the log Jacobian."""
        problem, first = self._problem, int(self._problem.data.design.intercept)
        combination = self._system.combine_columns(coef[0] if first else 0.0, coef[first:])
        effects: dict[int, Any] = {}
        standard_effects, log_jacobian = {}, 0.0
        for f in sorted(range(len(roots)), key=lambda f: f == self._last):
            factor, (grams, products) = self._factors[f], self._compute_level_products(f)
            gradients = pt.dot(products, combination).reshape((factor.level_count, factor.width)).T
            if f == self._last and effects:
                fit = compute_group_fit([self._factors[g] for g in effects], list(effects.values()))
                sums = [pt.zeros(factor.level_count)[factor.codes].inc(fit * c) for c in factor.columns.T]
                gradients -= pt.stack(sums)
            z = pm.Flat(f"z_group_{f}", shape=(factor.width, factor.level_count))
            standard_effects[f], log_slope = _standardize_levels(roots[f], grams, gradients, sigma, z)
            effects[f] = roots[f] @ standard_effects[f]
            log_jacobian += log_slope
        values[STANDARD_EFFECTS] = pt.concatenate([standard_effects[f].ravel() for f in range(len(roots))])
        pm.modelcontext(None).add_coords(build_group_coords(problem.data.design.structure))
        add_reported_variables(problem, roots, values[STANDARD_EFFECTS])
        return log_jacobian


def _multiply_level_blocks(factor: GroupFactor, rows: Any) -> Array:
    """Return the (levels, q, q) diagonal blocks of `rows @ rows.T`, for sparse rows by level and column."""
    rows, q = sparse.csr_array(rows), factor.width
    return np.array([[(rows[a::q] * rows[b::q]).sum(axis=1) for a in range(q)] for b in range(q)]).T
