"""Find which grouping factors are nested in which, and the connected components of crossed ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from bayeslsq.solvers.mixed.group_factor import GroupFactor
from bayeslsq.types import Indices


@dataclass(frozen=True)
class Nesting:
    """`parents[f, g]` maps each level of factor f to the level of a coarser factor g that contains it."""

    parents: dict[tuple[int, int], Indices]
    hierarchies: list[tuple[int, ...]]  # sequences of factors, each nested in the next; all factors occur


SINGLE_FACTOR = Nesting({}, [(0,)])


def find_nesting(factors: Sequence[GroupFactor]) -> Nesting:
    """Detect nesting from the codes, whether or not the formula states it."""
    order, parents = sorted(range(len(factors)), key=lambda f: -factors[f].level_count), {}
    for f, g in combinations(order, 2):
        levels = np.zeros(factors[f].level_count, dtype=np.intp)
        levels[factors[f].codes] = factors[g].codes
        if np.array_equal(levels[factors[f].codes], factors[g].codes):
            parents[f, g] = levels
    edges = [(f, g) for f, g in parents if not any((f, h) in parents and (h, g) in parents for h in order)]
    uncovered_edges = set(edges)

    def extend_path(path: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if not (successors := [g for f, g in edges if f == path[-1]]):
            uncovered_edges.difference_update(pairwise(path))
            yield path
        for position, g in enumerate(successors):
            if not position or (path[-1], g) in uncovered_edges:
                yield from extend_path((*path, g))

    finest = [f for f in order if all(f != g for _, g in edges)]
    return Nesting(parents, [path for f in finest for path in extend_path((f,))])
