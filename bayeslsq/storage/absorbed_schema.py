"""Absorbed effects: their fit to each column of [X y], and their normal equations."""

from typing import Any

import numpy as np

from bayeslsq.data.formula.protocol import Design
from bayeslsq.data.reduction.absorbed_effects import AbsorbedEffects
from bayeslsq.data.reduction.unsaved import UNSAVED
from bayeslsq.solvers.absorption.effect_system import EffectSystem, SparseRows
from bayeslsq.solvers.absorption.rank import NullSpace
from bayeslsq.storage.record import Record, require_known_fields

_CSR_PARTS = ("data", "indices", "indptr")


def write_absorbed_effects(record: Record, absorbed: AbsorbedEffects) -> None:
    """Add `absorbed` to `record`."""
    system = absorbed.system
    require_known_fields(
        absorbed, ("names", "system", "origin", "effects", "is_singleton_level", "singleton_count")
    )
    require_known_fields(system, ("level_counts", "first_weights", "null_space", "gram", "cross"))
    record.document["absorbed"] = absorbed.names
    record.arrays.update(
        absorbed_origin=absorbed.origin,
        absorbed_effects=absorbed.effects,
        absorbed_weights=system.first_weights,
        absorbed_is_redundant=system.null_space.is_redundant,
        absorbed_null_vector=system.null_space.vector,
    )
    for name, matrix in (("gram", system.gram), ("cross", system.cross)):
        for part, values in zip(_CSR_PARTS, matrix or (), strict=False):
            record.arrays[f"absorbed_{name}_{part}"] = values


def read_absorbed_effects(record: Record, design: Design) -> AbsorbedEffects:
    """Return the absorbed effects in `record`."""
    names = tuple(record.document.pop("absorbed"))
    counts = tuple(len(design.structure.levels[name]) for name in names)
    total, other_count, width = sum(counts), sum(counts[1:]), len(design.columns) + 1
    system = EffectSystem(
        counts,
        record.pop_array("absorbed_weights", counts[:1]),
        NullSpace(
            record.pop_array("absorbed_is_redundant", (total,), bool),
            record.pop_array("absorbed_null_vector", (total,), np.intp),
        ),
        _read_sparse_rows(record, "gram", (other_count, other_count)) if other_count else None,
        _read_sparse_rows(record, "cross", (counts[0], other_count)) if other_count else None,
    )
    origin = record.pop_array("absorbed_origin", (width,))
    return AbsorbedEffects(
        names, system, origin, record.pop_array("absorbed_effects", (width, total)), UNSAVED, UNSAVED
    )


def _read_sparse_rows(record: Record, name: str, shape: tuple[int, int]) -> SparseRows:
    from scipy.sparse import csr_array

    parts: list[Any] = [
        record.pop_array(f"absorbed_{name}_{part}", (None,), float if part == "data" else np.intp)
        for part in _CSR_PARTS
    ]
    matrix = csr_array(tuple(parts), shape)
    matrix.check_format(full_check=True)  # SciPy's compiled products do not check the indices
    return matrix.data, matrix.indices, matrix.indptr
