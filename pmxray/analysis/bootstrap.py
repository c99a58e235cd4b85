"""The parametric bootstrap."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..inference.fitting.fit import labelled
from ..inference.fitting.objective import Datasets, Objective
from ..inference.fitting.simulations import Simulations, truths
from ..inference.fitting.space import Space
from ..inference.program import one_blas_thread
from ..inference.progress import progress
from .decisions import ONE_SIGMA, check_probability, threshold


def bootstrap(
    n: int = 1000,
    fit: Any = None,
    *,
    prob: float = ONE_SIGMA,
    profile: str | Sequence[str] = (),
    executor: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Simulate `n` observations, source and background alike, and fit each one.

    Parameters
    ----------
    fit : DataTree, Dataset or dict, optional
        What to simulate from: posterior draws, a result of `best_fit`, or values by name. The
        default is the best fit.
    prob : float
        The coverage of the intervals and thresholds.
    profile : str or list of str
        Scalar variables whose `profile_interval` is to be calibrated. Each costs `n` more fits.
    executor : concurrent.futures.Executor, optional
        Where to run the fits; local threads by default.

    Returns
    -------
    xarray.Dataset
        Along ``simulation``: each variable, ``statistic`` and ``converged``. ``interval`` is the
        central interval of each ``parameter``. ``threshold`` is the rise of the statistic that
        encloses the truth with probability `prob`: for "all" parameters together, and for each
        profiled one, whose `sigma` is then its square root. ``failed`` counts failed refits.
    """
    check_probability("prob", prob)
    space, rng = Space(model), np.random.default_rng(random_seed)
    names = [profile] if isinstance(profile, str) else list(profile)
    if any(space.place(name).ndim for name in names):
        raise ValueError(f"profile= takes scalar variables; got {names}.")
    objective = Objective(space, cores=1)
    with one_blas_thread(), progress(progressbar) as report:
        simulations = Simulations(space, truths(objective, fit, n, rng), rng)
        refit = simulations.refitter(objective)
        masks = [np.arange(space.size) == space.place(name) for name in names]
        profiles = [simulations.refitter(objective, held) for held in masks]

        def work(truth: np.ndarray, datasets: Datasets, _: Any) -> dict[str, np.ndarray]:
            data = objective.data(datasets)
            fits = refit(data, truth)
            held = [f(data, truth, np.where(f.held, truth, fits.x)) for f in profiles]
            rises = [objective.value(truth, data), *(x.value for x in held)] - fits.value
            converged = np.all([x.converged for x in (fits, *held)], axis=0)
            return {"x": fits.x, "statistic": fits.value, "converged": converged, "rise": rises.T}

        found = simulations.map(work, report, "Refitting", executor)
    x, rises = found.pop("x"), np.where(found["converged"], found.pop("rise").T, np.nan)
    result = labelled(space, x, found, "simulation")
    return result.assign(
        interval=intervals(space, x, prob),
        threshold=xr.DataArray(
            [threshold(rise, 1 - prob) for rise in rises], {"profiled": ["all", *names]}
        ),
        failed=np.count_nonzero(~found["converged"]),
    ).assign_attrs(prob=prob)


def intervals(space: Space, x: np.ndarray, prob: float, truth: Any = None) -> xr.DataArray:
    """The central interval of every variable over a batch of fits, less its true value if given."""
    fitted = np.isfinite(x).all(axis=1)
    columns = space.columns(space.values(x[fitted]))
    if truth is not None:
        true = space.columns(space.values(truth[fitted]))
        columns = {name: y - true[name] for name, y in columns.items()}
    ends = np.quantile(list(columns.values()), [0.5 - prob / 2, 0.5 + prob / 2], axis=1).T
    coords = {"parameter": list(columns), "end": ["low", "high"]}
    return xr.DataArray(ends, coords, list(coords))
