"""Pile-up: photons that reach one cell of a CCD within a frame are recorded as one event."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from ..components import Component
from ..components import arrays as xp
from ..components.arrays import Array
from ..components.grid import Grid
from ..components.interpolation import overlaps
from ..components.kernel import KernelOp
from ..components.model import Instance, Model
from ..components.ranges import Parameter, positive
from ..data import Response, Spectrum
from .fold import apply_matrices

_CELLS = 1024  # the most points of the even grid on which energies are added


class Convolve(KernelOp):
    """The convolution of two sequences, up to their own length."""

    gufunc_signature = "(n),(n)->(n)"
    dtypes = ("float64", "float64", "float64")

    @staticmethod
    def kernel(x: Any, y: Any, result: Any) -> None:
        size, forwards, backwards = len(x), x.copy(), y[::-1].copy()
        for k in range(size):
            part, total = backwards[size - 1 - k :], 0.0
            for j in range(k + 1):
                total += forwards[j] * part[j]
            result[k] = total

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list:
        return [self(cotangents[0][::-1], other)[::-1] for other in inputs[::-1]]


class Pile(KernelOp):
    """x + x∗x / 2! + x∗x∗x / 3! + ..., for a sequence whose first element is ignored.

    Panjer's recursion for a compound Poisson distribution gives every order for the cost of one.
    """

    gufunc_signature = "(n)->(n)"
    dtypes = ("float64", "float64")

    @staticmethod
    def kernel(x: Any, result: Any) -> None:
        size = len(x)
        moments, backwards = np.arange(size) * x, np.zeros(size)
        result[0] = 0.0
        for k in range(1, size):
            part, total = backwards[size - 1 - k :], 0.0
            for j in range(k):
                total += moments[j] * part[j]
            result[k] = backwards[size - 1 - k] = x[k] + total / k

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> list:
        gradient = cotangents[0] + Convolve()(cotangents[0][::-1], outputs[0])[::-1]
        return [gradient * (pt.arange(gradient.shape[0]) > 0)]


def _rebin(values: Array, old: np.ndarray, new: np.ndarray) -> Array:
    """Contents of bins between the `old` edges, shared among the `new` ones by overlap."""
    return apply_matrices([[overlaps(old, new)]], values)


@dataclass(eq=False, repr=False)
class _Piled(Instance):
    def terms(self) -> list[Component]:
        return [self]  # the terms pile up with each other


def pileup(
    source: Component,
    spec: Spectrum | Response,
    alpha: Any,
    fraction: Any = 0.95,
    *,
    frame_time: Any = 3.241,
    g0: Any = 1.0,
    regions: Any = 1.0,
    fracexpo: Any = 1.0,
) -> Component:
    """The spectrum that an imaging CCD seems to see under pile-up (Davis 2001, ApJ 562, 575).

    With r(E) events in a cell in each frame, the cell records
    exp(−Σr / g0) Σₚ alpha^(p−1) r^(∗p) / p!, to all orders p. This is Sherpa's jdpileup. Apply it
    last, to the whole source, and take fluxes from the source itself.

    Parameters
    ----------
    spec : Spectrum or Response
        Gives the effective area, so it needs an ARF.
    alpha : tensor_like
        The chance that an event keeps a good grade when one more photon joins it.
    fraction : tensor_like
        The share of the source's events that fall in the piled cells.
    frame_time : tensor_like
        In seconds: the EXPTIME keyword.
    g0 : tensor_like
        The share of single photons that have a good grade.
    regions : tensor_like
        The number of cells that the source covers: 1 for a point source on Chandra.
    fracexpo : tensor_like
        The ARF's FRACEXPO keyword.
    """
    response = spec if isinstance(spec, Response) else spec.require_response()
    edges, area = response.edges, response.area
    if (area == 1).all():
        raise ValueError(
            f"Pile-up needs a separate ARF, but {response.name} holds the area itself."
        )
    if not (isinstance(source, Component) and source.is_additive):
        raise TypeError(f"pileup takes a spectrum first, such as powerlaw(2, 1); got {source!r}.")
    step = max(np.diff(edges).min(), edges[-1] / _CELLS)
    cells = (np.arange(int(edges[-1] / step) + 3) - 0.5) * step  # centred on multiples of the step

    def piled(
        grid: Grid,
        source: Component,
        alpha: Array,
        fraction: Array,
        frame_time: Array,
        g0: Array,
        regions: Array,
        fracexpo: Array,
    ) -> Array:
        if not grid.is_fixed or grid.edges.ndim > 1:
            raise ValueError("Apply pileup last: put gain, redshifts and convolutions inside it.")
        photons = pt.as_tensor(source.on(Grid.of(edges)))
        events, in_frame = photons * area, fraction * frame_time / (regions * fracexpo)
        survival = xp.exp(-xp.total(events) * (in_frame / g0))
        joined = (alpha + 1e-8) * in_frame
        single = _rebin(events, edges, cells) * joined
        multiple = _rebin(Pile()(single) - single, cells, edges) * (fraction * survival / joined)
        per_area = np.divide(1, area, np.zeros(len(area)), where=area > 0)
        seen = photons * (1 - fraction + fraction * survival) + multiple * per_area
        first = int(np.searchsorted(edges, grid.edges[0]))
        if np.array_equal(edges[first : first + len(grid.edges)], grid.edges):
            return seen[..., first : first + len(grid.edges) - 1]
        return _rebin(seen, edges, grid.edges)

    share = Parameter("", "", low=0, high=1)
    parameters = {
        "alpha": share,
        "fraction": share,
        "frame_time": positive("", ""),
        "g0": share.but(above=True),
        "regions": positive("", ""),
        "fracexpo": share.but(above=True),
    }
    family = Model("pileup", "convolution", piled, parameters)
    made: Any = family(source, alpha, fraction, frame_time, g0, regions, fracexpo)
    return _Piled(family, made.values, made.options, made.valid, source)
