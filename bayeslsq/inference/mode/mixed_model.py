"""Estimate the variances of a dataset's group effects, or integrate the effects out at given variances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.data.reduction.row_blocks import RowBlocks
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.limits import MAX_HELD_CELLS, check_cells
from bayeslsq.solvers.factor import compress_rows
from bayeslsq.solvers.mixed.deviance import MixedSystem, WhitenedSystem
from bayeslsq.solvers.mixed.group_factor import build_sparse_design
from bayeslsq.solvers.mixed.optimizer import NoOptimumError, UnidentifiedVarianceError
from bayeslsq.solvers.mixed.single_factor import SingleFactorSystem
from bayeslsq.solvers.mixed.solution import (
    ConditionalSolution,
    FactorEffects,
    MixedSolution,
    predict_effects,
    shift_solution,
    solve_mixed_model,
)
from bayeslsq.types import Array


def _build_system(data: Dataset, origin: Array, first_column: int) -> MixedSystem:
    """Return the system of the columns of [1 X y] - `origin`, from `first_column` on."""
    structure = data.design.structure
    systems = [
        SingleFactorSystem(
            reduction if reduction.origin is origin else reduction.shift_origin(origin),
            factor.block_sizes,
            first_column,
        )
        for reduction, factor in zip(data.level_reductions, structure.group_factors, strict=True)
    ]
    if len(systems) == 1:
        return systems[0]
    from bayeslsq.solvers.mixed.multiple_factors import MultipleFactorSystem

    rows = data.get_rows("More than one grouping factor")
    check_cells(
        "The columns of a model with several groupings",
        len(rows) * len(origin),
        MAX_HELD_CELLS,
        "Use fewer columns, or write a factor with many levels as (1 | g).",
    )
    columns = RowBlocks(rows, origin).build_shifted_rows()[:, first_column:]
    return MultipleFactorSystem(build_group_factors(structure, rows), systems, columns, rows.total_weights)


def estimate_mixed_model(data: Dataset, is_restricted: bool) -> MixedSolution:
    """Return the REML solution if `is_restricted`, or else the maximum likelihood one. X has full rank."""
    factors = data.design.structure.group_factors
    for factor in factors:
        if (count := len(factor.levels) * max(factor.block_sizes)) >= data.n:
            raise BayeslsqError(
                f"A group term of {factor.grouping!r} has {count:,} effects for {data.n:,.0f} rows, so their "
                "variances cannot be separated from the noise. Remove a slope from the term, or use "
                "Model(...).sample()."
            )
    system = _build_coefficient_system(data)
    try:
        solution = solve_mixed_model(system, [f.block_sizes for f in factors], data.n, is_restricted)
    except NoOptimumError, np.linalg.LinAlgError:
        raise BayeslsqError(
            "The variances have no estimate: with the effects of "
            f"{format_names(f.grouping for f in factors)}, "
            f"the model fits {data.design.response!r} exactly or nearly so. Check whether it varies within "
            "the levels; if not, fit one row per level without the group term."
        ) from None
    except UnidentifiedVarianceError as error:
        names = format_names(factors[index].grouping for index in error.factor_indices)
        raise BayeslsqError(
            f"The data do not determine the variances of the effects of {names}. Look for a grouping that "
            "repeats another grouping or a predictor, or for a group slope that is constant within the "
            "levels, and remove that term."
        ) from None
    return _restore_origin(data, solution)


def iter_shifted_solutions(
    data: Dataset, solution: MixedSolution, step: float
) -> Iterator[ConditionalSolution]:
    """Yield the estimates with the covariances moved by `step` times each of `solution.root_errors`."""
    system = _build_coefficient_system(data)
    for error in solution.root_errors:
        yield _restore_origin(data, shift_solution(system, solution, step * error))


def _build_coefficient_system(data: Dataset) -> MixedSystem:
    """Return the system with one column per coefficient, centered if there is an intercept."""
    origin = data.level_reductions[0].origin
    return _build_system(data, origin, 0) if data.design.intercept else _build_system(data, 0 * origin, 1)


def _restore_origin[S: ConditionalSolution](data: Dataset, solution: S) -> S:
    if not data.design.intercept:
        return solution
    origin = data.level_reductions[0].origin
    coef, root = solution.coef.copy(), solution.covariance_root.copy()
    coef[0] += origin[-1] - origin[:-1] @ coef
    root[0] -= origin[:-1] @ root
    effects = [replace(e, slopes=e.slopes + e.slopes[..., :1] * origin[:-1]) for e in solution.effects]
    return replace(solution, coef=coef, covariance_root=root, effects=effects)


@dataclass(frozen=True)
class IntegratedEffects:
    """The likelihood of the coefficients with the group effects integrated out, at fixed covariances.

    Attributes
    ----------
    data
        The dataset whose reduction is whitened by V, and whose `totals.log_det` includes log |V|.
    """

    data: Dataset
    _system: MixedSystem
    _whitened: WhitenedSystem
    _roots: list[Array]
    _origin: Array

    def predict_effects(self, coef: Array) -> list[FactorEffects]:
        """Return each factor's effects given the coefficients. Their `slopes` are not defined."""
        contrast = np.concatenate([[0.0] * (not self.data.design.intercept), -coef, [1.0]])
        contrast[0] += self._origin @ contrast
        return predict_effects(self._system, self._whitened, self._roots, contrast)


def _whiten_rows(
    data: Dataset, roots: Sequence[Array], origin: Array
) -> tuple[MixedSystem, WhitenedSystem, list[Array]]:
    """Return the system of [1 X y] - `origin`, its products at `roots`, and those roots in its columns."""
    system = _build_system(data, origin, 0)
    transformed = [np.linalg.solve(basis, root) for basis, root in zip(system.bases, roots, strict=True)]
    return system, system.whiten_system([root @ root.T for root in transformed]), transformed


def factorize_group_split(
    data: Dataset, roots: Sequence[Array], train: Rows, test: Rows, origin: Array
) -> list[Array]:
    """Return the factor of `train` whitened at `roots`, and of `test` less the effects that `train` predicts.

    The effects are linear in the residuals, so they are predicted for each column of [1 X y] - `origin`.
    """
    system, whitened, transformed = _whiten_rows(replace(data, source=train), roots, origin)
    errors, factors = (
        RowBlocks(test, origin).build_weighted_rows(),
        build_group_factors(data.design.structure, test),
    )
    effects = predict_effects(system, whitened, transformed, np.eye(len(origin)))
    column_effects = np.vstack([each.means.reshape(-1, len(origin)) for each in effects])
    return [
        whitened.factor,
        compress_rows(errors - build_sparse_design(factors, test.total_weights) @ column_effects),
    ]


def integrate_group_effects(data: Dataset, roots: Sequence[Array]) -> IntegratedEffects:
    """Integrate out effects whose covariance over sigma**2 is `root @ root.T`, for each factor's root."""
    origin, reduction = data.level_reductions[0].origin, data.reduction
    system, whitened, transformed = _whiten_rows(data, roots, origin)
    factor = whitened.factor.copy()
    factor[0] += factor[0, 0] * origin
    totals = replace(reduction.totals, log_det=reduction.totals.log_det + whitened.log_det)
    integrated = replace(
        data,
        has_integrated_groups=True,
        reduction=replace(
            reduction,
            factor=factor,
            totals=totals,
            well_conditioned=False,
            uncorrelated_moments=reduction.moments,
        ),
    )
    return IntegratedEffects(integrated, system, whitened, transformed, origin)
