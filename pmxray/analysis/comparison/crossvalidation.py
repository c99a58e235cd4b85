"""Leave-one-out cross-validation over all the spectra of a model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from ...data.base import warn
from ...inference import CompiledModel, ConvergenceWarning
from ...inference.program import one_blas_thread
from ...inference.progress import Report, progress, silent
from ...inference.provenance import posterior_points
from ...inference.sampling import draw
from .pointwise import pointwise, without_ties

_MOST_REFITS = 10
_MOST_VALUES = 20_000_000
_ALWAYS_SMOOTHED = 500  # observations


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
    thin = int(
        np.clip(1 + len(points) * len(labels) // _MOST_VALUES, 1, max(1, len(points) // 400))
    )
    (values,) = compiled.function([graph])(points[::thin])
    free = idata["posterior"].to_dataset()[[rv.name for rv in compiled.variables]]
    efficiency = np.mean([x.mean() for x in arviz_stats.ess(free, relative=True).values()])
    result = _importance_loo(values, labels, min(1, thin * efficiency))
    elpd, k = result.elpd_i.values.copy(), result.pareto_k.values.copy()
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
        p=(log_mean_exp(values) - elpd).sum(),
        warning=bool(len(unreliable)) and not refit,
        elpd_i=result.elpd_i.copy(data=elpd),
        pareto_k=result.pareto_k.copy(data=k),
    ), values


def _importance_loo(values: np.ndarray, labels: pd.Index, efficiency: float) -> Any:
    """ArviZ's pointwise results, with k = 0 where an observation's weights need no smoothing.

    ArviZ takes a millisecond an observation. Among thousands of bins, most have weights within a
    factor of e of each other, and plain importance sampling gives the same.
    """
    import arviz_stats

    def labelled(x: np.ndarray, index: pd.Index = labels) -> xr.DataArray:
        return xr.DataArray(x, {labels.name: index}, (labels.name, "chain", "draw")[: x.ndim])

    spread = np.ptp(values, axis=0)
    chosen = np.argsort(-spread)[: max(_ALWAYS_SMOOTHED, np.count_nonzero(spread > 1))]
    array = labelled(without_ties(values[:, chosen]).T[:, None], labels[chosen])
    tree = xr.DataTree.from_dict({"log_likelihood": xr.Dataset({"all": array})})
    with warnings.catch_warnings(action="ignore"):  # a high k is refitted, or kept in the result
        result = arviz_stats.loo(tree, pointwise=True, reff=efficiency)

    elpd, k = -log_mean_exp(-values), np.zeros(len(labels))
    log_weights = (elpd - np.log(len(values)) - values).T[:, None]
    # Weights that hardly differ have no tail, whatever k is fitted to them.
    is_tame = (result.pareto_k.values <= result.good_k) & (spread[chosen] > 1e-6)
    moves = is_tame | (spread[chosen] > 1)
    for whole, part in (
        (elpd, result.elpd_i),
        (k, result.pareto_k),
        (log_weights, result.log_weights),
    ):
        whole[chosen[moves]] = part.transpose(labels.name, ...).values[moves]
    arrays = {"elpd_i": elpd, "pareto_k": k, "log_weights": log_weights}
    return replace(
        result, n_data_points=len(labels), **{key: labelled(x) for key, x in arrays.items()}
    )


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Along the first axis. SciPy's logsumexp takes ten times the time and memory."""
    top = values.max(axis=0)
    shifted = values - top
    return top + np.log(np.exp(shifted, out=shifted).mean(axis=0))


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
    return log_mean_exp(compiled.function([graph[fold]])(points)[0])
