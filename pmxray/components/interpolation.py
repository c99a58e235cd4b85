"""Interpolation and rebinning of tabulated functions, with gradients of every order."""

from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from scipy.sparse import csr_array

from . import arrays as xp
from .arrays import Array
from .grid import Grid
from .kernel import KernelOp


def interpolate(values: Array, position: Array) -> Array:
    """A cubic through equally spaced values, at positions counted in steps; flat past the ends."""
    if values.ndim == 1 < position.ndim and not xp.is_fixed(values):
        # A loop over the other axes would cost numba seconds to compile in the gradient.
        return interpolate(values, position.ravel()).reshape(position.shape)
    return _Cubic()(values, position, position)


def pick(values: Array, places: np.ndarray) -> Array:
    """The values at places along the last axis. Other axes broadcast."""
    return values[..., places] if places.ndim == 1 else _Pick()(values, places, places)


def integrate(nodes: np.ndarray, values: Array, lo: Array, hi: Array) -> Array:
    """Integrals from `lo` to `hi` of straight lines between points; zero past the ends.

    Repeat a node to make a step. Each integral is summed by itself, so a faint tail keeps its
    relative accuracy.
    """
    return _Linear()(values, lo, lo, hi, nodes)


def rebin(edges: np.ndarray, photons: Array, grid: Grid) -> Array:
    """Photons in the bins of a grid, from photons spread evenly over the bins between `edges`."""
    density = (photons * (1 / np.diff(edges)))[..., np.arange(len(edges) - 1).repeat(2)]
    return integrate(edges.repeat(2)[1:-1], density, grid.lo, grid.hi)


def overlaps(old: np.ndarray, new: np.ndarray) -> csr_array:
    """The share of each old bin (column) that lies in each new bin (row)."""
    cuts = np.union1d(old, new)
    cuts = cuts[(cuts >= max(old[0], new[0])) & (cuts <= min(old[-1], new[-1]))]
    row, column = (np.searchsorted(edges, cuts[:-1], "right") - 1 for edges in (new, old))
    shares = np.diff(cuts) / np.diff(old)[column]
    return csr_array((shares, (row, column)), shape=(len(new) - 1, len(old) - 1))


class _Table(KernelOp):
    """A linear map from a table's values to points, or its transpose.

    The inputs are the data, an array as long as the result, then the points and what else places
    them. `order` counts derivatives with respect to the points.
    """

    __props__ = ("order", "transposed")

    def __init__(self, order: int = 0, transposed: bool = False):
        super().__init__()
        self.order, self.transposed = order, transposed

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if len(inputs) < len(self.dtypes) - 1:
            inputs += (np.asarray(self.order), np.asarray(int(self.transposed)))
        if xp.is_fixed(*inputs):
            with np.errstate(all="ignore"):
                return self.batch(*inputs)
        return super().__call__(*inputs, **kwargs)

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        points = self._points(node.inputs)
        return [[i == 0 or i in points] for i in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        data, (cotangent,) = inputs[0], cotangents
        table, weights = (cotangent, data) if self.transposed else (data, cotangent)
        found = {0: type(self)(self.order, not self.transposed)(cotangent, data, *inputs[2:-2])}
        for i, (sign, places) in self._points(inputs).items():
            found[i] = sign * weights * type(self)(self.order + 1)(table, inputs[i], *places)
        return [found[i] if i in found else disconnected_type() for i in range(len(inputs))]

    def _points(self, inputs: Any) -> dict[int, tuple[int, tuple]]:
        """For each input of points: the sign of its derivative, and the inputs that give it."""
        raise NotImplementedError


class _Pick(_Table):
    gufunc_signature = "(d),(o),(n),(),()->(o)"
    dtypes = ("float64",) * 2 + ("int64",) * 3 + ("float64",)

    def _points(self, inputs: Any) -> dict[int, tuple[int, tuple]]:
        return {}

    @staticmethod
    def kernel(data: Any, like: Any, places: Any, order: Any, transposed: Any, out: Any) -> None:
        for j in range(len(out)):
            out[j] = 0.0 if transposed else data[places[j]]
        for j in range(len(places) if transposed else 0):
            out[places[j]] += data[j]


class _Cubic(_Table):
    gufunc_signature = "(d),(o),(n),(),()->(o)"
    dtypes = ("float64",) * 3 + ("int64",) * 2 + ("float64",)

    def _points(self, inputs: Any) -> dict[int, tuple[int, tuple]]:
        return {2: (1, (inputs[2],))}

    @staticmethod
    def kernel(data: Any, like: Any, position: Any, order: Any, transposed: Any, out: Any) -> None:
        last = (len(out) if transposed else len(data)) - 1
        for j in range(len(out)):
            out[j] = 0.0
        for j in range(len(position)):
            x = position[j]
            inside = 0 <= x <= last
            if not inside:
                x = last if x > last else 0.0
            i = min(max(int(x), 1), last - 2)
            t = x - i
            # 1, t, t² and t³, or their derivatives
            if order == 0:
                p0, p1, p2, p3 = 1.0, t, t * t, t * t * t
            elif order > 3 or not inside:
                continue
            elif order == 1:
                p0, p1, p2, p3 = 0.0, 1.0, 2 * t, 3 * t * t
            elif order == 2:
                p0, p1, p2, p3 = 0.0, 0.0, 2.0, 6 * t
            else:
                p0, p1, p2, p3 = 0.0, 0.0, 0.0, 6.0
            a, b = (3 * p2 - 2 * p1 - p3) / 6, p0 - p2 + (p3 - p1) / 2
            c, d = p1 + (p2 - p3) / 2, (p3 - p1) / 6
            if transposed:
                out[i - 1] += a * data[j]
                out[i] += b * data[j]
                out[i + 1] += c * data[j]
                out[i + 2] += d * data[j]
            else:
                out[j] = a * data[i - 1] + b * data[i] + c * data[i + 1] + d * data[i + 2]


class _Linear(_Table):
    """At order 0 the integral from `lo` to `hi`; at 1 the value at `hi`, and at 2 its slope."""

    gufunc_signature = "(d),(o),(n),(n),(m),(),()->(o)"
    dtypes = ("float64",) * 5 + ("int64",) * 2 + ("float64",)

    def _points(self, inputs: Any) -> dict[int, tuple[int, tuple]]:
        lo, hi, nodes = inputs[2:5]
        return {3: (1, (hi, hi, nodes))} | ({} if self.order else {2: (-1, (lo, lo, nodes))})

    @staticmethod
    def kernel(
        data: Any, like: Any, lo: Any, hi: Any, nodes: Any, order: Any, transposed: Any, out: Any
    ) -> None:
        for j in range(len(out)):
            out[j] = 0.0
        last, i = len(nodes) - 1, 0
        for j in range(len(lo) if order < 3 else 0):
            start, stop = hi[j] if order else lo[j], hi[j]
            if not (stop >= nodes[0] and start < nodes[last]):
                continue
            # Points mostly come in order, so the cell is near the last one.
            while i > 0 and nodes[i] > start:
                i -= 1
            while nodes[i + 1] <= start:
                i += 1
            while True:
                width = nodes[i + 1] - nodes[i]
                if width > 0:
                    a, b = max(start, nodes[i]), min(stop, nodes[i + 1])
                    right = ((a + b) / 2 - nodes[i]) / width
                    left = 1 - right
                    if order == 0:
                        left, right = left * (b - a), right * (b - a)
                    elif order == 2:
                        left, right = -1 / width, 1 / width
                    if transposed:
                        out[i] += left * data[j]
                        out[i + 1] += right * data[j]
                    else:
                        out[j] += left * data[i] + right * data[i + 1]
                if nodes[i + 1] >= stop or i + 1 == last:
                    break
                i += 1
