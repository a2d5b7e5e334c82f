"""The coefficients, covariances and effects of a mixed model, in the original columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayeslsq.indexing import list_block_slices
from bayeslsq.solvers.mixed.deviance import MixedSystem, WhitenedSystem
from bayeslsq.solvers.mixed.optimizer import DevianceOptimizer
from bayeslsq.types import Array


@dataclass(frozen=True)
class FactorEffects:
    """The normal distribution of one factor's effects, given y, the coefficients and the covariances.

    Attributes
    ----------
    root
        (q, q) a root of the prior covariance of a level's effects, over sigma.
    means
        (L, q) the best linear unbiased predictions.
    covariance_factors
        (L, q, q) M_l such that `root @ M_l @ root.T` is the conditional covariance over sigma**2.
    slopes
        (L, q, p) minus the derivative of `means` in the coefficients of the columns less their origin.
    """

    root: Array
    means: Array
    covariance_factors: Array
    slopes: Array


@dataclass(frozen=True)
class ConditionalSolution:
    """The estimates at given relative covariances, with a root of the coefficients' sampling covariance."""

    coef: Array
    sigma: float
    effects: list[FactorEffects]
    covariance_root: Array


@dataclass(frozen=True)
class MixedSolution(ConditionalSolution):
    """The REML or maximum likelihood solution.

    Attributes
    ----------
    deviance
        The minimum, without the weights' determinant.
    dof, dof_sensitivities
        For a unit vector w = `covariance_root.T @ contrast`, Satterthwaite's degrees of freedom are
        1 / (1 / `dof` + the sum of (w' S w)**2 over S in `dof_sensitivities`).
    sigma_dof
        Satterthwaite's degrees of freedom of sigma**2.
    deficient_terms
        The factor index and the column slice of each term whose covariance is singular.
    roots, root_errors
        As in `Optimum`. The estimate's error is sqrt(2) times a standard normal multiple of each change.
    """

    deviance: float
    dof: float
    dof_sensitivities: Array
    sigma_dof: float
    deficient_terms: list[tuple[int, slice]]
    roots: list[Array]
    root_errors: Array


def predict_effects(
    system: MixedSystem, whitened: WhitenedSystem, roots: Sequence[Array], contrast: Array
) -> list[FactorEffects]:
    """Return the effects given the residuals `D @ contrast`. `roots` are in the system's columns."""
    effects = []
    for basis, root, products, precisions in zip(
        system.bases, roots, whitened.products, whitened.precisions, strict=True
    ):
        slopes = basis @ root @ root.T @ products
        factors = np.eye(len(root)) - root.T @ precisions @ root
        effects.append(FactorEffects(basis @ root, slopes @ contrast, factors, slopes[..., :-1]))
    return effects


def _build_conditional_solution(
    system: MixedSystem, whitened: WhitenedSystem, roots: Sequence[Array], dof: float
) -> ConditionalSolution:
    inverse = lapack.dtrtri(whitened.factor)[0]
    contrast, sigma = inverse[:, -1] / inverse[-1, -1], abs(float(whitened.factor[-1, -1])) / math.sqrt(dof)
    effects = predict_effects(system, whitened, roots, contrast)
    return ConditionalSolution(-contrast[:-1], sigma, effects, sigma * inverse[:-1, :-1])


def shift_solution(system: MixedSystem, solution: MixedSolution, change: Array) -> ConditionalSolution:
    """Return the estimates with `change` added to the block-diagonal matrix of `solution.roots`."""
    blocks = list_block_slices([len(root) for root in solution.roots])
    roots = [root + change[block, block] for root, block in zip(solution.roots, blocks, strict=True)]
    return _build_conditional_solution(
        system, system.whiten_system([r @ r.T for r in roots]), roots, solution.dof
    )


def solve_mixed_model(
    system: MixedSystem, block_sizes: Sequence[tuple[int, ...]], observation_count: float, is_restricted: bool
) -> MixedSolution:
    """Return the solution by REML if `is_restricted`, and else by maximum likelihood."""
    optimum = DevianceOptimizer(system, block_sizes, observation_count, is_restricted).find_optimum()
    deviance, width = optimum.deviance, len(optimum.deviance.whitened.factor)
    dof = observation_count - is_restricted * (width - 1)
    # A contrast's log variance is that at sigma = 1 plus log sigma**2, which also moves with the covariances.
    changes = optimum.uncertainty.T @ deviance.sensitivities.reshape(len(optimum.uncertainty), -1)
    changes = changes.reshape(-1, width, width)
    return MixedSolution(
        **vars(_build_conditional_solution(system, deviance.whitened, optimum.roots, dof)),
        deviance=deviance.value,
        dof=dof,
        dof_sensitivities=changes[:, :-1, :-1] - changes[:, -1:, -1:] * np.eye(width - 1),
        sigma_dof=1 / (1 / dof + float(changes[:, -1, -1] @ changes[:, -1, -1])),
        deficient_terms=[
            (index, term)
            for index, (root, sizes) in enumerate(zip(optimum.roots, block_sizes, strict=True))
            for term in list_block_slices(sizes)
            if not root[term, term.stop - 1].any()
        ],
        roots=optimum.roots,
        root_errors=optimum.root_errors,
    )
