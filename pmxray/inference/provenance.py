"""Whether a result belongs to a model, and to this version of the format."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from .compiled import CompiledModel
from .evaluation import stacked_draws
from .result import FORMAT_VERSION

# Of the log density: far too little to matter, but more than releases and machines differ by.
TOLERANCE = 1e-3


def check_format(idata: xr.DataTree) -> None:
    if (version := idata.attrs.get("pmxray_format", 0)) > FORMAT_VERSION:
        raise ValueError(f"The result has format {version}, which needs a later pmxray.")


def check_same_data(model: pm.Model, idata: xr.DataTree) -> None:
    """Refuse a result that was sampled on other counts or `pm.Data`."""
    for group, find in ("observed_data", find_observations), ("constant_data", find_constants):
        stored: Any = idata.get(group) or {}
        for name, values in find(model).items():
            if name in stored:
                differs = not np.array_equal(stored[name], values, equal_nan=True)
            else:
                differs = bool(stored) and group == "observed_data"
            if differs:
                raise ValueError(f"The result was not sampled on the model's data for {name}.")


def check_same_model(compiled: CompiledModel, idata: xr.DataTree) -> None:
    """Refuse a result that was sampled on other data, or with another model."""
    check_same_data(compiled.model, idata)
    if "pmxray_format" in idata.attrs and "lp" in (idata.get("sample_stats") or {}):
        check_format(idata)
        few = idata.isel(chain=[0], draw=slice(5), missing_dims="ignore")
        stored = few["sample_stats"].to_dataset()["lp"].values[0]
        log_density = np.add(*compiled.log_density(_points(compiled, few)))
        if not np.isclose(log_density, stored, 1e-7, TOLERANCE).any():
            raise ValueError("The result is from another model than this one: pass its model=.")


def posterior_points(compiled: CompiledModel, idata: xr.DataTree) -> np.ndarray:
    """A result's draws as points of its model, with the chains end to end."""
    check_same_model(compiled, idata)
    return _points(compiled, idata)


def _points(compiled: CompiledModel, idata: xr.DataTree) -> np.ndarray:
    return compiled.points(stacked_draws(idata, [rv.name for rv in compiled.variables]))
