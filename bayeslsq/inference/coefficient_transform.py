"""Convert draws of the penalized entries of theta to draws of all coefficients, in the data's units."""

import numpy as np

from bayeslsq.indexing import convert_to_slice
from bayeslsq.problem.standard_form import StandardForm
from bayeslsq.solvers.partial_elimination import Elimination
from bayeslsq.types import Array, Indices


class CoefficientTransform:
    """Given sigma and the penalized coefficients, the flat ones are normal with a linear mean."""

    def __init__(self, standard_form: StandardForm, elimination: Elimination, penalized: Indices) -> None:
        """`penalized` lists the coefficients that are not flat, in the order of the draws' columns."""
        flat, order = np.flatnonzero(elimination.free), np.searchsorted(np.sort(penalized), penalized)
        flat_unit = standard_form.unit[flat]
        self._flat, self._penalized = convert_to_slice(flat), convert_to_slice(penalized)
        self._unit, self._center = standard_form.unit[penalized], standard_form.center[penalized]
        self._mean = standard_form.center[flat] + flat_unit * elimination.solve_triangle(elimination.target)
        self._from_penalized = -elimination.solve_triangle(elimination.coupling[:, order]).T * flat_unit
        self._from_noise = elimination.solve_triangle(np.eye(len(flat))).T * flat_unit

    def write_coefficients(self, rng: np.random.Generator, theta: Array, sigma: Array, out: Array) -> None:
        """Fill `out`, which has a row for each row of the penalized entries `theta`."""
        noise = rng.standard_normal((len(self._mean), len(sigma))) * sigma
        out[:, self._flat] = noise.T @ self._from_noise + theta @ self._from_penalized + self._mean
        out[:, self._penalized] = theta if (self._unit == 1).all() else theta * self._unit
        if self._center.any():
            out[:, self._penalized] += self._center

    def build_matrix(self, basis: Array) -> Array:
        """Return M such that the coefficients are [sigma * noise, c, 1] @ M, for theta = basis @ c."""
        f = len(self._mean)
        M = np.zeros((f + basis.shape[1] + 1, f + len(basis)))
        M[:f, self._flat], M[-1, self._flat] = self._from_noise, self._mean
        M[f:-1, self._flat] = basis.T @ self._from_penalized
        M[f:-1, self._penalized], M[-1, self._penalized] = basis.T * self._unit, self._center
        return M
