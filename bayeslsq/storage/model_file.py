"""`save_model` and `load_model`."""

import json
from os import PathLike
from pathlib import Path

import xarray as xr

from bayeslsq.atomic_write import check_output_path
from bayeslsq.data.formula.group_labels import GROUP_DIMS
from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.errors import BayeslsqError
from bayeslsq.model import Model
from bayeslsq.problem.describe import describe_problem
from bayeslsq.problem.problem import Problem
from bayeslsq.results.migration import match_saved_problem
from bayeslsq.results.specification import LAYOUT_VERSION, build_specification
from bayeslsq.results.tree import LATENT_GROUP, SAMPLE_DIMS, SELECTION_GROUP, read_posterior, to_full_tree
from bayeslsq.storage.model_schema import read_problem, write_problem
from bayeslsq.storage.netcdf_file import ForeignFileError, read_file, write_file
from bayeslsq.storage.record import NewerFileError

# Anything else in a tree, such as `observed_data` or `mu`, may have a value for each training row.
_SAVED_GROUPS = ("posterior", LATENT_GROUP, SELECTION_GROUP, "sample_stats", "prior", "log_prior")
_SAVED_DIMS = {*SAMPLE_DIMS, "term", "latent", "block", "lag", "sigma_term", *GROUP_DIMS.values()}
_SAVED_ATTRS = (
    *("model", "method", "seed", "layout_version", "specification", "sampler"),
    *("inference_library", "sample_dims", "conditional_on"),
)


def save_model(model: Model, idata: xr.DataTree, path: str | PathLike[str]) -> None:
    """Write a fitted model as one netCDF file, with no training rows and no code.

    ArviZ opens the file, and `load_model` returns the model ready to predict.

    Parameters
    ----------
    model
        The model.
    idata
        Draws from `model`. Groups and variables with a value for each row are not saved.
    path
        The file to write. An existing one is replaced only when the new one is complete.
    """
    if not isinstance(model, Model):
        raise BayeslsqError(
            f"model must be a Model, as in save_model(model, idata, path); found {type(model).__name__}."
        )
    target, problem = check_output_path(path), match_saved_problem(model.problem, idata)
    record = limit_blas_threads(write_problem)(problem, read_posterior(problem, idata))
    write_file(target, _select_saved_draws(problem, to_full_tree(idata)), record)


def load_model(path: str | PathLike[str]) -> tuple[Model, xr.DataTree]:
    """Return the model and the draws that `save_model` or `bayeslsq sample` wrote. No code in the file is
    run.

    The model predicts and tests hypotheses. Methods that need the training rows raise an error.

    Parameters
    ----------
    path
        The file. It is read in full, and closed.
    """
    if not (source := Path(path).expanduser()).is_file():
        raise BayeslsqError(f"There is no file {str(path)!r}. Check the path.")
    try:
        idata, record = read_file(source)
        return Model.from_problem(read_problem(record, idata)), idata
    except NewerFileError as error:
        raise BayeslsqError(
            f"{str(path)!r} was saved by a newer bayeslsq: {error}. Upgrade to load it."
        ) from None
    except ForeignFileError, PermissionError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        reason = (
            f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0].rstrip(".")
        )
        raise BayeslsqError(
            f"{str(path)!r} is truncated or damaged ({reason:.400}). Copy it again, or save the model again."
        ) from error


def _select_saved_draws(problem: Problem, idata: xr.DataTree) -> xr.DataTree:
    """Return the groups, variables and attributes of `idata` that are known to describe no single row."""
    groups = {}
    for name in ("/", *(name for name in _SAVED_GROUPS if name in idata.children)):
        group = (idata if name == "/" else idata[name]).to_dataset().reset_coords(drop=True)
        group = group[
            [key for key, values in group.items() if set(values.dims) <= _SAVED_DIMS and name != "/"]
        ]
        groups[name] = group.drop_attrs().assign_attrs(
            {k: v for k, v in group.attrs.items() if k in _SAVED_ATTRS}
        )
    defaults = {
        "model": describe_problem(problem),
        "layout_version": LAYOUT_VERSION,
        "specification": json.dumps(build_specification(problem)),
    }
    groups["/"].attrs = defaults | groups["/"].attrs
    return xr.DataTree.from_dict(groups)
