"""What a loaded model or an unpickled `Estimate` has in place of its rows and their factor."""

from dataclasses import dataclass
from typing import Any, NoReturn

from bayeslsq.data.reduction.row_order import RowOrder
from bayeslsq.data.reduction.triangular_factor import Reduction
from bayeslsq.errors import BayeslsqError
from bayeslsq.types import Array


def build_unsaved_error(purpose: str = "This method") -> BayeslsqError:
    """Return the error for an operation that a loaded model cannot do. `purpose` starts a sentence."""
    return BayeslsqError(
        f"{purpose} needs the training rows, which a saved model or a pickled Estimate does not have. Both "
        "predict and test hypotheses. For anything else, repeat the fit, or build the Model from the data "
        "and pass it the loaded draws."
    )


class Unsaved:
    """Replaces a value that is not saved. Any use raises an error, so none can give a wrong result."""

    def _raise_error(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise build_unsaved_error()

    __array__ = __bool__ = __getitem__ = __iter__ = __len__ = _raise_error

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # copy and pickle look for optional methods
            raise AttributeError(name)
        raise build_unsaved_error()


UNSAVED: Any = Unsaved()


@dataclass(frozen=True)
class UnsavedRows(Unsaved):
    """The source of a loaded dataset."""

    is_weighted: bool
    row_order: RowOrder | None  # under AR errors without a time column


@dataclass(frozen=True, kw_only=True)
class SavedReduction(Reduction):
    """The totals of the rows. Its factor is `UNSAVED`."""

    saved_constant_values: Array

    @property
    def constant_values(self) -> Array:
        return self.saved_constant_values
