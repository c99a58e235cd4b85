"""The coordinates that optimisers work in."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import Variable, ancestors, graph_replace

from ...components.interpreter import evaluated
from ..compiled import CompiledModel
from ..coordinates import Values
from ..evaluation import element_names
from ..program import batched

MOST_PARAMETERS = 500
_ONLY_BOUND = ("log", "log_exp_m1", "logodds", "interval", "loginterval")


class Space:
    """A model's free variables as one vector `x`, between `low` and `high`.

    Variables keep their own units, so a fit can end on a prior's bound and leave it again. Only one
    whose support is no box, such as an ordered vector, stays in PyMC's coordinates.

    Attributes
    ----------
    draws : ndarray
        Vectors from the prior.
    fine : ndarray
        The smallest scale that the prior suggests for each coordinate.
    """

    def __init__(self, model: pm.Model | None) -> None:
        self.compiled = compiled = CompiledModel(model)
        self.model, self.size = compiled.model, compiled.size
        if self.size > MOST_PARAMETERS:
            raise ValueError(
                f"The model has {self.size} parameters, and fits take up to {MOST_PARAMETERS}. "
                "Use px.sample, or fit its sources one by one."
            )
        self.x = pt.vector("x", shape=(self.size,))
        self.low, self.high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        self.places: dict[str, np.ndarray] = {}  # of the variables that keep their units
        self._transforms, self._parts = dict(self.model.rvs_to_transforms), {}
        for rv, where, shape in zip(
            compiled.variables, compiled.slices, compiled.shapes, strict=True
        ):
            part = self.x[where].reshape(shape) if shape else self.x[where.start]
            self._parts[self.model.rvs_to_values[rv]] = part.astype(rv.dtype)
            if (bounds := self._bounds(rv, shape)) is not None:
                self.low[where], self.high[where] = bounds
                self._transforms[rv] = None
                self.places[rv.name] = np.arange(self.size)[where].reshape(shape)
        points = compiled.draw_prior(1000, np.random.default_rng(0))
        for rv, where in zip(compiled.variables, compiled.slices, strict=True):
            if rv in compiled.improper:  # its stand-in has tails that overflow
                points[:, where] = points[:, where].clip(-20, 20)
        points = points[np.isfinite(points).all(axis=1)]
        self.draws = self._in_own_units(points, compiled.values(points))
        self.fine = np.diff(np.quantile(self.draws, np.linspace(0, 1, 21), axis=0), axis=0).min(0)

    def _bounds(self, rv: Variable, shape: tuple[int, ...]) -> list | None:
        transform = self._transforms[rv]
        if transform is None:
            return [-np.inf, np.inf]
        if transform.name not in _ONLY_BOUND:
            return None
        ends = [transform.backward(pt.full(shape, z), *rv.owner.inputs) for z in (-1e3, 1e3)]
        if not set(self.model.free_RVs).isdisjoint(ancestors(ends)):
            return None
        return list(np.sort([evaluated(x).ravel() for x in ends], axis=0))

    def of_x(self, tensors: Sequence[Variable]) -> list[Any]:
        """Tensors of the model, as graphs of `x`."""
        maps = dict(rvs_to_values=self.model.rvs_to_values, rvs_to_transforms=self._transforms)
        graphs = replace_rvs_by_values(list(tensors), **maps)
        return graph_replace(graphs, self._parts, strict=False)

    def logp(self, variables: Sequence[Variable]) -> list[Any]:
        """The log density of each variable's own value, as a graph of `x`."""
        if not variables:
            return []
        maps = dict(rvs_to_values=self.model.rvs_to_values, rvs_to_transforms=self._transforms)
        terms = transformed_conditional_logp(list(variables), jacobian=False, **maps)
        return graph_replace([x.sum() for x in terms], self._parts, strict=False)

    def values(self, x: np.ndarray) -> Values:
        """The free variables and deterministics at a batch of vectors."""
        names = [v.name for v in (*self.model.free_RVs, *self.model.deterministics)]
        return dict(zip(names, map(np.array, self._values(x)), strict=True))

    @cached_property
    def _values(self) -> Any:
        return batched([self.x], self.of_x([*self.model.free_RVs, *self.model.deterministics]))

    def vectors(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `values`."""
        return self._in_own_units(self.compiled.points(values), values)

    def _in_own_units(self, points: np.ndarray, values: Mapping[str, np.ndarray]) -> np.ndarray:
        x = points.copy()
        for name, place in self.places.items():
            x[:, place] = values[name]
        return x

    def columns(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Batches of variables, with each element under a name such as ``norm[pn]``."""
        found: dict[str, np.ndarray] = {}
        for name, x in values.items():
            dims = self.model.named_vars_to_dims.get(name) or [None] * (x.ndim - 1)
            labels = [
                self.model.coords.get(d) or range(n) for d, n in zip(dims, x.shape[1:], strict=True)
            ]
            found |= dict(zip(element_names(name, labels), x.reshape(len(x), -1).T, strict=True))
        return found

    def place(self, name: str) -> np.ndarray:
        """Where in `x` a variable or an element is, if it can be held at a chosen value."""
        elements = self.columns({key: x[None] for key, x in self.places.items()})
        places = {key: x.reshape(()) for key, x in elements.items()} | self.places
        if name not in places:
            raise ValueError(
                f"{name!r} is not one of the free variables with fixed bounds, "
                f"{list(self.places)}, or of their elements. To profile a flux, use cflux."
            )
        return places[name]
