"""Replace `alpha=cv` and `alpha=1se` in a prior by the penalty that `ridge` or `lasso` selects."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from bayeslsq.classical import lasso, ridge
from bayeslsq.cli.messages import print_diagnostic
from bayeslsq.cli.specs import CrossValidatedPrior
from bayeslsq.data.formula.parser import list_named_columns
from bayeslsq.errors import BayeslsqError
from bayeslsq.priors import ElasticNet, Normal, Prior
from bayeslsq.results.estimate import Estimate


def select_alphas(
    priors: Mapping[str, Prior | CrossValidatedPrior], arguments: Namespace, data_options: Mapping[str, Any]
) -> tuple[str, dict[str, Prior]]:
    """Return the formula, with a column of fold labels excluded from `.`, and priors with numeric alphas."""
    formula, folds = arguments.formula, arguments.folds
    if not any(isinstance(prior, CrossValidatedPrior) for prior in priors.values()):
        if folds is not None:
            raise BayeslsqError("--folds requires alpha=cv or alpha=1se, as in --prior laplace:alpha=cv.")
    elif arguments.term_prior or arguments.noise != "normal":
        raise BayeslsqError(
            "alpha=cv and alpha=1se cross-validate ridge or the lasso, which have normal noise and no "
            "--term-prior. Omit alpha, so that the model learns the penalty."
        )
    elif arguments.cov_type or arguments.cluster:
        raise BayeslsqError(
            "alpha=cv and alpha=1se cross-validate ridge or the lasso, which have no --cov-type or "
            "--cluster. Omit alpha, so that the model learns the penalty."
        )
    if folds is not None and folds.isdecimal():
        folds = int(folds)

    def select_alpha(spec: str, prior: Prior | CrossValidatedPrior) -> Prior:
        if not isinstance(prior, CrossValidatedPrior):
            return prior
        l1_ratio = prior.template.l1_ratio if isinstance(prior.template, ElasticNet) else 1.0
        estimator: Callable[..., Estimate] = (
            ridge if isinstance(prior.template, Normal) else partial(lasso, l1_ratio=l1_ratio)
        )
        estimate = estimator(
            arguments.formula,
            arguments.file,
            alpha=prior.rule,
            standardize=prior.template.standardize or False,
            folds=folds,
            **data_options,
        )
        if not estimate.alpha:
            raise BayeslsqError(f"--prior {spec} has no slope to penalize. Add a predictor to the formula.")
        print_diagnostic(f"Cross-validation selected alpha={estimate.alpha:.6g} for {spec!r}.")
        return replace(prior.template, alpha=estimate.alpha)

    if isinstance(folds, str) and folds not in list_named_columns(formula):
        formula += f" - `{folds}`"
    return formula, {spec: select_alpha(spec, prior) for spec, prior in priors.items()}
