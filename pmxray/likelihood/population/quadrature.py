"""Integrals over a population of independent variables, from their cumulative distributions.

Each cell gets its exact mass, so no population is too narrow for the grid. The cells need only
resolve the detection probability, and so they crowd where that changes.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ...components import arrays as xp
from ...components.products import dot
from .cells import Cells
from .density import Density

_FEWEST_CELLS = 3000
_MOST_VALUES = 10_000_000  # of a probability that differs between sources


def log_mass(density: Density, bounds: np.ndarray) -> TensorVariable:
    """The logarithm of the mass within the bounds."""
    return sum(_log(density.masses(i, box)[:, 0]) for i, box in enumerate(bounds))


def log_shares(
    density: Density, probability: Callable[[Cells], np.ndarray], bounds: np.ndarray, base: Cells
) -> list[TensorVariable]:
    """ln ∫ probability × G within the bounds, on a rough grid and on a fine one."""
    d, is_own = len(bounds), np.maximum(density.cdf_columns, bounds.shape[1]) > 1
    # A CDF that differs between sources is the dear part, so its axis has fewer cells.
    longest = np.where(is_own, np.clip(200_000 // density.n, 60, 200), 2000)
    places = [np.linspace(0, 1, min(n, round(_FEWEST_CELLS ** (1 / d))) + 1) for n in longest]
    table = probability(base.at(places))
    # More sources need a more exact share, as its error is the same for all of them.
    most = 25_000 if is_own.sum() > 1 else 1000 * np.clip(density.n, 200, 1000)
    most = np.clip(_MOST_VALUES // len(table), _FEWEST_CELLS, most)
    found = []
    for fineness in 0.6, 1:
        places = _crowded(places, table, fineness**d * most, fineness * longest)
        table = probability(cells := base.at(places))
        found.append(_log(_integral(density, table, bounds, cells, is_own)))
    if not table.any(axis=1).all():
        raise ValueError("Nothing within the bounds of the prior could be detected.")
    return found


def _crowded(
    places: list[np.ndarray], table: np.ndarray, most: float, longest: np.ndarray
) -> list[np.ndarray]:
    """Edges for about `most` cells, shared out by how much the table changes along each axis."""
    widths = [np.diff(x) for x in places]
    roots = np.sqrt(table[:: len(table) // 50 + 1]).reshape(-1, *map(len, widths))
    changes = []
    for axis in range(len(places)):
        steps = np.moveaxis(abs(np.diff(roots, axis=axis + 1)).mean(axis=0), axis, 0)
        steps = reduce(np.matmul, (widths[:axis] + widths[axis + 1 :])[::-1], steps)
        # The step may lie in either of the two cells.
        changes.append(np.convolve(steps, [0.5, 0.5]) + 1e-6 * widths[axis])
    totals = np.array([x.sum() for x in changes])
    wanted, shortest = totals, min(6, most ** (1 / len(places)))
    for _ in range(50):
        wanted = wanted * (most / wanted.clip(shortest, longest).prod()) ** (1 / len(places))
    crowded = []
    for x, width, change, n in zip(
        places, widths, changes, wanted.clip(shortest, longest), strict=True
    ):
        passed = np.cumsum([0, *(0.8 * change / change.sum() + 0.2 * width)])
        crowded.append(np.interp(np.linspace(0, 1, int(n) + 1), passed, x))
    return crowded


def _integral(
    density: Density, table: np.ndarray, bounds: np.ndarray, cells: Cells, is_own: np.ndarray
) -> TensorVariable:
    """Σ table × mass for each source. The axes that all share go first, in one matrix product."""
    from scipy.ndimage import correlate1d

    order = np.lexsort(np.array([cells.shape, is_own]))
    table = table.astype(float).reshape(-1, *cells.shape).transpose(0, *order + 1)
    for axis in range(1, table.ndim):
        # Taking a cell's value at its middle blurs the table, as Sheppard's correction describes.
        table = correlate1d(table, np.array([-1, 26, -1]) / 24, axis, mode="nearest")
    masses = []
    for i in order:
        inner = cells.axes[i].edges[1:-1]
        edges = np.r_[-np.inf, np.exp(inner) if cells.axes[i].is_log else inner, np.inf]
        masses.append(density.masses(i, edges.clip(bounds[i, :, :1], bounds[i, :, 1:])))

    def outer(axes: range) -> tuple[TensorVariable, int]:
        product, size = masses[axes[0]], table.shape[axes[0] + 1]
        for k in axes[1:]:
            product = xp.pairs(product, masses[k], size, table.shape[k + 1])
            size *= table.shape[k + 1]
        return product, size

    if len(order) == 1:
        return (table * masses[0]).sum(axis=-1)
    split = np.clip(np.count_nonzero(~is_own), 1, len(order) - 1)
    (first, rows), (second, columns) = outer(range(split)), outer(range(split, len(order)))
    matrix = np.ascontiguousarray(table.reshape(-1, rows, columns))
    return (dot(first, matrix) * second).sum(axis=-1)


def _log(mass: TensorVariable) -> TensorVariable:
    """NaN where the mass is lost in the rounding of a CDF."""
    return pt.log(pt.where(mass > 1e-12, mass, np.nan))
