"""The algebraic structure of a design's columns, from which coding-invariant priors are built."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bayeslsq.types import Array

type Monomial = Mapping[str, int]  # the exponent of each variable


@dataclass(frozen=True)
class FactorCoding:
    """The columns that one factor contributes to a product.

    Attributes
    ----------
    factor
        For a categorical factor, the underlying variable: `g` for both `g` and `C(g, contr.sum)`.
        For a numeric factor, its name in the formula.
    contrasts
        The (levels, columns) contrast matrix, or None for a numeric factor. It is the identity for a
        factor that is coded in full. A Boolean has the levels False and True. All codings of one variable
        list its levels in the same order. A spline whose basis functions sum to 1 has those as its levels.
    monomials
        The leading monomial of each column of a numeric factor, or one for all the levels of a spline.
        Empty for a categorical factor.
    """

    factor: str
    contrasts: Array | None
    monomials: tuple[Monomial, ...]


@dataclass(frozen=True)
class TermStructure:
    """The columns of one term, which are the concatenation of its products.

    Attributes
    ----------
    name
        The name of the term.
    products
        Each product is the row-wise Kronecker product of its factors. The first factor varies fastest.
    """

    name: str
    products: tuple[tuple[FactorCoding, ...], ...]


def build_linear_terms(column_names: Iterable[str]) -> tuple[TermStructure, ...]:
    """Return one numeric term of degree 1 for each of `column_names`."""
    return tuple(TermStructure(name, ((FactorCoding(name, None, ({name: 1},)),),)) for name in column_names)
