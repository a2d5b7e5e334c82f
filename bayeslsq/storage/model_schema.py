"""Convert between a problem and its record. docs/saving.md specifies the entries."""

from dataclasses import replace
from itertools import product

import numpy as np
import xarray as xr

from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.data.reduction.sandwich_types import SandwichOptions
from bayeslsq.data.reduction.triangular_factor import Totals
from bayeslsq.data.reduction.unsaved import UNSAVED, SavedReduction, UnsavedRows
from bayeslsq.noise.autoregression import Autoregression
from bayeslsq.noise.known_covariance import KnownCovariance
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.noise.varying_scale import VaryingScale, get_base_noise
from bayeslsq.problem.describe import describe_problem, is_weighted
from bayeslsq.problem.moment_orders import compute_moment_orders, compute_sigma_moment_order
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.saved_problem import SavedProblem
from bayeslsq.results.specification import build_specification
from bayeslsq.results.tree import Posterior, read_posterior
from bayeslsq.storage.absorbed_schema import read_absorbed_effects, write_absorbed_effects
from bayeslsq.storage.argument_schema import decode_argument, encode_argument
from bayeslsq.storage.closed_form_schema import read_closed_form, write_closed_form
from bayeslsq.storage.design_schema import read_design, write_design
from bayeslsq.storage.record import Record, require_known_fields
from bayeslsq.storage.series_schema import read_series, write_series

_ARGUMENTS = ("prior", "term_priors", "group_priors", "sigma")
_DATASET_FIELDS = (
    *("design", "source", "cov", "reduction", "raw_columns", "absorbed", "sandwich_options", "robust"),
    "series_ends",
)
_KNOWN_COVARIANCE = "matrix"


def write_problem(problem: Problem, posterior: Posterior) -> Record:
    """Return what predictions and hypotheses need of `problem`, besides its draws."""
    record, data = Record(), problem.data
    if not isinstance(problem, SavedProblem):
        require_known_fields(problem, (*_ARGUMENTS, "noise", "data", "basis", "blocks", "group_blocks"))
    _write_dataset(record, data)
    _write_noise(record, problem.noise)
    if data.series_ends:
        write_series(record, data, data.series_ends, posterior.coef)
    record.document.update(
        {name: encode_argument(getattr(problem, name)) for name in _ARGUMENTS},
        description=describe_problem(problem),
        specification=build_specification(problem),
        sigma_moment_order=compute_sigma_moment_order(problem),
    )
    orders = [compute_moment_orders(problem, *flags) for flags in product((False, True), repeat=2)]
    record.arrays["moment_orders"] = np.reshape(orders, (2, 2, -1))
    record.arrays["selection_terms"] = problem.column_selection_terms
    write_closed_form(record, problem)
    return record


def read_problem(record: Record, idata: xr.DataTree) -> SavedProblem:
    """Return the problem in `record`, and check that `idata` has its draws."""
    data, pop = _read_dataset(record), record.document.pop
    arguments = {name: decode_argument(pop(name)) for name in _ARGUMENTS}
    problem = SavedProblem(
        data=data,
        basis=UNSAVED,
        blocks=UNSAVED,
        group_blocks=(UNSAVED,) * len(data.design.structure.group_factors),
        noise=_read_noise(record, data.design.structure.sigma_columns),
        **arguments,
        description=str(pop("description")),
        specification=pop("specification"),
        closed_form=None,
        sigma_moment_order=float(pop("sigma_moment_order")),
        moment_orders=record.pop_array("moment_orders", (2, 2, len(data.names))),
        selection_terms=record.pop_array("selection_terms", (len(data.design.columns),), np.intp),
    )
    problem = replace(problem, closed_form=read_closed_form(record, read_posterior(problem, idata)))
    record.require_empty()
    return problem


def _write_noise(record: Record, noise: NoiseModel) -> None:
    record.document["noise"] = encode_argument(get_base_noise(noise))
    if isinstance(noise, VaryingScale):
        require_known_fields(noise, ("base", "columns", "center", "whitening", "prior_factor"))
        record.arrays.update(sigma_center=noise.center, sigma_prior_factor=noise.prior_factor)


def _read_noise(record: Record, sigma_columns: tuple[str, ...]) -> NoiseModel:
    if not isinstance(noise := decode_argument(record.document.pop("noise")), NoiseModel):
        raise ValueError("its noise is not a noise model")
    if not (count := len(sigma_columns)):
        return noise
    center = record.pop_array("sigma_center", (count,))
    return VaryingScale(
        noise, sigma_columns, center, UNSAVED, record.pop_array("sigma_prior_factor", (count, count))
    )


def _write_dataset(record: Record, data: Dataset) -> None:
    require_known_fields(data, _DATASET_FIELDS)
    totals = data.reduction.totals
    write_design(record, data.design)
    record.document.update(
        row_count=totals.rows,
        observation_count=totals.n,
        is_weighted=is_weighted(data),
        cov=_KNOWN_COVARIANCE if isinstance(data.cov, KnownCovariance) else encode_argument(data.cov),
    )
    record.arrays["constant_values"] = data.reduction.constant_values
    if data.absorbed:
        write_absorbed_effects(record, data.absorbed)
    if options := data.sandwich_options:
        record.document["sandwich"] = {
            "cov_type": options.cov_type,
            "max_lag": options.max_lag,
            "cluster": options.cluster_names,
        }


def _read_dataset(record: Record) -> Dataset:
    pop = record.document.pop
    totals = Totals(int(pop("row_count")), float(pop("observation_count")), UNSAVED, UNSAVED)
    cov_entry = pop("cov")
    design = read_design(record, totals.rows)
    constant_values = record.pop_array("constant_values", (len(design.columns),))
    sandwich_options = None
    if entry := pop("sandwich", None):
        clusters = tuple(entry["cluster"])
        sandwich_options = SandwichOptions(entry["cov_type"], entry["max_lag"], clusters, clusters)
    cov = KnownCovariance(UNSAVED) if cov_entry == _KNOWN_COVARIANCE else decode_argument(cov_entry)
    series_ends, row_order = read_series(record, design) if isinstance(cov, Autoregression) else (None, None)
    return Dataset(
        design,
        UnsavedRows(bool(pop("is_weighted")), row_order),
        cov,
        SavedReduction(UNSAVED, totals, UNSAVED, saved_constant_values=constant_values),
        absorbed=read_absorbed_effects(record, design) if design.structure.absorbed else None,
        series_ends=series_ends,
        sandwich_options=sandwich_options,
        robust=UNSAVED if sandwich_options else None,
    )
