"""Group effects in a PyMC model, non-centered: a level's effects are a root times standard normals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayeslsq.data.formula.group_labels import GROUP_DIMS, build_group_coords
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.problem.problem import Problem
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Array

STANDARD_EFFECTS = "group_z"


class EffectSystem(NamedTuple):
    """Rows whose sum of squares, with that of `remainder`, is the weighted sum of squares of the data."""

    factors: list[GroupFactor]
    dense: Array  # [1 X y] - origin
    remainder: Array  # rows of [1 X y] - origin that involve no effect
    origin: Array

    def combine_columns(self, intercept: Any, beta: Any) -> Any:
        """Return the vector that multiplies `dense` to give y - intercept - X beta."""
        combination = pt.concatenate([-pt.atleast_1d(intercept), -beta, [1.0]])
        return combination[0].inc(self.origin @ combination)


def build_effect_system(problem: Problem) -> EffectSystem:
    """Return one row per effect for a single grouping factor, and otherwise the data's rows."""
    data = problem.data
    if len(problem.group_blocks) == 1:
        reduction = data.level_reductions[0]
        count, q, width = reduction.projections.shape
        columns = reduction.level_factors.reshape(-1, q)
        factor = GroupFactor(
            np.repeat(np.arange(count), q), count, columns, problem.group_blocks[0].block_sizes
        )
        dense = reduction.projections.reshape(-1, width)
        return EffectSystem([factor], dense, reduction.within_factor, reduction.origin)
    rows = data.get_rows("More than one grouping factor")
    blocks = RowBlocks(rows)
    roots = 1.0 if rows.total_weights is None else np.sqrt(rows.total_weights)[:, None]
    factors = [
        replace(f, columns=f.columns * roots) for f in build_group_factors(data.design.structure, rows)
    ]
    return EffectSystem(
        factors, blocks.build_shifted_rows() * roots, np.zeros((0, blocks.width)), blocks.origin
    )


def list_variable_names(problem: Problem) -> list[tuple[list[str], str]]:
    """Return the names of each factor's free variables: the sds, and the partial correlations if it has any.

    They belong to the columns that the prior is on. A partial correlation is 2 x - 1 for its variable x.
    """
    widths = [len(block.sd_priors) for block in problem.group_blocks]
    return [
        ([f"group_scale_{start + a}" for a in range(width)], f"group_partial_{f}")
        for f, (start, width) in enumerate(zip(accumulate(widths, initial=0), widths, strict=False))
    ]


def build_roots(problem: Problem, variables: Mapping[str, Any]) -> list[Any]:
    """Return each factor's Cholesky factor, on the columns that the prior is on."""
    roots = []
    for block, (sd_names, partial_name) in zip(
        problem.group_blocks, list_variable_names(problem), strict=True
    ):
        q, (first, second) = len(sd_names), block.pairs
        directions = np.eye(q)
        if len(first):
            x = variables[partial_name]
            partials, log_remainders = (
                pt.zeros((q, q))[second, first].set(v) for v in (2 * x - 1, pt.log(4 * x * (1 - x)) / 2)
            )
            directions = (partials + np.eye(q)) * pt.exp(log_remainders @ np.triu(np.ones((q, q)), 1))
        roots.append(pt.stack([variables[name] for name in sd_names])[:, None] * directions)
    return roots


def add_reported_variables(problem: Problem, roots: Sequence[Any], standard_effects: Any) -> list[Any]:
    """Add `group_sd`, `group_corr` and `group_effect`, and return each factor's (columns, levels) effects."""
    structure, start = problem.data.design.structure, 0
    sds, correlations, effects = [], [], []
    for factor, block, root in zip(structure.group_factors, problem.group_blocks, roots, strict=True):
        matrix = pt.dot(block.basis, root)
        values = standard_effects[start : (start := start + factor.effect_count)]
        effects.append(matrix @ values.reshape((len(factor.columns), len(factor.levels))))
        sds.append(sd := pt.sqrt((matrix**2).sum(axis=1)))
        if len(block.pairs[0]):
            correlations.append((matrix @ matrix.T / pt.outer(sd, sd))[block.pairs])
    for (name, dim), parts in zip(GROUP_DIMS.items(), (sds, correlations, effects), strict=True):
        if parts:
            pm.Deterministic(name, pt.concatenate([part.ravel() for part in parts]), dims=dim)
    return effects


def add_group_effects(problem: Problem) -> list[Any]:
    """Add the group parameters to the model in context, and return each factor's (q, levels) effects."""
    pm.modelcontext(None).add_coords(build_group_coords(problem.data.design.structure))
    variables = {}
    for block, (sd_names, partial_name) in zip(
        problem.group_blocks, list_variable_names(problem), strict=True
    ):
        for name, prior in zip(sd_names, block.sd_priors, strict=True):
            variables[name] = prior.build_pymc_variable(name)
        if len(block.partial_shapes):
            variables[partial_name] = pm.Beta(partial_name, block.partial_shapes, block.partial_shapes)
    standard_effects = pm.Normal(STANDARD_EFFECTS, dims=GROUP_DIMS["group_effect"])
    return add_reported_variables(problem, build_roots(problem, variables), standard_effects)


def compute_group_fit(factors: Sequence[GroupFactor], effects: Sequence[Any]) -> Any:
    """Return Z times the effects."""
    return sum(
        column * values[a][factor.codes]
        for factor, values in zip(factors, effects, strict=True)
        for a, column in enumerate(np.ascontiguousarray(factor.columns.T))
    )


def compute_residual_squares(problem: Problem, intercept: Any, beta: Any, effects: Sequence[Any]) -> Any:
    """Return the weighted residual sum of squares."""
    system = build_effect_system(problem)
    combination = system.combine_columns(intercept, beta)
    squares = pt.sum((system.dense @ combination - compute_group_fit(system.factors, effects)) ** 2)
    return squares + pt.sum((system.remainder @ combination) ** 2) if len(system.remainder) else squares
