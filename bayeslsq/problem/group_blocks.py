"""Bind `group_priors` to the grouping factors, and scale the default prior to the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayeslsq.capabilities import Gaussian
from bayeslsq.data.formula.protocol import INTERCEPT
from bayeslsq.data.formula.row_structure import FactorStructure
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.errors import BayeslsqError, format_names
from bayeslsq.indexing import list_block_slices
from bayeslsq.messages import format_argument_name, format_call
from bayeslsq.noise.normal import NormalNoise
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import HalfNormal, ScalePrior
from bayeslsq.priors.group_prior import GroupBlock, GroupPrior
from bayeslsq.types import Array

DEFAULT_SCALE_RATIO = 2.5  # the default prior's scale over the response's
_MIN_SINGULAR_VALUE = 1e-11  # of a term's columns, each scaled to norm 1


def copy_group_priors(data: Dataset, group_priors: Any) -> dict[str, GroupPrior]:
    """Return the argument as a dict, after checking its keys and values."""
    if group_priors is None:
        return {}
    argument = format_argument_name("group_priors")
    if not isinstance(group_priors, Mapping):
        raise BayeslsqError(
            t'{argument} must be a dict, such as {{"g": GroupPrior(sd=HalfNormal(1))}}; '
            t"found {group_priors!r}."
        )
    names = [factor.grouping for factor in data.design.structure.group_factors]
    for name, prior in group_priors.items():
        if name not in names:
            known = f"Its groupings are {format_names(names)}" if names else "It has no term such as (1 | g)"
            raise BayeslsqError(t"{argument} names {name!r}, which is not a grouping of the model. {known}.")
        if not isinstance(prior, GroupPrior):
            raise BayeslsqError(
                t"{argument} must give {name!r} a {format_call('GroupPrior', 'sd=...')}; found {prior!r}."
            )
    return dict(group_priors)


def bind_group_priors(data: Dataset, group_priors: Mapping[str, GroupPrior]) -> tuple[GroupBlock, ...]:
    """Return one block for each grouping factor."""
    if not (factors := data.design.structure.group_factors):
        return ()
    scale = DEFAULT_SCALE_RATIO * _compute_response_scale(data)
    return tuple(
        _bind_factor(data, index, group_priors.get(factor.grouping, GroupPrior()), scale)
        for index, factor in enumerate(factors)
    )


def _compute_response_scale(data: Dataset) -> float:
    """Return y's sd if the coefficients can absorb its mean, and else its root mean square."""
    factor, is_centered = data.uncorrelated_factor, data.design.intercept
    if not is_centered and data.design.columns:
        X, constant = factor[:, 1:-1], factor[:, 0]
        X = X / np.linalg.norm(X, axis=0).clip(np.finfo(float).tiny)
        residual = constant - X @ np.linalg.lstsq(X, constant)[0]
        is_centered = bool(np.linalg.norm(residual) < 1e-9 * abs(constant[0]))
    return float(np.linalg.norm(factor[int(is_centered) :, -1]) / abs(factor[0, 0])) or 1.0


def _bind_factor(data: Dataset, index: int, prior: GroupPrior, scale: float) -> GroupBlock:
    factor = data.design.structure.group_factors[index]
    given_priors, basis = _list_given_priors(factor, prior), np.eye(len(factor.columns))
    sd_priors: list[ScalePrior] = []
    for term in list_block_slices(factor.block_sizes):
        columns, term_priors = factor.columns[term], [p for p in given_priors[term] if p is not None]
        if len(term_priors) == len(columns):
            sd_priors += term_priors
        elif term_priors:
            missing_names = [c for c, p in zip(columns, given_priors[term], strict=True) if p is None]
            raise BayeslsqError(
                f"The sd of the GroupPrior of {factor.grouping!r} lacks {format_names(missing_names)}. Give "
                "a prior to all the columns of a correlated term, or to none."
            )
        elif columns == (INTERCEPT,):
            sd_priors.append(HalfNormal(scale))
        else:
            rows = data.level_reductions[index].level_factors[..., term].reshape(-1, len(columns))
            whitening = _find_whitening(factor, columns, rows / np.sqrt(data.reduction.totals.weight))
            if len(columns) == 1:
                sd_priors.append(HalfNormal(scale * abs(float(whitening[0, 0]))))
            else:
                basis[term, term] = whitening
                sd_priors += [HalfNormal(scale)] * len(columns)
    return GroupBlock(tuple(sd_priors), float(prior.eta), factor.block_sizes, basis)


def _list_given_priors(factor: FactorStructure, prior: GroupPrior) -> list[ScalePrior | None]:
    if not isinstance(prior.sd, Mapping):
        return [prior.sd] * len(factor.columns)
    if unknown_names := [name for name in prior.sd if name not in factor.columns]:
        raise BayeslsqError(
            f"The sd of the GroupPrior of {factor.grouping!r} names {format_names(unknown_names)}, but its "
            f"columns are {format_names(factor.columns)}."
        )
    return [prior.sd.get(name) for name in factor.columns]


def _find_whitening(factor: FactorStructure, columns: tuple[str, ...], rows: Array) -> Array:
    """Return T such that `rows @ T` is orthonormal, and depends on no column's unit, origin or position.

    Beside an intercept the other columns are centered. They are then scaled and symmetrically decorrelated.
    """
    norms, first = np.linalg.norm(rows, axis=0), int(columns[0] == INTERCEPT)
    R = np.linalg.qr(rows, mode="r")
    if not norms.all() or np.linalg.svd(R / norms, compute_uv=False)[-1] < _MIN_SINGULAR_VALUE:
        cause = "is all zero" if len(columns) == 1 else "are linearly dependent"
        raise BayeslsqError(
            f"In a group term of {factor.grouping!r}, {format_names(columns)} {cause}. Remove a column."
        )
    centered_norms = np.linalg.norm(R[first:, first:], axis=0)
    _, values, Vt = np.linalg.svd(R[first:, first:] / centered_norms)
    whitening = np.eye(len(columns))
    whitening[first:, first:] = (Vt.T / values) @ Vt / centered_norms[:, None]
    whitening[:first, first:] = -R[:first, first:] / R[0, 0] @ whitening[first:, first:]
    return whitening


def describe_unreduced_errors(data: Dataset, noise: NoiseModel) -> str | None:
    """Name the model of the errors, unless `data.level_reductions` is sufficient for its likelihood."""
    if data.cov is not None:
        return "correlated errors"
    if data.design.structure.sigma_columns:
        return "sigma_formula"
    return None if isinstance(noise, Gaussian) else f"{noise.title} noise"


def require_group_fit_support(data: Dataset) -> None:
    """Raise an error if `data` has group terms together with errors that REML does not cover."""
    if data.design.structure.group_terms and (errors := describe_unreduced_errors(data, NormalNoise())):
        raise BayeslsqError(
            f"Group terms together with {errors} have no classical fit here. Sample the Model with the same "
            "arguments."
        )
