"""Select the sampler for a problem's shape, and the map from its draws to latent values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayeslsq.capabilities import Gaussian, HalfCauchyMixture, ScaleMixture
from bayeslsq.data.reduction.ar_statistics import compute_lag_statistics
from bayeslsq.inference.autocorrelation import fix_pilot_autocorrelation
from bayeslsq.inference.coefficient_transform import CoefficientTransform
from bayeslsq.inference.gibbs.ar_sampler import ARSampler, find_orthogonal_basis
from bayeslsq.inference.gibbs.coordinate_sampler import CoordinateSampler, prefers_coordinates
from bayeslsq.inference.gibbs.diagonal_sampler import DiagonalSampler, has_dominant_normal_block
from bayeslsq.inference.gibbs.direction_sampler import DirectionSampler
from bayeslsq.inference.gibbs.dual_sampler import DualSampler, is_marginalized
from bayeslsq.inference.gibbs.line_sampler import LineSampler
from bayeslsq.inference.gibbs.local_scale_sampler import LocalScaleSampler
from bayeslsq.inference.gibbs.row_sampler import RowDirectionSampler, RowGramSampler
from bayeslsq.inference.gibbs.sampler_protocol import Sampler, order_columns
from bayeslsq.inference.row_starts import build_corrected_form, find_row_starts
from bayeslsq.kernels.state import DrawBuffer
from bayeslsq.problem.diagonal_form import DiagonalForm, find_diagonal_form
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import RowNoise, get_row_form
from bayeslsq.problem.standard_form import (
    StandardForm,
    build_standard_form,
    is_overdetermined,
    merge_fixed_blocks,
)
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.types import Array, Indices

_MIN_ROWS_PER_DIRECTION = 4

# (rng, draws, out): fill one row of latent values for each draw.
type Writer = Callable[[np.random.Generator, DrawBuffer, Array], None]


def select_sampler(problem: Problem) -> tuple[Sampler, Writer]:
    """Return the sampler and its writer."""
    if isinstance(problem.noise, RowNoise):
        return _select_for_row_noise(problem)
    if not isinstance(problem.noise, Gaussian):
        return _select_for_absolute_loss(problem)
    return (
        _select_for_learned_autocorrelation(problem)
        if problem.data.learns_autocorrelation
        else _select_for_normal_noise(problem)
    )


def _needs_lines(problem: Problem) -> bool:
    """Return whether some block is not a scale mixture, which the other samplers require."""
    return not all(isinstance(block, ScaleMixture) for block in problem.blocks)


def _has_local_scales(problem: Problem) -> bool:
    return any(isinstance(block, HalfCauchyMixture) for block in problem.blocks)


def _prepare_form(problem: Problem, repeat_rows: bool = False) -> tuple[StandardForm, Indices]:
    """Return the standard form with its blocks in the order of `DualSampler`, and the column order."""
    standard_form = merge_fixed_blocks(build_standard_form(problem, repeat_rows))
    blocks = sorted(standard_form.blocks, key=lambda block: -block.size)
    blocks[1:] = sorted(blocks[1:], key=lambda block: not is_marginalized(block))
    standard_form = replace(standard_form, blocks=tuple(blocks))
    return standard_form, order_columns(standard_form)


def _select_for_normal_noise(problem: Problem) -> tuple[Sampler, Writer]:
    """Unless most columns are diagonal, the flat coefficients are integrated out, and drawn afterwards."""
    standard_form, order = _prepare_form(problem)
    if not _needs_lines(problem) and (diagonal_form := find_diagonal_form(standard_form)):
        return _select_for_diagonal_form(diagonal_form)
    elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
    flat_count = np.count_nonzero(standard_form.is_flat)
    penalized = order[: len(order) - flat_count]
    A = np.zeros((max(len(elimination.y), 1), len(order)))
    b = elimination.y if len(elimination.y) else np.zeros(1)
    A[: len(elimination.y), ~standard_form.is_flat] = elimination.X
    reduced = replace(standard_form, A=A, b=b, n=standard_form.n - flat_count).select_columns(penalized)
    transform = CoefficientTransform(standard_form, elimination, penalized)
    sampler: Sampler
    if _needs_lines(problem):
        sampler = LineSampler(reduced)
    elif _has_local_scales(problem):
        sampler = LocalScaleSampler(reduced)
    elif len(b) <= problem.coefficient_count - flat_count:
        sampler = (CoordinateSampler if prefers_coordinates(reduced) else DualSampler)(reduced)
    else:
        sampler = (
            DiagonalSampler.from_normal_block if has_dominant_normal_block(reduced) else CoordinateSampler
        )(reduced)
    return sampler, lambda rng, draws, out: transform.write_coefficients(
        rng, sampler.restore_theta(draws.theta), draws.sigma, out
    )


def _select_for_diagonal_form(diagonal_form: DiagonalForm) -> tuple[Sampler, Writer]:
    def write_latent(rng: np.random.Generator, draws: DrawBuffer, out: Array) -> None:
        out[:] = diagonal_form.standard_form.to_latent(diagonal_form.restore_theta(draws.theta))

    return DiagonalSampler(diagonal_form.dense_form, diagonal_form.system), write_latent


def _select_for_row_noise(problem: Problem) -> tuple[Sampler, Writer]:
    row_form = get_row_form(problem)
    standard_form, starts = build_corrected_form(problem), find_row_starts(row_form)
    order = order_columns(standard_form)
    # Fixed directions suit one mode that is nearly normal.
    is_tall = len(standard_form.b) >= _MIN_ROWS_PER_DIRECTION * len(order)
    uses_directions = is_tall and len(starts) == 1 and not _has_local_scales(problem)
    sampler_class = RowDirectionSampler if uses_directions else RowGramSampler
    sampler = sampler_class(standard_form.select_columns(order), row_form, starts)
    inverse_order = np.argsort(order)
    return sampler, lambda rng, draws, out: np.copyto(
        out, standard_form.to_latent(draws.theta[:, inverse_order])
    )


def _select_for_absolute_loss(problem: Problem) -> tuple[Sampler, Writer]:
    is_tall = is_overdetermined(problem.data.n, sum(block.size for block in problem.blocks))
    standard_form, order = _prepare_form(problem, repeat_rows=not is_tall)
    # One local scale near zero would block every move of `DirectionSampler`, whose directions are dense.
    needs_lines = _needs_lines(problem) or (is_tall and _has_local_scales(problem))
    sampler_class = LineSampler if needs_lines else DirectionSampler if is_tall else DualSampler
    sampler, inverse_order = sampler_class(standard_form.select_columns(order)), np.argsort(order)
    return sampler, lambda rng, draws, out: np.copyto(
        out, standard_form.to_latent(draws.theta[:, inverse_order])
    )


def _select_for_learned_autocorrelation(problem: Problem) -> tuple[Sampler, Writer]:
    pilot = fix_pilot_autocorrelation(problem)
    pairs = compute_lag_statistics(problem.data)
    is_centered = problem.has_flat_intercept
    standard_form, order = _prepare_form(pilot)
    standard_form = replace(
        standard_form, offset=problem.basis.transform_system(pairs.origin) if is_centered else None
    )
    ordered = standard_form.select_columns(order)

    def standardize_rows(rows: Array) -> Array:
        rows = rows if is_centered else rows + rows[:, :1] * pairs.origin
        A = problem.basis.transform_columns(rows[:, 0 if problem.data.design.intercept else 1 : -1])
        return np.column_stack([(A * standard_form.unit)[:, order], rows[:, -1] - A @ standard_form.center])

    standardized = pairs.map_columns(standardize_rows)
    basis = np.eye(len(order) + 1)
    flat = np.flatnonzero(ordered.is_flat)
    if len(flat) > 1:
        basis[np.ix_(flat, flat)] = find_orthogonal_basis(
            standardized.map_columns(lambda rows: rows[:, flat])
        )
    sampler = ARSampler(ordered, standardized.map_columns(lambda rows: rows @ basis), pilot.data.pacf)
    to_theta = basis[np.argsort(order), :-1].T
    return sampler, lambda rng, draws, out: np.copyto(out, standard_form.to_latent(draws.theta @ to_theta))
