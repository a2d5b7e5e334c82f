"""The layout of a tree of draws: building one, and reading one back."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeslsq.data.columns.rows import Rows
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.inference.chains import Draws, GroupDraws
from bayeslsq.inference.mode.posterior_mode import fix_parameters
from bayeslsq.inference.settings import Settings, resolve_seed
from bayeslsq.noise.varying_scale import VaryingScale
from bayeslsq.priors.protocol import TYPICAL_SIGMA
from bayeslsq.problem.describe import describe_problem
from bayeslsq.problem.problem import Problem
from bayeslsq.results.group_variables import build_group_variables, read_group_variables
from bayeslsq.results.specification import (
    LAYOUT_VERSION,
    build_specification,
    check_specification,
)
from bayeslsq.types import Array, Seed

LATENT_GROUP = "latent_posterior"
SELECTION_GROUP = "selection"
SAMPLE_DIMS = ("chain", "draw")
_MIN_SHARED_CELLS = 1_000_000


def build_variables(
    problem: Problem, coef: Array, parameters: dict[str, Array], groups: GroupDraws | None = None
) -> xr.Dataset:
    """Return `intercept`, `beta` and the parameters, from arrays whose first axes are chain and draw."""
    design, elements = problem.data.design, problem.element_names
    variables: dict[str, Any] = {"intercept": (SAMPLE_DIMS, coef[..., 0])} if design.intercept else {}
    coords: dict[str, Any] = dict(zip(SAMPLE_DIMS, map(np.arange, coef.shape), strict=False))
    if design.columns:
        variables["beta"] = ((*SAMPLE_DIMS, "term"), coef[..., int(design.intercept) :])
        coords["term"] = list(design.columns)
    variables |= {name: (SAMPLE_DIMS, values) for name, values in parameters.items() if name not in elements}
    for variable, vector in problem.vector_parameters.items():
        stacked = np.stack([parameters[name] for name in vector.labels], axis=-1)
        variables[variable] = ((*SAMPLE_DIMS, vector.dim), stacked)
        coords[vector.dim] = list(vector.labels.values())
    for variable, (dim, entries) in problem.derive_vectors(parameters).items():
        variables[variable] = ((*SAMPLE_DIMS, dim), np.stack(entries, axis=-1))
    if groups is not None:
        group_variables, group_coords = build_group_variables(design.structure, groups)
        variables, coords = variables | group_variables, coords | group_coords
    return xr.Dataset(variables, coords, {"inference_library": "bayeslsq", "sample_dims": list(SAMPLE_DIMS)})


def build_latent_variable(problem: Problem, latent: Array) -> xr.Dataset:
    """Return `beta_latent`, without the intercept, from values whose first axes are chain and draw."""
    slopes = latent[..., int(problem.data.design.intercept) :]
    return xr.Dataset(
        {"beta_latent": ((*SAMPLE_DIMS, "latent"), slopes)}, {"latent": np.arange(slopes.shape[-1])}
    )


def to_tree(problem: Problem, draws: Draws, settings: Settings, method: str) -> xr.DataTree:
    """Return the tree of `Model.sample`."""
    attrs = {
        "model": describe_problem(problem),
        "method": method,
        "seed": settings.seed,
        "layout_version": LAYOUT_VERSION,
        "specification": json.dumps(build_specification(problem)),
        "sampler": json.dumps(draws.details),
    }
    posterior = build_variables(problem, draws.coef, draws.parameters, draws.groups)
    groups = {}
    if draws.selection is not None:
        included, probabilities = (_expand_to_columns(problem, values) for values in draws.selection)
        posterior["included"] = ((*SAMPLE_DIMS, "term"), included.view(np.int8))
        variables = {"inclusion_probability": (("chain", "term"), probabilities)}
        groups[SELECTION_GROUP] = xr.DataTree(
            xr.Dataset(variables, {dim: posterior[dim] for dim in ("chain", "term")})
        )
    groups = {"posterior": xr.DataTree(posterior), **groups}
    if draws.latent is not None:
        latent = build_latent_variable(problem, draws.latent)
        groups[LATENT_GROUP] = xr.DataTree(latent.assign_coords({dim: posterior[dim] for dim in SAMPLE_DIMS}))
    if draws.sample_stats:
        stats = {name: (SAMPLE_DIMS, values) for name, values in draws.sample_stats.items()}
        groups["sample_stats"] = xr.DataTree(xr.Dataset(stats, {dim: posterior[dim] for dim in SAMPLE_DIMS}))
    return xr.DataTree(xr.Dataset(attrs=attrs), groups)


def _expand_to_columns(problem: Problem, values: Any) -> Any:
    """Repeat each selectable term's entry of the last axis for its columns. Other columns get 1."""
    terms = problem.column_selection_terms
    expanded = np.take(values, terms, axis=-1)
    expanded[..., terms < 0] = 1
    return expanded


def get_observation_labels(rows: Rows) -> pd.Index:
    """Return a distinct label for each observation: the user's if netCDF can store them, or else a number."""
    if rows.frequencies is not None:
        return pd.RangeIndex(int(rows.frequencies.sum()), name="obs")
    is_storable = rows.labels.is_unique and rows.labels.inferred_type in ("integer", "string")
    return pd.Index(rows.labels.to_numpy() if is_storable else rows.positions, name="obs")


def to_full_tree(idata: xr.DataTree) -> xr.DataTree:
    """Return `idata` as a tree with a posterior group. `az.thin` returns that group alone."""
    if isinstance(idata, xr.DataTree) and "posterior" in idata.children:
        return idata
    if not isinstance(idata, xr.DataTree) or idata.name != "posterior":
        raise BayeslsqError(f"idata must be the tree that sample() returns; found {type(idata).__name__}.")
    attrs = {} if idata.parent is None else idata.parent.attrs
    return xr.DataTree(xr.Dataset(attrs=attrs), {"posterior": xr.DataTree(idata.to_dataset())})


def create_generator(idata: xr.DataTree, seed: Seed) -> np.random.Generator:
    """Return the generator for what is added to a tree. By default it derives from the tree's seed."""
    return np.random.default_rng([resolve_seed(idata.root.attrs.get("seed") if seed is None else seed), 1])


@dataclass(frozen=True)
class Posterior:
    """Draws with the chains concatenated."""

    coef: Array
    parameters: dict[str, Array]  # each of `Problem.parameter_priors`, and sigma even if it is known
    coords: dict[str, Any]  # the labels of chain and draw
    groups: GroupDraws | None = None

    @property
    def sigma(self) -> Array:
        """The draws of sigma."""
        return self.parameters["sigma"]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of chains and of draws in each."""
        return tuple(len(labels) for labels in self.coords.values())

    def select_draws(self, index: Any) -> Posterior:
        """Return the draws at `index`, as one chain."""
        coef, parameters = self.coef[index], {name: values[index] for name, values in self.parameters.items()}
        groups = self.groups and self.groups.map_arrays(lambda values: values[index])
        return Posterior(coef, parameters, {"chain": np.arange(1), "draw": np.arange(len(coef))}, groups)


def check_tree(problem: Problem, idata: xr.DataTree) -> xr.Dataset:
    """Return the posterior group, or raise an error if it is not from this model or its `to_pymc()`."""
    idata = to_full_tree(idata)
    check_specification(problem, idata.attrs)
    design = problem.data.design
    posterior = idata["posterior"].to_dataset()
    vectors = problem.vector_parameters
    coefficient_names = ["intercept"] * design.intercept + ["beta"] * bool(design.columns)
    scalar_names = [name for name in problem.parameter_priors if name not in problem.element_names]
    required_names = coefficient_names + scalar_names + list(vectors)
    if missing_names := [name for name in required_names if name not in posterior]:
        raise BayeslsqError(f"idata lacks {format_names(missing_names)}. Pass draws from this model.")
    if not set(SAMPLE_DIMS) <= set(posterior.dims):
        raise BayeslsqError(
            "idata must keep its chain and draw dimensions. Select with lists, as in chain=[0]."
        )
    coordinates = [(vector.dim, tuple(vector.labels.values())) for vector in vectors.values()]
    for dim, expected in (("term", design.columns), *coordinates):
        if expected and tuple(posterior[dim].values.tolist()) != expected:
            raise BayeslsqError(
                f"idata has other {dim}s ({format_names(posterior[dim].values)}). Pass draws from this model."
            )
    return posterior


def read_posterior(problem: Problem, idata: xr.DataTree) -> Posterior:
    """Return the draws of a tree from this model, or from its `to_pymc()`."""
    design, posterior = problem.data.design, check_tree(problem, idata)
    coefficient_names = ["intercept"] * design.intercept + ["beta"] * bool(design.columns)
    scalar_names = [name for name in problem.parameter_priors if name not in problem.element_names]
    size = posterior.sizes["chain"] * posterior.sizes["draw"]

    def join_chains(name: str) -> Array:
        return posterior[name].transpose(*SAMPLE_DIMS, ...).values.reshape(size, -1)

    parameters = {name: join_chains(name)[:, 0] for name in scalar_names}
    for variable, vector in problem.vector_parameters.items():
        parameters |= dict(zip(vector.labels, join_chains(variable).T, strict=True))
    if not problem.learns_sigma:
        parameters["sigma"] = np.full(size, problem.sigma)
    parameters = problem.noise.add_derived_parameters(parameters)
    coords = {dim: posterior[dim].values for dim in SAMPLE_DIMS}
    groups = read_group_variables(design.structure, posterior) if problem.group_blocks else None
    return Posterior(
        _join_columns([join_chains(name) for name in coefficient_names]), parameters, coords, groups
    )


def _join_columns(parts: list[Array]) -> Array:
    """Return `np.hstack(parts)`.

    Large parts that are adjacent in memory give a read-only view, not a copy.
    """
    first, last = parts[0], parts[-1]
    width = sum(part.shape[1] for part in parts)
    if len(first) * width >= _MIN_SHARED_CELLS and first.dtype == last.dtype == np.float64:
        is_adjacent = last.ctypes.data - first.ctypes.data == 8 * (width - last.shape[1])
        is_aligned = first.strides[0] == last.strides[0] == 8 * width and last.strides[1] == 8
        if is_adjacent and is_aligned and first.base is last.base:
            return np.lib.stride_tricks.as_strided(first, (len(first), width), last.strides, writeable=False)
    return np.hstack(parts)


def read_latent(problem: Problem, idata: xr.DataTree, posterior: Posterior) -> Array | None:
    """Return the latent values of each draw of `posterior`, or None if `idata` no longer has them."""
    basis, coef = problem.basis, posterior.coef
    if basis.is_invertible:
        return basis.solve_latent(coef)
    idata = to_full_tree(idata)
    for group in ("posterior", LATENT_GROUP):
        if group not in idata.children or "beta_latent" not in idata[group].data_vars:
            continue
        slopes = (
            idata[group]["beta_latent"]
            .reindex(posterior.coords, copy=False)
            .transpose(*SAMPLE_DIMS, ...)
            .values
        )
        latent = np.hstack([coef[:, : int(problem.data.design.intercept)], slopes.reshape(len(coef), -1)])
        if latent.shape[1] != basis.latent_count:
            continue
        # Relabeled draws would pair the groups wrongly, which changes any combination of the coefficients.
        sizes = np.abs(coef[:: len(coef) // 64 + 1]).max(axis=0)
        weights = np.linspace(1, 2, len(sizes)) / np.where(sizes > 0, sizes, 1)
        if np.allclose(
            latent @ basis.transform_columns(weights), coef @ weights, rtol=0, atol=1e-6 * np.sqrt(len(sizes))
        ):
            return latent
    return None


def fix_at_medians(problem: Problem, idata: xr.DataTree | None) -> Problem:
    """Return the problem whose mode `Model.mode(idata)` reports. A learned tau or rho requires `idata`."""
    if idata is None:
        return problem
    parameters = read_posterior(problem, idata).parameters
    if not problem.has_hyperparameters:
        return problem
    values = {name: float(np.median(parameters[name])) for name in problem.parameter_priors}
    if isinstance(noise := problem.noise, VaryingScale):
        # The separate medians of strongly correlated parameters need not be near the posterior's center.
        values |= {name: float(parameters[name].mean()) for name in noise.element_names}
        factor = noise.compute_scale_factors(noise.center, values)
        values["sigma"] = float(np.median(parameters[TYPICAL_SIGMA]) / factor)
    return fix_parameters(problem, values)
