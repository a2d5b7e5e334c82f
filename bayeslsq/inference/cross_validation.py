"""Select the penalty of ridge, the lasso or the elastic net by cross-validation.

The whitened rows are reduced once per fold. A training set is then a stack of small factors, and a fold's
error is read from its own factor, so the cost of the paths does not depend on the number of rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayeslsq.data.reduction.dataset import limit_blas_threads
from bayeslsq.data.reduction.fold_factors import FoldFactors, SplitFactorizer, compute_fold_factors
from bayeslsq.errors import BayeslsqError
from bayeslsq.inference.mode.penalized_fit import PenalizedFit, get_degree, get_penalty_factors
from bayeslsq.problem.problem import Problem
from bayeslsq.problem.standard_form import StandardForm, build_standard_form
from bayeslsq.solvers.factor import factorize_array
from bayeslsq.solvers.partial_elimination import eliminate_columns
from bayeslsq.threads import map_in_threads
from bayeslsq.types import Array

FOLD_COUNT = 5  # the default
_EXTENSION_SIZE = 25  # grid points added at a time
_TAIL_SIZE = 5  # a minimum among this many last grid points is treated as a boundary minimum
# A fit equals its unpenalized limit once their mean squared difference is this fraction of the test error.
_LIMIT_TOLERANCE = 1e-9
_MIN_THREADED_CELLS = 20_000
_MAX_CACHED_CELLS = 50_000_000  # of training factors, kept between extensions of the grid


@dataclass(frozen=True)
class CrossValidationScores:
    """The held-out mean squared error and its standard error, for penalty weights in descending order."""

    weights: Array
    mean: Array
    se: Array

    def select_weight(self, rule: str = "cv") -> float:
        """Return the weight of minimum error, or for "1se" the largest within one standard error of it."""
        best = int(self.mean.argmin())
        if rule == "1se" and np.isnan(self.se[best]):
            raise BayeslsqError('alpha="1se" needs at least 2 splits for a standard error; folds= has 1.')
        threshold = self.mean[best] + (self.se[best] if rule == "1se" else 0)
        return float(self.weights[np.argmax(self.mean <= threshold)])


def _has_absolute_penalty(standard_form: StandardForm) -> bool:
    return get_penalty_factors(standard_form.blocks[0])[0] > 0


def _get_penalized_system(standard_form: StandardForm) -> tuple[Array, Array]:
    """Return the penalized columns and y, with the flat-prior columns projected out."""
    elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
    return elimination.X[
        :, np.isin(np.flatnonzero(~elimination.free), standard_form.blocks[0].column_indices)
    ], elimination.y


def _compute_column_squares(X: Array) -> Array:
    squares = np.einsum("ij,ij->j", X, X)
    return squares[squares > 0] if squares.any() else np.ones(1)


def build_weight_grid(standard_form: StandardForm, count: int = 100) -> Array:
    """Return `count` log-spaced penalty weights, descending from one that shrinks all slopes to about 0."""
    X, y = _get_penalized_system(standard_form)
    if _has_absolute_penalty(standard_form):
        max_weight = (np.abs(y @ X).max() or 1.0) / get_penalty_factors(standard_form.blocks[0])[0]
        return max_weight * np.geomspace(1, 1e-2 if len(X) <= X.shape[1] else 1e-4, count)
    squares = _compute_column_squares(X)
    # The sizes of single contrasts depend on the coding, but their mean does not.
    min_square = squares.mean() if standard_form.blocks[0].is_invariant else squares.min()
    return np.geomspace(100 * squares.sum(), min_square * min(1e-3, 0.1 / standard_form.n), count)


def _compute_min_weight(standard_form: StandardForm) -> float:
    """Return the weight below which the penalty is lost to rounding, even for the smallest column."""
    X, y = _get_penalized_system(standard_form)
    min_square = float(_compute_column_squares(X).min())
    if _has_absolute_penalty(standard_form):
        return 1e-10 * float(np.sqrt(min_square * (y @ y))) or np.inf
    return 1e-20 * min_square


class _Split:
    """The fit to one training set, and its errors on the test set."""

    def __init__(self, problem: Problem, standard_form: StandardForm, folds: FoldFactors, index: int) -> None:
        train_indices, test_index = folds.splits[index]
        train = factorize_array(np.vstack([folds.factors[i] for i in train_indices]))[0]
        self._train_weight = folds.total_weights[train_indices].sum()
        self._test_weight = folds.total_weights[test_index]
        # scikit-learn's lasso and elastic net, unlike its ridge, multiply alpha by the training row count.
        train_fraction = self._train_weight / problem.data.reduction.totals.weight
        self._weight_multiplier = train_fraction if get_degree(standard_form.blocks[0]) == 1 else 1.0

        columns, test = slice(0 if problem.data.design.intercept else 1, -1), folds.factors[test_index]
        self._train_A, self._train_b = standard_form.scale_columns(train[:, columns]), train[:, -1]
        self._test_A, self._test_b = standard_form.scale_columns(test[:, columns]), test[:, -1]
        self._min_train_rss = train[-1, -1] ** 2 if len(train) == train.shape[1] else 0.0
        self._fit = PenalizedFit(replace(standard_form, A=self._train_A, b=self._train_b), is_repeated=True)

    def compute_errors(self, weights: Array) -> tuple[Array, float]:
        """Return each weight's test error, and the last fit's training error in excess of the minimum."""
        theta = self._fit.solve_path(self._weight_multiplier * weights)
        residuals = self._test_b - theta @ self._test_A.T
        train_residuals = self._train_b - self._train_A @ theta[-1]
        return (
            np.einsum("ij,ij->i", residuals, residuals) / self._test_weight,
            (train_residuals @ train_residuals - self._min_train_rss) / self._train_weight,
        )


class _Scorer:
    """Scores penalty weights on every split. Each call is warm-started from the previous one."""

    def __init__(self, problem: Problem, standard_form: StandardForm, folds: FoldFactors) -> None:
        self._arguments, self._splits = (problem, standard_form, folds), dict[int, _Split]()
        test_weights = folds.total_weights[[test_index for _, test_index in folds.splits]]
        self._fractions = test_weights / test_weights.sum()
        self._cached_count = _MAX_CACHED_CELLS // standard_form.A.size
        self._cores = 1 if folds.factors[0].size < _MIN_THREADED_CELLS else None
        self.excess_train_error = np.inf  # at the last weight scored

    def compute_scores(self, weights: Array) -> Array:
        """Return three rows: `weights`, the mean test error, and its standard error between splits."""

        def score_split(index: int) -> tuple[Array, float]:
            split = self._splits.get(index) or _Split(*self._arguments, index)
            if index < self._cached_count:
                self._splits[index] = split
            return split.compute_errors(weights)

        split_count = len(self._fractions)
        errors, excesses = zip(*map_in_threads(score_split, range(split_count), self._cores), strict=True)
        self.excess_train_error = float(np.mean(excesses))
        mean = self._fractions @ errors
        variance = self._fractions @ (errors - mean) ** 2 / (split_count - 1 or np.nan)
        return np.array([weights, mean, np.sqrt(variance)])


@limit_blas_threads
def compute_cross_validation_scores(
    problem: Problem, folds: Any = FOLD_COUNT, factorize_split: SplitFactorizer | None = None
) -> CrossValidationScores:
    """Score a grid of penalty weights, extended until it contains the minimum or reaches a limiting fit.

    `folds` and `factorize_split` are as for `compute_fold_factors`.
    """
    standard_form = build_standard_form(problem)
    scorer = _Scorer(problem, standard_form, compute_fold_factors(problem.data, folds, factorize_split))
    grid = build_weight_grid(standard_form)
    steps = (grid[1] / grid[0]) ** np.arange(1, _EXTENSION_SIZE + 1)
    scores = scorer.compute_scores(grid)
    while True:
        # Continue past an interior minimum while the unexplored fits differ by more than the sampling
        # error of the score: columns of very different scales produce a plateau and then a lower minimum.
        is_boundary_minimum = scores[1, -_TAIL_SIZE:].min() == scores[1].min()
        tolerance = _LIMIT_TOLERANCE if is_boundary_minimum else np.sqrt(2 / problem.data.n)
        if scorer.excess_train_error <= tolerance * scores[1].min():
            break
        if scores[0, -1] <= _compute_min_weight(standard_form):
            break
        scores = np.hstack([scores, scorer.compute_scores(scores[0, -1] * steps)])
    # The lasso's grid starts where every slope is exactly 0. Ridge only approaches that limit.
    if not _has_absolute_penalty(standard_form) and scores[1].argmin() == 0:
        scores = np.hstack([scorer.compute_scores(grid[0] * np.geomspace(1e6, 1, 25)[:-1]), scores])
    return CrossValidationScores(*scores)


def cross_validate(problem: Problem) -> float:
    """Return the penalty weight of minimum held-out squared error, with the default folds."""
    return compute_cross_validation_scores(problem).select_weight()
