"""The share α of a population that lies within the bounds and would be detected."""

from typing import Any

import numpy as np
from pytensor.graph import Variable

from ...components.interpreter import evaluated, is_random
from .cells import Cells
from .density import Density, Total
from .draws import Draws


def detected_share(
    density: Density,
    selection: Any,
    names: list[str],
    bounds: np.ndarray,
    cells: Cells,
    is_stepped: bool,
) -> tuple[Any, Total | None]:
    """ln α, and the sum behind it if too few of its terms could spoil it.

    If `is_stepped`, G is constant within cells, and sums over them are exact.
    """
    if np.all(bounds == bounds[:, :1]):
        bounds = bounds[:, :1]
    if not (selection is None or callable(selection)):
        found = _injections(selection, names, bounds, density.n)
        total = density.over(found, cells if is_stepped else None)
        return total.log, total

    def integral(probability: Any) -> Total:
        points = _weighted(cells.nodes, probability * cells.volumes, bounds)
        return density.over(points, cells if is_stepped else None)

    probability = 1.0 if selection is None else _probability(selection, cells, density.n)
    log_mass = None if is_stepped else density.log_mass(bounds)
    if log_mass is None:
        total = integral(probability)
        return total.log, None if is_stepped else total
    # In a ratio of two sums the errors of the grid cancel, however narrow G is.
    return log_mass + (
        0 if selection is None else integral(probability).log - integral(1.0).log
    ), None


def _probability(function: Any, cells: Cells, n: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        result = function(*cells.nodes.transpose(0, 2, 1))
    if isinstance(result, Variable) and is_random(result):
        raise ValueError("The detection probability must not depend on free variables.")
    return _checked(evaluated(result), len(cells.volumes), n, "The detection probability")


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
