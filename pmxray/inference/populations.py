"""What a sampled population says about its shape and its sources."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from ..likelihood.population.cells import Cells
from ..likelihood.population.density import Density
from ..likelihood.population.variables import Terms, populations, prior_density
from .evaluation import free_variables, stacked_draws
from .program import batched

_MOST_DRAWS = 200


def over_draws(
    tensors: Sequence[Any], idata: xr.DataTree, model: pm.Model, n: int
) -> Iterator[list[np.ndarray]]:
    """The tensors at up to `n` evenly spaced draws, one at a time: each may be large."""
    variables = free_variables(tensors, model)
    draws = stacked_draws(idata, [x.name for x in variables]).values()
    function = batched([pt.scalar(), *variables], tensors, cores=1)
    total = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
    for i in np.unique(np.linspace(0, total - 1, n).astype(int)):
        yield [x[0] for x in function(np.zeros(1), *(x[i : i + 1] for x in draws))]


def source_weights(
    terms: Terms, idata: xr.DataTree, model: pm.Model, n: int
) -> Iterator[np.ndarray]:
    """The weight of each source's draws, under `n` populations of the posterior in turn."""
    values, log_weights, _ = terms.sample.draws
    shares = pt.special.softmax(terms.density(values) + log_weights.T, axis=0)
    return (np.nan_to_num(x.T) for (x,) in over_draws([shares], idata, model, n))


def _chosen(model: pm.Model, name: str | None) -> Terms:
    known = populations(model)
    if name not in known and (name is not None or len(known) != 1):
        raise ValueError(f"Name one of the model's populations, {list(known)}; got {name!r}.")
    return known[name or next(iter(known))]


def shrink(
    idata: xr.DataTree,
    name: str | None = None,
    *,
    random_seed: Any = None,
    model: pm.Model | None = None,
) -> xr.Dataset:
    """Each source's posterior under the inferred population, in place of the interim prior.

    Its draws are resampled with weights G(θ | φ) / π₀(θ), normalised for each φ and averaged over
    the posterior of φ. Every variable of the fits comes along, not only the population's own.

    Parameters
    ----------
    name : str, optional
        The `Population`, if the model has several.

    Returns
    -------
    xarray.Dataset
        Variables along ``chain``, ``draw`` and ``source``, and each source's ``effective_draws``.
    """
    model, rng = pm.modelcontext(model), np.random.default_rng(random_seed)
    terms = _chosen(model, name)
    values, log_weights, copies = terms.sample.draws
    m = log_weights.shape[1]
    weights: Any = sum(
        source_weights(terms, idata, model, int(np.clip(2e8 / log_weights.size, 10, _MOST_DRAWS)))
    )
    if (lost := ~weights.any(axis=1)).any():
        raise ValueError(f"The population excludes every draw of {terms.sample.labels[lost]}.")
    weights /= weights.sum(axis=1, keepdims=True)
    rows = (np.repeat(np.arange(m), rng.multinomial(m, row)) for row in weights)
    chosen = xr.DataArray([rng.permutation(x) for x in rows], dims=("source", "new"))

    if isinstance(terms.fits, xr.DataTree):
        draws = (
            terms.fits["posterior"].to_dataset().stack(old=("chain", "draw"), create_index=False)
        )
        draws = draws.drop_vars(["chain", "draw"], errors="ignore")
    else:
        arrays = {
            k: (("source", "old"), x) for k, x in zip(terms.sample.names, values, strict=True)
        }
        draws = xr.Dataset(arrays, {"source": terms.sample.labels})
    result = draws.isel(old=chosen).rename(new="draw").expand_dims(chain=[0])
    result = result.transpose("chain", "draw", "source", ...).assign_coords(draw=np.arange(m))
    return result.assign_coords(effective_draws=("source", 1 / (copies * weights**2).sum(axis=1)))


def describe(idata: xr.DataTree, model: pm.Model, name: str) -> xr.Dataset:
    """The shape and diagnostics of a `Population`, or the shape of a joint fit's prior."""
    if name not in populations(model):
        if name not in model.named_vars:
            raise ValueError(f"The model has no population or variable named {name!r}.")
        medians = np.median(stacked_draws(idata, [name])[name], axis=0)
        density, cells = prior_density([model[name]], None, model)
        try:
            return _shapes(idata, model, [name], medians[None], density, cells)
        except NotImplementedError:
            raise ValueError(f"{name} has no prior of its own: name a parameter.") from None
    terms = _chosen(model, name)
    sample = terms.sample
    group = _shapes(idata, model, sample.names, sample.medians, terms.density, terms.cells)
    tensors = [terms.likelihood.variance, terms.likelihood.typical]
    if (share := model[name].tag.share).typical is not None:
        tensors.append(share.typical)
    variance, typical, *points = map(
        np.array, zip(*over_draws(tensors, idata, model, _MOST_DRAWS), strict=True)
    )
    number = np.isfinite(sample.draws.log_weights).sum(axis=1)
    group["effective_draws"] = "source", 1 / np.median(variance, axis=0)
    group["typical_draws"] = "draw", 1 / typical
    group["log_likelihood_variance"] = "draw", np.maximum(variance - 1 / number, 0).sum(axis=1)
    if points:
        group["selection_draws"] = "draw", 1 / points[0]
    return group.assign_coords(source=sample.labels)


def _shapes(
    idata: xr.DataTree,
    model: pm.Model,
    names: list[str],
    medians: np.ndarray,
    density: Density,
    cells: Cells,
) -> xr.Dataset:
    """Each variable's marginal density, averaged over the sources, and the sources' medians."""
    mass = pt.special.softmax(density(cells.nodes) + np.log(cells.volumes)[:, None], axis=0)
    masses = [x for (x,) in over_draws([mass.mean(axis=1)], idata, model, _MOST_DRAWS)]
    joint = np.reshape(masses, (-1, *cells.shape))
    group = xr.Dataset()
    for i, (name, axis) in enumerate(zip(names, cells.axes, strict=True)):
        marginal = np.moveaxis(joint, i + 1, 1).reshape(len(joint), len(axis.nodes), -1).sum(axis=2)
        group.coords[name] = name, axis.nodes, {"scale": "log" if axis.is_log else "linear"}
        group[f"{name}_density"] = ("draw", name), marginal / axis.widths
        group[f"{name}_median"] = "source", medians[i]
    return group
