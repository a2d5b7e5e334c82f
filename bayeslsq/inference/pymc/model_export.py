"""The problem as a PyMC model, on the parameters as they are reported."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Chain
from pytensor.graph.replace import graph_replace

from bayeslsq.capabilities import Gaussian, PowerLoss
from bayeslsq.data.reduction.group_reduction import build_group_factors
from bayeslsq.inference.pymc.bound_transform import BoundTransform, PosteriorMoments, estimate_latent_moments
from bayeslsq.inference.pymc.group_export import (
    add_group_effects,
    compute_group_fit,
    compute_residual_squares,
)
from bayeslsq.inference.pymc.local_scales import LOCAL_SCALE, ConditionalTransform, add_local_scales
from bayeslsq.inference.pymc.row_noise_export import add_sigma_coefficients, build_corrected_mean
from bayeslsq.inference.pymc.selection_export import add_selected_coefficients
from bayeslsq.inference.pymc.series_export import build_reduced_terms, predict_errors
from bayeslsq.inference.pymc.whitening import SlopeTransform, Whitening, compute_whitening
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.noise.protocol import Parameters
from bayeslsq.noise.varying_scale import SIGMA_BETA, VaryingScale
from bayeslsq.problem.problem import Problem, build_bounds
from bayeslsq.problem.sigma_formula import get_sigma_matrix

_GROUP_EFFECTS = "group_effects"  # the key, among the parameters, of each factor's effects


def use_double_precision() -> Any:
    """Return a context, or a decorator, that overrides a `floatX` of float32 in PyTensor's configuration."""
    return pytensor.config.change_flags(floatX="float64")


def build_pymc_model(
    problem: Problem, by_rows: bool, transforms_bounds: bool = True, whitens: bool = False
) -> pm.Model:
    """Return the model.

    With `by_rows`, y is observed; otherwise the likelihood is a potential on the reduction. Unless
    `transforms_bounds`, the value variables of bounded coefficients are the coefficients themselves. With
    `whitens`, the value variables of the other coefficients are nearly uncorrelated in the posterior.
    """
    design = problem.data.design
    with use_double_precision(), pm.Model(coords={"term": design.columns}) as model:
        joint_names = problem.noise.element_names if isinstance(problem.noise, VaryingScale) else []
        priors = {name: prior for name, prior in problem.parameter_priors.items() if name not in joint_names}
        parameters = {name: prior.build_pymc_variable(name) for name, prior in priors.items()}
        if not problem.learns_sigma:
            parameters["sigma"] = pt.constant(problem.sigma, dtype="float64")
        if isinstance(problem.noise, VaryingScale):
            parameters |= add_sigma_coefficients(problem.noise, parameters)
        for variable, vector in problem.vector_parameters.items():
            if variable in parameters:
                continue
            model.add_coord(vector.dim, list(vector.labels.values()))
            pm.Deterministic(
                variable, pt.stack([parameters[name] for name in vector.labels]), dims=vector.dim
            )
        for variable, (dim, entries) in problem.derive_vectors(parameters).items():
            pm.Deterministic(variable, pt.stack(entries), dims=dim)
        if problem.selection_blocks:
            intercept, beta = add_selected_coefficients(problem, parameters)
        else:
            parameters[LOCAL_SCALE] = add_local_scales(problem)
            moments = estimate_latent_moments(problem) if problem.has_bounds and transforms_bounds else None
            whitening = compute_whitening(problem) if whitens else None
            intercept, beta = _add_coefficients(problem, parameters, moments, whitening)
        if problem.group_blocks:
            parameters[_GROUP_EFFECTS] = add_group_effects(problem)
            by_rows |= problem.data.cov is not None  # the reduction by level assumes independent errors
        add_likelihood = (
            _add_reduced_likelihood
            if isinstance(problem.noise, Gaussian) and not (by_rows and problem.data.has_row_likelihood)
            else _add_row_likelihood
        )
        add_likelihood(problem, intercept, beta, parameters)
    return model


def _get_bound_options(
    problem: Problem, moments: PosteriorMoments | None, index: int | slice
) -> dict[str, Any]:
    """Return the arguments of `CustomDist` that keep the latent values at `index` within their bounds."""
    lower, upper = build_bounds(problem.blocks, problem.basis.latent_count)[:, index]
    if moments is None or np.isinf([lower, upper]).all():
        return {}
    center = moments.center[index]
    return {
        "default_transform": BoundTransform(lower, upper, moments.sd[index]),
        "support_point": lambda variable, *_: pt.zeros_like(variable) + center,
    }


def _add_coefficients(
    problem: Problem, parameters: Parameters, moments: PosteriorMoments | None, whitening: Whitening | None
) -> tuple[Any, Any]:
    """Add the intercept and the slopes to the model in context, and return them."""
    design, transform = problem.data.design, whitening.build_slope_transform() if whitening else None
    if whitening and whitening.whitens_intercept:
        latent, beta = _add_slopes(problem, parameters, moments, transform)
        return _add_whitened_intercept(problem, parameters, whitening, latent), beta
    intercept = _add_intercept(problem, parameters, moments) if design.intercept else 0.0
    dependencies = [intercept] if transform and design.intercept else []
    return intercept, _add_slopes(problem, parameters, moments, transform, *dependencies)[1]


def _add_whitened_intercept(
    problem: Problem, parameters: Parameters, whitening: Whitening, latent: Any
) -> Any:
    """Add the intercept with its conditional mean as a parameter, which only its transform reads."""
    block = next((block for block in problem.blocks if block.column_indices[0] == 0), None)

    def compute_log_density(value: Any, mean: Any, scale: Any) -> Any:
        if block is None:
            return pt.zeros_like(value)
        return pm.logp(block.build_pymc_latent(block.center[0], block.unit[0], scale), value)

    def sample_values(mean: Any, scale: Any, rng: np.random.Generator, size: Any) -> Any:
        if block is None:
            raise NotImplementedError("Cannot sample from the flat prior of the intercept.")
        scales = np.broadcast_to(scale, np.shape(scale) if size is None else size)
        return block.center[0] + block.unit[0] * block.sample_scaled_values(rng, scales)

    return pm.CustomDist(
        "intercept",
        whitening.compute_intercept_mean(latent),
        np.float64(1) if block is None else block.compute_scale(parameters),
        logp=compute_log_density,
        random=sample_values,
        support_point=lambda variable, size, mean, scale: pt.zeros_like(variable) + mean,
        default_transform=whitening.build_intercept_transform(),
    )


def _add_intercept(problem: Problem, parameters: Parameters, moments: PosteriorMoments | None) -> Any:
    for block in problem.blocks:
        if block.column_indices[0] == 0:
            build_distribution = partial(block.build_pymc_latent, block.center[0], block.unit[0])
            if block.has_bounds:
                return pm.CustomDist(
                    "intercept",
                    block.compute_scale(parameters),
                    logp=lambda value, scale, build=build_distribution: pm.logp(build(scale), value),
                    **_get_bound_options(problem, moments, 0),
                )
            distribution = build_distribution(parameters[LOCAL_SCALE][0] * block.compute_scale(parameters))
            return pm.modelcontext(None).register_rv(distribution, "intercept")
    return pm.Flat("intercept")


def split_latent(problem: Problem, latent: Any) -> dict[str, Any]:
    """Return the values of the model's free variables for the coefficients, by name."""
    slopes = latent[int(problem.data.design.intercept) :]
    return {"intercept": latent[0], "beta" if problem.basis.is_identity else "beta_latent": slopes}


def _add_slopes(
    problem: Problem,
    parameters: Parameters,
    moments: PosteriorMoments | None,
    transform: SlopeTransform | None,
    *dependencies: Any,
) -> tuple[Any, Any]:
    """Add the slopes, and return their latent values and themselves. `transform` reads `dependencies`."""
    basis, first = problem.basis, int(problem.data.design.intercept)
    if not problem.data.design.columns:
        return pt.zeros(0), pt.zeros(0)
    add_variable = partial(_add_free_slopes, problem, parameters, moments, transform, dependencies)
    if basis.is_identity:
        beta = add_variable("beta", "term")
        return beta, beta
    pm.modelcontext(None).add_coord("latent", np.arange(basis.latent_count - first))
    latent = add_variable("beta_latent", "latent")
    return latent, pm.Deterministic("beta", pt.dot(basis.build_matrix()[first:, first:], latent), dims="term")


def _chain_transforms(*transforms: Any) -> Any:
    """Return the composition of those that are not None, in the order of their `forward` methods."""
    present = [transform for transform in transforms if transform is not None]
    return Chain(present) if len(present) > 1 else next(iter(present), None)


def _add_free_slopes(
    problem: Problem,
    parameters: Parameters,
    moments: PosteriorMoments | None,
    whitening_transform: SlopeTransform | None,
    dependencies: tuple[Any, ...],
    name: str,
    dim: str,
) -> Any:
    first, count = int(problem.data.design.intercept), problem.basis.latent_count
    blocks = [block for block in problem.blocks if block.column_indices[-1] >= first]
    if not blocks and not dependencies:
        return pm.Flat(name, dims=dim, default_transform=whitening_transform)
    center, unit, block_indices = np.zeros(count), np.ones(count), np.full(count, -1)
    for index, block in enumerate(blocks):
        indices = block.column_indices
        center[indices], unit[indices], block_indices[indices] = block.center, block.unit, index
    center, unit, block_indices = (center[first:], unit[first:], block_indices[first:])
    scales = [block.compute_scale(parameters) for block in blocks] or [1.0]
    scale = scales[0] if len(blocks) <= 1 else np.eye(len(blocks))[block_indices] @ pt.stack(scales)
    scale = scale * parameters[LOCAL_SCALE][first:]
    transform = ConditionalTransform(problem) if LOCAL_SCALE in pm.modelcontext(None).named_vars else None
    is_one_family = all(type(block) is type(blocks[0]) and isinstance(block, PowerLoss) for block in blocks)
    is_one_distribution = (is_one_family or len(blocks) == 1) and (block_indices >= 0).all()
    if is_one_distribution and not blocks[0].has_bounds and not dependencies:
        return pm.modelcontext(None).register_rv(
            blocks[0].build_pymc_latent(center, unit, scale),
            name,
            dims=(dim,),
            default_transform=_chain_transforms(whitening_transform, transform),
        )

    def compute_log_density(value: Any, *inputs: Any) -> Any:
        log_density, scale = pt.zeros_like(value), inputs[-1]
        for index, block in enumerate(blocks):
            indices = np.flatnonzero(block_indices == index)
            distribution = block.build_pymc_latent(center[indices], unit[indices], (scale / unit)[indices])
            log_density = log_density[indices].set(pm.logp(distribution, value[indices]))
        return log_density

    options = _get_bound_options(problem, moments, slice(first, None))
    options["default_transform"] = _chain_transforms(
        whitening_transform, options.get("default_transform"), transform
    )
    return pm.CustomDist(name, *dependencies, unit * scale, logp=compute_log_density, dims=dim, **options)


def _add_row_likelihood(problem: Problem, intercept: Any, beta: Any, parameters: Parameters) -> None:
    rows, cov, model = problem.data.get_rows("This model"), problem.data.cov, pm.modelcontext(None)
    model.add_coord("obs", rows.positions)
    mean = intercept + pm.Data("X", rows.X, dims=("obs", "term")) @ beta
    if problem.group_blocks:
        mean += compute_group_fit(
            build_group_factors(problem.data.design.structure, rows), parameters[_GROUP_EFFECTS]
        )
    if rows.offset is not None:
        mean += pm.Data("offset", rows.offset, dims="obs")
    scale = parameters["sigma"] * problem.noise.compute_row_scales(
        np.ones(len(rows)) if rows.weights is None else rows.weights
    )
    if isinstance(problem.noise, VaryingScale):
        scale *= pt.exp(
            pm.Data("Z", get_sigma_matrix(rows), dims=("obs", "sigma_term")) @ parameters[SIGMA_BETA]
        )
    if problem.noise.is_working_likelihood:
        mean = build_corrected_mean(problem, rows, intercept, beta)
    if isinstance(cov, KnownCovariance):
        pm.MvNormal("y", mean, chol=scale[:, None] * cov.cholesky, observed=rows.response, dims="obs")
        return
    if isinstance(cov, Autoregression):
        means, sds = predict_errors(cov, rows.series_positions, (rows.response - mean) / scale, parameters)
        mean, scale = mean + scale * means, scale * sds
    distribution = problem.noise.build_pymc_distribution(mean, scale, parameters)
    if rows.frequencies is None:
        model.register_rv(distribution, "y", observed=rows.response, dims=("obs",))
    else:
        pm.Potential("y", rows.frequencies * pm.logp(distribution, rows.response))


def _add_reduced_likelihood(problem: Problem, intercept: Any, beta: Any, parameters: Parameters) -> None:
    data, sigma = problem.data, parameters["sigma"]
    combination = pt.concatenate([-pt.atleast_1d(intercept), -beta, [1.0]])
    if data.learns_autocorrelation:
        squares, log_det = build_reduced_terms(data, combination, parameters)
    elif problem.group_blocks:
        squares, log_det = compute_residual_squares(problem, intercept, beta, parameters[_GROUP_EFFECTS]), 0.0
    else:
        squares, log_det = pt.sum((data.reduction.factor @ combination) ** 2), 0.0
    pm.Potential("y", -float(data.n) * pt.log(sigma) - log_det / 2 - squares / (2 * sigma**2))


def substitute_values(model: pm.Model, expression: Any, values: dict[str, Any]) -> Any:
    """Return `expression` with the model's free variables replaced by the transformed `values`, by name."""
    inputs = {model.rvs_to_values[variable]: values[variable.name] for variable in model.free_RVs}
    replacements = {old: old.type.filter_variable(new) for old, new in inputs.items()}
    return graph_replace(expression, replacements, strict=False)
