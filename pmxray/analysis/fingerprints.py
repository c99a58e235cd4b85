"""Whether two models are densities of the same data, so that they can be compared."""

import numpy as np
import pymc as pm

from ..components.interpreter import evaluated
from ..likelihood.counts import observed_spectra
from ..likelihood.distributions import ModelledCounts, OnOffCounts, PoissonCounts


def fingerprints(model: pm.Model) -> dict[str, tuple]:
    """For each observed variable: its kind of likelihood, its data and its bins."""
    spectra, found = observed_spectra(model), {}
    for rv in model.observed_RVs:
        kind, tensors = "", [model.rvs_to_values[rv]]
        if (observed := spectra.get(rv.name)) is not None:
            # A background model only adds to the mean of the same Poisson counts.
            kind = (
                PoissonCounts if isinstance(observed.kind, ModelledCounts) else observed.kind
            ).name
            keys = (f"{rv.name}_{key}" for key in ("lo", "hi", "scale", "off", "variance"))
            tensors += [model[key] for key in keys if key in model.named_vars]
            if isinstance(observed.kind, OnOffCounts):  # its blocks
                tensors += observed.parameters[3:]
        found[rv.name] = (kind, *(np.asarray(evaluated(x), float).tobytes() for x in tensors))
    return found


def check_same_observation(null: pm.Model, alternative: pm.Model) -> None:
    """Refuse models that could not be given each other's simulated data."""
    for model in (null, alternative):
        if not isinstance(model, pm.Model):
            raise TypeError(f"Expected two pm.Model objects; got {type(model).__name__}.")
    first, second = fingerprints(null), fingerprints(alternative)
    if first != second or _pooled(null) != _pooled(alternative):
        raise ValueError(
            "The models must observe the same counts, in the same bins and under the same names, "
            f"and treat the background alike; they have {list(first)} and {list(second)}."
        )


def _pooled(model: pm.Model) -> set[str]:
    """The spectra whose blocks follow the off counts, and so may differ for simulated ones."""
    spectra = observed_spectra(model).items()
    return {
        name for name, x in spectra if isinstance(x.kind, OnOffCounts) and x.parameters[-1].owner
    }
