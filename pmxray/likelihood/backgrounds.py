"""Background models: the counts that they predict in the off region and in the source's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable
from scipy.sparse import csr_array

from ..components import Component
from ..components.algebra import Product, Sum
from ..components.grid import Grid
from ..components.interpreter import Interpreter, is_random
from ..data import Spectrum
from .fold import apply_matrices, fold

_HELD_DRAWS = 100


@dataclass(eq=False, repr=False)
class DetectorTerm(Component):
    """A part of a background that is known by its counts, and not as photons from the sky."""

    name: str
    counts: Callable[[Spectrum], Any]  # in each bin of an off spectrum
    is_additive = True

    def _evaluate(self, grid: Grid) -> Any:
        raise ValueError(
            f"{self.name} is a background in the detector: give it as background=, added to other "
            "terms or multiplied by a number."
        )

    def _describe(self, full: bool) -> str:
        return self.name


def off_spectrum(spec: Spectrum) -> Spectrum:
    if spec.background is None:
        raise ValueError(f"{spec.name} has no background spectrum.")
    return spec.background


def off_counts(background: Component, off: Spectrum) -> TensorVariable:
    """Expected counts in each bin of an off spectrum."""
    backscal = off.backscal / off.backscal[off.usable].mean()
    if np.ptp(backscal[off.usable]):  # the region's size changes with channel, as a grating's does
        off = replace(
            off, areascal=off.areascal * backscal, backscal=off.backscal[off.usable].mean()
        )
    return pt.as_tensor(_counts(background, off))


def on_counts(background: Component, spec: Spectrum) -> TensorVariable:
    """Expected background counts in each bin of a source's spectrum, through its own response."""
    if (off := spec.background) is None:
        return off_counts(background, spec)
    if off.response is not spec.response:
        off = replace(off, response=spec.response)
    return spec.background_scale * off_counts(background, off)


def _counts(part: Component, off: Spectrum) -> Any:
    if isinstance(part, DetectorTerm):
        return part.counts(off)
    if _has_detector_term(part):
        if isinstance(part, Sum):
            return _counts(part.left, off) + _counts(part.right, off)
        if isinstance(part, Product):
            factor, term = sorted([part.left, part.right], key=lambda x: x.is_additive)
            values = pt.as_tensor(factor.on(Grid.of([1.0, 2.0, 3.0])))
            if values.type.shape[-1] == 1:  # the same at every energy
                return values * _counts(term, off)
    return fold(part, off)


def _has_detector_term(component: Component) -> bool:
    parts: list[Component] = []
    if isinstance(component, Component):
        component.replace(parts.append)  # type: ignore[arg-type]
    return any(isinstance(part, DetectorTerm) for part in parts)


def redistribution(off: Spectrum) -> tuple[np.ndarray, list[list[csr_array]], Any]:
    """Edges, the matrices without the ARF, and a factor that takes out an area left in them."""
    edges, chains = off.folding_factors(arf=False)
    response = off.require_response()
    area = np.zeros(len(response.area))
    for chain in response.chains:
        sums = np.ones(len(response.channels))
        for matrix in chain:
            sums = sums @ matrix
        area = area + sums
    if np.max(area) < 1.5:
        return edges, chains, 1.0
    area = area[np.searchsorted(response.edges, edges[:-1])]
    return edges, chains, np.divide(1, area, np.zeros(len(area)), where=area > 0)


def particle_background(component: Component) -> Component:
    """A background that arises in the detector: it passes through the RMF but not the ARF.

    The component's photons/cm²/s become counts/s in the off region. If the response's matrix
    includes the area, that is divided out.

    Examples
    --------
    >>> background = px.powerlaw(1.4, sky) + px.particle_background(px.gaussian(7.47, 0, nickel))
    """
    if not (isinstance(component, Component) and component.is_additive):
        raise TypeError(f"Expected a spectrum, such as powerlaw(0, 1e-3); got {component!r}.")

    def counts(off: Spectrum) -> TensorVariable:
        edges, chains, factor = redistribution(off)
        return apply_matrices(chains, component(edges) * factor)

    return DetectorTerm(f"particle_background({component.label})", counts)


def free_norm(name: str, model: pm.Model | None) -> TensorVariable:
    """The normalisation of a background that is held in shape."""
    with pm.modelcontext(model):
        return pm.LogNormal(f"{name}_norm", 0, 1)


def held_background(
    name: str, background: Component, idata: Any, *, model: pm.Model | None = None
) -> Component:
    """A background that was fitted first, held at its mean shape with one free normalisation.

    This is quick, but leaves out the uncertainty of the shape.

    Parameters
    ----------
    name : str
        The normalisation is ``{name}_norm``, log-normal about 1 with a width of 1.
    background : Component
        The model that was fitted, with `OffCounts`.
    idata : DataTree
        The result of that fit.
    """
    posterior = idata["posterior"].to_dataset().stack(sample=("chain", "draw"))
    chosen = np.linspace(0, posterior.sizes["sample"] - 1, _HELD_DRAWS).astype(int)
    posterior = posterior.isel(sample=chosen).transpose("sample", ...)

    def mean_counts(off: Spectrum) -> np.ndarray:
        expected = pt.as_tensor(_counts(background, off))
        named = [x for x in ancestors([expected]) if x.owner and x.name in posterior.data_vars]
        if is_random(expected, named):
            raise ValueError(f"The result lacks variables of {background}: it is of another model.")
        function = Interpreter(named, [expected])
        draws = [posterior[x.name].values for x in named]
        rows = ([np.asarray(x[i]) for x in draws] for i in range(_HELD_DRAWS))
        return np.mean([function(*row)[0] for row in rows], axis=0)

    return free_norm(name, model) * DetectorTerm(name, mean_counts)
