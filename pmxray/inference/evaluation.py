"""Reading draws from a result, and any tensor over them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.backends.arviz import coords_and_dims_for_inferencedata
from pytensor.graph import ancestors
from pytensor.tensor.random.type import RandomType

from ..components.interpreter import is_random
from .program import batched


def stacked_draws(idata: xr.DataTree | Mapping, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Posterior variables, with their chains end to end along the first axis."""
    posterior = idata["posterior"]
    if missing := [name for name in names if name not in posterior]:
        raise ValueError(f"The posterior has no {', '.join(missing)}: it is from another model.")
    arrays = {name: posterior[name].transpose("chain", "draw", ...).values for name in names}
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in arrays.items()}


def free_variables(tensors: Sequence[Any], model: pm.Model) -> list[Any]:
    """The free variables that the tensors read directly, in the model's order."""
    used = set(ancestors(tensors, blockers=model.free_RVs))
    return [x for x in model.free_RVs if x in used]


def element_names(name: str, labels: Sequence[Iterable]) -> list[str]:
    """A name for each element of a variable, such as ``norm[pn]``, from its axes' labels."""
    return [f"{name}[{', '.join(map(str, x))}]" if x else name for x in product(*labels)]


def evaluate(tensor: Any, idata: Any, *, model: pm.Model | None = None) -> xr.DataArray:
    """Any tensor of a model's variables, over the posterior draws or at a result of `best_fit`.

    Variables are found in the posterior by name. The model only supplies the names of dimensions.
    A `pm.Data` has its present value, as in PyMC's own predictions.

    Examples
    --------
    >>> px.evaluate(px.flux(source, 0.5, 2), idata).quantile([0.16, 0.5, 0.84])
    """
    if "posterior" not in idata:
        given = idata.to_dataset() if isinstance(idata, xr.DataTree) else idata
        added = [dim for dim in ("chain", "draw") if dim not in given.dims]
        tree = xr.DataTree.from_dict({"posterior": given.expand_dims(added)})
        return evaluate(tensor, tree, model=model).squeeze(added, drop=True)
    if isinstance(tensor, str):
        return _named(tensor, idata["posterior"])
    tensor, posterior = pt.as_tensor(tensor), idata["posterior"]
    random = [x for x in ancestors([tensor]) if x.name and x.owner and _draws(x.owner)]
    variables = [x for x in ancestors([tensor], blockers=random) if x in random]
    draws = stacked_draws(idata, [x.name for x in variables])
    if is_random(tensor, variables):
        raise ValueError("The tensor is random: use pm.sample_posterior_predictive.")
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    # The first input sets the size of the batch, even if the tensor is a constant.
    function = batched([pt.scalar(), *variables], [tensor])
    (values,) = function(np.zeros(shape[0] * shape[1]), *draws.values())

    model = model or pm.Model.get_context(error_if_none=False)
    coords, dims = coords_and_dims_for_inferencedata(model) if model else ({}, {})
    name = tensor.name or "value"
    if name not in dims:
        # A quantity for each source keeps the dimension of the parameters that it comes from.
        inherited: set[Any] = {
            posterior[x].dims[2:] for x in draws if draws[x].shape == values.shape
        }
        dims = {name: list(inherited.pop())} if len(inherited) == 1 else {}
    coords |= {key: x.values for key, x in posterior.coords.items()}
    return as_dataset({name: values.reshape(*shape, *values.shape[1:]).copy()}, coords, dims)[name]


def _named(name: str, posterior: Any) -> xr.DataArray:
    """A variable, or an element such as ``norm[pn]``."""
    if name in posterior:
        return posterior[name]
    if (whole := name.partition("[")[0]) in posterior:
        variable = posterior[whole].transpose("chain", "draw", ...)
        elements = element_names(whole, [variable[dim].values for dim in variable.dims[2:]])
        if name in elements:
            return variable[:, :, *np.unravel_index(elements.index(name), variable.shape[2:])]
    raise KeyError(f"The posterior has no {name!r}, only {list(posterior.data_vars)}.")


def _draws(node: Any) -> bool:
    return any(isinstance(x.type, RandomType) for x in node.outputs) or isinstance(
        node.op, pm.SymbolicRandomVariable
    )


def as_dataset(
    arrays: Mapping[str, Any], coords: Mapping, dims: Mapping, **kwargs: Any
) -> xr.Dataset:
    from arviz_base import dict_to_dataset

    return dict_to_dataset(arrays, coords=coords, dims=dims, **kwargs)
