"""The exact posterior of the coefficients, where it is Student's t or normal."""

import numpy as np

from bayeslsq.inference.exact.gaussian_posterior import GaussianPosterior, find_closed_form
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.saved_problem import SavedClosedForm
from bayeslsq.results.tree import Posterior
from bayeslsq.storage.record import Record
from bayeslsq.types import Array


def write_closed_form(record: Record, problem: Problem) -> None:
    """Add any closed form to `record`.

    If there are no more rows than coefficients, the scale matrix determines the space that the rows span,
    from which discrete rows can be recovered. It is then omitted, and estimated from the draws on loading.
    """
    if (closed_form := find_closed_form(problem)) is None:
        record.document["closed_form"] = None
        return
    (gaussian, student), count = closed_form, problem.coefficient_count
    record.document["closed_form"] = {"dof": student.dof, "sigma": student.sigma}
    record.arrays["coefficient_mean"] = (
        gaussian.mean if isinstance(gaussian, SavedClosedForm) else _compute_mean(gaussian, student.ratio)
    )
    if problem.data.reduction.totals.rows > count:
        record.arrays["coefficient_root"] = (
            gaussian.root if isinstance(gaussian, SavedClosedForm) else _compute_root(gaussian, student.ratio)
        )


def _compute_mean(gaussian: GaussianPosterior, ratio: Array) -> Array:
    penalized = gaussian.spectrum.solve_path(ratio**-2.0)[0] if gaussian.block else np.zeros(0)
    return gaussian.standard_form.to_coefficients(gaussian.elimination.restore_free_coefficients(penalized))


def _compute_root(gaussian: GaussianPosterior, ratio: Array) -> Array:
    """Return a triangular square root of the coefficients' covariance given sigma, over sigma."""
    form, elimination, spectrum = gaussian.standard_form, gaussian.elimination, gaussian.spectrum
    columns = form.scale_columns(np.eye(form.basis.coefficient_count))
    flat = columns[:, elimination.free] @ elimination.solve_triangle(np.eye(len(elimination.target)))
    parts = [flat]
    if gaussian.block:
        penalized, V = columns[:, ~elimination.free] - flat @ elimination.coupling, spectrum.directions
        projections = penalized @ V
        parts.append(projections / np.sqrt(spectrum.values**2 + ratio**-2.0))
        if V.shape[0] > V.shape[1]:
            parts.append((penalized - projections @ V.T) * ratio)
    return np.linalg.qr(np.hstack(parts).T, mode="r").T


def read_closed_form(record: Record, posterior: Posterior) -> SavedClosedForm | None:
    """Return the closed form in `record`, if it has one."""
    if (entry := record.document.pop("closed_form")) is None:
        return None
    count = posterior.coef.shape[1]
    mean = record.pop_array("coefficient_mean", (count,))
    if "coefficient_root" in record.arrays:
        root = record.pop_array("coefficient_root", (count, count))
    else:
        root = (posterior.coef - mean).T / (posterior.sigma * np.sqrt(len(posterior.sigma)))
    return SavedClosedForm(mean, root, float(entry["dof"]), float(entry["sigma"]))
