"""The exact posterior over all subsets of up to 25 terms, and independent draws from it.

The subsets form a binary tree with one level per term. A node holds the triangular factor of the undecided
columns and y, given the included ones, so the mean cost per subset is constant. Many nodes are expanded at
once, as the lanes of one array, with a lane for each quadrature node if the factor depends on the scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayeslsq.inference.exact.scale_quadrature import ScaleGrid, build_scale_grid, integrate_scales
from bayeslsq.inference.selection import subset_model
from bayeslsq.inference.selection.subset_model import MIN_RELATIVE_PIVOT, SubsetModel
from bayeslsq.limits import MAX_ENUMERATED_COLUMNS, MAX_ENUMERATED_TERMS
from bayeslsq.problem.problem import Problem
from bayeslsq.progress import track_progress
from bayeslsq.types import Array, Indices, Mask

TOP_COUNT = 100  # subsets retained by default
_MAX_BATCH_CELLS = 150_000
_MAX_COST = 3e11  # rotations of one entry: a few minutes
_TYPICAL_NODE_COUNT = 50
_PRUNING_LOG_DROP = 37.0  # at most 2**21 subtrees are dropped, each with under 1e-16 of the probability
_MIN_PRUNED_DEPTH = 4


@dataclass(frozen=True)
class SubsetPosterior:
    """Subsets are masks with one entry per term."""

    log_evidence: float
    inclusion_probabilities: Array
    top_subsets: Mask  # the most probable first
    top_probabilities: Array


def get_unsupported_reason(problem: Problem) -> str | None:
    """Return why the subsets cannot be enumerated, or None if they can."""
    if problem.group_blocks:
        return "the variances of the group effects have no closed form"
    block = problem.selection_blocks[0]
    if block.term_count > MAX_ENUMERATED_TERMS:
        return f"SpikeSlab has {block.term_count:,} terms, and at most {MAX_ENUMERATED_TERMS} are enumerated"
    sizes = np.sort(np.bincount(block.term_indices))[::-1]
    cost = 2.0 ** np.arange(len(sizes)) @ (sizes * (block.size + 1 - sizes.cumsum()) ** 2) / 2
    has_lanes = not block.has_g_prior and (block.learns_tau or block.sigma_power != 1)
    if block.size > MAX_ENUMERATED_COLUMNS or cost * _TYPICAL_NODE_COUNT**has_lanes > _MAX_COST:
        return f"SpikeSlab's {block.term_count} terms have too many columns ({block.size:,}) to enumerate"
    return subset_model.get_unsupported_reason(problem)


class _Nodes(NamedTuple):
    """Nodes of one level of the tree."""

    factors: Array  # (row, column, node, lane)
    codes: Indices  # bit i is set if the term of level i is included
    # (node, lane): the log determinant of y's covariance over sigma**2. Under a g-prior it is the number of
    # included columns instead, or infinite if they are dependent.
    log_det: Array

    def select_nodes(self, index: slice | Mask) -> _Nodes:
        return _Nodes(np.ascontiguousarray(self.factors[:, :, index]), self.codes[index], self.log_det[index])


class Enumerator:
    """Walks the tree of one model's subsets."""

    def __init__(self, model: SubsetModel) -> None:
        self.model, block = model, model.block
        sizes, self._order = np.bincount(block.term_indices), _order_terms(model)
        # Nested subsets, from the strongest term on, locate the scale's posterior and the highest weight.
        nested = np.argsort(self._order) < np.arange(block.term_count + 1)[:, None]
        spectra, log_priors = model.compute_spectra(model.factor, nested), model.compute_log_priors(nested)
        is_valid = np.isfinite(spectra.residual_squares)
        spectra, log_priors = spectra.select_subsets(is_valid), log_priors[is_valid]
        refinement = 2.0 if block.term_count <= 15 else 1.0
        self.grid: ScaleGrid = build_scale_grid(model.scales, spectra, log_priors, refinement)
        self._max_log_weight = float((integrate_scales(model.scales, spectra, self.grid) + log_priors).max())
        self._points, self._log_weights = self.grid.compute_points(self.grid.positions)
        self._ratio = model.scales.compute_ratio(self._points)

        self._order = self._order[np.argsort(-sizes[self._order], kind="stable")]  # the deep levels cost most
        self._sizes = sizes[self._order]
        columns = np.argsort(np.argsort(self._order)[block.term_indices], kind="stable")
        self._system = model.factor[:, np.append(columns, -1)]
        self._norms = np.linalg.norm(self._system, axis=0)
        self._log_priors = [
            block.compute_log_subset_prior(np.arange(t + 1), t) for t in range(len(sizes) + 1)
        ]

    def decode_subsets(self, codes: Indices) -> Mask:
        """Return the mask of the included terms for each of `codes`."""
        return (codes[:, None] >> np.argsort(self._order) & 1).astype(bool)

    def _build_root(self) -> _Nodes:
        size, system = len(self._system), self._system[None]
        if not self.model.block.has_g_prior:
            ratio = self._ratio if np.ptp(self._ratio) else self._ratio[:1]
            prior_rows = np.eye(size - 1, size) / ratio[:, None, None]
            system = np.concatenate([np.broadcast_to(system, (len(ratio), size, size)), prior_rows], axis=1)
        factors = np.ascontiguousarray(np.linalg.qr(system, mode="r").transpose(1, 2, 0)[:, :, None])
        return _Nodes(factors, np.zeros(1, dtype=np.intp), np.zeros(factors.shape[2:]))

    def _branch_nodes(self, nodes: _Nodes, level: int) -> _Nodes:
        from bayeslsq.kernels.selection.column_deletion import branch_factors

        (size, _, node_count, lane_count), count = nodes.factors.shape, int(self._sizes[level])
        factors = np.empty((size - count, size - count, 2, node_count * lane_count))
        branch_factors(nodes.factors.reshape(size, size, -1), count, factors)
        log_det = np.concatenate([nodes.log_det, nodes.log_det])
        for i in range(count):
            if self.model.block.has_g_prior:
                is_dependent = np.abs(nodes.factors[i, i]) <= MIN_RELATIVE_PIVOT * self._norms[i - size]
                log_det[:node_count] += np.where(is_dependent, np.inf, 1.0)
            else:
                log_det[:node_count] += np.log((nodes.factors[i, i] * self._ratio[:lane_count]) ** 2)
        codes = np.concatenate([nodes.codes | 1 << level, nodes.codes])
        return _Nodes(factors.reshape(size - count, size - count, -1, lane_count), codes, log_det)

    def _compute_log_weights(self, nodes: _Nodes, level: int) -> Array:
        """Return log p(y, subset) at the leaves.

        Above them, return an upper bound on each subtree's total.
        """
        squares, log_det = nodes.factors[-1, -1] ** 2, nodes.log_det
        if self.model.block.has_g_prior:
            g = self._ratio**2
            squares, log_det = squares * (g / (1 + g)) + self._norms[-1] ** 2 / (1 + g), log_det * np.log1p(g)
        else:
            squares = np.broadcast_to(squares, (len(squares), len(self._points)))
        values = self.model.scales.compute_log_density(self._points, log_det, squares)
        if len(self._points) > 1:
            values += self._log_weights
            offsets = np.maximum(values.max(axis=1, keepdims=True), -1e300)
            values -= offsets
            totals = np.exp(values.clip(min=-100, out=values), out=values) @ np.ones(len(self._points))
            values = np.log(totals)[:, None] + offsets
        return values[:, 0] + self._log_priors[level][np.bitwise_count(nodes.codes)]

    def iterate_leaves(self, progressbar: bool | None) -> Iterator[tuple[Indices, Array]]:
        """Yield batches of codes with their log weights. Subtrees of negligible weight are omitted."""
        term_count, stack = len(self._sizes), [(self._build_root(), 0)]
        with track_progress("Enumerating subsets", 2**term_count, progressbar) as advance:
            while stack:
                nodes, level = stack.pop()
                count, depth = len(nodes.codes), term_count - level
                if depth == 0:
                    log_weights = self._compute_log_weights(nodes, level)
                    self._max_log_weight = max(self._max_log_weight, log_weights.max())
                    advance(count)
                    yield nodes.codes, log_weights
                elif count > 1 and max(nodes.factors.size, 4 * count * len(self._points)) > _MAX_BATCH_CELLS:
                    stack += [(nodes.select_nodes(half), level) for half in np.s_[count // 2 :, : count // 2]]
                else:
                    nodes = self._branch_nodes(nodes, level)
                    if depth > _MIN_PRUNED_DEPTH and depth % 2:
                        bounds = self._compute_log_weights(nodes, level + 1)
                        is_retained = bounds > self._max_log_weight - _PRUNING_LOG_DROP
                        if pruned_count := int(np.count_nonzero(~is_retained)):
                            advance(pruned_count << depth - 1)
                            nodes = nodes.select_nodes(is_retained)
                    stack += [(nodes, level + 1)] * bool(len(nodes.codes))

    def summarize_subsets(
        self,
        top_count: int = TOP_COUNT,
        rng: np.random.Generator | None = None,
        draw_count: int = 0,
        progressbar: bool | None = None,
    ) -> tuple[SubsetPosterior, Indices]:
        """Return the posterior, and the codes of `draw_count` independent draws from it, in one pass."""
        half = (len(self._sizes) + 1) // 2
        sums, offset = np.zeros((2, 2**half)), self._max_log_weight  # by the low and high halves of the codes
        top_codes, top_values, total = np.zeros(0, dtype=np.intp), np.zeros(0), 0.0
        draws = np.zeros(draw_count, dtype=np.intp)
        for codes, log_weights in self.iterate_leaves(progressbar):
            rescaling, offset = np.exp(offset - self._max_log_weight), self._max_log_weight
            indices = np.flatnonzero(log_weights > offset - _PRUNING_LOG_DROP - 3)
            if len(indices) < len(codes):
                codes, log_weights = codes[indices], log_weights[indices]
            weights = np.exp(log_weights - offset)
            sums *= rescaling
            sums[0] += np.bincount(codes & 2**half - 1, weights, 2**half)
            sums[1] += np.bincount(codes >> half, weights, 2**half)
            mass = weights.sum()
            total = total * rescaling + mass
            # Each draw moves to this batch with the batch's share of the weight so far.
            if rng and mass and (moved_count := rng.binomial(draw_count, min(mass / total, 1.0))):
                cdf = np.cumsum(weights)
                selected = np.searchsorted(cdf[:-1], rng.random(moved_count) * cdf[-1], side="right")
                draws[rng.choice(draw_count, moved_count, replace=False)] = codes[selected]
            is_candidate = log_weights > (top_values.min() if len(top_values) == top_count else -np.inf)
            top_codes = np.append(top_codes, codes[is_candidate])
            top_values = np.append(top_values, log_weights[is_candidate])
            if len(top_values) > top_count:
                indices = np.argpartition(-top_values, top_count)[:top_count]
                top_codes, top_values = top_codes[indices], top_values[indices]
        bit_sums = (sums @ (np.arange(2**half)[:, None] >> np.arange(half) & 1)).ravel()
        log_total, order = offset + np.log(total), np.lexsort((top_codes, -top_values))
        posterior = SubsetPosterior(
            float(log_total + self.model.log_constant),
            np.minimum(bit_sums[np.argsort(self._order)] / total, 1),
            self.decode_subsets(top_codes[order]),
            np.exp(top_values[order] - log_total),
        )
        return posterior, draws


def _order_terms(model: SubsetModel) -> Indices:
    """Return the terms in the order of forward selection, by the gain of each one's best column."""
    X, y, term_indices = model.factor[:, :-1].copy(), model.factor[:, -1].copy(), model.block.term_indices
    min_squares, is_selected = 1e-18 * (X * X).sum(axis=0), np.zeros(len(term_indices), dtype=bool)
    order = []
    while not is_selected.all():
        squares = (X * X).sum(axis=0)
        gains = np.divide((y @ X) ** 2, squares, out=np.zeros(len(squares)), where=squares > min_squares)
        order.append(term_indices[np.where(is_selected, -1, gains).argmax()])
        is_selected |= term_indices == order[-1]
        is_new = (term_indices == order[-1]) & (squares > min_squares)
        if is_new.any():
            Q = np.linalg.qr(X[:, is_new])[0]
            X -= Q @ (Q.T @ X)
            y -= Q @ (Q.T @ y)
    return np.array(order)


def enumerate_subsets(problem: Problem, top_count: int = TOP_COUNT) -> SubsetPosterior:
    """Return the posterior of a problem for which `get_unsupported_reason` returns None."""
    if top_count > TOP_COUNT:
        return Enumerator(subset_model.build_subset_model(problem)).summarize_subsets(top_count)[0]
    if SubsetPosterior not in problem.cache:
        problem.cache[SubsetPosterior] = Enumerator(
            subset_model.build_subset_model(problem)
        ).summarize_subsets()[0]
    return problem.cache[SubsetPosterior]
