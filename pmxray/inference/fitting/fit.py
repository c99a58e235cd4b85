"""The best fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ...data.base import warn
from ..diagnostics import ConvergenceWarning
from ..program import one_blas_thread
from ..progress import progress
from .descent import Fits, descend
from .objective import Data, Objective, unit_diagonal
from .search import global_fit
from .space import Space

_METHODS = ("global", "local", "simplex", "differential_evolution")
_RESERVED = {
    "fit": ["covariance", "parameter", "other_parameter", "fit"],
    "simulation": ["interval", "threshold", "failed", "parameter", "end", "profiled", "simulation"],
}
TOLERANCE = 1e-7


def best_fit(
    *,
    posterior: bool = False,
    method: str = "global",
    start: Mapping[str, Any] | None = None,
    random_seed: Any = 0,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """The maximum of the likelihood within the priors' bounds.

    Parameters
    ----------
    posterior : bool
        Maximise likelihood × prior, as a density of the variables themselves, like ``pm.find_MAP``.
    method : {"global", "local", "simplex", "differential_evolution"}
        "global" starts from many draws of the prior and scans for lines. "local" only descends
        from `start`. The last two are SciPy's, and use no gradients.
    start : dict, optional
        Values of some free variables; the others start at the median of their prior.

    Returns
    -------
    xarray.Dataset
        Each free variable and deterministic; ``statistic``, which is XSPEC's for each spectrum's
        likelihood; ``log_likelihood``; and ``covariance``, the inverse Hessian of −ln L. That is
        NaN for a parameter on a bound, or one that the data do not constrain.
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {_METHODS}; got {method!r}.")
    space, rng = Space(model), np.random.default_rng(random_seed)
    objective = Objective(space, prior=posterior)
    data = objective.data()
    with one_blas_thread(), progress(progressbar) as report:
        report("Fitting", 0.5)
        x = complete(space, start or {}, np.median(space.draws, axis=0))
        if method == "global":
            fits = optimum(objective, data, rng, x if start else None)
        elif objective.value(x, data)[0] == np.inf and method != "differential_evolution":
            raise ValueError("The likelihood is zero at the start: give another with start=.")
        elif method == "local":
            fits = descend(objective, x, data, tolerance=TOLERANCE)
        else:
            if method == "differential_evolution":
                x = _evolve(objective, data, rng)
            fits = _simplex(objective, data, x[0])
        if not fits.converged[0]:
            warn("The fit did not converge.", ConvergenceWarning)
        result = labelled(space, fits.x, objective.reported(fits.x, data), "fit").squeeze("fit")
        result["covariance"] = _covariance(objective, data, fits.x[0])
    return result.assign_attrs(converged=int(fits.converged[0]), parameters=space.size)


def optimum(
    objective: Objective, data: Data, rng: np.random.Generator, start: np.ndarray | None = None
) -> Fits:
    """The global fit, finished by the simplex where gradients lead into a forbidden region."""
    fits = global_fit(objective, data, rng, tolerance=TOLERANCE)
    if start is not None:
        fits.improve(descend(objective, start, data, tolerance=TOLERANCE), np.zeros(1, int))
    return fits if fits.converged[0] else _simplex(objective, data, fits.x[0])


def complete(space: Space, values: Mapping[str, Any], x: np.ndarray) -> np.ndarray:
    """The vector `x` with some variables set, as a batch of one."""
    if not len(values):
        return x[None]
    known, free = space.values(x[None]), [rv.name for rv in space.model.free_RVs]
    given = {name: values[name] for name in free if name in values}
    if not isinstance(values, xr.Dataset) and (unknown := set(values) - set(free)):
        raise ValueError(f"The free variables are {free}; got {sorted(unknown)}.")
    given = {name: np.broadcast_to(y, known[name].shape).astype(float) for name, y in given.items()}
    x = space.vectors(known | given)
    if not ((x >= space.low) & (x <= space.high)).all():
        shown = {name: y[0].tolist() for name, y in given.items()}
        raise ValueError(f"{shown} is outside the bounds of the priors.")
    return x


def labelled(space: Space, x: np.ndarray, extra: Mapping[str, np.ndarray], dim: str) -> xr.Dataset:
    """The variables at a batch of vectors along `dim`, with further values for each."""
    model, variables = space.model, {}
    for name, values in space.values(x).items():
        if name in (*extra, *_RESERVED[dim]):
            raise ValueError(f"The result of a fit has its own {name!r}: rename that variable.")
        dims = model.named_vars_to_dims.get(name) or [None] * (values.ndim - 1)
        variables[name] = (dim, *(x or f"{name}_dim_{i}" for i, x in enumerate(dims))), values
    result = xr.Dataset(variables | {name: (dim, np.array(x)) for name, x in extra.items()})
    return result.assign_coords(
        {k: list(x) for k, x in model.coords.items() if x and k in result.dims}
    )


def _covariance(objective: Objective, data: Data, x: np.ndarray) -> xr.DataArray:
    space = objective.space
    hessian, scale = unit_diagonal(objective.hessian(x[None], data)[0] / 2)
    # A hidden bound, such as a component's valid range, shows as a slope that remains.
    level = abs(objective.gradient(x[None], data)[1][0]) < 0.1 * scale
    free = (x > space.low) & (x < space.high) & (np.diag(hessian) > 0.5) & level
    values, vectors = np.linalg.eigh(hessian[np.ix_(free, free)])
    flat = values < 1e-7
    inverse = np.zeros(hessian.shape)
    inverse[np.ix_(free, free)] = (vectors[:, ~flat] / values[~flat]) @ vectors[:, ~flat].T
    free[free] = (vectors[:, flat] ** 2).sum(axis=1) < 1e-4

    # From coordinates to variables, which differ only for a support that is no box.
    steps = np.where(free, 1e-4, 0) / scale
    moved = space.values(np.concatenate([x[None], x + np.diag(steps)]))
    columns = space.columns({rv.name: moved[rv.name] for rv in space.model.free_RVs})
    table, labels = np.column_stack(list(columns.values())), list(columns)
    slopes = (table[1:] - table[0]) / 1e-4
    covariance = slopes.T @ inverse @ slopes
    known = slopes.any(axis=0)
    coords = {"parameter": labels, "other_parameter": labels}
    return xr.DataArray(np.where(np.outer(known, known), covariance, np.nan), coords, list(coords))


def _simplex(objective: Objective, data: Data, x: np.ndarray) -> Fits:
    from scipy.optimize import minimize

    space, value = objective.space, np.inf
    for _ in range(10):  # a simplex can collapse early, and a new one then goes further
        scale = np.maximum(abs(x), space.fine)
        found = minimize(
            lambda y, scale: objective.value(y[None] * scale, data)[0],
            x / scale,
            args=(scale,),
            method="Nelder-Mead",
            bounds=np.column_stack([space.low, space.high]) / scale[:, None],
            options={"xatol": 1e-5, "fatol": 1e-6, "adaptive": space.size > 4},
        )
        x, settled = (found.x * scale).clip(space.low, space.high), found.fun > value - 1e-4
        value = found.fun
        if settled:
            break
    return Fits(x[None], np.array([value]), np.array([settled]))


def _evolve(objective: Objective, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Differential evolution over the quantiles of the priors."""
    from scipy.optimize import differential_evolution

    knots = np.sort(objective.space.draws, axis=0).T
    even = np.linspace(0, 1, knots.shape[1])

    def vectors(quantiles: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [np.interp(q, even, k) for q, k in zip(quantiles, knots, strict=True)]
        )

    found = differential_evolution(
        lambda q: objective.value(vectors(q), data.take(np.zeros(q.shape[1], int))),
        [(0, 1)] * len(knots),
        rng=rng,
        tol=0,
        atol=0.01,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    return vectors(found.x[:, None])
