"""Whether a model could have given the counts."""

from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from scipy.special import gammaln, kl_div

from ..inference.fitting.fit import optimum
from ..inference.fitting.objective import Datasets, Objective, data_inputs, own_data
from ..inference.fitting.simulations import Simulations, truths
from ..inference.fitting.space import Space
from ..inference.program import batched, one_blas_thread
from ..inference.progress import progress
from ..inference.provenance import check_same_model
from ..likelihood.counts import required_spectra
from .decisions import simulated_p_value

_FLOOR = 1e-10  # counts
_LARGE = 100.0  # above this mean, the first terms of the moments' expansions are good to 1e-4


def goodness(
    idata: Any = None,
    n: int = 1000,
    *,
    executor: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Test the fit against `n` simulated observations, each fitted in the same way.

    The test is on the *misfit*: the excess of the source region's cstat (or pgstat, or χ²) over its
    expected value, in standard deviations. It is taken in the bins of the fit and in a few wide
    ones, and the larger counts. With few counts per bin, cstat alone would say little.

    Parameters
    ----------
    idata : DataTree, optional
        Posterior draws to simulate from, in place of the best fit.
    executor : concurrent.futures.Executor, optional

    Returns
    -------
    xarray.Dataset
        ``p_value`` is uniform if the model is true, and small if it is not. With `idata` there is
        also the conservative ``predictive_p_value``. ``statistic`` and ``misfit`` are those of the
        best fit, beside ``simulated_statistic`` and ``simulated_misfit``. ``cstat``,
        ``expected_cstat`` and ``cstat_variance`` are Kaastra's (2017, A&A 605, A51), for the source
        region with the background as fitted. A failed refit counts as a worse fit than the data's.
    """
    if isinstance(idata, int | np.integer):
        idata, n = None, int(idata)
    space, rng = Space(model), np.random.default_rng(random_seed)
    if isinstance(idata, xr.DataTree):
        check_same_model(space.compiled, idata)
    objective = Objective(space, cores=1)
    with one_blas_thread(), progress(progressbar) as report:
        best = optimum(objective, objective.data(), rng)
        simulations = Simulations(space, truths(objective, idata, n, rng, best.x), rng)
        misfit, refit = Misfit(space, best.x), simulations.refitter(objective)

        def work(truth: np.ndarray, datasets: Datasets, _: Any) -> dict[str, np.ndarray]:
            fits = refit(objective.data(datasets), truth)
            found = {"statistic": fits.value, "converged": fits.converged}
            if isinstance(idata, xr.DataTree):
                found["excess"] = misfit(truth, datasets) - misfit(truth)
            return found | {"misfit": misfit(fits.x, datasets)}

        found = simulations.map(work, report, "Refitting", executor)
    observed, simulated = misfit(best.x)[0], np.where(found["converged"], found["misfit"], np.nan)
    cstat, expected, variance = misfit.moments(best.x)[0, :3, 0]
    result = xr.Dataset(
        {
            "p_value": simulated_p_value(observed, simulated),
            "statistic": best.value[0],
            "misfit": observed,
            "cstat": cstat,
            "expected_cstat": expected,
            "cstat_variance": variance,
            "simulated_statistic": ("simulation", found["statistic"]),
            "simulated_misfit": ("simulation", simulated),
            "converged": ("simulation", found["converged"]),
            "failed": np.count_nonzero(~found["converged"]),
        }
    )
    if "excess" in found:
        result["predictive_p_value"] = simulated_p_value(0, found["excess"])
    return result


class Misfit:
    """The test statistic of `goodness`. Its wide bins hold equal counts under the fit `x`."""

    def __init__(self, space: Space, x: np.ndarray) -> None:
        model, spectra = space.model, required_spectra(space.model)
        self._inputs, self._own = data_inputs(model), own_data(model)
        totals = space.of_x([y.source_counts + y.background_counts for y in spectra.values()])
        self._totals = batched([space.x, *self._inputs.values()], totals, cores=1)
        self._variances, self._off_variances, self._starts = {}, {}, {}
        for name, total in zip(spectra, self._evaluate(x, None)[1], strict=True):
            weight = np.atleast_2d(total[0]).clip(0)
            if (variance := model.named_vars.get(f"{name}_variance")) is not None:
                self._variances[name] = variance.get_value().reshape(1, -1)
                weight = 25.0 * (self._variances[name] > 0).reshape(weight.shape)
            elif (variance := model.named_vars.get(f"{name}_off_variance")) is not None:
                scaled = variance.get_value() * model[f"{name}_scale"].get_value() ** 2
                self._off_variances[name] = scaled.reshape(1, -1)
            counts = weight.sum(axis=1, keepdims=True)
            wide = np.minimum(np.minimum(counts / 4, 2 * counts**0.3), 40).astype(int).clip(1)
            group = np.minimum(
                (weight.cumsum(axis=1) - weight / 2) * wide // (counts + _FLOOR), wide - 1
            )
            self._starts[name] = np.flatnonzero(np.diff(group, prepend=-1))

    def _evaluate(self, x: np.ndarray, datasets: Datasets | None) -> tuple[Datasets, list]:
        if datasets is None:
            datasets = {k: np.broadcast_to(y, (len(x), *y.shape[1:])) for k, y in self._own.items()}
        return datasets, self._totals(x, *(datasets[name] for name in self._inputs))

    def moments(self, x: np.ndarray, datasets: Datasets | None = None) -> np.ndarray:
        """For fine and for wide bins: the statistic, its mean, its variance, and the term of a
        Gaussian background, which would otherwise hide a misfit by following the counts."""
        datasets, totals = self._evaluate(x, datasets)
        sums = np.zeros((2, 4, len(x)))
        for (name, starts), total in zip(self._starts.items(), totals, strict=True):
            fine = [datasets[name].reshape(len(x), -1), total.reshape(len(x), -1)]
            if name in self._variances:
                terms: Any = _chi_square_terms
                fine.append(self._variances[name])
            else:
                terms, fine[1] = _cstat_terms, np.maximum(fine[1], _FLOOR)
                if (variance := self._off_variances.get(name)) is not None:
                    # The counts' excess over the source and the background as it was measured.
                    fine += [variance, (fine[0] - fine[1]) * (1 + variance / fine[1])]
            wide = [np.add.reduceat(y, starts, axis=1) for y in fine]
            for row, arrays in zip(sums, (fine, wide), strict=True):
                for part, term in zip(row, terms(*arrays), strict=False):
                    part += term.sum(axis=1)
        return sums

    def __call__(self, x: np.ndarray, datasets: Datasets | None = None) -> np.ndarray:
        statistic, mean, variance, off = self.moments(x, datasets).swapaxes(0, 1)
        return ((statistic + off - mean) / np.sqrt(variance)).max(axis=0)


def _chi_square_terms(counts: Any, mean: Any, variance: Any) -> tuple[np.ndarray, ...]:
    used = np.broadcast_to(variance > 0, mean.shape)
    return (counts - mean) ** 2 / np.where(used, variance, np.inf), used, 2 * used


def _cstat_terms(counts: Any, mean: Any, variance: Any = None, excess: Any = None) -> tuple:
    terms = 2 * kl_div(counts, mean), *cstat_moments(mean)
    if variance is None:
        return terms
    return *terms, excess**2 / (mean + variance) - (counts - mean) ** 2 / mean


def cstat_moments(mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The expected cstat of a Poisson count with this mean, and its variance."""
    grid, *tables = _moment_tables()
    place = (np.log(mean.clip(_FLOOR, _LARGE)) - grid[0]) / (grid[1] - grid[0])
    index = place.astype(int).clip(0, len(grid) - 2)
    expected, variance = (y[index] + (place - index) * np.diff(y)[index] for y in tables)
    large = mean > _LARGE
    inverse = 1 / np.maximum(mean, _LARGE)
    return np.where(large, 1 + inverse / 6, expected), np.where(large, 2 + inverse / 1.5, variance)


@cache
def _moment_tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grid, counts = np.linspace(np.log(_FLOOR), np.log(_LARGE), 2000), np.arange(200)[:, None]
    mean = np.exp(grid)
    probability, cstat = (
        np.exp(counts * grid - mean - gammaln(counts + 1)),
        2 * kl_div(counts, mean),
    )
    expected = (probability * cstat).sum(axis=0)
    return grid, expected, (probability * (cstat - expected) ** 2).sum(axis=0)
