"""Linear functions of the coefficients, and their sampling or posterior distribution."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri, stdtr, stdtrit

from bayeslsq.arguments import require_probability
from bayeslsq.data.reduction.dataset import Dataset
from bayeslsq.inference.exact.gaussian_posterior import find_closed_form
from bayeslsq.problem.moment_orders import compute_moment_orders
from bayeslsq.problem.problem import Problem
from bayeslsq.results.draw_summaries import stratify_probabilities
from bayeslsq.results.groups.effect_draws import EffectDraws
from bayeslsq.results.groups.group_fit import GroupFit
from bayeslsq.results.groups.prediction_error import compute_prediction_variances
from bayeslsq.results.pointwise import split_row_blocks
from bayeslsq.results.sampling_covariance import SamplingCovariance
from bayeslsq.results.tree import Posterior, read_posterior
from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.solvers.sparse_matrix import select_rows
from bayeslsq.types import Array


@dataclass(frozen=True)
class LinearFunctions:
    """The values `weights @ coefficients + constants`, with one label each."""

    weights: Array  # one row per function, and one column per coefficient
    constants: Array
    index: pd.Index
    # Absorbed effects add a normal error of these multiples of sigma. NaN is an unknown multiple.
    error_scales: Array | None = None
    group_factors: Sequence[GroupFactor] = ()  # the weights of the group effects, with a row per function


class Distribution(ABC):
    """The marginal distribution of each of several linear functions."""

    @abstractmethod
    def summarize_values(self, ci_prob: float) -> pd.DataFrame:
        """Return `mean`, a measure of spread, and the equal-tailed interval from `lower` to `upper`."""

    @abstractmethod
    def compute_sign_probabilities(self) -> Array:
        """Return three rows: the probabilities of a negative value, of zero and of a positive value."""


@dataclass(frozen=True)
class StudentDistribution(Distribution):
    """`center + scale * t`, for t with `dof` degrees of freedom. A scale of NaN is unknown."""

    index: pd.Index
    center: Array
    scale: Array
    dof: float | Array  # one for all the functions, or one each

    @property
    def statistics(self) -> Array:
        """The t statistics for the value zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.center / self.scale

    def summarize_values(self, ci_prob: float) -> pd.DataFrame:
        """Return `mean`, `se`, `lower` and `upper`."""
        require_probability("ci_prob", ci_prob)
        half_width = stdtrit(self.dof, (1 + ci_prob) / 2) * self.scale
        bounds = {"lower": self.center - half_width, "upper": self.center + half_width}
        return pd.DataFrame({"mean": self.center, "se": self.scale, **bounds}, self.index)

    def compute_sign_probabilities(self) -> Array:
        t = self.statistics
        return np.array([stdtr(self.dof, -t), np.zeros(len(t)), stdtr(self.dof, t)])


class StudentPosteriorDistribution(StudentDistribution):
    """A closed-form posterior, whose spread is its standard deviation."""

    dof: float

    def summarize_values(self, ci_prob: float) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper`."""
        summary = super().summarize_values(ci_prob).rename(columns={"se": "sd"})
        summary["sd"] *= np.sqrt(1 + 2 / (self.dof - 2)) if self.dof > 2 else np.nan
        summary["mean"] *= 1 if self.dof > 1 else np.nan
        return summary


@dataclass(frozen=True)
class SampledDistribution(Distribution):
    """The functions' values in each draw. They are computed in blocks, which bounds the memory."""

    functions: LinearFunctions
    posterior: Posterior
    moment_orders: Array  # for each function, the order below which its moments are finite
    effects: EffectDraws | None  # set if the functions include group effects

    def _compute_values(self, block: slice) -> Array:
        functions, sigma = self.functions, self.posterior.sigma
        values = functions.weights[block] @ self.posterior.coef.T + functions.constants[block, None]
        if functions.error_scales is not None:
            normals = ndtri(stratify_probabilities(len(sigma), seed=0))
            values += np.nan_to_num(functions.error_scales[block, None]) * (sigma * normals)
        if self.effects:
            values += self.effects.compute_row_effects(functions.group_factors, block)
        return values

    def _split_blocks(self) -> list[slice]:
        return split_row_blocks(len(self.moment_orders), len(self.posterior.coef))

    def summarize_values(self, ci_prob: float) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper`."""
        require_probability("ci_prob", ci_prob)
        summary = np.empty((4, len(self.moment_orders)))
        for block in self._split_blocks():
            values = self._compute_values(block)
            summary[:2, block] = values.mean(axis=1), values.std(axis=1)
            summary[2:, block] = np.quantile(values, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=1)
        summary[:2][self.moment_orders <= np.array([[1], [2]])] = np.nan
        if self.functions.error_scales is not None:
            summary[1:, np.isnan(self.functions.error_scales)] = np.nan
        return pd.DataFrame(summary.T, self.functions.index, ["mean", "sd", "lower", "upper"])

    def compute_sign_probabilities(self) -> Array:
        probabilities = np.empty((3, len(self.moment_orders)))
        for block in self._split_blocks():
            signs = np.sign(self._compute_values(block))
            probabilities[:, block] = [(signs == sign).mean(axis=1) for sign in (-1, 0, 1)]
        return probabilities


def build_sampling_distribution(
    functions: LinearFunctions, coef: Array, covariance: SamplingCovariance | None
) -> StudentDistribution:
    """Return the estimates of `functions`, with their standard errors if there is a `covariance`."""
    center = functions.weights @ coef + functions.constants
    if covariance is None:
        return StudentDistribution(functions.index, center, np.full(len(center), np.nan), np.inf)
    scale = np.empty(len(center))
    for block in split_row_blocks(len(center), len(coef)):
        root = covariance.transform_root(select_rows(functions.weights, block))
        scale[block] = np.sqrt(np.vecdot(root, root))
    if functions.error_scales is not None:
        scale = np.hypot(
            scale, functions.error_scales * (np.nan if covariance.sigma is None else covariance.sigma)
        )
    return StudentDistribution(functions.index, center, scale, covariance.compute_dof(functions.weights))


def build_prediction_distribution(
    functions: LinearFunctions,
    data: Dataset,
    coef: Array,
    covariance: SamplingCovariance | None,
    group_fit: GroupFit | None,
) -> StudentDistribution:
    """Return `build_sampling_distribution`, plus any predicted group effects with their error."""
    distribution, factors = build_sampling_distribution(functions, coef, covariance), functions.group_factors
    if group_fit is None or not factors:
        return distribution
    distribution = replace(distribution, center=distribution.center + group_fit.compute_row_effects(factors))
    if covariance is None:
        return distribution
    variances, dof = compute_prediction_variances(data, group_fit, functions.weights, factors)
    return replace(distribution, scale=np.sqrt(variances), dof=dof)


def build_posterior_distribution(
    functions: LinearFunctions, problem: Problem, idata: xr.DataTree
) -> Distribution:
    """Return the posterior of `functions`: in closed form if there is one, and otherwise from the draws."""
    posterior = read_posterior(problem, idata)
    if closed_form := find_closed_form(problem):
        gaussian, student = closed_form
        mean, variance = gaussian.compute_row_moments(functions.weights, student.ratio, is_in_row_space=False)
        if functions.error_scales is not None:
            variance = variance + functions.error_scales[:, None] ** 2
        center, scale = mean[:, 0] + functions.constants, student.sigma * np.sqrt(variance[:, 0])
        return StudentPosteriorDistribution(functions.index, center, scale, student.dof)
    orders = np.where(functions.weights != 0, compute_moment_orders(problem), np.inf).min(axis=1)
    effects = None
    if functions.group_factors and posterior.groups:
        effects = EffectDraws(problem.data.design.structure, posterior.groups)
    return SampledDistribution(functions, posterior, orders, effects)
