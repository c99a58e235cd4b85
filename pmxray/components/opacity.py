"""Cross sections, and the mean of exp(-column × cross section) over energy bins."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from . import arrays as xp
from .arrays import Array
from .grid import Grid, gauss
from .interpolation import integrate, pick

_ORDER = 8  # of the Gauss rule in a bin with an edge, a resonance or a steep slope
_SMOOTH = 0.025  # the relative spread of σ in a bin below which its variance tells enough
_CELL = 0.002  # the largest step in ln E of a table that is interpolated linearly


@cache
def shipped(name: str) -> dict[str, np.ndarray]:
    with np.load(Path(__file__).parent / "tables" / f"{name}.npz") as file:
        return dict(file)


@dataclass(frozen=True, eq=False)
class Opacity:
    """A cross section in 1e-22 cm² at the points of a fine energy grid in keV."""

    energy: np.ndarray
    sigma: Array

    def transmission(self, grid: Grid, column: Array) -> Array:
        """The mean over each bin of exp(-column σ), for a column in 1e22 cm⁻²."""
        if not (grid.is_fixed and xp.is_fixed(self.sigma) and self.sigma.ndim == 1):
            values = xp.exp(column * -self.sigma)
            return integrate(self.energy, values, grid.lo, grid.hi) / grid.width
        rule = _rule(self, grid.edges.shape, grid.edges.tobytes())
        mean, is_smooth, variance, nodes, weights, place = rule
        smooth = xp.fast_exp(column * -mean) * (is_smooth + (column * column) * (variance / 2))
        rough = (xp.fast_exp(xp.per_bin(column) * -nodes) * weights).sum(axis=-2)
        return smooth + pick(rough, place)


def refined(
    energy: np.ndarray, sigma: np.ndarray, step: float = _CELL
) -> tuple[np.ndarray, np.ndarray]:
    """A table of rows to be interpolated in log-log, with enough points to do so linearly.

    It is continued to all energies: zero below the first and above the last.
    """
    log_energy = np.log(energy)
    steps = np.r_[0, np.cumsum(np.ceil(np.diff(log_energy) / step))]
    fine = np.interp(np.arange(steps[-1] + 1), steps, log_energy)
    logs = np.log(np.maximum(sigma, 1e-30, dtype=np.float64))
    rows = np.exp([np.interp(fine, log_energy, row) for row in logs])
    fine = np.exp(fine)
    return np.r_[0, fine[0], fine, fine[-1], 1e30], np.pad(rows, ((0, 0), (2, 2)))


@lru_cache(maxsize=16)
def _rule(opacity: Opacity, shape: tuple[int, ...], data: bytes) -> tuple[np.ndarray, ...]:
    """How σ is distributed in each bin.

    Smooth bins have a mean, a flag and a variance. The others have the nodes and weights of a Gauss
    rule in ln σ. Last is each bin's place among those rules; smooth bins point to an empty one.
    """
    edges = np.frombuffer(data).reshape(-1, shape[-1])
    n = shape[-1] - 1
    samples = [_sample(opacity, row) for row in edges]
    bins = np.concatenate([sample[0] + i * n for i, sample in enumerate(samples)])
    sigma, weight = (np.concatenate([sample[k] for sample in samples]) for k in (1, 2))
    weight /= np.bincount(bins, weight)[bins]
    mean = np.bincount(bins, weight * sigma)
    square = (sigma - mean[bins]) ** 2
    variance = np.bincount(bins, weight * square)

    # Unlike the variance, the fourth moment notices an edge that only just cuts a bin.
    rough = np.bincount(bins, weight * square**2) > (_SMOOTH * mean) ** 4
    used = rough[bins]
    groups = (np.cumsum(rough) - 1)[bins[used]]
    log_nodes, shares = _gauss_rule(groups, np.log(sigma[used] + 1e-9), weight[used])
    mean, variance, rough = (x.reshape(*shape[:-1], n) for x in (mean, variance, rough))
    # With two empty rules no axis has length one, so every grid gives a graph of one structure.
    place = rough * (np.cumsum(rough, axis=-1) + 1)
    nodes, weights = np.zeros((2, *shape[:-1], _ORDER, place.max(initial=1) + 1))
    slots = *rough.nonzero()[:-1], place[rough]
    nodes.swapaxes(-1, -2)[slots] = np.maximum(np.exp(log_nodes) - 1e-9, 0)
    weights.swapaxes(-1, -2)[slots] = shares
    return mean, 1.0 - rough, variance * ~rough, nodes, weights, place


def _sample(opacity: Opacity, edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Bin number, σ and weight of two points between each pair of edges and table energies."""
    inside = opacity.energy[slice(*np.searchsorted(opacity.energy, edges[[0, -1]]))]
    cuts = np.concatenate([edges, inside])
    order = np.argsort(cuts, kind="stable")
    cuts, bins = cuts[order], np.cumsum(order < len(edges))[:-1] - 1
    nodes, _ = gauss(2)
    width = np.diff(cuts)
    sigma = np.interp(cuts[:-1] + width * nodes[:, None], opacity.energy, opacity.sigma)
    return np.tile(np.minimum(bins, len(edges) - 2), 2), sigma.ravel(), np.tile(width + 1e-300, 2)


def _gauss_rule(group: np.ndarray, x: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """Nodes and weights for the distribution of x in each group, by Lanczos and Golub-Welsch."""
    jacobi = np.zeros((group.max(initial=-1) + 1, _ORDER, _ORDER))
    vector, before, link = np.sqrt(weight), np.zeros(len(x)), np.zeros(len(jacobi))
    for k in range(_ORDER):
        jacobi[:, k, k - 1] = link
        jacobi[:, k, k] = np.bincount(group, x * vector**2)
        after = (x - jacobi[:, k, k][group]) * vector - link[group] * before
        link = np.sqrt(np.bincount(group, after**2))
        link[link < 1e-7] = 0  # the group has no more distinct values
        before, vector = vector, after / np.where(link > 0, link, np.inf)[group]
    nodes, vectors = np.linalg.eigh(jacobi)
    return nodes, vectors[:, 0] ** 2
