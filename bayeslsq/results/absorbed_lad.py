"""`lad` with absorbed effects. Absolute loss has no within transformation, so each effect gets a column."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayeslsq import limits
from bayeslsq.data.arrays import ArrayDesign
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.in_memory_dataset import reduce_rows
from bayeslsq.errors import LimitError
from bayeslsq.priors import Flat
from bayeslsq.problem.column_rank import require_independent
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.solvers.absorption.effect_system import build_indicators


def fit_with_indicators(data: Dataset, fit: Callable[[Dataset], Estimate]) -> Estimate:
    """Apply `fit` to the dataset with a column for each independent effect, and report only the slopes."""
    absorbed, rows, count = data.absorbed, data.get_rows("Absolute loss"), len(data.names)
    assert absorbed is not None
    if absorbed.rank > limits.MAX_DIRECT_LEVELS or absorbed.rank * len(rows) > limits.MAX_EFFECT_BASIS_CELLS:
        raise LimitError(
            f"Absolute loss needs a column for each absorbed effect: {absorbed.rank:,} for {len(rows):,} "
            f"rows. The limit is {limits.MAX_DIRECT_LEVELS:,} columns, and {limits.MAX_EFFECT_BASIS_CELLS:,} "
            "for rows x columns. Use ols, or absorb fewer levels."
        )
    require_independent(data, np.ones(count, dtype=bool))
    is_free = ~absorbed.system.null_space.is_redundant
    is_free[is_free.argmax()] = False  # an intercept replaces it, so the standard errors are those of C(g)
    indicators = build_indicators(absorbed.get_codes(rows.auxiliary), absorbed.system.level_counts)[
        :, is_free
    ]
    # Centered columns keep the system well conditioned. The effects take up the means.
    X = np.column_stack([rows.X - absorbed.origin[:-1], indicators.toarray()])
    design = ArrayDesign(data.design.response, tuple(f"x{j}" for j in range(X.shape[1])), True, False)
    expanded = replace(reduce_rows(design, replace(rows, X=X), None), sandwich_options=data.sandwich_options)
    estimate, effects = fit(expanded), np.zeros_like(absorbed.effects)
    effects[-1, is_free] = estimate.values[1 + count :]
    absorbed = replace(absorbed, origin=np.append(absorbed.origin[:-1], estimate.values[0]), effects=effects)
    problem = resolve_problem(replace(data, absorbed=absorbed), Flat())
    if covariance := estimate.covariance:
        covariance = SamplingCovariance(covariance.root[1 : 1 + count], covariance.dof, covariance.label)
    return replace(
        estimate,
        problem=replace(problem, noise=estimate.problem.noise),
        values=estimate.values[1 : 1 + count],
        covariance=covariance,
    )
