"""The photon spectrum of a fit, before any instrument."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from ..components import Component
from ..inference.evaluation import evaluate
from .folded import as_posterior, folded_spectra, numbered, source_regions

_BINS = 2000
_DRAWS = 400


class Unfolded(NamedTuple):
    """Photons/cm²/s between `edges`: for each draw, and the mean of each additive term."""

    name: str
    edges: np.ndarray
    photons: np.ndarray
    terms: dict[str, np.ndarray]


def of_component(source: Component, fit: Any, lo: float, hi: float) -> Unfolded:
    if not source.is_additive:
        raise ValueError(f"{source} emits no photons: multiply it by an additive component.")
    posterior = xr.Dataset(coords={"chain": [0], "draw": [0]}) if fit is None else as_posterior(fit)
    step = 1 + posterior.sizes["chain"] * posterior.sizes["draw"] // _DRAWS
    edges, terms = np.geomspace(lo, hi, _BINS + 1), source.terms()
    tensor = pt.stack([term(edges) for term in terms])
    if tensor.ndim != 2:
        raise ValueError(f"The parameters of {source} must be scalars: index one source's.")
    some = xr.DataTree.from_dict({"posterior": posterior.isel(draw=slice(None, None, step))})
    photons = evaluate(tensor, some).values.reshape(-1, len(terms), _BINS)
    means = dict(zip(numbered([x.label for x in terms]), photons.mean(axis=0), strict=True))
    return Unfolded(source.label, edges, photons.sum(axis=1), means if len(terms) > 1 else {})


def of_spectra(fit: Any, model: pm.Model | None) -> list[Unfolded]:
    """Each spectrum's source, over the energies that were fitted."""
    found = []
    for spectrum in source_regions(folded_spectra(fit, model)):
        if "photons" not in spectrum:
            raise ValueError(
                f"The result holds no photons for {spectrum.name}: give its component first."
            )
        edges = spectrum["edges"]
        (seen,) = np.nonzero((edges[1:] > spectrum["lo"][0]) & (edges[:-1] < spectrum["hi"][-1]))
        terms = {}
        if "terms" in spectrum:
            terms = dict(zip(spectrum.term_labels, spectrum["term_photons"][:, seen], strict=True))
        edges = edges[seen[0] : seen[-1] + 2]
        found.append(Unfolded(spectrum.name, edges, spectrum["photons"][:, seen], terms))
    return found
