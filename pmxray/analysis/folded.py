"""A fitted spectrum as a result holds it: counts, expectations and replicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from ..components.interpreter import evaluated
from ..inference.compiled import CompiledModel
from ..inference.integration import integrate
from ..inference.provenance import check_format, check_same_data
from ..inference.result import expected_counts
from ..likelihood.counts import required_spectra
from ..likelihood.distributions import CountsRV, GaussianCounts, PoissonCounts

_REPLICATED_VALUES = 10_000_000
_PRIOR_DRAWS = 1000


@dataclass(frozen=True)
class Folded:
    """One spectrum. Expectations have draws along their first axis, and bins along their last."""

    name: str
    stored: xr.Dataset

    def __getitem__(self, key: str) -> np.ndarray:
        return self.stored[key].values

    def __contains__(self, key: str) -> bool:
        return key in self.stored

    @property
    def total(self) -> np.ndarray:
        return self["source"].astype(float) + self["background"]

    @property
    def is_gaussian(self) -> bool:
        return "variance" in self

    @property
    def is_off(self) -> bool:
        return self.stored.attrs["region"] == "off"

    @property
    def term_labels(self) -> list[str]:
        return numbered(self.stored[self.stored["terms"].dims[0]].values.tolist())

    def off_region(self) -> "Folded | None":
        """The off counts and their fitted expectation, over a unit of time; None without any."""
        stored = self.stored
        if not self.is_off:
            if "off" not in self or not self["scale"].any():
                return None
            level = stored["background"] / stored["scale"]
            arrays = {"counts": stored["off"], "source": level, "background": 0 * level}
            kind: Any = PoissonCounts
            if "off_variance" in self:
                variance, kind = stored["off_variance"], GaussianCounts
                arrays |= {"variance": variance, "parameter1": 0 * variance, "parameter2": variance}
            stored = stored[["lo", "hi", "width"]].assign(arrays).assign_attrs(kind=kind.name)
        return Folded(self.name, stored.assign(exposure=1.0))

    def replicates(self, rng: np.random.Generator, spread: bool = True) -> np.ndarray:
        """Random counts from the draws; without `spread`, from their mean."""
        draws, bins = self["source"].shape
        n = int(np.clip(_REPLICATED_VALUES // bins, 200, 2000))
        keys = ["source", *sorted(key for key in map(str, self.stored) if "parameter" in key)]
        parameters = [self[key] for key in keys]
        for i, x in enumerate(parameters):
            if x.ndim > 1:
                x = x.astype(float)
                parameters[i] = x[np.arange(n) % draws] if spread else x.mean(axis=0)
        kind = next(x for x in _kinds(CountsRV) if x.name == self.stored.attrs["kind"])
        variable = kind.rv_op(
            *parameters,
            size=(n, bins),
            rng=pytensor.shared(np.random.default_rng(rng.integers(2**63))),
        )
        return evaluated(variable)


def _kinds(kind: Any) -> Iterator[Any]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _kinds(subclass)


def folded_spectra(fit: Any, model: pm.Model | None = None, source: Any = None) -> list[Folded]:
    """The spectra of a `DataTree`, or of the result of `best_fit`; `source` picks from a stack."""
    if isinstance(fit, xr.DataTree) and "expected_counts" in fit:
        check_format(fit)
        expected, observed, constant = (
            fit[group].to_dataset()
            for group in ("expected_counts", "observed_data", "constant_data")
        )
    else:
        model = model or pm.Model.get_context(error_if_none=False)
        if model is None:
            raise ValueError(
                "Only a result of px.sample holds its expected counts: pass model=, or call this "
                "inside the model's with block. For fit_many, that is the source's build(spec)."
            )
        if is_survey(fit):
            fit, source = one_source(fit, source), None
        elif isinstance(fit, xr.DataTree):
            check_same_data(model, fit)
        required_spectra(model)
        expected = expected_counts(model, as_posterior(fit))
        observed, constant = (
            _labelled(f(model), model) for f in (find_observations, find_constants)
        )
    names = [key.removesuffix("_kind") for key in expected.attrs if key.endswith("_kind")]

    spectra = []
    for name in names:
        arrays = {"counts": observed[name]}
        for group in (constant, expected):
            for key in map(str, group):
                owner = max((x for x in names if key.startswith(f"{x}_")), key=len, default=None)
                if owner == name and key.removeprefix(f"{name}_") not in ("counts", "bin"):
                    arrays[key.removeprefix(f"{name}_")] = group[key]
        *stacked, bins = observed[name].dims
        for dim in stacked:
            labels = expected.indexes[dim]
            if source not in labels:
                shown = ", ".join(map(repr, labels[:5].tolist())) + ", ..." * (len(labels) > 5)
                raise ValueError(f"{name} is a stack: source= must be one of {shown}.")
            one = {dim: labels.get_loc(source)}
            arrays = {k: x.isel(one, drop=True, missing_dims="ignore") for k, x in arrays.items()}
        attrs = {key: expected.attrs[f"{name}_{key}"] for key in ("kind", "region")}
        stored = xr.Dataset(arrays, attrs=attrs).stack(sample=("chain", "draw"), create_index=False)
        stored = stored.transpose("sample", ...).isel({bins: stored["width"].values > 0})
        spectra.append(Folded(f"{name} {source}" if stacked else name, stored))
    if source is not None and all(observed[name].ndim == 1 for name in names):
        if source not in names:
            raise ValueError(f"source={source!r} is not among the spectra, {names}.")
        return [x for x in spectra if x.name in (source, f"{source}_bkg")]
    return spectra


def is_survey(fit: Any) -> bool:
    return isinstance(fit, xr.DataTree) and "bounds" in fit


def one_source(fits: xr.DataTree, source: Any) -> xr.Dataset:
    """One source's posterior, from the result of `fit_many`."""
    posterior = as_posterior(fits)
    if source not in posterior.indexes["source"]:
        raise ValueError(f"source= must name one of the fitted sources; got {source!r}.")
    return posterior.sel(source=source, drop=True)


def numbered(labels: list[str]) -> list[str]:
    """The labels, with a number on those that repeat."""
    return [
        f"{x} ({labels[: i + 1].count(x)})" if labels.count(x) > 1 else x
        for i, x in enumerate(labels)
    ]


def span(spectra: list[Folded]) -> tuple[float, float]:
    return min(x["lo"].min() for x in spectra), max(x["hi"].max() for x in spectra)


def source_regions(spectra: list[Folded]) -> list[Folded]:
    """The spectra that are not off spectra, unless the model has no others."""
    return [x for x in spectra if not x.is_off] or spectra


def prior_spectra(model: pm.Model | None, source: Any, rng: np.random.Generator) -> list[Folded]:
    """The spectra for draws of the prior that the model allows."""
    compiled = CompiledModel(model)
    if compiled.improper:
        raise ValueError(f"There are no draws from the flat prior of {compiled.improper}.")
    points = integrate(compiled.prior(), _PRIOR_DRAWS, rng).draws.points
    draws = {
        name: (("chain", "draw", *(f"{name}_{i}" for i in range(x.ndim - 1))), x[None])
        for name, x in compiled.values(rng.permutation(points)).items()
    }
    return folded_spectra(xr.Dataset(draws), compiled.model, source)


def _labelled(arrays: dict[str, Any], model: pm.Model) -> xr.Dataset:
    dims = {key: model.named_vars_to_dims.get(key, ()) for key in arrays}
    return xr.Dataset({k: (dims[k], x) for k, x in arrays.items() if np.ndim(x) == len(dims[k])})


def as_posterior(fit: Any) -> xr.Dataset:
    """The draws of a result; a best fit is one draw."""
    if isinstance(fit, xr.DataTree):
        return fit["posterior"].to_dataset()
    if not isinstance(fit, xr.Dataset):
        raise TypeError(f"Expected the result of sample or best_fit; got {type(fit).__name__}.")
    fit = fit.reset_coords(drop=True)  # such as the label of a source that was selected
    return fit if "draw" in fit.dims else fit.expand_dims(chain=[0], draw=[0])
