"""What a sampled population says about its shape, its sources and its own accuracy."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import ancestors

from ..likelihood.population.cells import Cells
from ..likelihood.population.density import Density
from ..likelihood.population.variables import FEWEST_DRAWS, Terms, populations, prior_density
from .evaluation import stacked_draws
from .program import batched

_MOST_DRAWS = 200


def _over_draws(
    tensors: Sequence[Any], idata: xr.DataTree, model: pm.Model, n: int
) -> Iterator[list[np.ndarray]]:
    """The tensors at up to `n` evenly spaced draws, one at a time: each may be large."""
    used = set(ancestors(tensors, blockers=model.free_RVs))
    variables = [x for x in model.free_RVs if x in used]
    draws = stacked_draws(idata, [x.name for x in variables]).values()
    function = batched([pt.scalar(), *variables], tensors, cores=1)
    total = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
    for i in np.unique(np.linspace(0, total - 1, n).astype(int)):
        yield [x[0] for x in function(np.zeros(1), *(x[i : i + 1] for x in draws))]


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
    n, m = log_weights.shape
    shares = pt.special.softmax(terms.density(values) + log_weights.T, axis=0)
    number = int(np.clip(2e8 / (n * m), 10, _MOST_DRAWS))
    weights: Any = sum(np.nan_to_num(x.T) for (x,) in _over_draws([shares], idata, model, number))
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


def describe_populations(idata: xr.DataTree, model: pm.Model) -> list[str]:
    """Add a group ``population/{name}`` for each `Population`; return what is wrong with them."""
    problems = []
    for name, terms in populations(model).items():
        group = describe(idata, model, name)
        idata[f"population/{name}"] = group
        problems += [f"{name}: {problem}" for problem in _problems(group, terms)]
    return problems


def describe(idata: xr.DataTree, model: pm.Model, name: str) -> xr.Dataset:
    """The shape and diagnostics of a `Population`, or the shape of a joint fit's prior."""
    if name not in populations(model):
        if name not in model.named_vars:
            raise ValueError(f"The model has no population or variable named {name!r}.")
        medians = np.median(stacked_draws(idata, [name])[name], axis=0)
        density, cells = prior_density([model[name]], None, model)
        return _shapes(idata, model, [name], medians[None], density, cells)
    terms = _chosen(model, name)
    sample = terms.sample
    group = _shapes(idata, model, sample.names, sample.medians, terms.density, terms.cells)
    tensors = [terms.likelihood.variance, terms.likelihood.typical]
    tensors += [terms.share.typical] if terms.share else []
    variance, typical, *share = map(
        np.array, zip(*_over_draws(tensors, idata, model, _MOST_DRAWS), strict=True)
    )
    number = np.isfinite(sample.draws.log_weights).sum(axis=1)
    group["effective_draws"] = "source", 1 / np.median(variance, axis=0)
    group["typical_draws"] = "draw", 1 / typical
    group["log_likelihood_variance"] = "draw", np.maximum(variance - 1 / number, 0).sum(axis=1)
    if share:
        group["selection_draws"] = "draw", 1 / share[0]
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
    masses = [x for (x,) in _over_draws([mass.mean(axis=1)], idata, model, _MOST_DRAWS)]
    joint = np.reshape(masses, (-1, *cells.shape))
    group = xr.Dataset()
    for i, (name, axis) in enumerate(zip(names, cells.axes, strict=True)):
        marginal = np.moveaxis(joint, i + 1, 1).reshape(len(joint), len(axis.nodes), -1).sum(axis=2)
        group.coords[name] = name, axis.nodes, {"scale": "log" if axis.is_log else "linear"}
        group[f"{name}_density"] = ("draw", name), marginal / axis.widths
        group[f"{name}_median"] = "source", medians[i]
    return group


def _problems(group: xr.Dataset, terms: Terms) -> Iterator[str]:
    few = group["effective_draws"] < 3
    # An error that is the same throughout the posterior does no harm; one that varies shifts it.
    shift = float(group["log_likelihood_variance"].std()) / 2
    if group["typical_draws"].quantile(0.05) < 1.5 * FEWEST_DRAWS:
        yield (
            "the sources have too few draws to resolve so narrow a population, so the lower end "
            "of its width comes from the guard against false peaks. Fit them with more draws."
        )
    elif shift > 0.4 or few.mean() > 0.02:
        worst = terms.sample.labels[group["effective_draws"].values.argmin()]
        yield (
            f"too few draws fall within the population: source {worst} has "
            f"{group['effective_draws'].min():.1f} effective ones, and the log-likelihood has a "
            f"variance of {group['log_likelihood_variance'].median():.2g}. Fit the sources with "
            "more draws, or under an interim prior that is closer to the population."
        )
    if "selection_draws" in group:
        found = float(group["selection_draws"].quantile(0.05))
        # Farr (2019, RNAAS 3, 66) asks for four effective injections for each source.
        wanted = max(4 * group.sizes["source"] * terms.is_injected, 2 * FEWEST_DRAWS**2)
        if found < wanted:
            yield (
                f"its normalisation rests on {found:.0f} effective points, and needs {wanted}. "
                + ("Inject more sources." if terms.is_injected else "Use fewer variables.")
            )
