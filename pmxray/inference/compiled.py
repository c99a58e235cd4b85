"""The one compiled form of a PyMC model, which every sampler and optimiser works on."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from ..components.ranges import VALID_RANGE
from ..likelihood.fold import Fold
from .coordinates import Coordinates
from .program import batched, single, with_gradient


class CompiledModel(Coordinates):
    """A model's densities and prior draws, for batches of points.

    A point holds every free variable, in PyMC's unconstrained coordinates, in one vector. Functions
    are built on first use, and shared with earlier models of the same structure.

    Attributes
    ----------
    log_prior, log_likelihood : TensorVariable
        Graphs of `point`.
    log_constraint : TensorVariable
        The rest of the prior: potentials that see no spectrum, and what a flat prior differs by
        from the Cauchy distribution that stands in for it.
    """

    def __init__(self, model: pm.Model | None = None, cores: int | None = None) -> None:
        super().__init__(model, cores)
        model, constraint, likelihood = self.model, list(self._flat_terms), []
        for rv in model.observed_RVs:
            data = model.rvs_to_values[rv]
            likelihood.append(pm.logp(self.distribution(rv), data, warn_rvs=False).sum())
            self._values[rv] = data
        for term in self.of_point(model.potentials):
            (likelihood if is_folded(term) else constraint).append(term.sum())
        self.has_data = bool(likelihood)
        self.log_constraint, self.log_likelihood = (
            pt.add(*x) if x else pt.zeros(()) for x in (constraint, likelihood)
        )

    def log_density(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`log_prior`, and the sum of the other two; both -inf at a point that is not allowed."""
        prior, rest = self._log_density(points)
        allowed = np.isfinite(prior) & np.isfinite(rest)
        return np.where(allowed, prior, -np.inf), np.where(allowed, rest, -np.inf)

    @cached_property
    def _rest(self) -> TensorVariable:
        return self.log_likelihood + self.log_constraint

    @cached_property
    def _log_density(self) -> Callable[..., list]:
        return self.function([self.log_prior, self._rest])

    @cached_property
    def tempered_gradient(self) -> Callable[..., list]:
        """From points and each one's power β of the likelihood: log density and gradient."""
        beta = pt.scalar("beta")
        tempered = self.log_prior + beta * self._rest
        return batched([self.point, beta], [tempered], derive=with_gradient, cores=self.cores)

    @cached_property
    def compiled_gradient(self) -> Callable[..., Sequence[np.ndarray]]:
        """The log posterior and its gradient at a single point."""
        return single([self.point], [self.log_prior + self._rest], derive=with_gradient)

    @cached_property
    def has_gradient(self) -> bool:
        try:
            self.tempered_gradient  # noqa: B018
        except (NotImplementedError, NullTypeGradError):
            return False
        return True

    def with_likelihood(self, log_likelihood: TensorVariable) -> "CompiledModel":
        """The same prior with another likelihood, given as a graph of `point`."""
        other = copy(self)
        other.log_likelihood = log_likelihood
        for name in vars(CompiledModel).keys() & vars(self):  # all that this class has cached
            delattr(other, name)
        return other

    def prior(self) -> "CompiledModel":
        """The model without data, but still confined to its components' valid ranges."""
        graphs = [*self.model.observed_RVs, *self.model.potentials]
        ranges = self.of_point([x for x in ancestors(graphs) if x.name == VALID_RANGE])
        allowed = pt.all([np.array(True), *(x.all() for x in ranges)])
        return self.with_likelihood(pt.switch(allowed, np.float64(0), -np.inf))


def is_folded(term: TensorVariable) -> bool:
    ops = (x.owner.op for x in ancestors([term]) if x.owner)
    return any(isinstance(getattr(op, "core_op", op), Fold) for op in ops)
