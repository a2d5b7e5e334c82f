"""Independent draws under a spike-and-slab prior: a subset, then the scales, then the coefficients."""

import numpy as np

from bayeslsq.inference.chains import Draws, Selection
from bayeslsq.inference.coefficient_transform import CoefficientTransform
from bayeslsq.inference.exact.scale_quadrature import ScaleGrid, sample_points
from bayeslsq.inference.selection.enumeration import Enumerator, SubsetPosterior
from bayeslsq.inference.selection.subset_model import SubsetModel, build_subset_model
from bayeslsq.inference.settings import Settings
from bayeslsq.problem.problem import Problem
from bayeslsq.types import Array, Indices

_MAX_BATCH_CELLS = 4_000_000


def sample_enumerated(problem: Problem, settings: Settings) -> Draws:
    """Return independent draws, laid out as chains."""
    model = build_subset_model(problem)
    rng = settings.create_generators(1)[0]
    count = settings.chains * settings.draws
    enumerator, block = Enumerator(model), model.block
    posterior, codes = enumerator.summarize_subsets(
        rng=rng, draw_count=count, progressbar=settings.progressbar
    )
    problem.cache[SubsetPosterior] = posterior

    distinct_codes, subset_indices = np.unique(codes, return_inverse=True)
    subsets = enumerator.decode_subsets(distinct_codes)
    is_selected = subsets[:, block.term_indices]
    sizes, theta = is_selected.sum(axis=1), np.zeros((count, block.size))
    parameters = {name: np.empty(count) for name in ("sigma", *problem.parameter_priors)}
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes[subset_indices] == size)
        rows = rows[np.argsort(subset_indices[rows], kind="stable")]
        step = max(1, _MAX_BATCH_CELLS // ((size + 1) * (block.size + len(enumerator.grid.positions))))
        for batch in np.split(rows, range(step, len(rows), step)):
            distinct, local_indices = np.unique(subset_indices[batch], return_inverse=True)
            columns = np.nonzero(is_selected[distinct])[1].reshape(len(distinct), size)
            values, scales = _sample_given_subsets(rng, model, enumerator.grid, columns, local_indices)
            theta[batch[:, None], columns[local_indices]] = values
            for name, draws in parameters.items():
                draws[batch] = scales[name]

    latent, shape = np.empty((count, problem.basis.latent_count)), (settings.chains, settings.draws)
    transform = CoefficientTransform(model.standard_form, model.elimination, block.column_indices)
    transform.write_coefficients(rng, theta, parameters["sigma"], latent)
    selection = Selection(
        subsets[subset_indices].reshape(*shape, -1), np.tile(posterior.inclusion_probabilities, (shape[0], 1))
    )
    parameters = {name: parameters[name].reshape(shape) for name in problem.parameter_priors}
    return Draws.from_latent(
        problem.basis, latent.reshape(*shape, -1), parameters, {"scheme": "enumeration"}, {}, selection
    )


def _sample_given_subsets(
    rng: np.random.Generator, model: SubsetModel, grid: ScaleGrid, columns: Indices, subset_indices: Indices
) -> tuple[Array, dict[str, Array]]:
    """Return the included entries of theta and the scales, for each of `subset_indices` into `columns`."""
    spectra, directions, linear_terms = model.decompose_subsets(model.factor, columns)
    points = sample_points(rng, model.scales, spectra, grid, subset_indices)
    parameters, ratio = model.scales.compute_parameters(points), model.scales.compute_ratio(points)[:, None]
    spectra = spectra.select_subsets(subset_indices)
    if "sigma" not in parameters:
        shape, scale = model.scales.compute_inverse_gamma(spectra.compute_fit(ratio)[1][:, 0])
        parameters["sigma"] = np.sqrt(scale / rng.standard_gamma(shape, len(points)))
    variances = 1 / (spectra.squared_values + ratio**-2.0)
    noise = parameters["sigma"][:, None] * np.sqrt(variances) * rng.standard_normal(variances.shape)
    coordinates = linear_terms[subset_indices] * variances + noise
    return np.matvec(directions[subset_indices], coordinates), parameters
