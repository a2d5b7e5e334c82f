"""The best coefficients at a given sigma: the penalized fit that a posterior's mode equals."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from bayeslsq.capabilities import ConvexPenalty, PowerLoss
from bayeslsq.noise.protocol import Parameters
from bayeslsq.priors import PriorBlock
from bayeslsq.problem.diagonal_form import find_diagonal_form
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.diagonal_penalized import DiagonalPenalizedSolver
from bayeslsq.solvers.elastic_net import ElasticNetSolver
from bayeslsq.solvers.lad import solve_bounded_lad
from bayeslsq.solvers.partial_elimination import Elimination, append_penalty_rows, eliminate_columns
from bayeslsq.solvers.ridge import compute_spectrum, solve_ridge
from bayeslsq.types import Array, Mask

# Maps penalty weights to one row of coefficients per weight.
type _PathSolver = Callable[[Array], Array]


def get_degree(block: PriorBlock) -> int:
    """Return the degree of the penalty of a block that has the `ConvexPenalty` capability."""
    assert isinstance(block, ConvexPenalty)
    return block.degree


def get_penalty_factors(block: PriorBlock) -> tuple[float, float]:
    """Return the factors of |theta| and of theta**2 / 2 in the penalty of a `ConvexPenalty` block."""
    assert isinstance(block, ConvexPenalty)
    return block.penalty_factors


def compute_penalty(block: PriorBlock, theta: Array) -> float:
    """Return minus the log prior of a `ConvexPenalty` block at scale 1, up to a constant."""
    assert isinstance(block, ConvexPenalty)
    return block.compute_loss(theta[block.column_indices])


def compute_penalty_weight(noise: PowerLoss, block: PriorBlock, parameters: Parameters) -> float:
    """Return the w for which the mode minimizes `data_loss + w * penalty`."""
    return parameters["sigma"] ** noise.degree / block.compute_scale(parameters) ** get_degree(block)


class PenalizedFit:
    """Solves one problem at any penalty weights, and reuses its factorizations between calls."""

    def __init__(self, standard_form: StandardForm, is_repeated: bool = False) -> None:
        self.standard_form, self._is_repeated = standard_form, is_repeated
        self.is_unique: Callable[[], bool] = lambda: True  # of the last solution
        self._degrees = degrees = [get_degree(block) for block in standard_form.blocks]
        # The primary blocks go to the lasso if there are any of degree 1, and else to ridge.
        self._is_primary = np.array(
            [degree == 1 if 1 in degrees else b == 0 for b, degree in enumerate(degrees)], dtype=bool
        )
        self._prepared: tuple[bytes, _PathSolver] | None = None
        self._elastic_net: tuple[Elimination, ElasticNetSolver] | None = None

    def solve_at_parameters(self, parameters: Parameters) -> Array:
        """Return the theta of highest density, given sigma and each learned tau."""
        noise, blocks = self.standard_form.noise, self.standard_form.blocks
        return self._solve_weights(
            np.array([[compute_penalty_weight(noise, block, parameters) for block in blocks]])
        )[0]

    def solve_at_weight(self, weight: float, sigma: float = 1.0) -> Array:
        """Return theta at this penalty weight of the first block. `sigma` sets the other blocks' weights."""
        return self.solve_path(np.array([weight]), sigma)[0]

    def solve_path(self, weights: Array, sigma: float = 1.0) -> Array:
        """Return a row of `solve_at_weight` for each weight. Descending weights are fastest."""
        noise, blocks = self.standard_form.noise, self.standard_form.blocks
        table = np.empty((len(weights), len(blocks)))
        table[:, :1] = weights[:, None]
        table[:, 1:] = [compute_penalty_weight(noise, block, {"sigma": sigma}) for block in blocks[1:]]
        return self._solve_weights(table)

    def _solve_weights(self, table: Array) -> Array:
        """Return a row of theta for each row of `table`, which has a weight per block."""
        if self.standard_form.noise.degree == 1:
            return np.array([self._solve_absolute_loss(weights) for weights in table])
        if self._diagonal_solver is None:
            return self._solve_dense(table)
        return np.vstack([self._diagonal_solver(weights) for weights in table])

    @cached_property
    def _diagonal_solver(self) -> Callable[[Array], Array] | None:
        """A map from one weight per block to a row of theta, if most columns are diagonal."""
        if (diagonal_form := find_diagonal_form(self.standard_form)) is None:
            return None
        solver, indices = DiagonalPenalizedSolver(diagonal_form.system), diagonal_form.source_indices

        def solve_diagonal(weights: Array) -> Array:
            l1, l2 = self._expand_penalties(weights)
            if (result := solver.solve_at_penalties(l1[indices], l2[indices])) is None:
                return self._solve_dense(weights[None])
            solution, is_unique = result
            self.is_unique = lambda: is_unique or self._is_dense_solution_unique(weights)
            return diagonal_form.restore_theta(solution[None])

        return solve_diagonal

    def _is_dense_solution_unique(self, weights: Array) -> bool:
        self.is_unique = lambda: True  # the solvers that can find otherwise replace this
        self._solve_dense(weights[None])
        return self.is_unique()

    def _solve_dense(self, table: Array) -> Array:
        if not all(isinstance(block, PowerLoss) for block in self.standard_form.blocks):
            return self._solve_elastic_net(table)
        if table.shape[1] == 1:
            return self._single_block_solver(table[:, 0])
        primary_weights = (
            table[:, self._is_primary.argmax(), None] if table.size else np.ones((len(table), 1))
        )
        relative = table.copy()
        relative[:, self._is_primary] = (
            table[:, self._is_primary] / primary_weights if self._is_primary.sum() > 1 else 1
        )
        if (relative == relative[0]).all():
            return self._get_solver(relative[0])(primary_weights[:, 0])
        return np.vstack(
            [self._get_solver(row)(weight) for row, weight in zip(relative, primary_weights, strict=True)]
        )

    def _expand_weights(self, weights: Array, is_selected: Mask) -> Array:
        """Return the weight of each column that is in a selected block, and 0 for the others."""
        column_weights = np.zeros(self.standard_form.A.shape[1])
        for index in np.flatnonzero(is_selected):
            column_weights[self.standard_form.blocks[index].column_indices] = weights[index]
        return column_weights

    def _expand_penalties(self, weights: Array) -> tuple[Array, Array]:
        """Return the coefficients of each column's |theta| and theta**2 / 2."""
        l1, l2 = penalties = np.zeros((2, self.standard_form.A.shape[1]))
        for block, weight in zip(self.standard_form.blocks, weights, strict=True):
            penalties[:, block.column_indices] = weight * np.array(get_penalty_factors(block))[:, None]
        return l1, l2

    def _solve_elastic_net(self, table: Array) -> Array:
        """Solve with bounds, or with both penalties on one column."""
        standard_form = self.standard_form
        is_penalized = ~standard_form.is_flat
        if self._elastic_net is None:
            elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
            bounds = standard_form.bounds[:, is_penalized] if standard_form.has_bounds else None
            self._elastic_net = elimination, ElasticNetSolver(elimination.X, elimination.y, bounds)
        elimination, solver = self._elastic_net
        self.is_unique = solver.is_unique
        if table.shape[1] == 1:
            l1, l2 = (penalty[is_penalized] for penalty in self._expand_penalties(np.ones(1)))
            return elimination.restore_free_coefficients(solver.solve_path(table[:, 0], l1, l2))
        penalties = map(self._expand_penalties, table)
        path = [solver.solve_at_penalties(l1[is_penalized], l2[is_penalized]) for l1, l2 in penalties]
        return elimination.restore_free_coefficients(np.array(path))

    def _solve_absolute_loss(self, weights: Array) -> Array:
        standard_form, (l1, l2) = self.standard_form, self._expand_penalties(weights)
        optimum = solve_bounded_lad(
            standard_form.A, standard_form.b, l1, l2, standard_form.bounds, standard_form.tilt
        )
        self.is_unique = lambda: optimum.unique
        return optimum.coef

    @cached_property
    def _single_block_solver(self) -> _PathSolver:
        standard_form = self.standard_form
        elimination = eliminate_columns(standard_form.A, standard_form.b, standard_form.is_flat)
        solve_primary = self._make_primary_solver(elimination.X, elimination.y)
        return lambda path: elimination.restore_free_coefficients(solve_primary(path))

    def _get_solver(self, weights: Array) -> _PathSolver:
        if self._prepared is None or self._prepared[0] != weights.tobytes():
            self._prepared = weights.tobytes(), self._make_solver(weights)
        return self._prepared[1]

    def _make_solver(self, weights: Array) -> _PathSolver:
        """Eliminate all but the primary blocks, whose `weights` are relative to that of the first."""
        A, b = self.standard_form.A, self.standard_form.b
        primary, l2 = (self._expand_weights(weights, mask) for mask in (self._is_primary, ~self._is_primary))
        if np.count_nonzero(l2) <= len(A):
            elimination = eliminate_columns(
                *append_penalty_rows(A, b, l2 > 0, np.sqrt(l2[l2 > 0])), primary == 0
            )
            solve_primary = self._make_primary_solver(elimination.X, elimination.y, primary[primary > 0])
            return lambda path: elimination.restore_free_coefficients(solve_primary(path))

        # Minimizing over a wide normal block gives the residual the covariance I + Z Z'.
        elimination = eliminate_columns(A, b, self.standard_form.is_flat)
        primary, roots = primary[~elimination.free], np.sqrt(l2[~elimination.free])
        X, Z, y = elimination.X[:, primary > 0], elimination.X[:, roots > 0] / roots[roots > 0], elimination.y
        factor = np.linalg.qr(np.vstack([Z.T, np.eye(len(Z))]), mode="r")
        whitened = solve_triangular(factor, np.column_stack([X, y]), trans="T", check_finite=False)
        solve_whitened = self._make_primary_solver(whitened[:, :-1], whitened[:, -1], primary[primary > 0])

        def solve_all(path: Array) -> Array:
            theta = np.empty((len(path), len(primary)))
            theta[:, primary > 0] = primary_theta = solve_whitened(path)
            theta[:, roots > 0] = [
                solve_ridge(Z, y - X @ row, 1.0) / roots[roots > 0] for row in primary_theta
            ]
            return elimination.restore_free_coefficients(theta)

        return solve_all

    def _make_primary_solver(self, X: Array, y: Array, relative_weights: Array | None = None) -> _PathSolver:
        if not X.shape[1]:
            return lambda path: np.zeros((len(path), 0))
        if 1 in self._degrees:
            lasso, l2 = ElasticNetSolver(X, y), np.zeros(X.shape[1])

            def solve_lasso(path: Array) -> Array:
                self.is_unique = lasso.is_unique
                return lasso.solve_path(path, l2 + 1 if relative_weights is None else relative_weights, l2)

            return solve_lasso
        if self._is_repeated and len(self._degrees) == 1:
            return compute_spectrum(X, y).solve_path
        return lambda path: np.array([solve_ridge(X, y, weight) for weight in path])
