"""Posterior draws, by the method that suits the model."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from ..data.base import warn
from .compiled import CompiledModel
from .diagnostics import ConvergenceWarning, chain_problems
from .importance import pareto_k
from .integration import Posterior, integrate, normalise
from .nuts import climb, run_nuts
from .population_checks import describe_populations
from .program import one_blas_thread
from .progress import Report, progress
from .result import to_datatree

# The most parameters for which a search of the whole prior is the default.
SMC_LIMIT = 40
_METHODS = ("auto", "smc", "nuts")


def sample(
    draws: int = 1000,
    *,
    method: str = "auto",
    chains: int = 4,
    cores: int | None = None,
    particles: int | None = None,
    tune: int = 500,
    target_accept: float = 0.9,
    random_seed: Any = None,
    progressbar: bool = True,
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Draw from the posterior of a model with continuous variables.

    Parameters
    ----------
    draws : int
        Draws in each chain.
    method : {"auto", "smc", "nuts"}
        "smc" searches the whole prior, weighs separate modes and ends with importance sampling.
        "nuts" follows gradients within one mode, and scales to thousands of parameters. "auto" is
        "smc" up to 40 parameters.
    chains : int
        NUTS runs this many chains. SMC's draws are cut into this many parts.
    cores : int, optional
        Threads to use; all cores by default. The result does not depend on it.
    particles : int, optional
        SMC's population: 1000 to 4000 by default, by the number of parameters. More of them find
        narrower modes.
    tune, target_accept
        NUTS's warm-up steps in each chain, and the acceptance rate that it aims for.

    Returns
    -------
    xarray.DataTree
        ArviZ's groups, and ``expected_counts`` with each spectrum's source and background counts
        for some of the draws. Problems with convergence are given as a `ConvergenceWarning`, and
        kept in ``attrs["warnings"]``.
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {_METHODS}; got {method!r}.")
    if draws < 1 or chains < 1:
        raise ValueError(f"draws and chains must be at least 1; got {draws} and {chains}.")
    compiled, rng = CompiledModel(model, cores), np.random.default_rng(random_seed)
    with one_blas_thread(), progress(progressbar) as report:
        options = {"tune": tune, "target_accept": target_accept}
        found = draw(compiled, method, chains, draws, rng, report, particles, **options)
        attrs: dict[str, Any] = {"method": found.method}
        if found.search is not None:
            attrs |= summarise(compiled, found.search, rng)
        idata = to_datatree(compiled, found.points, found.stats, attrs)
        problems = found.problems + describe_populations(idata, compiled.model)
    idata.attrs["warnings"] = "\n".join(problems)
    for problem in problems:
        warn(problem, ConvergenceWarning)
    return idata


class Draws(NamedTuple):
    method: str
    points: np.ndarray  # (chain, draw, size)
    stats: dict[str, np.ndarray]
    problems: list[str]
    search: Posterior | None


def draw(
    compiled: CompiledModel,
    method: str,
    chains: int,
    draws: int,
    rng: np.random.Generator,
    report: Report,
    particles: int | None = None,
    **nuts_options: Any,
) -> Draws:
    """The work of `sample`, on a compiled model."""
    is_small, total = compiled.size <= SMC_LIMIT, chains * draws
    if method == "smc" or (method == "auto" and is_small):
        n = max(1000, total)
        search = integrate(compiled, n, rng, particles=particles, report=report)
        kept = search.draws.take(np.arange(total) * n // total)
        points = kept.points.reshape(chains, draws, -1)
        problems = [] if search.importance else chain_problems(compiled, points)
        stats = {"lp": kept.log_target().reshape(chains, draws)}
        return Draws("smc", points, stats, problems, search)
    # A search of the whole prior starts the chains in the posterior, and gives the evidence.
    start = integrate(compiled, 2000, rng, particles=particles, report=report) if is_small else None
    starts = start.draws.points if start else climb(compiled, 16 * chains, rng)
    options = {"draws": draws, "chains": chains, "tune": 500} | nuts_options
    points, stats = run_nuts(compiled, starts, rng, report, **options)
    return Draws("nuts", points, stats, chain_problems(compiled, points, stats["diverging"]), start)


def summarise(
    compiled: CompiledModel, posterior: Posterior, rng: np.random.Generator
) -> dict[str, Any]:
    """The evidence, or why there is none, and the diagnostics of importance sampling."""
    attrs: dict[str, Any] = {}
    if posterior.importance is not None:
        attrs["importance_ess"] = posterior.importance.effective_size
        attrs["pareto_k"] = pareto_k(posterior.importance.weights)
    try:
        log_z, error = normalise(compiled, posterior.integral, rng)
    except ValueError as refusal:
        return attrs | {"no_evidence": str(refusal)}
    return attrs | {"log_evidence": log_z, "log_evidence_error": error}
