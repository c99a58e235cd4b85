"""A model's free variables as one unconstrained vector, and their prior."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import CircularTransform
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from ..components.interpreter import Interpreter
from ..likelihood.priors import is_flat
from .program import batched

type Values = dict[str, np.ndarray]


class Coordinates:
    """A point holds every free variable, in PyMC's unconstrained coordinates, in one vector.

    Attributes
    ----------
    point : TensorVariable
        The input of all the graphs.
    log_prior : TensorVariable
        The density that `draw_prior` draws from, Jacobians included.
    """

    def __init__(self, model: pm.Model | None = None, cores: int | None = None) -> None:
        if model is None and pm.Model.get_context(error_if_none=False) is None:
            raise TypeError("This needs the model: pass model=, or call it inside `with model:`.")
        self.model = model = pm.modelcontext(model)
        self.cores = cores
        self.variables = list(model.free_RVs)
        if not self.variables:
            raise ValueError("The model has no free variables: give a parameter a prior.")
        if model.discrete_value_vars:
            raise ValueError(
                f"The variables {model.discrete_value_vars} are discrete: sum them out, "
                "or use pm.sample."
            )
        self.improper = [rv for rv in self.variables if is_flat(rv)]
        one = self._forward(*self._draw_values(1, np.random.default_rng(0)).values())
        self.shapes = [x.shape[1:] for x in one]
        bounds = np.cumsum([0, *map(prod, self.shapes)]).tolist()
        self.slices = list(map(slice, bounds[:-1], bounds[1:]))
        self.size = bounds[-1]
        self.point = pt.vector("point", shape=(self.size,))

        # model.logp rewrites the whole graph first, which takes longer than a small fit. So the
        # terms come from pm.logp, one variable at a time.
        self._values: dict[Variable, TensorVariable] = {}
        self._flat_terms, terms = [], []
        for rv, where, shape in zip(self.variables, self.slices, self.shapes, strict=True):
            free = _part(self.point, where, shape).astype(rv.dtype)
            self._values[rv], term = self._prior_term(rv, free)
            if rv in self.improper:
                stand_in = -pt.log(np.pi * (1 + free**2)).sum()
                self._flat_terms.append(term - stand_in)
                term = stand_in
            terms.append(term)
        self.log_prior = pt.add(*terms)

    def _prior_term(self, rv: Variable, free: Any) -> tuple[TensorVariable, TensorVariable]:
        """A variable's value, and the log density of its unconstrained coordinates."""
        transform, given = self.model.rvs_to_transforms[rv], self.distribution(rv)
        if transform is None:
            return free, pm.logp(given, free, warn_rvs=False).sum()
        value = transform.backward(free, *given.owner.inputs)
        term = pm.logp(given, value, warn_rvs=False).sum()
        term += transform.log_jac_det(free, *given.owner.inputs).sum()
        if isinstance(transform, CircularTransform):
            term = pt.switch(pt.all(abs(free) <= np.pi), term, -np.inf)
        return value, term

    def distribution(self, rv: Variable) -> TensorVariable:
        """A random variable of the model, with its parameters as graphs of `point`."""
        inputs = self.of_point(rv.owner.inputs)
        return rv.owner.clone_with_new_inputs(inputs, strict=False).outputs[rv.index]

    def of_point(self, tensors: Sequence[Variable]) -> list[TensorVariable]:
        """Tensors of the model, as graphs of `point`."""
        # Remembering every node that has been converted keeps shared work shared.
        known = self._values
        for node in toposort(tensors, blockers=known):
            if any(x in known for x in node.inputs):
                inputs = [known.get(x, x) for x in node.inputs]
                outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
                known.update(
                    (x, y) for x, y in zip(node.outputs, outputs, strict=True) if x not in known
                )
        return [known.get(x, x) for x in tensors]

    def function(self, outputs: Sequence[Variable], **kwargs: Any) -> Callable[..., list]:
        """Graphs of `point`, as a function of a batch of points."""
        return batched([self.point], outputs, cores=self.cores, **kwargs)

    def values(self, points: np.ndarray) -> Values:
        """The free variables at a batch of points."""
        return dict(zip((x.name for x in self.variables), self._backward(points), strict=True))

    def points(self, values: Mapping[str, Any]) -> np.ndarray:
        """The inverse of `values`. Values that a transform does not allow give NaN."""
        parts = self._forward(*(values[rv.name] for rv in self.variables))
        return np.concatenate([x.reshape(len(x), -1) for x in parts], axis=1, dtype=float)

    @cached_property
    def _backward(self) -> Callable[..., list]:
        return self.function(self.of_point(self.variables))

    @cached_property
    def _forward(self) -> Callable[..., list]:
        transforms = self.model.rvs_to_transforms
        outputs = [
            rv if transforms[rv] is None else transforms[rv].forward(rv, *rv.owner.inputs)
            for rv in self.variables
        ]
        return batched(self.variables, outputs, cores=1)

    def draw_prior(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Points from `log_prior`, with NaN in those that a transform like `ordered` excludes."""
        points = self.points(self._draw_values(n, rng))
        for rv, where in zip(self.variables, self.slices, strict=True):
            if rv in self.improper:
                points[:, where] = rng.standard_cauchy(points[:, where].shape)
        return points

    def _draw_values(self, n: int, rng: np.random.Generator) -> Values:
        values: Values = {}
        for rv, (parents, draw) in zip(self.variables, self._samplers, strict=True):
            if parents:
                rows = zip(*(values[x.name] for x in parents), strict=True)
                values[rv.name] = np.stack([draw(rng, *row) for row in rows])
            else:
                values[rv.name] = draw(rng, n)
        return values

    @cached_property
    def _samplers(self) -> list[tuple[list[Variable], Callable]]:
        """Each variable's parents, and a function of their values or, if it has none, of a size."""
        samplers, n = [], pt.lscalar()
        for i, rv in enumerate(self.variables):
            earlier = self.variables[:i]
            parents = [x for x in ancestors([rv], blockers=earlier) if x in earlier]
            if rv in self.improper:
                size = rv.owner.op.size_param(rv.owner)
                draws = pt.ones((n,) if rv.ndim == 0 else (n, *size))
            else:
                draws = rv if parents else change_dist_size(rv, (n,), expand=True)
            samplers.append((parents, seeded(parents or [n], draws)))
        return samplers


def seeded(inputs: list[Variable], rv: Variable) -> Callable:
    """A function from a generator and the inputs' values to a fresh draw."""
    roots = (x for x in ancestors([rv], blockers=inputs) if x.owner is None)
    states = [x for x in roots if isinstance(x.type, RandomType)]
    function = Interpreter(inputs + states, [rv])

    def draw(rng: np.random.Generator, *values: Any) -> np.ndarray:
        fresh = map(np.random.default_rng, rng.integers(2**63, size=len(states)))
        return function(*map(np.asarray, values), *fresh)[0]

    return draw


def _part(point: TensorVariable, where: slice, shape: tuple[int, ...]) -> TensorVariable:
    if not shape:
        return point[where.start]
    return point[where] if len(shape) == 1 else point[where].reshape(shape)
