"""Leave-one-out cross-validation over all the spectra of a model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable
from scipy.special import logsumexp

from ...data.base import warn
from ...inference import CompiledModel, ConvergenceWarning
from ...inference.program import one_blas_thread
from ...inference.progress import Report, progress, silent
from ...inference.provenance import posterior_points
from ...inference.sampling import draw
from .pointwise import pointwise, without_ties

_MOST_REFITS = 10
_MOST_VALUES = 20_000_000


def loo(
    idata: xr.DataTree,
    *,
    by: str | None = None,
    refit: bool = True,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Any:
    """ArviZ's PSIS-LOO over the bins of all the spectra together.

    A pooled background is profiled again without the bin that is left out.

    Parameters
    ----------
    by : str, optional
        Leave out more than a bin at a time: "spectrum" for each observed variable, or the name of
        a dimension, such as a stack's "source".
    refit : bool
        Where the Pareto k is too high for importance sampling, sample the model again without that
        observation, and set its k to 0. More than ten such observations share ten refits, as in
        k-fold cross-validation.

    Returns
    -------
    arviz ELPDData, with pointwise values
    """
    compiled, rng = CompiledModel(model), np.random.default_rng(random_seed)
    with progress(progressbar) as report:
        return cross_validate(compiled, idata, rng, report, by, refit)[0]


def cross_validate(
    compiled: CompiledModel,
    idata: xr.DataTree,
    rng: np.random.Generator,
    report: Report,
    by: str | None = None,
    refit: bool = True,
) -> tuple[Any, np.ndarray]:
    """`loo`, and the log-likelihoods that it used, as draws × observations."""
    import arviz_stats

    report("Cross-validating", 0)
    points = posterior_points(compiled, idata)
    graph, labels = pointwise(compiled, points[0], by)
    thin = int(np.clip(len(points) * len(labels) // _MOST_VALUES, 1, max(1, len(points) // 400)))
    (values,) = compiled.function([graph])(points[::thin])
    array = xr.DataArray(without_ties(values)[None], dims=("chain", "draw", labels.name))
    tree = xr.DataTree.from_dict(
        {"log_likelihood": xr.Dataset({"all": array}, {labels.name: labels})}
    )
    free = idata["posterior"].to_dataset()[[rv.name for rv in compiled.variables]]
    efficiency = np.mean([x.mean() for x in arviz_stats.ess(free, relative=True).values()])
    # ArviZ's warning of a high k is answered below, or kept in the result.
    with warnings.catch_warnings(action="ignore"):
        result = arviz_stats.loo(tree, pointwise=True, reff=min(1, thin * efficiency))

    # A bin that no parameter moves has no tail to fit, and needs no refit.
    k = np.where(np.ptp(values, axis=0) < 1e-6, 0, result.pareto_k)
    elpd, fitted = result.elpd_i.values.copy(), _log_mean(values)
    elpd = np.where(k == 0, fitted, elpd)
    unreliable = np.flatnonzero(~(k <= result.good_k))
    if refit:
        folds = [unreliable[i::_MOST_REFITS] for i in range(min(len(unreliable), _MOST_REFITS))]
        for i, fold in enumerate(folds):
            report("Refitting", i / len(folds))
            elpd[fold], k[fold] = _held_out(compiled, graph, fold, len(labels), rng), 0
    return replace(
        result,
        elpd=elpd.sum(),
        se=np.sqrt(len(elpd) * elpd.var()),
        p=(fitted - elpd).sum(),
        warning=bool(len(unreliable)) and not refit,
        elpd_i=result.elpd_i.copy(data=elpd),
        pareto_k=result.pareto_k.copy(data=k),
    ), values


def _log_mean(values: np.ndarray) -> np.ndarray:
    return logsumexp(values, axis=0) - np.log(len(values))


def _held_out(
    compiled: CompiledModel,
    graph: TensorVariable,
    fold: np.ndarray,
    n: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The log predictive density of some observations, from a fit without them."""
    mask = np.isin(np.arange(n), fold).astype(float)
    without = compiled.with_likelihood(compiled.log_likelihood - (graph * mask).sum())
    with one_blas_thread():
        found = draw(without, "auto", 4, 1000, rng, silent)
    for problem in found.problems:
        warn(f"In a refit for LOO: {problem}", ConvergenceWarning)
    points = found.points.reshape(-1, compiled.size)
    return _log_mean(compiled.function([graph[fold]])(points)[0])
