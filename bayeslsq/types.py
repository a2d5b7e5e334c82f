"""Type aliases that all layers use."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]
type Standardize = bool | Literal["invariant"]
type Seed = int | np.random.Generator | None
type HypothesisSpec = str | Iterable[str]
type ByNames = str | Sequence[str] | None
type AtValues = Mapping[str, Any] | None
