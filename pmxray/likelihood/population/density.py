"""A population's density G, and weighted sums of it."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import constant_fold
from pytensor.graph import ancestors, graph_replace, vectorize_graph
from pytensor.tensor import TensorConstant, TensorVariable

from ...components import arrays as xp
from ...components.interpreter import evaluated
from .cells import Cells
from .draws import Draws, listed
from .sparse import multiply, without_empty_columns

_WATCHED = 256  # sources that are enough to tell the mean variance
_FAINTEST = -300.0  # ln G below its peak, so that its square does not underflow


class Total(NamedTuple):
    """The logarithm of a weighted sum for each source, and one over its effective number of terms.

    `typical` is a cheap estimate of the mean of `variance`, in which no point counts for several.
    """

    log: TensorVariable
    variance: TensorVariable
    typical: TensorVariable


class Density:
    """The `dist` of a population of `n` sources, over variables with typical values `probe`."""

    def __init__(self, dist: Any, probe: np.ndarray, n: int, model: pm.Model) -> None:
        self.dist, self.probe, self.n, self.model = dist, probe, n, model
        self.parts = [] if callable(dist) else listed(dist)
        if not all(isinstance(x, TensorVariable) and x.owner for x in self.parts):
            raise TypeError(f"dist must be like pm.Normal.dist(mu, sigma); got {dist!r}.")
        if set(self.parts) & set(ancestors([y for x in self.parts for y in x.owner.inputs])):
            raise ValueError(
                "One of the distributions depends on another. Give dist as a function of the "
                "variables that returns their joint log density."
            )
        constants = (x.data for x in ancestors(self.parts) if isinstance(x, TensorConstant))
        if any(x.size == n > 1 and np.isnan(x).any() for x in constants):
            raise ValueError("A parameter of dist is NaN for some sources: leave those out.")
        self.parts = [self._for_one(x) for x in self.parts]
        self.is_multivariate = len(self.parts) == 1 < len(probe)
        if self.parts and len(self.parts) != len(probe) and not self.is_multivariate:
            raise ValueError(
                f"There are {len(self.parts)} distributions for {len(probe)} variables."
            )
        if self.is_multivariate and getattr(self.parts[0].owner.op, "ndim_supp", 0) != 1:
            raise ValueError("Several variables need a multivariate dist, or a list with one each.")

    def _for_one(self, dist: TensorVariable) -> TensorVariable:
        """A joint fit's variable for a single source, if it has one distribution for all."""
        dims, used = self.model.named_vars_to_dims, set(ancestors([dist]))
        if dist.name not in dims:
            return dist
        alike = [
            x for x in self.model.free_RVs if x in used and dims.get(x.name) == dims[dist.name]
        ]
        with suppress(ValueError, TypeError, AssertionError, NotImplementedError):
            (random,) = [dist] if dist in alike else alike
            single = change_dist_size(random, (1,))
            if random is not dist:  # a Deterministic, which is a named view of its expression
                single = vectorize_graph(dist.owner.inputs[0], {random: single})
            if evaluated(single).shape == (1,):
                return single
        return dist

    def __call__(self, values: np.ndarray) -> TensorVariable:
        """ln G with axes (point, source), at values with axes (variable, source, point)."""
        shape = values.shape[2], max(values.shape[1], self.columns)
        return pt.specify_shape(self._logp(values), shape)

    def _in(self, cells: Cells) -> tuple[Any, TensorVariable]:
        """`_scaled` G in each cell, if all sources share it. Independent axes are taken apart."""
        if len(self.parts) < 2:
            return _scaled(self(cells.nodes))
        top, product = 0, pt.ones(1)
        for dist, axis in zip(self.parts[::-1], cells.axes[::-1], strict=True):
            log_g = self._of(pm.logp, dist, axis.nodes[:, None])[:, 0]
            peak, g = _scaled(log_g, _FAINTEST / len(self.parts))
            top, product = top + peak, (g[:, None] * product).ravel()
        return top, product[:, None]

    def _logp(self, values: np.ndarray) -> TensorVariable:
        columns = [np.ascontiguousarray(x.T) for x in values]
        if not self.parts:
            return pt.as_tensor(self.dist(*map(pt.as_tensor, columns)))
        if self.is_multivariate:
            columns = [np.stack(columns, axis=-1)]
        return sum(self._of(pm.logp, *pair) for pair in zip(self.parts, columns, strict=True))

    def _of(self, method: Any, dist: TensorVariable, value: np.ndarray) -> TensorVariable:
        if isinstance(dist.owner.op, MeasurableOp):
            return method(dist, value, warn_rvs=False)
        # PyMC derives the density of an expression such as mu + sigma * z from a copy of it, which
        # must not hold copies of the hyperparameters.
        used, dims = set(ancestors([dist])), self.model.named_vars_to_dims
        own = dims.get(dist.name, "none")
        given = {x: x.type() for x in self.model.free_RVs if x in used and dims.get(x.name) != own}
        result = method(graph_replace(dist, given, strict=False), value)
        return graph_replace(result, {y: x for x, y in given.items()}, strict=False)

    @cached_property
    def columns(self) -> int:
        """1 if all sources share one distribution, and otherwise their number."""
        return self._columns(self._logp(np.repeat(self.probe[:, None, None], 2, axis=2)))

    def _columns(self, at_two_points: TensorVariable) -> int:
        lengths = constant_fold(list(at_two_points.shape), raise_not_constant=False)
        shape = [int(evaluated(x)) for x in lengths]
        if shape not in ([2, 1], [2, self.n]):
            raise ValueError(
                f"The parameters of dist must be single, or one for each of {self.n} sources; they "
                f"have shape {tuple(shape[1:])}. Sources that failed are not among the fits."
            )
        return shape[1]

    @cached_property
    def cdf_columns(self) -> list[int]:
        """`columns` for each variable, if all are independent and have a CDF; otherwise empty."""
        pairs = () if self.is_multivariate else zip(self.parts, self.probe, strict=False)
        try:
            return [self._columns(self._of(pm.logcdf, x, np.full((2, 1), at))) for x, at in pairs]
        except NotImplementedError:
            return []

    def masses(self, variable: int, edges: np.ndarray) -> TensorVariable:
        """One variable's mass between edges, which may be infinite. Both have a row a source."""
        edges = edges.T
        finite = np.where(np.isinf(edges), self.probe[variable], edges)
        below = pt.exp(self._of(pm.logcdf, self.parts[variable], finite))
        shape = len(edges), max(edges.shape[1], self.cdf_columns[variable])
        return xp.diff(pt.where(np.isinf(edges), edges > 0, pt.specify_shape(below, shape)).T)

    def over(self, draws: Draws, cells: Cells | None = None) -> Total:
        """Σ w G over the draws. With `cells`, G is taken as constant within each."""
        if cells is not None:
            scale, weights, squares = cells.collect(draws)
            guarded = squares
        else:
            scale = draws.log_weights.max(axis=1)
            weights = np.exp(draws.log_weights - scale[:, None])
            squares, guarded = (x * weights**2 for x in (draws.copies, np.maximum(draws.copies, 1)))
        top, g = _scaled(self(draws.values)) if cells is None else self._in(cells)

        def product(matrix: Any, squared: bool = False) -> TensorVariable:
            if g.type.shape[1] > 1:
                return ((g * g if squared else g) * np.ascontiguousarray(matrix.T)).sum(axis=0)
            matrix, x = without_empty_columns(matrix, g[:, 0])
            return multiply(matrix, x * x if squared else x)

        total = product(weights)
        step = -(-len(scale) // _WATCHED) if g.type.shape[1] == 1 else 1
        watched = product(guarded[::step], squared=True) / total[::step] / total[::step]
        variance = product(squares, squared=True) / total / total
        return Total(pt.log(total) + top + scale, variance, watched.mean())


def _scaled(log_g: TensorVariable, faintest: float = _FAINTEST) -> tuple[Any, TensorVariable]:
    """The highest ln G along the first axis, and G relative to that."""
    top = log_g.max(axis=0)
    return top, pt.exp(pt.maximum(log_g - top, faintest))
