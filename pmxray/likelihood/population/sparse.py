"""The product of a tensor with a fixed matrix that may be very sparse."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.tensor import TensorVariable
from scipy.sparse import coo_array, csr_array

from ...components.kernel import KernelOp
from ..fold import apply_matrices


class Scatter(KernelOp):
    """`start + A @ x` for the matrix A with the given values at the given rows and columns."""

    gufunc_signature = "(m),(n),(k),(k),(k)->(m)"
    dtypes = ("float64", "float64", "float64", "int32", "int32", "float64")

    @staticmethod
    def kernel(start: Any, x: Any, values: Any, rows: Any, columns: Any, y: Any) -> None:
        y[:] = start
        for k in range(len(values)):
            y[rows[k]] += values[k] * x[columns[k]]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list:
        _, x, values, rows, columns = inputs
        adjoint = self(pt.zeros_like(x), cotangents[0], values, columns, rows)
        return [
            cotangents[0],
            adjoint,
            *(grad_not_implemented(self, i, inputs[i]) for i in (2, 3, 4)),
        ]

    def batch(self, *arrays: np.ndarray) -> Any:
        start, x, *entries = arrays
        if x.size < 4 * x.shape[-1]:
            return super().batch(*arrays)
        values, rows, columns = map(np.ravel, entries)
        matrix = coo_array((values, (rows, columns)), shape=(start.shape[-1], x.shape[-1]))
        product = matrix @ np.ascontiguousarray(x.reshape(-1, x.shape[-1]).T)
        return start + product.T.reshape(*x.shape[:-1], -1)


def without_empty_columns(matrix: Any, x: TensorVariable) -> tuple[csr_array, TensorVariable]:
    """A matrix and a vector with the same product, which are shorter if that saves much."""
    matrix = csr_array(matrix)
    used = np.flatnonzero(np.bincount(matrix.indices))
    return (matrix[:, used], x[used]) if 2 * len(used) < matrix.shape[1] else (matrix, x)


def multiply(matrix: csr_array, x: TensorVariable) -> TensorVariable:
    if 10 * matrix.nnz > np.prod(matrix.shape):
        return apply_matrices([[matrix]], x)
    entries = matrix.tocsc().tocoo()  # consecutive sums then do not wait for each other
    return Scatter()(np.zeros(matrix.shape[0]), x, entries.data, entries.row, entries.col)
