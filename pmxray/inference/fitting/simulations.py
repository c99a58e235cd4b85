"""Observations simulated from a model, in batches that any executor can work on."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xarray as xr

from ...components.interpreter import evaluated
from ...data.base import warn
from ...likelihood.pooling import smoothed
from ..compiled import is_folded
from ..coordinates import seeded
from ..diagnostics import ConvergenceWarning
from ..evaluation import stacked_draws
from ..program import available_cores, batched
from ..progress import Report
from .fit import complete, optimum
from .objective import Datasets, Objective, stretched_spectra
from .search import Refitter
from .space import Space

MOST_SIMULATIONS = 1_000_000
_BATCH_ELEMENTS = 500_000

type Work = Callable[[np.ndarray, Datasets, np.random.Generator], dict[str, np.ndarray]]


def truths(
    objective: Objective, fit: Any, n: int, rng: np.random.Generator, best: np.ndarray | None = None
) -> np.ndarray:
    """`n` vectors to simulate from: posterior draws, given values, or else the best fit."""
    if not (isinstance(n, int | np.integer) and 1 <= n <= MOST_SIMULATIONS):
        raise ValueError(f"n must be a number of simulations from 1 to {MOST_SIMULATIONS}: {n!r}.")
    space = objective.space
    names = [rv.name for rv in space.model.free_RVs]
    if isinstance(fit, xr.DataTree):
        x = rng.permutation(space.vectors(stacked_draws(fit, names)))
    elif fit is None or isinstance(fit, Mapping):
        if fit is not None and all(name in fit for name in names):
            best = space.draws[:1]
        elif best is None:
            best = optimum(objective, objective.data(), rng).x
        x = complete(space, {} if fit is None else fit, best[0])
    else:
        raise TypeError(f"Expected a result of sample or best_fit, or a dict; got {fit!r}.")
    return np.resize(x, (n, space.size))


class Simulations:
    """One observation for each row of `truths`, `stretch` times as long as the model's own.

    Source and off regions are both drawn. A background that is not modelled has the level of the
    smoothed off spectrum, or of its Gaussian estimate.
    """

    def __init__(
        self, space: Space, truths: np.ndarray, rng: np.random.Generator, stretch: float = 1.0
    ) -> None:
        self.space, self.truths, model = space, truths, space.model
        if any(map(is_folded, model.potentials)):
            raise ValueError("A spectrum in a Potential cannot be simulated: use px.Counts.")
        self._entropy = int(rng.integers(2**63))
        stored = {x.name: x.get_value() for x in model.data_vars}
        self._noise: dict[str, Any] = {}  # the variance, or None for Poisson counts
        self._levels, means = {}, {}
        for name, (observed, *_) in stretched_spectra(model, stretch).items():
            for key in (name, f"{name}_off"):
                variance = stored.get(f"{key}_variance")
                self._noise[key] = None if variance is None else stretch * variance
            if (level := stored.get(f"{name}_off")) is None:
                means[name] = observed.source_counts + observed.background_counts
                continue
            if self._noise[f"{name}_off"] is None:
                channels = observed.variable.tag.spectrum.bin_channels.astype(float)
                level = evaluated(smoothed(level, channels))
            self._levels[f"{name}_off"] = stretch * level
            means[name] = observed.source_counts + stored[f"{name}_scale"] * stretch * level
        self._names = list(means)
        self._means = batched([space.x], space.of_x(list(means.values())), cores=1)
        self._others = {
            rv.name: seeded([space.x], *space.of_x([rv.owner.clone().outputs[rv.index]]))
            for rv in model.observed_RVs
            if rv.name not in means
        }

    def draw(self, rows: range) -> tuple[Datasets, np.random.Generator]:
        """The data sets of some rows, and a generator for the work on them."""
        rng, x = np.random.default_rng([self._entropy, rows.start]), self.truths[rows]
        means = dict(zip(self._names, self._means(x), strict=True)) | self._levels
        datasets = {name: np.stack([f(rng, y) for y in x]) for name, f in self._others.items()}
        for name, mean in means.items():
            if not np.isfinite(mean).all():
                raise ValueError(f"The values to simulate from are not allowed for {name}.")
            size = mean.shape if name in self._names else (len(x), *mean.shape)
            if (variance := self._noise[name]) is None:
                datasets[name] = rng.poisson(np.maximum(mean, 0), size)
            else:
                datasets[name] = rng.normal(mean, np.sqrt(variance), size)
        return datasets, rng

    def refitter(self, objective: Objective, held: np.ndarray | None = None) -> Refitter:
        """What fits these simulations with a model, which may be another than they come from."""
        datasets, rng = self.draw(range(1))
        data, is_true = objective.data(datasets), objective.space is self.space
        x = self.truths[0] if is_true else optimum(objective, data, rng).x[0]
        return Refitter(objective, x, data, rng, held)

    def map(
        self, work: Work, report: Report, stage: str, executor: Any = None, slow: bool = False
    ) -> dict[str, np.ndarray]:
        """The arrays that `work` gives for all the batches, which do not depend on the executor.

        Quick work runs in threads by default, and `slow` work in processes. A batch that raises an
        error gives NaN, and False for ``converged``.
        """
        from ..workers import Failure, run_tasks

        n, bins = len(self.truths), sum(x.size for x in self.draw(range(1))[0].values())
        size = 5 if slow else int(np.clip(_BATCH_ELEMENTS // bins, 10, 250))
        tasks = [range(i, min(i + size, n)) for i in range(0, n, size)]

        def task(rows: range) -> dict[str, np.ndarray]:
            return work(self.truths[rows], *self.draw(rows))

        results: dict[str, np.ndarray] = {}
        failures = []
        with ThreadPoolExecutor(available_cores()) as threads:
            if executor is None and not (slow and n > 50):
                executor = threads
            for done, (rows, found) in enumerate(run_tasks(task, tasks, executor=executor), 1):
                report(stage, done / len(tasks))
                if isinstance(found, Failure):
                    failures.append(found)
                    continue
                for key, x in found.items():
                    blank = False if x.dtype == bool else np.nan
                    results.setdefault(key, np.full((n, *x.shape[1:]), blank))[rows] = x
        if not results:
            raise RuntimeError(
                f"Every refit failed. {failures[0].traceback or failures[0].message}"
            )
        if failed := np.count_nonzero(~results["converged"]):
            cause = f" The first error was {failures[0].message}" if failures else ""
            message = f"{failed} of {n} refits failed; see `converged` in the result.{cause}"
            warn(message, ConvergenceWarning)
        return results
