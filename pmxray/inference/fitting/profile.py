"""The statistic and the posterior as functions of one or two parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ...data.base import warn
from ..diagnostics import ConvergenceWarning
from ..integration import integrate
from ..program import one_blas_thread
from ..progress import progress
from .descent import Fits
from .fit import optimum
from .objective import Data, Objective
from .search import Refitter
from .space import Space

_MOST_POINTS = 100_000
_BATCH = 250
_DRAWS = 300  # for each point of a posterior grid
_DEGREES = 4  # of the Student's t that they come from


def profile_interval(
    name: str,
    sigma: float = 1,
    *,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> tuple[Any, Any]:
    """Where the statistic, with all other parameters fitted, has risen by `sigma` squared.

    The interval is the stretch around the best fit, and ends at the prior's bound if it gets there.
    Its coverage is asymptotic; `bootstrap` finds the rise that gives the right coverage.

    Returns
    -------
    low, high : float, or ndarray for a vector
    """
    if not 0 < sigma < np.inf:
        raise ValueError(f"sigma must be positive; got {sigma}.")
    space, rng = Space(model), np.random.default_rng(random_seed)
    places, objective = space.place(name), Objective(space)
    data, ends = objective.data(), np.empty((2, places.size))
    with one_blas_thread(), progress(progressbar) as report:
        best, lowest = optimum(objective, data, rng), np.inf
        while best.value[0] < lowest - 0.01:  # a profile may come upon a better fit
            lowest = best.value[0]
            for k, j in enumerate(places.flat):
                report("Profiling", k / places.size)
                held = np.arange(space.size) == j
                refit = Refitter(objective, best.x[0].copy(), data, rng, held)
                ends[:, k] = [
                    _crossing(refit, data, best, lowest, side * sigma) for side in (-1, 1)
                ]
    low, high = ends.reshape(2, *places.shape)
    return (low, high) if places.ndim else (float(low), float(high))


def _crossing(refit: Refitter, data: Data, best: Fits, lowest: float, sigma: float) -> float:
    """The held coordinate's value at `sigma`, on the side of its sign. `best` keeps better fits."""
    from scipy.optimize import brentq

    space, j = refit.objective.space, int(refit.held.argmax())
    centre, bound = refit.x[j], (space.low if sigma < 0 else space.high)[j]
    seen = {centre: (refit.x, 0.0)}

    def rise(value: float) -> float:
        if value not in seen:
            nearest = seen[min(seen, key=lambda x: abs(x - value))][0]
            fit = refit(data, *(np.where(refit.held, value, x)[None] for x in (nearest, refit.x)))
            best.improve(fit, np.zeros(1, int))
            root = np.clip(fit.value[0] - lowest, 0, 100 * sigma**2) ** 0.5
            seen[value] = fit.x[0] if fit.value[0] < np.inf else nearest, root
        return seen[value][1] / abs(sigma)

    error = (2 / max(refit.curvature.matrix[0, j, j], 1e-300)) ** 0.5
    inner, distance = centre, sigma * min(error, np.ptp(space.draws[:, j]) / 20)
    for _ in range(60):
        outer = float(np.clip(centre + distance, space.low[j], space.high[j]))
        if rise(outer) >= 1:
            return brentq(lambda x: rise(x) - 1, inner, outer, xtol=3e-4 * abs(outer - centre))
        if outer == bound:
            break
        inner, distance = outer, distance * np.clip(1.05 / (rise(outer) + 1e-9), 1.1, 2.5)
    return bound


def _mesh(space: Space, grid: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, dict]:
    """The coordinates that a grid sets, their values at each of its points, and its axes."""
    axes = {name: np.asarray(values, float) for name, values in dict(grid).items()}
    places = [space.place(name) for name in axes]
    if not axes or any(x.ndim for x in places) or any(x.ndim != 1 for x in axes.values()):
        raise ValueError('A grid gives values to scalar variables: {"gamma": [1.8, 1.9, 2.0]}.')
    for (name, values), j in zip(axes.items(), places, strict=True):
        low, high = space.low[j], space.high[j]
        slack = 1e-12 * abs(values)  # the ends of a geomspace are rounded
        if not ((values + slack >= low) & (values - slack <= high)).all():
            raise ValueError(f"The grid of {name} leaves its prior, which is {low:g} to {high:g}.")
    if not 0 < (size := np.prod([len(x) for x in axes.values()])) <= _MOST_POINTS:
        raise ValueError(f"A grid has 1 to {_MOST_POINTS} points; got {size}.")
    mesh = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1).reshape(size, -1)
    return np.array(places), mesh.clip(space.low[places], space.high[places]), axes


def _on_grid(values: list[np.ndarray], axes: dict, name: str) -> xr.DataArray:
    shape = [len(x) for x in axes.values()]
    return xr.DataArray(np.concatenate(values).reshape(shape), axes, list(axes), name)


def profile_grid(
    grid: Mapping[str, Any],
    *,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataArray:
    """The rise of the statistic over its minimum, with the other parameters fitted, on a grid.

    Examples
    --------
    >>> rise = px.profile_grid({"gamma": np.linspace(1, 3, 30), "nh": np.geomspace(0.1, 3, 30)})
    >>> rise.plot.contour(levels=[2.30, 6.18, 11.83])
    """
    space, rng = Space(model), np.random.default_rng(random_seed)
    (places, mesh, axes), objective = _mesh(space, grid), Objective(space)
    data, values, failed = objective.data(), [], 0
    with one_blas_thread(), progress(progressbar) as report:
        best = optimum(objective, data, rng)
        refit = Refitter(objective, best.x[0], data, rng, np.isin(np.arange(space.size), places))
        for start in range(0, len(mesh), _BATCH):
            report("Profiling", start / len(mesh))
            x = np.tile(best.x, (len(part := mesh[start : start + _BATCH]), 1))
            x[:, places] = part
            fits = refit(data.take(np.zeros(len(x), int)), x)
            values.append(fits.value)
            failed += int(np.sum(~fits.converged & (fits.value < np.inf)))
    if failed:
        warn(f"{failed} fits did not converge.", ConvergenceWarning)
    statistic = _on_grid(values, axes, "delta_statistic")
    return statistic - min(best.value[0], statistic.min().item())


def posterior_grid(
    grid: Mapping[str, Any],
    *,
    random_seed: Any = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataArray:
    """The marginal posterior density on a grid, per unit of each of its variables.

    Other parameters are integrated out by importance sampling at each point. That suits a posterior
    with one mode; for any other, make a histogram of the draws of `sample`.
    """
    from scipy.stats import multivariate_t

    space, rng = Space(model), np.random.default_rng(random_seed)
    (places, mesh, axes), compiled = _mesh(space, grid), space.compiled
    rest, values = np.setdiff1d(np.arange(space.size), places), []
    with one_blas_thread(), progress(progressbar) as report:
        posterior = integrate(compiled, 4000, rng, report=report)
        draws = posterior.draws.points
        x = space.vectors(compiled.values(draws))

        def unconstrained(mesh: np.ndarray) -> np.ndarray:
            vectors = np.tile(x[0], (len(mesh), 1))
            vectors[:, places] = mesh
            return compiled.points(space.values(vectors))[:, places]

        # PyMC's coordinates put a bound at infinity, so the density is taken just inside it.
        step = 1e-7 * np.maximum(abs(mesh), space.fine[places])
        mesh = mesh.clip(space.low[places] + 100 * step, space.high[places] - 100 * step)
        jacobian = abs((unconstrained(mesh + step) - unconstrained(mesh - step)) / (2 * step))

        def terms(mesh: np.ndarray) -> np.ndarray:
            u = (mesh - x[:, places].mean(axis=0)) / x[:, places].std(axis=0)
            return np.column_stack([np.ones(len(u)), u, np.arcsinh(u)])

        # The proposal's centre follows the posterior's ridge.
        ridge = np.linalg.lstsq(terms(x[:, places]), draws[:, rest])[0]
        offsets, log_proposal = np.zeros((1, 0)), np.zeros(1)
        if len(rest):
            scatter = np.cov((draws[:, rest] - terms(x[:, places]) @ ridge).T)
            proposal = multivariate_t(np.zeros(len(rest)), scatter, df=_DEGREES, seed=rng)
            offsets = proposal.rvs(_DRAWS * len(rest)).reshape(-1, len(rest))
            log_proposal = proposal.logpdf(offsets)
        for start in range(0, len(mesh), _BATCH):
            report("Integrating", start / len(mesh))
            part = mesh[start : start + _BATCH]
            points = np.empty((len(part), len(offsets), space.size))
            points[..., places] = unconstrained(part)[:, None]
            points[..., rest] = (terms(part) @ ridge)[:, None] + offsets
            log_density = np.add(*compiled.log_density(points.reshape(-1, space.size)))
            log_weights = log_density.reshape(len(part), -1) - log_proposal
            density = np.exp(log_weights - posterior.integral.log_z).mean(axis=1)
            values.append(density * jacobian[start : start + _BATCH].prod(axis=1))
    return _on_grid(values, axes, "density")
