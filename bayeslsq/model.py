"""`Model`: a facade that only delegates."""

from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import pandas as pd
import xarray as xr

from bayeslsq.data.columns.rows import Rows
from bayeslsq.data.load import DataOptions, load_dataset
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference import sampling
from bayeslsq.inference.bayes_factor import compute_log_evidence_ratio
from bayeslsq.inference.settings import check_settings
from bayeslsq.noise.protocol import NoiseModel
from bayeslsq.priors import Flat, HalfNormal, Prior, SigmaPrior
from bayeslsq.priors.group_prior import GroupPriors
from bayeslsq.problem.describe import describe_problem
from bayeslsq.problem.problem import Problem, TermPriors
from bayeslsq.problem.propriety import require_proper
from bayeslsq.problem.resolve import resolve_problem
from bayeslsq.problem.saved_problem import SavedProblem
from bayeslsq.results import arviz_groups, prediction, selection
from bayeslsq.results.estimate import Estimate
from bayeslsq.results.groups.group_rows import GroupOptions
from bayeslsq.results.loo.row_selection import select_loo_rows
from bayeslsq.results.migration import match_saved_problem, restore_named_columns
from bayeslsq.results.mode_fit import estimate_mode
from bayeslsq.results.model_queries import ModelQueries
from bayeslsq.results.row_weights import average_row_weights
from bayeslsq.results.tree import read_posterior, to_tree
from bayeslsq.types import Seed

if TYPE_CHECKING:
    import pymc as pm
    from arviz_stats.utils import ELPDDataLOO
    from matplotlib.figure import Figure


class Model(ModelQueries):
    """A Bayesian linear regression. It is immutable, can be pickled, and prints in full.

    An improper posterior is refused here, before anything is sampled.

    Parameters
    ----------
    formula, data
        A formula and a table, path, glob or Dask frame; or arrays `X` and `y`.
    prior
        `Flat()` (the default), or another prior such as `Normal()` or `ElasticNet(...)`, on every slope.
    term_priors
        Any prior for a term, a column or "Intercept", or for a tuple of them. Each entry has its own `tau`.
    group_priors
        A `GroupPrior` for each grouping of the formula that is not to have the default one.
    noise
        "normal", "laplace", "student_t", `StudentT(nu)` or `Quantile(q)`.
    sigma
        None for the density 1 / sigma; a known value; `Flat()`; or a scale prior.
    **options
        `weights`, `frequencies`, `cov`, `cov_type`, `max_lag`, `cluster`, `sigma_formula`, `missing`,
        `intercept` (for arrays), and how to read a file.
    """

    __slots__ = ("_problem",)
    _problem: Problem

    def __init__(
        self,
        formula: Any,
        data: Any,
        *,
        prior: Prior | HalfNormal | None = None,
        term_priors: TermPriors | None = None,
        group_priors: GroupPriors | None = None,
        noise: str | NoiseModel = "normal",
        sigma: SigmaPrior = None,
        **options: Unpack[DataOptions],
    ) -> None:
        dataset = restore_named_columns(load_dataset(formula, data, options, keep=True), term_priors)
        self._problem = resolve_problem(
            dataset, Flat() if prior is None else prior, term_priors, noise, sigma, group_priors
        )
        require_proper(self._problem)

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Return the model of a resolved `problem`. It is not a public interface."""
        if not isinstance(problem, SavedProblem):
            require_proper(problem)
        model = cls.__new__(cls)
        model._problem = problem
        return model

    @property
    def problem(self) -> Problem:
        """The data and priors in resolved form, for the layers above. It is not a public interface."""
        return self._problem

    def __repr__(self) -> str:
        return describe_problem(self._problem)

    def with_prior(self, prior: Prior | HalfNormal) -> Self:
        """Return the model under another prior, with no second pass over the data.

        Parameters
        ----------
        prior
            The new main prior. The other arguments are unchanged.
        """
        old = self._problem
        return self.from_problem(
            resolve_problem(old.data, prior, old.term_priors, old.noise, old.sigma, old.group_priors)
        )

    def mode(
        self, idata: xr.DataTree | None = None, *, method: Literal["exact", "pymc"] = "exact"
    ) -> Estimate:
        """Return the global maximum of the posterior density in (coefficients, sigma).

        Under `SpikeSlab` it is the maximum given the most probable subset, and the title states whether the
        search for that subset was exhaustive.

        Parameters
        ----------
        idata
            With a learned tau, rho, nu or group covariance, those and sigma are fixed at their medians in
            these draws. By default the medians come from a run with a fixed seed.
        method
            "pymc" finds the same point with a general optimizer on the PyMC model's log density.
        """
        problem = match_saved_problem(self._problem, idata)
        return estimate_mode(problem, idata, method, lambda: self.sample(random_seed=0))

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        tune: int | None = None,
        cores: int | None = None,
        random_seed: Seed = None,
        method: Literal["auto", "exact", "gibbs", "nuts"] = "auto",
        progressbar: bool | None = None,
    ) -> xr.DataTree:
        """Return posterior draws, as a tree for ArviZ.

        Parameters
        ----------
        draws, chains
            The number of draws per chain, and of chains.
        tune
            The minimum number of warm-up sweeps per chain. Independent draws need none.
        cores
            The number of threads. It does not affect the draws.
        random_seed
            An integer or a NumPy generator. The tree records the seed.
        method
            "auto" selects the first that applies of "exact" (independent draws), "gibbs" and "nuts".
        progressbar
            By default a bar appears after one second, in a terminal or a notebook.
        """
        settings = check_settings(draws, chains, tune, cores, random_seed, progressbar)
        selected_method = sampling.choose_method(self._problem, method)
        return to_tree(
            self._problem,
            sampling.sample_posterior(self._problem, settings, selected_method),
            settings,
            selected_method,
        )

    def to_pymc(self) -> "pm.Model":
        """Return a PyMC model with the same posterior and names. `y` is observed if rows are in memory."""
        from bayeslsq.inference.pymc.model_export import build_pymc_model

        return build_pymc_model(
            self._problem, by_rows=isinstance(self._problem.data.source, Rows), whitens=True
        )

    def add_groups(self, idata: xr.DataTree, *names: str, random_seed: Seed = None) -> xr.DataTree:
        """Return a new tree with more of the groups that ArviZ reads.

        Parameters
        ----------
        idata
            Draws from this model.
        *names
            "log_likelihood", "posterior_predictive", "prior", "prior_predictive", "log_prior" or
            "constant_data"; or "mu", which adds `mu` and `noise_sd` to the posterior.
            By default, all that exist.
        random_seed
            By default it derives from the seed of `idata`.
        """
        return arviz_groups.add_groups(match_saved_problem(self._problem, idata), idata, names, random_seed)

    def predict(
        self,
        idata: xr.DataTree,
        new_data: Any,
        kind: Literal["response", "marginal", "mean"] = "response",
        ci_prob: float = 0.95,
        *,
        weights: Any = None,
        include_groups: bool = True,
        allow_new_levels: bool = False,
    ) -> pd.DataFrame:
        """Return `mean`, `sd`, `lower` and `upper` for each new row.

        Parameters
        ----------
        idata
            Draws from this model.
        new_data
            Rows in any form that the model's data could have. The response is not required.
        kind
            "response" is a new observation. Under AR(1) errors the new rows continue the series, and are
            conditional on the last residual; "marginal" ignores that residual. "mean" is the regression line.
        ci_prob
            The probability of the equal-tailed interval.
        weights
            The weights of the new rows: a number, a vector or a column's name.
        include_groups
            False leaves all group effects out, and needs no grouping columns.
        allow_new_levels
            True draws the effects of a level that the fit does not have. By default it is an error.
        """
        problem = match_saved_problem(self._problem, idata)
        return prediction.summarize_predictions(
            problem, idata, new_data, kind, ci_prob, weights, GroupOptions(include_groups, allow_new_levels)
        )

    def predict_draws(
        self,
        idata: xr.DataTree,
        new_data: Any,
        kind: Literal["response", "marginal", "mean"] = "response",
        *,
        weights: Any = None,
        include_groups: bool = True,
        allow_new_levels: bool = False,
        random_seed: Seed = None,
    ) -> xr.DataArray:
        """Return draws of the predictions, jointly across the rows, with dimensions chain, draw and obs.

        Parameters
        ----------
        idata, new_data, kind, weights, include_groups, allow_new_levels
            As for `predict`.
        random_seed
            By default it derives from the seed of `idata`.
        """
        problem = match_saved_problem(self._problem, idata)
        return prediction.sample_predictions(
            problem,
            idata,
            new_data,
            kind,
            weights,
            random_seed,
            GroupOptions(include_groups, allow_new_levels),
        )

    def loo(self, idata: xr.DataTree, *, group: str | None = None) -> "ELPDDataLOO":
        """Return leave-one-out accuracy for `az.compare`: exact where there is a closed form, else by PSIS.

        Parameters
        ----------
        idata
            Draws from this model.
        group
            A grouping of the formula. One of its levels is then left out at a time, instead of one row.
        """
        from bayeslsq.results.loo.arviz_export import to_arviz
        from bayeslsq.results.loo.by_level import compute_level_loo
        from bayeslsq.results.loo.scores import compute_loo

        problem = match_saved_problem(self._problem, idata)
        if group is not None:
            return to_arviz(compute_level_loo(problem, idata, group))
        return to_arviz(compute_loo(problem, idata, select_loo_rows(problem)))

    def plot_group_effects(self, idata: xr.DataTree, group: str | None = None) -> "Figure":
        """Return a matplotlib figure of the group effects, beside each level's separate estimate.

        Parameters
        ----------
        idata
            Draws from this model.
        group
            The grouping to plot; by default all.
        """
        from bayeslsq.results.groups.shrinkage_plot import plot_sampled_effects

        return plot_sampled_effects(self._problem.data, read_posterior(self._problem, idata), group)

    def compute_row_weights(self, idata: xr.DataTree) -> pd.Series:
        """Return each row's posterior mean weight under Student-t noise: about 1, or near 0 for an outlier.

        Parameters
        ----------
        idata
            Draws from this model.
        """
        return average_row_weights(self._problem, read_posterior(self._problem, idata))

    def compute_inclusion_probabilities(self, idata: xr.DataTree) -> pd.Series:
        """Return each column's posterior probability of inclusion under `SpikeSlab`.

        They are exact if the subsets were enumerated. A column with another prior has probability 1.

        Parameters
        ----------
        idata
            Draws from this model.
        """
        return selection.compute_inclusion_probabilities(self._problem, idata)

    def list_top_subsets(self, idata: xr.DataTree, count: int = 10) -> pd.DataFrame:
        """Return the `terms`, `size` and `probability` of the most probable subsets under `SpikeSlab`.

        The probabilities are exact if the subsets were enumerated, and are otherwise frequencies in `idata`.

        Parameters
        ----------
        idata
            Draws from this model.
        count
            The maximum number of subsets.
        """
        return selection.list_top_subsets(self._problem, idata, count)


def compute_log_bayes_factor(model: Model, reference_model: Model) -> float:
    """Return the natural log of the exact ratio of two models' marginal likelihoods.

    Parameters
    ----------
    model, reference_model
        Models of the same response and rows, with normal noise and `Normal`, `GPrior` or enumerated
        `SpikeSlab` priors. Any improper priors must be the same in both. A positive result favors `model`.
    """
    for argument, value in (("model", model), ("reference_model", reference_model)):
        if not isinstance(value, Model):
            raise BayeslsqError(f"{argument} must be a Model; found {type(value).__name__}.")
    return compute_log_evidence_ratio(model.problem, reference_model.problem)
