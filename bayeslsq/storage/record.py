"""The contents of a saved model: a JSON document, and named arrays."""

from collections.abc import Collection
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeslsq.errors import BayeslsqError


class NewerFileError(BayeslsqError):
    """The file uses a feature that this release does not know."""


@dataclass(frozen=True)
class Record:
    """Reading an entry removes it, so that whatever remains at the end is unknown to this release."""

    document: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def pop_array(self, name: str, shape: tuple[int | None, ...], dtype: type = float) -> Any:
        """Remove and return an array. None in `shape` allows any length."""
        array = self.arrays.pop(name)
        if array.ndim != len(shape) or any(
            n not in (None, size) for n, size in zip(shape, array.shape, strict=True)
        ):
            raise ValueError(f"the array {name!r} has shape {array.shape}, not {shape}")
        return np.ascontiguousarray(array.astype(dtype, casting="same_kind"))

    def require_empty(self) -> None:
        """Raise an error if any entry has not been read."""
        if unknown_names := [*self.document, *self.arrays]:
            raise NewerFileError(f"it has the entry {unknown_names[0]!r:.100}")


def build_unsupported_error(feature: str) -> BayeslsqError:
    """Return the error for a model with a feature that the file cannot hold."""
    return BayeslsqError(
        f"save_model cannot store {feature}. Save the draws with idata.to_netcdf(), and build the Model "
        "again to use them."
    )


def require_known_fields(value: Any, known_names: Collection[str]) -> None:
    """Refuse a dataclass with any other field set, because a loaded model would silently lack it."""
    for definition in fields(value):
        if definition.name in known_names or not definition.init:
            continue
        actual, factory = getattr(value, definition.name), definition.default_factory
        default = definition.default if factory is MISSING else factory()
        if type(actual) is not type(default) or actual != default:
            raise build_unsupported_error(f"a model with {definition.name}")
