"""A choice between two models, with error rates measured by simulation."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import graph_replace

from ..inference.fitting.fit import optimum
from ..inference.fitting.objective import Datasets, Objective, data_inputs, own_data, unit_diagonal
from ..inference.fitting.simulations import Simulations, Work, truths
from ..inference.fitting.space import Space
from ..inference.integration import Evidence, integrate, normalise
from ..inference.program import one_blas_thread
from ..inference.progress import progress
from .decisions import check_probability, confusion, simulated_p_value, threshold
from .fingerprints import check_same_observation

_STATISTICS = ("delta_statistic", "bayes_factor")
_EVIDENCE_DRAWS = 200  # the error of ln Z is then about 0.05
_PARTICLES = 80  # for each parameter
_HINTS = 100


def calibrate(
    null: pm.Model,
    alternative: pm.Model,
    n: int = 1000,
    *,
    statistic: str = "delta_statistic",
    false_positive_rate: float = 0.01,
    power: bool = True,
    null_fit: Any = None,
    alternative_fit: Any = None,
    executor: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Test one model against another by fitting both to `n` observations simulated from each.

    Every fit is global, so a line of unknown energy pays for all the places where it could be.

    Parameters
    ----------
    null, alternative : pymc.Model
        They observe the same spectra under the same names, and need not be nested.
    statistic : {"delta_statistic", "bayes_factor"}
        The null's best statistic minus the alternative's, or ln(Z_alternative / Z_null).
    false_positive_rate : float
        How often the threshold may be passed if the null is true.
    power : bool
        False skips the simulations from the alternative, and what needs them.
    null_fit, alternative_fit : DataTree, Dataset or dict, optional
        What to simulate from: posterior draws, a result of `best_fit`, or values by name. The
        default is each model's best fit.
    executor : concurrent.futures.Executor, optional
        Where to run the fits; the local cores by default. The result does not depend on it.

    Returns
    -------
    xarray.Dataset
        ``observed``, its ``p_value``, the ``threshold``, and the ``simulated`` values for each
        ``truth``. ``power`` is the share above the threshold if the alternative is true, in which
        case a share of `false_positive_rate` lies below ``lower_threshold``. Between the two
        thresholds the ``confusion`` table is undecided. Refits that ``failed`` are NaN, and count
        against a detection: as extreme under the null, and as missed under the alternative.
    """
    if statistic not in _STATISTICS:
        raise ValueError(f"statistic must be one of {_STATISTICS}; got {statistic!r}.")
    check_probability("false_positive_rate", false_positive_rate)
    check_same_observation(null, alternative)
    rng = np.random.default_rng(random_seed)
    objectives = [Objective(Space(model), cores=1) for model in (null, alternative)]
    fits = {"null": null_fit, "alternative": alternative_fit} if power else {"null": null_fit}
    simulated, is_bayes = [], statistic == "bayes_factor"
    with one_blas_thread(), progress(progressbar) as report:
        report("Fitting", 0)
        best = [optimum(x, x.data(), rng) for x in objectives]
        observed = best[0].value[0] - best[1].value[0]
        if is_bayes:
            bayes_factors = BayesFactors(objectives, rng)
            observed = bayes_factors.one(own_data(null), [x.x for x in best], rng)
        for (name, fit), objective, found in zip(fits.items(), objectives, best, strict=False):
            x = truths(objective, fit, n, rng, found.x)
            simulations = Simulations(objective.space, x, rng)
            work = difference(objectives, simulations)
            work = bayes_factors.after(work) if is_bayes else work
            result = simulations.map(work, report, f"Under the {name}", executor, slow=is_bayes)
            simulated.append(np.where(result["converged"], result["value"], np.nan))

    upper = threshold(simulated[0], false_positive_rate)
    summary = xr.Dataset(
        {
            "observed": observed,
            "p_value": np.nan if np.isnan(observed) else simulated_p_value(observed, simulated[0]),
            "threshold": upper,
            "simulated": (("truth", "simulation"), simulated),
            "failed": ("truth", np.isnan(simulated).sum(axis=1)),
        },
        {"truth": list(fits)},
        {"statistic": statistic, "false_positive_rate": false_positive_rate},
    )
    if power:
        summary["lower_threshold"] = lower = -threshold(-simulated[1], false_positive_rate)
        summary["confusion"] = table = confusion(simulated[0], simulated[1], upper, lower)
        summary["power"] = table.values[1, 2]
    return summary


def difference(objectives: list[Objective], simulations: Simulations) -> Work:
    """The work of fitting both models. ``x`` holds the alternative's fits, ``null`` the null's."""
    first, second = (simulations.refitter(x) for x in objectives)
    spaces = [x.space for x in objectives]
    shared = [
        (spaces[0].places[name], place)
        for name, place in spaces[1].places.items()
        if name in spaces[0].places and spaces[0].places[name].shape == place.shape
    ]

    def work(truth: np.ndarray, datasets: Datasets, _: Any) -> dict[str, np.ndarray]:
        starts = [[truth] if space is simulations.space else [] for space in spaces]
        null = first(objectives[0].data(datasets), *starts[0])
        # Variables of the same name are likely to have the same meaning.
        x = np.tile(second.x, (len(truth), 1))
        for source, target in shared:
            x[:, target] = null.x[:, source]
        x = x.clip(spaces[1].low, spaces[1].high)
        alternative = second(objectives[1].data(datasets), x, *starts[1])
        return {
            "value": null.value - alternative.value,
            "converged": null.converged & alternative.converged,
            "x": alternative.x,
            "null": null.x,
        }

    return work


class BayesFactors:
    """Log Bayes factors for other data. Knowing each best fit, few particles find what matters."""

    def __init__(self, objectives: list[Objective], rng: np.random.Generator) -> None:
        self._objectives, models = objectives, [x.space.compiled for x in objectives]
        null, alternative = (normalise(x, Evidence(0.0, 0.0), rng).log_z for x in models)
        self._offset = alternative - null
        for compiled in models:
            compiled.cores = 1

    def one(self, dataset: Datasets, fits: list[np.ndarray], rng: np.random.Generator) -> float:
        """For one data set and the two best fits, each a batch of one."""
        try:
            null, alternative = (
                _log_integral(objective, dataset, x, rng)
                for objective, x in zip(self._objectives, fits, strict=True)
            )
        except (RuntimeError, np.linalg.LinAlgError):
            return np.nan
        return alternative - null + self._offset

    def after(self, fitting: Work) -> Work:
        def work(truth: np.ndarray, datasets: Datasets, rng: np.random.Generator) -> dict:
            fits, values = fitting(truth, datasets, rng), np.empty(len(truth))
            for i in range(len(truth)):
                dataset = {name: x[[i]] for name, x in datasets.items()}
                values[i] = self.one(dataset, [fits["null"][[i]], fits["x"][[i]]], rng)
            return {"value": values, "converged": np.isfinite(values)}

        return work


def _log_integral(
    objective: Objective, dataset: Datasets, x: np.ndarray, rng: np.random.Generator
) -> float:
    space, compiled = objective.space, objective.space.compiled
    inputs = data_inputs(space.model)
    swaps = {y: pt.constant(dataset[name][0].astype(y.dtype)) for name, y in inputs.items()}
    other = compiled.with_likelihood(graph_replace(compiled.log_likelihood, swaps))

    curvature = objective.curvature(x, objective.data(dataset))
    widths = np.minimum(curvature.reach[0], np.ptp(space.draws, axis=0))
    precision, scale = unit_diagonal(curvature.matrix[0] / 2 + np.diag(widths**-2))
    covariance = np.linalg.pinv(precision, hermitian=True)
    steps = rng.multivariate_normal(0 * x[0], covariance, _HINTS, check_valid="ignore") / scale
    hints = compiled.points(space.values(x + steps))
    hints = hints[np.isfinite(other.log_density(hints)[1])]
    particles, known = _PARTICLES * max(space.size, 4), hints if len(hints) > 9 else None
    return integrate(other, _EVIDENCE_DRAWS, rng, particles=particles, hints=known).integral.log_z
