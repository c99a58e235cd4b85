"""A user's function of energy, as a component."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from .algebra import Component
from .arrays import Array
from .grid import Grid
from .model import Formula, Kind, Model, Option
from .ranges import Parameter


def additive(function: Formula) -> Callable[..., Component]:
    """Make a spectral component of a function of energy and parameters.

    The function takes energies in keV, then its parameters, and returns photons/cm²/s/keV. Write it
    element by element, with arithmetic and `pm.math` or `pytensor.tensor`. It is integrated over
    each bin by a Gauss rule, so it should be smooth on the scale of a bin. Keyword-only arguments
    reach it unchanged. Return NaN for parameters that should have zero probability.

    Examples
    --------
    >>> @px.additive
    ... def stretched(energy, scale, shape, norm):
    ...     return norm * pm.math.exp(-((energy / scale) ** shape))
    """
    return _from_function(function, "spectrum", Grid.integrate)


def multiplicative(function: Formula) -> Callable[..., Component]:
    """Make a transmission of a function of energy and parameters, averaged over each bin.

    See `additive` for how to write the function.
    """
    return _from_function(function, "transmission", Grid.average)


def _from_function(function: Formula, kind: Kind, over_bins: Formula) -> Callable[..., Component]:
    signature = inspect.signature(function)
    _, *rest = signature.parameters.values()
    signature = signature.replace(parameters=rest)
    if any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in rest):
        raise TypeError(f"Give each parameter of {function.__name__} a name of its own.")
    parameters = {x.name: Parameter(x.name, x.name) for x in rest if x.kind != x.KEYWORD_ONLY}

    def formula(grid: Grid, /, z: Array = None, **values: Array) -> Array:
        values |= {} if z is None else {"z": z}  # a user's z is theirs to apply
        return over_bins(grid, lambda energy: function(energy, **values), tolerance=1e-7)

    options = {x.name: Option(x.name, None) for x in rest if x.kind == x.KEYWORD_ONLY}
    family = Model(function.__name__, kind, formula, parameters, options)

    @wraps(function)
    def component(*args: Any, **kwargs: Any) -> Component:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return family(**bound.arguments)

    component.__signature__ = signature  # type: ignore[attr-defined]
    return component
