"""The groups that ArviZ needs beside the posterior. The response is always called `y`."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayeslsq.arguments import require_choice
from bayeslsq.data.columns.rows import Rows
from bayeslsq.errors import BayeslsqError
from bayeslsq.limits import MAX_GROUP_CELLS, check_cells
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.noise.protocol import require_response_distribution
from bayeslsq.noise.varying_scale import compute_draw_scales
from bayeslsq.problem.problem import Problem
from bayeslsq.results.pointwise import (
    add_intercept_column,
    compute_group_effects,
    get_locality_keys,
    make_log_likelihood,
    make_observation_getter,
    split_sorted_rows,
)
from bayeslsq.results.prior_groups import compute_log_prior, sample_prior
from bayeslsq.results.tree import (
    SAMPLE_DIMS,
    Posterior,
    create_generator,
    get_observation_labels,
    read_posterior,
    to_full_tree,
)
from bayeslsq.types import Array, Seed

_ROW_GROUPS = ("log_likelihood", "posterior_predictive", "prior_predictive", "constant_data", "mu")
_PRIOR_GROUPS = ("prior", "log_prior")


def add_groups(problem: Problem, idata: xr.DataTree, names: Sequence[str], seed: Seed) -> xr.DataTree:
    """Return a new tree with these groups, or with all that exist for the problem."""
    for name in names:
        require_choice("group", name, _ROW_GROUPS + _PRIOR_GROUPS)
    posterior, tree = read_posterior(problem, idata), to_full_tree(idata).copy()
    prior_rng, noise_rng, prior_noise_rng = create_generator(idata, seed).spawn(3)
    has_rows = isinstance(problem.data.source, Rows) and not problem.data.robust
    requested = set(names or (_ROW_GROUPS if has_rows else ()) + _PRIOR_GROUPS)
    for name in sorted(requested & {"posterior_predictive", "prior_predictive"}):
        if names:
            require_response_distribution(
                problem.noise, f"The {name} group", 'The "mu" group has the quantile.'
            )
        elif problem.noise.is_working_likelihood:
            requested.remove(name)
    groups, prior_draws = {}, None
    if requested & {"prior", "prior_predictive"}:
        prior = sample_prior(problem, posterior, prior_rng)
        groups["prior"], prior_draws = prior.group, prior.draws
    if "log_prior" in requested:
        groups["log_prior"] = compute_log_prior(problem, idata, posterior)
    for name, group in groups.items():
        if group.data_vars:
            tree[name] = group.assign_coords(posterior.coords)
        elif name in names:
            raise _build_improper_prior_error(name, "no variable has a proper prior")
    if "prior_predictive" in names and prior_draws is None:
        raise _build_improper_prior_error("prior_predictive", "the slopes' prior has no draws")
    if prior_draws is None:
        requested.discard("prior_predictive")
    column_count = len(problem.data.design.columns)
    if not names and column_count * problem.data.observation_count > MAX_GROUP_CELLS:
        requested.discard("constant_data")  # X may be sparse
    if not (row_groups := [name for name in _ROW_GROUPS if name in requested]):
        return tree

    if row_groups != ["constant_data"]:
        problem.data.require_response_distribution(f"The {row_groups[0]} group")
    rows = problem.data.get_rows(f"The {row_groups[0]} group")
    width = max(column_count if name == "constant_data" else len(posterior.sigma) for name in row_groups)
    remedy = (
        "Use model.loo() or model.predict(), which work in blocks, or fewer draws: "
        "idata.isel(draw=slice(100))."
    )
    check_cells(
        f"The {row_groups[0]} group", int(width * problem.data.observation_count), MAX_GROUP_CELLS, remedy
    )
    coords, rows = {"obs": get_observation_labels(rows)}, rows.expand_frequencies()

    def label_draws(values: Array) -> xr.DataArray:
        return xr.DataArray(
            values.reshape(*posterior.shape, -1), posterior.coords | coords, (*SAMPLE_DIMS, "obs")
        )

    tree["observed_data"] = xr.Dataset({"y": ("obs", rows.response.copy())}, coords)
    if "log_likelihood" in requested:
        tree["log_likelihood"] = xr.Dataset(
            {"y": label_draws(_compute_log_likelihood(problem, posterior, rows))}
        )
    for name, draws, rng in (
        ("posterior_predictive", posterior, noise_rng),
        ("prior_predictive", prior_draws, prior_noise_rng),
    ):
        if name in requested and draws is not None:
            tree[name] = xr.Dataset({"y": label_draws(_sample_replicates(problem, draws, rows, rng))})
    if "constant_data" in requested:
        tree["constant_data"] = _build_constant_data(problem, rows).assign_coords(coords)
    if "mu" in requested:
        tree["posterior"] = (
            tree["posterior"]
            .to_dataset()
            .assign(
                mu=label_draws(_compute_means(problem, posterior, rows, noise_rng)),
                noise_sd=(SAMPLE_DIMS, _compute_noise_sd(problem, posterior, rows).reshape(posterior.shape)),
            )
        )
    return tree


def _build_improper_prior_error(group_name: str, reason: str) -> BayeslsqError:
    return BayeslsqError(
        f"This model has no {group_name} group, because {reason}. "
        "Give proper ones, such as prior=Normal(scale=...) and sigma=HalfNormal(...)."
    )


def _build_constant_data(problem: Problem, rows: Rows) -> xr.Dataset:
    """Return X with `obs` last, which `az.plot_lm` takes as the dimension within each panel."""
    vectors = {"weights": rows.weights, "offset": rows.offset}
    variables = {name: ("obs", values.copy()) for name, values in vectors.items() if values is not None}
    return xr.Dataset(
        {"X": (("term", "obs"), np.array(rows.X).T), **variables}, {"term": list(problem.data.design.columns)}
    )


def _compute_log_likelihood(problem: Problem, posterior: Posterior, rows: Rows) -> Array:
    values = np.empty((len(posterior.sigma), len(rows)))
    compute_block = make_log_likelihood(problem, posterior, rows, make_observation_getter(problem, rows))
    for block in split_sorted_rows(len(rows), len(values), get_locality_keys(problem, rows)):
        values[:, block] = compute_block(block).T
    return values


def _sample_replicates(problem: Problem, posterior: Posterior, rows: Rows, rng: np.random.Generator) -> Array:
    errors = problem.noise.sample_errors(rng, (len(rows), len(posterior.sigma)), posterior.parameters)
    if problem.data.cov is not None:
        errors = problem.data.cov.correlate_errors(errors, rows.series_positions, posterior.parameters)
    errors *= compute_draw_scales(problem.noise, rows.auxiliary.sigma_matrix, posterior.parameters)
    if rows.weights is not None:
        errors *= problem.noise.compute_row_scales(rows.weights)[:, None]
    values = _compute_means(problem, posterior, rows, rng)
    values += errors.T
    return values


def _compute_means(problem: Problem, posterior: Posterior, rows: Rows, rng: np.random.Generator) -> Array:
    if absorbed := problem.data.absorbed:
        rows, errors = (
            absorbed.transform_rows(rows),
            absorbed.sample_errors(rows.auxiliary, rng, len(posterior.sigma)),
        )
        return rows.add_offset((rows.X @ posterior.coef.T + posterior.sigma * errors).T)
    means = posterior.coef @ add_intercept_column(problem, rows.X).T
    if problem.group_blocks:
        means += compute_group_effects(problem, posterior, rows).T
    return rows.add_offset(means)


def _compute_noise_sd(problem: Problem, posterior: Posterior, rows: Rows) -> Array:
    """Return the root of the errors' variance, averaged over the rows, for each draw."""
    variances = problem.data.cov.variances if isinstance(problem.data.cov, KnownCovariance) else 1.0
    if rows.weights is not None:
        variances = variances * problem.noise.compute_row_scales(rows.weights) ** 2
    if problem.noise.is_working_likelihood:
        return np.full(len(posterior.sigma), np.nan)
    scales = compute_draw_scales(problem.noise, rows.auxiliary.sigma_matrix, posterior.parameters)
    mean_squares = (
        np.mean(np.reshape(variances, (-1, 1)) * scales**2, axis=0)
        if scales.ndim > 1
        else np.mean(variances) * scales**2
    )
    return np.sqrt(mean_squares * problem.noise.compute_variance(posterior.parameters))
