"""Select the route to a posterior mode, and return it as an `Estimate`."""

from collections.abc import Callable

import xarray as xr

from bayeslsq.arguments import require_choice
from bayeslsq.capabilities import Gaussian
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.mode.posterior_mode import find_mode, require_mode_support
from bayeslsq.problem.describe import get_equivalent_estimator_name
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.propriety import require_bounded
from bayeslsq.problem.row_form import RowNoise
from bayeslsq.results import selection
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.fit import build_estimate
from bayeslsq.results.mixed_fit import estimate_group_mode, require_group_mode_support
from bayeslsq.results.row_fits import estimate_row_mode
from bayeslsq.results.tree import fix_at_medians, read_posterior


def estimate_mode(
    problem: Problem, idata: xr.DataTree | None, method: str, sample_draws: Callable[[], xr.DataTree]
) -> Estimate:
    """Return `Model.mode`. `sample_draws` is called only if the mode needs draws and `idata` is None."""
    require_choice("method", method, ("exact", "pymc"))
    if problem.group_blocks:
        require_group_mode_support(problem)
    if not problem.selection_blocks:
        require_mode_support(problem)
    if method == "pymc" and not isinstance(problem.noise, Gaussian):
        raise BayeslsqError(
            'method="pymc" needs normal noise of one scale: other losses are not smooth or not convex.'
        )
    remarks = dict.fromkeys(
        problem.parameter_priors if problem.has_hyperparameters else (), "posterior median"
    )
    if idata is None and (problem.has_hyperparameters or selection.requires_search(problem)):
        idata = sample_draws()
    if problem.selection_blocks:
        return selection.estimate_best_subset(problem, idata, method, remarks)
    groups = read_posterior(problem, idata).groups if idata is not None and problem.group_blocks else None
    problem = fix_at_medians(problem, idata)
    require_bounded(problem)
    title, find = f"Posterior mode ({get_equivalent_estimator_name(problem)})", find_mode
    if method == "pymc":
        from bayeslsq.inference.pymc.optimizer import find_mode_by_pymc

        title, find = "Posterior mode (by PyMC)", find_mode_by_pymc
    if isinstance(problem.noise, RowNoise):
        return estimate_row_mode(problem, title, remarks)
    if groups:
        return estimate_group_mode(title, problem, groups, find, remarks)
    return build_estimate(title, problem, find(problem), remarks)
