"""Draws of each source's parameters, and the interim prior that they were made under."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from ...components.interpreter import evaluated


class Draws(NamedTuple):
    """Points that stand for an integral over each source's parameters.

    Arrays end in the axes (source, draw). The integral of G is Σ exp(log_weights) G(values).
    `copies` counts how often each point occurs; it is below 1 for one that joins several draws.
    """

    values: np.ndarray
    log_weights: np.ndarray
    copies: np.ndarray

    def grouped(self, n: int) -> "Draws":
        """The draws of one variable, with neighbours joined into at most `n` weighted points."""
        from scipy.special import ndtr

        order = np.argsort(self.values[0], axis=1)
        x, log_weights, copies = (
            np.take_along_axis(a, order, 1) for a in (self.values[0], *self[1:])
        )
        # Groups are small in the tails, where draws are far apart.
        starts = np.unique((ndtr(np.linspace(-3.5, 3.5, n)) * x.shape[1]).astype(int))
        top = log_weights.max(axis=1, keepdims=True)
        weights = np.exp(log_weights - top) + 1e-300
        total, moment, squares = (
            np.add.reduceat(weights * y, starts, axis=1) for y in (1, x, copies * weights)
        )
        return Draws((moment / total)[None], np.log(total) + top, squares / total / total)


class Sample(NamedTuple):
    """A sample of sources. `bounds` has the axes (variable, source, side)."""

    names: list[str]
    labels: np.ndarray
    draws: Draws
    medians: np.ndarray
    bounds: np.ndarray


def listed(x: Any, n: int | None = None) -> list[Any]:
    """One item for each of `n` variables, from a list of them or from one for all."""
    return list(x) if isinstance(x, list | tuple) else [x] * (n or 1)


def read_sample(fits: Any, var: Any, log_prior: Any, bounds: Any) -> Sample:
    """The arguments of `Population`, in one form."""
    names = listed(var or "value")
    if isinstance(fits, xr.DataTree) and fits.name == "posterior":
        fits = fits.parent or fits.to_dataset()
    if isinstance(fits, xr.DataTree | Mapping):
        known = fits["posterior"].data_vars if isinstance(fits, xr.DataTree) else fits
        if missing := [name for name in names if name not in known]:
            raise ValueError(f"var must be among {list(known)}; got {missing[0] if var else var}.")
        columns = [known[name] for name in names]
    else:
        columns = [fits] if len(names) == 1 else list(np.moveaxis(np.asarray(fits), -1, 0))
    arrays = [_by_source(x) for x in columns]
    if len(arrays) != len(names) or len({x.shape for x in arrays}) > 1:
        raise ValueError(f"The draws must have one shape (source, draw) for each of {names}.")
    values = np.stack(arrays) if len(arrays) > 1 else arrays[0][None]
    labelled = isinstance(columns[0], xr.DataArray)
    labels = columns[0]["source"].values if labelled else np.arange(values.shape[1])

    priors = [log_prior] if len(names) == 1 else listed(log_prior, len(names))
    limits = [bounds] if len(names) == 1 else listed(bounds, len(names))
    if not len(priors) == len(limits) == len(names):
        raise ValueError(f"log_prior and bounds need one item for each of {names}.")
    if isinstance(log_prior, np.ndarray | xr.DataArray):  # their joint density
        priors[1:] = [0.0] * (len(names) - 1)
    interim = [_interim(fits, *x) for x in zip(names, values, priors, limits, strict=True)]
    box = np.array([np.broadcast_to(x[1], (len(labels), 2)) for x in interim], float)
    box = np.where(np.isnan(box), [-np.inf, np.inf], box)

    present = ~np.isnan(values).any(axis=0)
    log_density = sum(x[0] for x in interim)
    outside = ((values < box[..., :1]) | (values > box[..., 1:]) | np.isinf(values)).any(axis=0)
    for problem, sources in {
        "has no draws of": ~present.any(axis=1),
        "has draws outside the prior or bounds of": (
            present & (outside | ~np.isfinite(log_density))
        ).any(axis=1),
    }.items():
        if sources.any():
            raise ValueError(f"Source {labels[sources.argmax()]} {problem} {', '.join(names)}.")

    medians = (np.median if present.all() else np.nanmedian)(values, axis=2)
    if not present.all():
        values = np.where(present, values, medians[..., None])
    number = present.sum(axis=1, keepdims=True)
    log_weights = np.where(present, -np.log(number) - log_density, -np.inf)
    copies = np.ones(present.shape, np.int32)
    for i, (row, used) in enumerate(zip(values[0], present, strict=True)):
        _, inverse, counts = np.unique(row[used], return_inverse=True, return_counts=True)
        copies[i, used] = counts[inverse]
    return Sample(names, labels, Draws(values, log_weights, copies), medians, box)


def _by_source(draws: Any) -> np.ndarray:
    """An array of (source, draw), with NaN after the last draw of sources that have fewer."""
    if isinstance(draws, xr.DataArray):
        if "source" not in draws.dims or not set(draws.dims) <= {"source", "chain", "draw"}:
            raise ValueError(f"{draws.name} must lie along draw and source; it has {draws.dims}.")
        order = [dim for dim in ("source", "chain", "draw") if dim in draws.dims]
        return draws.transpose(*order).values.reshape(draws.sizes["source"], -1)
    if not len(draws) or any(np.ndim(row) != 1 for row in draws):
        raise ValueError("Give one array of draws for each source.")
    padded = np.full((len(draws), max(map(len, draws))), np.nan)
    for target, row in zip(padded, draws, strict=True):
        target[: len(row)] = row
    return padded


def _interim(fits: Any, name: str, x: np.ndarray, prior: Any, bounds: Any) -> tuple[Any, Any]:
    """The log density of one variable's interim prior at its draws, and its bounds."""

    def is_stored(group: str) -> bool:
        return isinstance(fits, xr.DataTree) and group in fits and name in fits[group]

    if bounds is None and is_stored("bounds"):
        bounds = fits["bounds"][name].transpose("source", ...).values
    if prior is None:
        if not is_stored("log_prior"):
            raise ValueError(
                f"The interim prior of {name} is not known. Give it as log_prior=, such as "
                "pm.Uniform.dist(20, 24); for a derived quantity, include the Jacobian."
            )
        prior = fits["log_prior"][name]
    if isinstance(prior, Variable):
        bounds = support(prior) if bounds is None else bounds
        prior = evaluated(pm.logp(prior, x.T)).T
    elif hasattr(prior, "logpdf"):  # one of SciPy's
        prior, bounds = prior.logpdf(x), prior.support() if bounds is None else bounds
    elif callable(prior):
        prior = prior(x)
    elif isinstance(prior, xr.DataArray | Sequence):
        prior = _by_source(prior)
    if np.shape(prior) not in ((), x.shape):
        raise ValueError(f"log_prior has shape {np.shape(prior)}, but the draws have {x.shape}.")
    return prior, (-np.inf, np.inf) if bounds is None else bounds


def support(rv: Any) -> np.ndarray:
    """A distribution's bounds along the last axis, where its default transform ends."""
    from pymc.distributions.transforms import _default_transform

    transform, ends = _default_transform(rv.owner.op, rv), np.array([[-np.inf], [np.inf]])
    if transform is None:
        return ends.T
    return np.sort(evaluated(transform.backward(ends, *rv.owner.inputs)).T)
