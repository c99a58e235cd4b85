"""The response as a PyTensor op."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_array

from ..components import Component
from ..components.kernel import KernelOp
from ..data import Spectrum
from ..data.stacking import Stack

_TILE_ROWS = np.array([32, 64, 128, 256])
_TILE_COST = 3000  # elements that take as long to multiply as Python takes to start a tile
_BRIDGED_GAP = 16  # multiplying this many zeros is quicker than starting another tile


class Tiles(NamedTuple):
    """A banded matrix as dense rectangles, which suit both SIMD loops and BLAS.

    Each row of `layout` is a tile's first row, height, first column, width and offset in `values`.
    """

    values: np.ndarray
    layout: np.ndarray

    @classmethod
    def from_sparse(cls, matrix: csr_array) -> "Tiles":
        rows = _tile_rows(matrix)
        values, layout, offset = [np.empty(0, np.float32)], [], 0
        for top in range(0, matrix.shape[0], rows):
            pointers = matrix.indptr[top : top + rows + 1]
            height, columns = len(pointers) - 1, matrix.indices[pointers[0] : pointers[-1]]
            if not len(columns):
                continue
            left = columns.min()
            band = csr_array(
                (matrix.data[pointers[0] : pointers[-1]], columns - left, pointers - pointers[0]),
                shape=(height, columns.max() - left + 1),
            ).toarray()
            used = np.flatnonzero(band.any(axis=0))
            for run in np.split(used, np.flatnonzero(np.diff(used) > _BRIDGED_GAP) + 1):
                if len(run):
                    # float32 is the precision of the files, and halves the memory traffic.
                    tile = band[:, run[0] : run[-1] + 1].astype(np.float32)
                    values.append(tile.ravel())
                    layout.append((top, height, left + run[0], tile.shape[1], offset))
                    offset += tile.size
        return cls(np.concatenate(values), np.array(layout, np.int64).reshape(-1, 5))


def _tile_rows(matrix: csr_array) -> int:
    """Taller tiles are fewer, but hold more zeros beside a band. That pays for long, thin ones."""
    rows, columns = matrix.shape
    costs = _TILE_COST / _TILE_ROWS + _TILE_ROWS * columns / rows
    return int(_TILE_ROWS[costs.argmin() if rows > 1024 else 0])


class _TileProduct(KernelOp):
    """`start + A @ x`, or the same with A's transpose, for a matrix A given as `Tiles`."""

    gufunc_signature = "(m),(n),(v),(t,k)->(m)"
    dtypes = ("float64", "float64", "float32", "int64", "float64")
    transposed = False

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list:
        _, x, values, layout = inputs
        adjoint = Fold() if self.transposed else FoldTranspose()
        return [
            cotangents[0],
            adjoint(pt.zeros_like(x), cotangents[0], values, layout),
            grad_not_implemented(self, 2, values),
            grad_not_implemented(self, 3, layout),
        ]

    def batch(self, *arrays: np.ndarray) -> Any:
        start, x, values, layout = arrays
        one_matrix = values.size == values.shape[-1] and layout.size == 5 * layout.shape[-2]
        # With few vectors and many tiles, Python's loop would cost more than the products.
        if not one_matrix or (x.size < 8 * x.shape[-1] and layout.shape[-2] > 256):
            return super().batch(*arrays)
        shape = np.broadcast_shapes(start.shape, (*x.shape[:-1], 1))
        x = np.broadcast_to(x, (*shape[:-1], x.shape[-1])).reshape(-1, x.shape[-1])
        values, result = values.ravel(), np.array(np.broadcast_to(start, shape), order="C")
        y = result.reshape(len(x), shape[-1])
        for top, height, left, width, offset in layout.reshape(-1, 5).tolist():
            tile = values[offset : offset + height * width].reshape(height, width).astype(float)
            if self.transposed:
                y[:, left : left + width] += x[:, top : top + height] @ tile
            else:
                y[:, top : top + height] += x[:, left : left + width] @ tile.T
        return result


class Fold(_TileProduct):
    """From energies to bins."""

    @staticmethod
    def kernel(start: Any, x: Any, values: Any, layout: Any, y: Any) -> None:
        for i in range(len(y)):
            y[i] = start[i]
        x, values = np.ascontiguousarray(x), np.ascontiguousarray(values)
        for t in range(len(layout)):
            top, height, left, width, offset = layout[t]
            part = x[left : left + width]
            for i in range(height):
                row = values[offset + i * width : offset + (i + 1) * width]
                total = 0.0
                for j in range(width):
                    total += row[j] * part[j]
                y[top + i] += total


class FoldTranspose(_TileProduct):
    """From bins back to energies: the gradient of `Fold`."""

    transposed = True

    @staticmethod
    def kernel(start: Any, x: Any, values: Any, layout: Any, y: Any) -> None:
        total, values = start.copy(), np.ascontiguousarray(values)
        for t in range(len(layout)):
            top, height, left, width, offset = layout[t]
            part = total[left : left + width]
            for i in range(height):
                row = values[offset + i * width : offset + (i + 1) * width]
                weight = x[top + i]
                for j in range(width):
                    part[j] += row[j] * weight
        for j in range(len(y)):
            y[j] = total[j]


def apply_matrices(chains: Sequence[Sequence[csr_array]], x: TensorVariable) -> TensorVariable:
    """The sum over chains of each chain's matrix product with the last axis of `x`."""
    total = np.zeros(chains[0][0].shape[0])
    for last, *others in chains:
        y = x
        for matrix in reversed(others):
            y = Fold()(np.zeros(matrix.shape[0]), y, *Tiles.from_sparse(matrix))
        total = Fold()(total, y, *Tiles.from_sparse(last))
    return total


def _fold_stack(source: Component, stack: Stack) -> TensorVariable:
    edges, collecting, matrices, which = stack.folding
    photons = source(edges)
    if photons.ndim > 1 and photons.type.shape[-2] not in (None, 1, len(stack)):
        raise ValueError(
            f"{source} has parameters for {photons.type.shape[-2]} sources, but {stack.name} has "
            f"{len(stack)}."
        )
    if len(matrices) == 1:
        return apply_matrices([matrices], photons * collecting)
    # Each source has a layout of its own, padded with empty tiles, into one array of values.
    tiles = [Tiles.from_sparse(matrix) for matrix in matrices]
    layouts, offset = np.zeros((len(tiles), max(len(x.layout) for x in tiles), 5), np.int64), 0
    for layout, tile in zip(layouts, tiles, strict=True):
        layout[: len(tile.layout)] = tile.layout + [0, 0, 0, 0, offset]
        offset += len(tile.values)
    values = np.concatenate([x.values for x in tiles])
    return Fold()(np.zeros(stack.counts.shape[1]), photons * collecting, values, layouts[which])


def fold(source: Component, spec: Spectrum | Stack) -> TensorVariable:
    """Expected source counts in each bin in use.

    They are exposure × AREASCAL × RMF · (ARF × photons per energy bin), summed over each group.
    Parameters with leading axes give counts with the same leading axes; for a `stack`, the last of
    them is that of its sources.
    """
    if not isinstance(source, Component) or not isinstance(spec, Spectrum | Stack):
        raise TypeError(
            "Expected a component, such as powerlaw(2, 1e-3), and then a Spectrum; "
            f"got {type(source).__name__} and {type(spec).__name__}."
        )
    if not source.is_additive:
        raise ValueError(f"{source} emits no photons: multiply it by an additive component.")
    if isinstance(spec, Stack):
        return _fold_stack(source, spec)
    edges, chains = spec.folding_factors()
    return apply_matrices(chains, source(edges))
