"""What the backgrounds that are learnt from off spectra share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy.sparse import csr_array

from ..components import Component
from ..data import Spectrum
from .backgrounds import DetectorTerm, free_norm

type Shape = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def collected(off: Spectrum) -> csr_array:
    """The matrix from a background's brightness in each channel to counts in each bin."""
    weights = off.binning.copy()
    weights.data *= off.collecting[weights.indices]
    return weights


class Mode(NamedTuple):
    """The most probable parameters, their precision matrix, and Laplace's log evidence."""

    point: np.ndarray
    precision: np.ndarray
    evidence: float


def variance_of(off: Spectrum, mean: np.ndarray) -> np.ndarray:
    return np.maximum(mean if off.poisson else off.variance, 1e-30)


def find_mode(shape: Shape, off: Spectrum, prior: np.ndarray, start: np.ndarray) -> Mode:
    """Fit an off spectrum by Fisher scoring.

    `shape` gives the expected counts and their derivatives, parameters by bins. The parameters are
    normal about zero, with the precision matrix `prior`.
    """
    counts = off.counts if off.counts.any() else 0.5 * off.bin_channels / off.bin_channels.sum()

    def score(point: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        mean, slopes = shape(point)
        if off.poisson:
            fit = counts @ np.log(mean + 1e-300) - mean.sum()
        else:
            fit = -0.5 * np.sum((counts - mean) ** 2 / variance_of(off, mean))
        return fit - 0.5 * point @ prior @ point, mean, slopes

    point, (best, mean, slopes) = start, score(start)
    for _ in range(100):
        weighted = slopes / variance_of(off, mean)
        precision = weighted @ slopes.T + prior
        gradient = weighted @ (counts - mean) - prior @ point
        step = np.linalg.solve(precision, gradient)
        if step @ gradient < 1e-3:
            break
        step /= max(1, abs(step).max() / 2)
        while not (trial := score(point + step))[0] >= best and abs(step).max() > 1e-9:
            step /= 2
        point, (best, mean, slopes) = point + step, trial
    occam = 0.5 * (np.linalg.slogdet(prior)[1] - np.linalg.slogdet(precision)[1])
    return Mode(point, precision, best + occam)


def as_component(
    name: str,
    counts: Callable[[Any, csr_array], Any],
    covered: np.ndarray,
    mode: Mode,
    prior: np.ndarray,
    held: bool,
    model: pm.Model | None,
) -> Component:
    """A fitted shape as a background model.

    `counts` takes the parameters and a `collected` matrix, which may read only `covered` channels.
    """
    parameters = mode.point
    if not held:
        # Any rotation of unit normals is the same prior. This one leaves them uncorrelated in the
        # posterior too, which samplers like.
        root = np.linalg.cholesky(np.linalg.inv(prior))
        axes = root @ np.linalg.eigh(root.T @ mode.precision @ root)[1][:, ::-1]
        with pm.modelcontext(model):
            parameters = pm.Normal(name, shape=len(axes)) @ axes.T

    def in_bins(off: Spectrum) -> Any:
        weights = collected(off)
        if weights.shape[1] != len(covered) or not covered[weights.indices].all():
            raise ValueError(
                f"The background {name} was made for other channels than those of {off.name}. "
                "Make it from a spectrum of the same instrument that has them all in use."
            )
        return counts(parameters, weights)

    term = DetectorTerm(name, in_bins)
    return free_norm(name, model) * term if held else term
