"""What a longer or shorter observation would show."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..inference.fitting.objective import Datasets, Objective
from ..inference.fitting.simulations import Simulations, truths
from ..inference.fitting.space import Space
from ..inference.program import one_blas_thread
from ..inference.progress import progress
from ..likelihood.counts import required_spectra
from .bootstrap import intervals
from .calibration import difference
from .decisions import ONE_SIGMA, TIE, check_probability, threshold
from .fingerprints import check_same_observation


def forecast(
    exposures: Any,
    fit: Any = None,
    n: int = 500,
    *,
    null: pm.Model | None = None,
    prob: float = ONE_SIGMA,
    false_positive_rate: float = 0.01,
    executor: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """The precision, and the power of a test, to expect at each exposure.

    Parameters
    ----------
    exposures : array_like or Quantity
        In seconds, of the model's first spectrum. Other spectra, off spectra and the variances of
        Gaussian data change in proportion.
    fit : DataTree, Dataset or dict, optional
        The truth: posterior draws, a result of `best_fit`, or values by name. The default is the
        best fit.
    n : int
        Simulations at each exposure.
    null : pymc.Model, optional
        A model to be rejected, as in `calibrate`.

    Returns
    -------
    xarray.Dataset
        Along ``exposure``: the ``error`` of each ``parameter``, which is half the width of the
        central interval of fit − truth; the ``interval`` of the fits; and how many ``failed``. With
        `null`, also the ``threshold`` on the difference in statistic and the ``power``.
    """
    check_probability("prob", prob)
    check_probability("false_positive_rate", false_positive_rate)
    exposures = exposures.to_value("s") if hasattr(exposures, "to_value") else exposures
    exposures = np.atleast_1d(np.asarray(exposures, float))
    if exposures.ndim != 1 or not (
        exposures.size and ((exposures > 0) & (exposures < np.inf)).all()
    ):
        raise ValueError(f"Give one or more exposures in seconds, all positive; got {exposures}.")
    space, rng = Space(model), np.random.default_rng(random_seed)
    first, *_ = required_spectra(space.model)
    own = space.model.named_vars[f"{first}_exposure"].get_value().flat[0]
    spaces = [space]
    if null is not None:
        check_same_observation(null, space.model)
        spaces.insert(0, Space(null))

    def at(exposure: float) -> xr.Dataset:
        stretch, stage = exposure / own, f"{exposure:g} s"
        objectives = [Objective(x, stretch=stretch, cores=1) for x in spaces]
        simulations = Simulations(space, truth, rng, stretch)
        if null is None:
            refit = simulations.refitter(objectives[0])

            def work(truth: np.ndarray, datasets: Datasets, _: Any) -> dict[str, np.ndarray]:
                return refit(objectives[0].data(datasets), truth)._asdict()

            found = simulations.map(work, report, stage, executor)
        else:
            found = simulations.map(difference(objectives, simulations), report, stage, executor)
        misses = intervals(space, found["x"], prob, truth)
        result = xr.Dataset(
            {
                "error": misses.diff("end").squeeze("end", drop=True) / 2,
                "interval": intervals(space, found["x"], prob),
                "failed": np.count_nonzero(~found["converged"]),
            }
        )
        if null is not None:
            # The null that must be rejected is the one that comes closest to such data.
            closest = np.resize(found["null"][found["converged"]], found["null"].shape)
            simulations = Simulations(spaces[0], closest, rng, stretch)
            under = simulations.map(difference(objectives, simulations), report, stage, executor)
            values = np.where(under["converged"], under["value"], np.nan)
            result["threshold"] = limit = threshold(values, false_positive_rate)
            result["power"] = np.mean(found["converged"] & (found["value"] > limit + TIE))
            result["failed"] += np.count_nonzero(~under["converged"])
        return result

    with one_blas_thread(), progress(progressbar) as report:
        truth = truths(Objective(space), fit, n, rng)
        results = [at(exposure) for exposure in exposures]
    along = xr.DataArray(exposures, dims="exposure", name="exposure", attrs={"units": "s"})
    return xr.concat(results, along).assign_attrs(prob=prob)
