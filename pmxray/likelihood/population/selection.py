"""The share α of a population that lies within the bounds and would be detected."""

from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Variable

from ...components.interpreter import evaluated, is_random
from .cells import Cells
from .density import Density, Total
from .draws import Draws
from .quadrature import log_mass, log_shares

_BLOCK = 30_000  # points in one call of the user's function, which may fold a spectrum for each


class Share(NamedTuple):
    """ln α, and what tells its accuracy where that is in doubt.

    `typical` is one over the effective number of points in its sum, and `rough` is ln α again, on
    a coarser grid.
    """

    log: Any
    typical: Any = None
    rough: Any = None
    is_injected: bool = False


def detected_share(
    density: Density,
    selection: Any,
    names: list[str],
    bounds: np.ndarray,
    cells: Cells,
    is_stepped: bool,
) -> Share:
    """If `is_stepped`, G is constant within cells, and sums over them are exact."""
    if np.all(bounds == bounds[:, :1]):
        bounds = bounds[:, :1]
    stepped = cells if is_stepped else None
    if not (selection is None or callable(selection)):
        total = density.over(_injections(selection, names, bounds, density.n), stepped)
        return Share(total.log, total.typical, is_injected=True)

    def probability(cells: Cells) -> Any:
        return 1.0 if selection is None else _probability(selection, cells, density.n)

    def summed(cells: Cells, probability: Any) -> Total:
        return density.over(_weighted(cells.nodes, probability * cells.volumes, bounds), stepped)

    is_whole = bool(density.parts) and np.isinf(bounds).all()
    if is_stepped:
        return Share(summed(cells, probability(cells)).log)
    if selection is None and is_whole:
        return Share(0.0)
    if selection is None and density.cdf_columns:
        return Share(log_mass(density, bounds))
    if density.cdf_columns:
        rough, fine = log_shares(density, probability, bounds, cells)
        return Share(fine, rough=rough)
    grids = cells, cells.at([np.linspace(0, 1, 2 * n // 3 + 1) for n in cells.shape])
    totals = [summed(x, probability(x)) for x in grids]
    # Where the whole of G is known to be 1, much of the grid's error cancels in a ratio.
    fine, rough = (
        total.log - (summed(x, 1.0).log if is_whole else 0)
        for x, total in zip(grids, totals, strict=True)
    )
    return Share(fine, totals[0].typical, rough)


def _probability(function: Any, cells: Cells, n: int) -> np.ndarray:
    blocks, nodes = [], cells.nodes.transpose(0, 2, 1)
    for points in np.array_split(nodes, -(-nodes.shape[1] // _BLOCK), axis=1):
        with np.errstate(over="ignore"):
            result = function(*points)
        if isinstance(result, Variable) and is_random(result):
            raise ValueError("The detection probability must not depend on free variables.")
        blocks.append(_checked(evaluated(result), points.shape[1], n, "The detection probability"))
    return np.concatenate(blocks, axis=1)


def _injections(table: Any, names: list[str], bounds: np.ndarray, n: int) -> Draws:
    needed = [*names, "log_prior", "detected"]
    if not hasattr(table, "keys") or not set(needed) <= set(table.keys()):
        raise ValueError(f"The selection must be a function, or a table with the columns {needed}.")
    values = np.array([table[name] for name in names], float)
    number = values.shape[1]
    detected = _checked(np.asarray(table["detected"]), number, n, "The column detected")
    weights = detected * np.exp(-np.asarray(table["log_prior"], float)) / number
    if not (np.isfinite(weights).all() and np.isfinite(values).all()):
        raise ValueError("The injections and their log_prior must be finite.")
    return _weighted(values[:, None], weights, bounds)


def _checked(probability: np.ndarray, points: int, n: int, what: str) -> np.ndarray:
    """Probabilities with axes (source, point)."""
    if probability.shape not in ((points,), (points, 1), (points, n)):
        raise ValueError(
            f"{what} must have the shape ({points},), or ({points}, {n}) if it differs between "
            f"sources; got {probability.shape}."
        )
    if not np.all((probability >= 0) & (probability <= 1 + 1e-9)):
        raise ValueError(f"{what} must lie between 0 and 1.")
    return probability.reshape(points, -1).T


def _weighted(points: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> Draws:
    """The points that have any weight within the bounds."""
    weights = weights * ((points >= bounds[..., :1]) & (points <= bounds[..., 1:])).all(axis=0)
    if not weights.any(axis=1).all():
        raise ValueError("Nothing within the bounds of the prior could be detected.")
    used = weights.any(axis=0)
    with np.errstate(divide="ignore"):
        return Draws(points[..., used], np.log(weights[:, used]), np.ones((1, 1)))
