"""Results as ArviZ DataTrees, with all that their plots need."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pytensor.graph import ancestors, graph_replace

from ..components.interpreter import evaluated
from ..likelihood.counts import observed_spectra
from ..likelihood.priors import LogUniformRV
from .compiled import CompiledModel
from .evaluation import as_dataset, stacked_draws
from .program import batched

FORMAT_VERSION = 1
_STORED_DRAWS = 300
_AVERAGED_DRAWS = 48
_STORED_VALUES = 10_000_000


def to_datatree(
    compiled: CompiledModel,
    points: np.ndarray,
    stats: Mapping[str, np.ndarray],
    attrs: Mapping[str, Any],
) -> xr.DataTree:
    """The result for points of shape (chain, draw, size), with all that its plots need."""
    model = compiled.model
    coords, dims = coords_and_dims_for_inferencedata(model)

    def at(points: np.ndarray, tensors: Mapping[str, Any]) -> dict[str, np.ndarray]:
        function = compiled.function(compiled.of_point(list(tensors.values())))
        arrays = function(points.reshape(-1, compiled.size))
        shaped = (np.array(x).reshape(*points.shape[:2], *x.shape[1:]) for x in arrays)
        return dict(zip(tensors, shaped, strict=True))

    variables = {x.name: x for x in [*model.free_RVs, *model.deterministics]}
    groups = {
        "posterior": as_dataset(at(points, variables), coords, dims),
        "sample_stats": as_dataset(stats, coords, dims),
        "observed_data": as_dataset(find_observations(model), coords, dims, sample_dims=[]),
        "constant_data": as_dataset(find_constants(model), coords, dims, sample_dims=[]),
    }
    for name in log_uniform(model):
        groups["posterior"][name].attrs["scale"] = "log"
    groups["expected_counts"] = expected_counts(model, groups["posterior"])
    tree = xr.DataTree.from_dict({name: group for name, group in groups.items() if group})
    tree.attrs = {"pmxray_format": FORMAT_VERSION, **attrs}
    return tree


def log_uniform(model: pm.Model) -> list[str]:
    return [rv.name for rv in model.free_RVs if isinstance(rv.owner.op, LogUniformRV)]


def expected_counts(model: pm.Model, posterior: xr.Dataset) -> xr.Dataset:
    """What plots and checks need of each spectrum, for some of the draws.

    ``{name}_source`` and ``{name}_background`` are counts, and ``{name}_photons`` the photons/cm²/s
    between ``{name}_edges``. ``{name}_terms`` and ``{name}_term_photons`` are means for each
    additive term. ``{name}_parameter{i}`` complete the distribution that the attribute
    ``{name}_kind`` names.
    """
    spectra, result = observed_spectra(model), xr.Dataset()
    if not spectra:
        return result
    drawn: dict[str, tuple[Any, tuple]] = {}
    averaged: dict[str, tuple[Any, tuple]] = {}
    varying = set(model.free_RVs)
    for name, observed in spectra.items():
        dims, tag = model.named_vars_to_dims[name], observed.variable.tag
        result.attrs[f"{name}_kind"] = observed.kind.name
        result.attrs[f"{name}_region"] = "off" if hasattr(tag, "off") else "source"
        drawn[f"{name}_source"] = observed.source_counts, dims
        drawn[f"{name}_background"] = observed.background_counts, dims
        for i, parameter in enumerate(observed.parameters[1:], 1):
            key, axes = f"{name}_parameter{i}", dims[len(dims) - parameter.ndim :]
            if varying.isdisjoint(ancestors([parameter])):
                result[key] = axes, evaluated(parameter)
            else:
                drawn[key] = parameter, axes
        if len(dims) > 1 or not hasattr(tag, "source"):
            continue
        edges = tag.spectrum.folding_factors()[0]
        photons, energy, terms = tag.source(edges), f"{name}_energy", tag.source.terms()
        result[f"{name}_edges"] = f"{name}_edge", edges
        drawn[f"{name}_photons"] = photons, (energy,)
        if len(terms) > 1 and photons in ancestors([observed.source_counts]):
            term, parts = f"{name}_term", [x(edges) for x in terms]
            result.coords[term] = [x.label for x in terms]
            counts = [graph_replace(observed.source_counts, {photons: x}) for x in parts]
            averaged[f"{name}_terms"] = pt.stack(counts), (term, *dims)
            averaged[f"{name}_term_photons"] = pt.stack(parts), (term, energy)

    def at(tensors: dict[str, tuple[Any, tuple]], most: int) -> xr.Dataset:
        step = -(-posterior.sizes["draw"] // max(most // posterior.sizes["chain"], 1))
        some = posterior.isel(draw=slice(None, None, step))
        values = stacked_draws({"posterior": some}, [rv.name for rv in model.free_RVs])
        arrays = batched(model.free_RVs, [x for x, _ in tensors.values()])(*values.values())
        shape = some.sizes["chain"], some.sizes["draw"]
        variables = {
            key: (("chain", "draw", *dims), x.astype("float32").reshape(*shape, *x.shape[1:]))
            for (key, (_, dims)), x in zip(tensors.items(), arrays, strict=True)
        }
        return xr.Dataset(variables, {"chain": some["chain"], "draw": some["draw"]})

    bins = sum(np.size(x) for x in find_observations(model).values())
    result.update(at(drawn, int(np.clip(_STORED_VALUES // (3 * bins), 20, _STORED_DRAWS))))
    if averaged:
        result.update(at(averaged, _AVERAGED_DRAWS).mean(["chain", "draw"]))
    labels = {dim: list(x) for dim, x in model.coords.items() if dim in result.dims and x}
    return result.assign_coords(labels)
