"""How far the data have moved each parameter from its prior."""

import warnings
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from ...inference import CompiledModel, evidence
from ...inference.integration import integrate
from ...inference.provenance import posterior_points
from ...inference.sampling import SMC_LIMIT
from ...likelihood.priors import LogUniformRV
from ..tables import columns
from .pointwise import without_ties

_CONDITIONALS = 1000


def information_gain(
    idata: xr.DataTree, *, model: pm.Model | None = None, random_seed: Any = None
) -> pd.Series:
    """The Kullback-Leibler divergence of the posterior from the prior, in bits.

    It is given for each parameter's marginal distribution, and as "total" for the joint one:
    (mean log-likelihood − ln Z) / ln 2. Halving a flat prior's range gains one bit.
    """
    from scipy.stats import differential_entropy

    compiled, rng = CompiledModel(model), np.random.default_rng(random_seed)
    if compiled.size > SMC_LIMIT:
        raise ValueError(f"The limit is {SMC_LIMIT} parameters; the model has {compiled.size}.")
    points = posterior_points(compiled, idata)
    log_z, _ = evidence(idata, model=compiled.model, random_seed=rng, progressbar=False)
    prior = compiled.prior()
    prior_points = integrate(prior, 10_000, rng).draws.points
    nats = [
        -differential_entropy(column) - _log_marginal(prior, prior_points, i, column).mean()
        for i, column in enumerate(points.T)
    ]
    nats.append(compiled.function([compiled.log_likelihood])(points)[0].mean() - log_z)
    labels = [
        label
        for rv, shape in zip(compiled.variables, compiled.shapes, strict=True)
        for label in list(columns(idata, rv.name))[: prod(shape)]  # a simplex has one less
    ]
    return pd.Series(np.maximum(nats, 0) / np.log(2), [*labels, "total"], name="bits")


def _log_marginal(
    prior: CompiledModel, draws: np.ndarray, i: int, values: np.ndarray
) -> np.ndarray:
    """The prior's log density of one coordinate: the mean of its conditionals on some draws.

    Unlike a histogram of the draws, this holds far out in the prior's tail.
    """
    levels = np.linspace(0, 1, 300)
    grid = np.union1d(np.quantile(draws[:, i], levels), np.quantile(values, levels[::3]))
    grid = np.union1d(grid, np.linspace(grid[0], grid[-1], 100))
    points = np.repeat(draws[:: len(draws) // _CONDITIONALS, None], len(grid), axis=1)
    points[..., i] = grid
    log_density = np.add(*prior.log_density(points.reshape(-1, prior.size))).reshape(-1, len(grid))
    log_density -= log_density.max(axis=1, keepdims=True)
    log_density -= np.log(np.trapezoid(np.exp(log_density), grid))[:, None]
    return np.interp(values, grid, np.logaddexp.reduce(log_density) - np.log(len(log_density)))


def prior_sensitivity(idata: xr.DataTree, *, model: pm.Model | None = None, **options: Any) -> Any:
    """ArviZ's table of how each parameter moves when the prior or likelihood is raised to a power.

    See Kallioinen et al. (2024). `options` go to ``arviz.psense_summary``. Each prior is scaled as
    a density of the variable itself, except that a `LogUniform` is flat in its logarithm.
    """
    from arviz_stats import psense_summary

    compiled = CompiledModel(model)
    terms = {}
    for rv in compiled.variables:
        (value,) = compiled.of_point([rv])
        term = pm.logp(compiled.distribution(rv), value, warn_rvs=False)
        terms[rv.name] = (
            term + pt.log(value) if isinstance(rv.owner.op, LogUniformRV) else term
        ).sum()
    *priors, likelihood = compiled.function([*terms.values(), compiled.log_likelihood])(
        posterior_points(compiled, idata)
    )
    posterior = idata["posterior"].to_dataset()

    def group(arrays: dict[str, np.ndarray]) -> xr.Dataset:
        shape, dims = (posterior.sizes["chain"], -1), ("chain", "draw")
        shaped = {name: (dims, x.reshape(shape)) for name, x in arrays.items()}
        return xr.Dataset(shaped, {dim: posterior[dim] for dim in dims})

    groups = {
        "posterior": posterior,
        "log_prior": group(dict(zip(terms, map(without_ties, priors), strict=True))),
        "log_likelihood": group({"all": likelihood}),
    }
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ's use of xarray
        return psense_summary(xr.DataTree.from_dict(groups), **options)
