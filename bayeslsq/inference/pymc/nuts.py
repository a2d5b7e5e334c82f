"""NUTS on the PyMC model, in variables whose posterior is nearly standard normal.

It requires no capability.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

from bayeslsq.data.formula.group_labels import GROUP_DIMS
from bayeslsq.inference.autocorrelation import fix_pilot_autocorrelation
from bayeslsq.inference.chains import Draws, GroupDraws
from bayeslsq.inference.initial_values import (
    InitialPoint,
    build_pilot_form,
    find_initial_points,
    list_start_points,
)
from bayeslsq.inference.pymc.group_map import GroupMap
from bayeslsq.inference.pymc.local_scales import LOCAL_SCALE, ConditionalTransform, expand_local_scales
from bayeslsq.inference.pymc.model_export import (
    build_pymc_model,
    split_latent,
    substitute_values,
    use_double_precision,
)
from bayeslsq.inference.pymc.reparameterization import CoefficientMap
from bayeslsq.inference.row_starts import find_highest_start, find_row_starts
from bayeslsq.inference.settings import Settings
from bayeslsq.noise.varying_scale import SIGMA_BETA, VaryingScale, get_base_noise
from bayeslsq.priors.protocol import TYPICAL_SIGMA
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.row_form import get_row_form
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.progress import is_interactive
from bayeslsq.threads import count_available_cores
from bayeslsq.types import Array

_MAX_MONITORED_EFFECTS = 200
# From the name in `sample_stats` to nutpie's.
_STATISTICS = {name: name for name in ("diverging", "energy", "step_size", "n_steps", "depth")} | {
    "tree_depth": "depth"
}


def sample_nuts(problem: Problem, settings: Settings) -> Draws:
    """Divide the chains among the initial points, so that separate modes show as a high R-hat."""
    group_map = GroupMap(problem) if problem.group_blocks else None
    start = find_highest_start(problem)
    # A pilot fit without the group effects would take them for autocorrelation.
    pilot = fix_pilot_autocorrelation(problem) if group_map is None else problem
    standard_form = build_pilot_form(pilot if group_map is None else group_map.build_marginal_problem())
    if start is not None and group_map is not None:  # `standard_form` has least squares' mode
        points = list_start_points(problem, start, standard_form)
    else:
        points = find_initial_points(standard_form)
    points = (points[2:] + points[:2])[: settings.chains]  # the one near the highest mode first
    coefficient_map = CoefficientMap(standard_form, points[0])

    has_unbounded_block = not all(block.has_bounds for block in problem.blocks)

    def get_initial_data(point: InitialPoint) -> dict[str, Any]:
        log_scales = {f"initial_log_{name}": np.log([value]) for name, value in point.parameters.items()}
        return log_scales | (
            {"initial_z": coefficient_map.standardize_theta(*point)} if has_unbounded_block else {}
        )

    with use_double_precision():
        model = _build_sampling_model(
            problem, pilot.data.pacf, standard_form, coefficient_map, group_map, get_initial_data(points[0])
        )
        compiled = nutpie.compile_pymc_model(model)
    traces = []
    for index, (point, rng) in enumerate(zip(points, settings.create_generators(len(points)), strict=True)):
        trace = nutpie.sample(
            compiled.with_data(**get_initial_data(point)),
            draws=settings.draws,
            tune=1000 if settings.tune is None else max(settings.tune, 1),
            chains=len(range(index, settings.chains, len(points))),
            cores=min(settings.cores or count_available_cores(), settings.chains),
            seed=int(rng.integers(2**63)),
            target_accept=0.9,
            save_warmup=False,
            progress_bar=is_interactive() if settings.progressbar is None else settings.progressbar,
        )
        # On Ctrl-C nutpie returns the partial trace.
        if trace["posterior"].sizes["draw"] < settings.draws or trace["posterior"]["latent"].isnull().any():
            raise KeyboardInterrupt
        traces.append(trace)

    def join_traces(group: str, name: str) -> Any:
        return np.concatenate([trace[group][name].values for trace in traces])

    draws = Draws.from_latent(
        problem.basis,
        join_traces("posterior", "latent"),
        {name: join_traces("posterior", name) for name in problem.parameter_priors},
        {"nuts_sampler": "nutpie"},
        {name: join_traces("sample_stats", source) for name, source in _STATISTICS.items()},
    )
    if group_map is None:
        return draws
    names, empty = traces[0]["posterior"].data_vars, np.empty((settings.chains, settings.draws, 0))
    groups = GroupDraws(*(join_traces("posterior", name) if name in names else empty for name in GROUP_DIMS))
    count = groups.effect.shape[-1]
    return replace(
        draws, groups=groups, monitored_effects=range(0, count, 1 + count // _MAX_MONITORED_EFFECTS)
    )


def _build_sampling_model(
    problem: Problem,
    initial_pacf: Array,
    standard_form: StandardForm,
    coefficient_map: CoefficientMap,
    group_map: GroupMap | None,
    initial_data: dict[str, Any],
) -> pm.Model:
    """Return a model whose only density is that of `build_pymc_model`, in standard variables."""
    base_model, n, has_intercept = (
        build_pymc_model(problem, by_rows=False, transforms_bounds=False),
        problem.data.n,
        problem.data.design.intercept,
    )
    for variable, transform in base_model.rvs_to_transforms.items():
        if isinstance(transform, ConditionalTransform):  # `coefficient_map` replaces it
            base_model.rvs_to_transforms[variable] = None
    with pm.Model() as model:
        initial = {name: pm.Data(name, value) for name, value in initial_data.items()}
        # `values` holds each variable of the base model on its unconstrained scale.
        values = {"sigma": initial["initial_log_sigma"][0]}
        if problem.learns_sigma:
            # nutpie jitters each start by about 1, which must not carry it to another mode.
            values["sigma"] += min(1.0, 2 / np.sqrt(n)) * pm.Flat("z_sigma")
        for name in (block.tau_name for block in problem.blocks if block.learns_tau):
            values[name] = initial[f"initial_log_{name}"][0] + pm.Flat(f"z_{name}")
        noise_scale = first_noise_scale = pt.exp(values["sigma"])
        if problem.data.learns_autocorrelation:
            noise_scale, first_noise_scale = _add_pacf(problem, initial_pacf.clip(-0.999, 0.999), values)
        for name in get_base_noise(problem.noise).parameter_priors:
            values[name] = pm.Flat(f"z_{name}")
        parameters = {"sigma": pt.exp(values["sigma"])}
        if isinstance(problem.noise, VaryingScale):
            parameters |= _add_sigma_coefficients(problem, problem.noise, values)
        for name in filter(base_model.named_vars.__contains__, problem.parameter_priors):
            variable, transform = base_model[name], base_model.rvs_to_transforms[base_model[name]]
            value = transform.backward(values[name], *variable.owner.inputs) if transform else values[name]
            parameters[name] = pm.Deterministic(name, value)
        if LOCAL_SCALE in base_model.named_vars:
            values[LOCAL_SCALE] = pm.Flat("z_local_scale", shape=base_model[LOCAL_SCALE].type.shape)
            parameters[LOCAL_SCALE] = expand_local_scales(problem, pt.exp(values[LOCAL_SCALE]))

        if group_map is not None:
            # Under AR errors, the data determine a level's mean as loosely as they would the intercept.
            roots, effect_noise_scale = group_map.add_roots(values), first_noise_scale
            first_noise_scale = group_map.compute_intercept_scale(roots, effect_noise_scale)

        theta, log_jacobian = coefficient_map.build_theta(
            noise_scale,
            first_noise_scale if has_intercept else noise_scale,
            parameters,
            initial.get("initial_z"),
        )
        latent = standard_form.center + standard_form.unit * theta
        if (offset := standard_form.offset) is not None:
            latent = latent[0].inc(offset[-1] - latent @ offset[:-1])
        pm.Deterministic("latent", latent)
        values |= split_latent(problem, latent)
        if group_map is not None:
            coef = latent if problem.basis.is_identity else pt.dot(problem.basis.build_matrix(), latent)
            log_jacobian += group_map.add_effects(roots, effect_noise_scale, coef, values)
        pm.Potential("posterior", substitute_values(base_model, base_model.logp(), values) + log_jacobian)
    return model


def _add_sigma_coefficients(problem: Problem, noise: VaryingScale, values: dict[str, Any]) -> dict[str, Any]:
    """Add sigma_beta to `values`, whose sigma is so far the typical one, and return the new parameters."""
    steps = pm.Flat("z_sigma_beta", shape=len(noise.columns)) / np.sqrt(problem.data.n)
    values[SIGMA_BETA] = pt.dot(noise.whitening, find_row_starts(get_row_form(problem))[0].gamma + steps)
    parameters = {TYPICAL_SIGMA: pt.exp(values["sigma"])}
    values["sigma"] = values["sigma"] - pt.dot(noise.center, values[SIGMA_BETA])
    return parameters | {
        name: pm.Deterministic(name, values[SIGMA_BETA][index])
        for index, name in enumerate(noise.element_names)
    }


def _add_pacf(problem: Problem, initial_pacf: Array, values: dict[str, Any]) -> tuple[Any, Any]:
    """Add the partial autocorrelations to `values`, and return the noise scales for slopes and intercept.

    The data determine the innovations' scale. Near a unit root they determine the errors' mean only loosely.
    """
    data, noise_scale, log_inflation, odds = problem.data, pt.exp(values["sigma"]), 0.0, 1.0
    assert data.cov is not None
    assert data.series_ends is not None
    for name, initial in zip(data.cov.parameter_priors, initial_pacf, strict=True):
        values[name] = 2 * np.arctanh(initial) + pm.Flat(f"z_{name}")
        log_inflation += pt.log(pt.cosh(values[name] / 2)) + np.log1p(-(initial**2)) / 2
        odds *= pt.exp(-values[name])
    if problem.learns_sigma:
        values["sigma"] += log_inflation
    else:
        noise_scale /= pt.exp(log_inflation)
    count, initial_odds = data.series_ends.series_count, np.prod((1 - initial_pacf) / (1 + initial_pacf))
    initial_information, information = (
        count + float(data.n - count) * value for value in (initial_odds, odds)
    )
    return noise_scale, pt.exp(values["sigma"]) * pt.sqrt(initial_information / information)
