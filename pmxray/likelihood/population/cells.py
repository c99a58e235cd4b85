"""A grid over a population's parameters, fine where the sources are."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .draws import Draws

_REACH = 40  # how far an unbounded axis goes, in units of the spread of the draws


class Axis(NamedTuple):
    """Cells that tile one variable's range. `edges` are logarithms if the values span decades."""

    edges: np.ndarray
    is_log: bool

    @classmethod
    def over(cls, draws: np.ndarray, low: float, high: float, n: int) -> "Axis":
        from scipy.special import ndtr

        x = draws.ravel()[:: draws.size // 200_000 + 1]
        lower, upper, top = np.quantile(x, [0.1, 0.9, 0.999])
        spans_decades = np.inf > high > 100 * low > 0 or upper > 30 * lower or top > 30 * upper
        if is_log := bool(draws.min() > 0 and spans_decades):
            with np.errstate(divide="ignore"):
                x, low, high = np.log(x), np.log(max(low, 0)), np.log(high)
        # Half of the edges follow the draws. The others widen gradually towards the bounds.
        inner = np.quantile(x, ndtr(np.linspace(-4, 4, 4 * n)))
        centre, scale = (x.max() + x.min()) / 2, np.ptp(x) / 4 or 1.0
        ends = np.clip((np.array([low, high]) - centre) / scale, -_REACH, _REACH)
        outer = centre + scale * np.sinh(
            np.linspace(np.arcsinh(ends[0]), np.arcsinh(ends[1]), 4 * n)
        )
        edges = np.quantile(np.concatenate([inner, outer]), np.linspace(0, 1, n + 1))
        return cls(np.unique(np.clip(edges, -690, 690) if is_log else edges), is_log)

    def at(self, places: np.ndarray) -> "Axis":
        """New edges, at places from 0 to 1 along the present ones."""
        edges = np.interp(places, np.linspace(0, 1, len(self.edges)), self.edges)
        return self._replace(edges=edges)

    @property
    def nodes(self) -> np.ndarray:
        middle = (self.edges[1:] + self.edges[:-1]) / 2
        return np.exp(middle) if self.is_log else middle

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.edges) * (self.nodes if self.is_log else 1)


class Cells:
    """The product of several axes. `nodes` is (variable, 1, cell), like the values of `Draws`."""

    def __init__(self, axes: list[Axis]) -> None:
        self.axes = axes
        self.shape = [len(axis.nodes) for axis in self.axes]
        mesh = np.meshgrid(*(axis.nodes for axis in self.axes), indexing="ij")
        self.nodes = np.reshape(mesh, (len(mesh), 1, -1))
        self.volumes = reduce(np.multiply.outer, [axis.widths for axis in self.axes]).ravel()

    @classmethod
    def over(cls, values: np.ndarray, bounds: np.ndarray, n: int) -> "Cells":
        pairs = zip(values, bounds, strict=True)
        return cls([Axis.over(x, box[:, 0].min(), box[:, 1].max(), n) for x, box in pairs])

    def at(self, places: list[np.ndarray]) -> "Cells":
        return Cells([axis.at(x) for axis, x in zip(self.axes, places, strict=True)])

    def collect(self, draws: Draws) -> tuple[np.ndarray, csr_array, csr_array]:
        """Each source's log scale, and its weights and their squares summed in each cell."""
        index, log_weights = 0, draws.log_weights
        for axis, x in zip(self.axes, draws.values, strict=True):
            t = np.log(np.maximum(x, 1e-300)) if axis.is_log else x
            cell = np.searchsorted(axis.edges[1:-1], t).astype(np.int32)
            index = index * len(axis.nodes) + cell
            if axis.is_log:  # a density is constant in a cell for each unit of the logarithm
                log_weights = log_weights + (np.log(axis.nodes)[cell] - t)
        top = log_weights.max(axis=1)
        weights = np.exp(log_weights - top[:, None])
        n, m = weights.shape

        def summed(x: np.ndarray) -> csr_array:
            arrays = x.ravel(), np.broadcast_to(index, x.shape).flatten(), np.arange(n + 1) * m
            matrix = csr_array(arrays, shape=(n, len(self.volumes)))
            matrix.sum_duplicates()
            return matrix.copy()

        squares = summed(draws.copies * weights**2)
        return top, summed(weights), squares
