"""The evidence of a sampled model."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from .compiled import CompiledModel
from .integration import Evidence, bridge, integrate, normalise
from .moves import Particles
from .program import one_blas_thread
from .progress import progress
from .provenance import posterior_points
from .sampling import SMC_LIMIT


def evidence(
    idata: xr.DataTree,
    *,
    model: pm.Model | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Evidence:
    """The log evidence ln ∫ likelihood × prior, with all constants, and its standard error.

    A result of `sample` with up to 40 parameters carries its evidence. Any other, such as one from
    ``pm.sample`` or ``pm.sample_smc``, needs the model, which is then integrated afresh.

    A prior that potentials or a component's valid range have changed is renormalised. A flat prior
    is refused.
    """
    if "log_evidence" in idata.attrs:
        return Evidence(
            float(idata.attrs["log_evidence"]), float(idata.attrs["log_evidence_error"])
        )
    if "no_evidence" in idata.attrs:
        raise ValueError(idata.attrs["no_evidence"])
    compiled, rng = CompiledModel(model), np.random.default_rng(random_seed)
    points = posterior_points(compiled, idata)
    mass = normalise(compiled, Evidence(0.0, 0.0), rng)
    with one_blas_thread(), progress(progressbar) as report:
        if compiled.size > SMC_LIMIT:
            integral = bridge(compiled, Particles.at(compiled, points), rng)
        else:
            # The draws may have missed a mode, so they only add to a search of the whole prior.
            hints = np.unique(points[np.isfinite(points).all(axis=1)], axis=0)
            integral = integrate(compiled, 4000, rng, hints=hints, report=report).integral
    return Evidence(integral.log_z + mass.log_z, float(np.hypot(integral.error, mass.error)))
