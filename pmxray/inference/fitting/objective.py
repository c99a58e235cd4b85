"""A model's fit statistic, for many parameter vectors and many data sets at once."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable, graph_replace
from pytensor.graph.traversal import toposort

from ...components.interpreter import evaluated
from ...likelihood.counts import Observed, observed_spectra
from ..compiled import is_folded
from ..program import batched, with_gradient
from .space import Space

type Datasets = dict[str, np.ndarray]  # by the names in `data_inputs`, along a leading axis

_STEP = 1e-4  # of finite differences, relative to the value
_BLOCK_ELEMENTS = 2**21


def data_inputs(model: Any) -> dict[str, Variable]:
    """What an observation brings: observed values, and off counts that are a parameter."""
    inputs = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    offs = {f"{name}_off" for name in observed_spectra(model)}
    return inputs | {x.name: x for x in model.data_vars if x.name in offs}


def own_data(model: Any) -> Datasets:
    """The data set that the model observes, as a batch of one."""
    return {name: evaluated(x)[None] for name, x in data_inputs(model).items()}


def stretched_spectra(model: Any, stretch: float) -> dict[str, tuple[Observed, Any, bool]]:
    """Each spectrum in an observation `stretch` times as long.

    With it come its variance, if it is Gaussian, and whether its background has a model. Otherwise
    the background follows the data, and not the parameters alone.
    """
    stored, spectra = {x.name: x for x in model.data_vars}, {}
    for name, observed in observed_spectra(model).items():
        given = [stored.get(f"{name}_{key}") for key in ("variance", "off_variance")]
        longer = {x: pt.as_tensor(x.get_value() * stretch) for x in given if x is not None}
        source, *rest = observed.parameters
        is_modelled = f"{name}_off" not in stored and observed.background_counts in rest[:1]
        parameters = [source, *rest[:is_modelled]]
        parameters = [x * stretch for x in parameters] if stretch != 1 else parameters
        parameters += [graph_replace(x, longer, strict=False) for x in rest[is_modelled:]]
        observed = observed._replace(parameters=tuple(parameters))
        spectra[name] = observed, longer.get(given[0]), is_modelled
    return spectra


class Data(NamedTuple):
    """All that depends on the data sets alone, and which data set each row of a batch has."""

    arrays: list[np.ndarray]
    rows: np.ndarray

    def take(self, index: Any) -> "Data":
        return Data(self.arrays, self.rows[index])

    def expand(self) -> list[np.ndarray]:
        n = len(self.rows)
        if n and (self.rows == self.rows[0]).all():
            return [np.broadcast_to(x[self.rows[0]], (n, *x.shape[1:])) for x in self.arrays]
        whole = all(len(x) == n for x in self.arrays) and (self.rows == np.arange(n)).all()
        return self.arrays if whole else [x[self.rows] for x in self.arrays]


class Curvature(NamedTuple):
    """An estimate of the Hessian at `x`, and how far in each coordinate the model is linear."""

    x: np.ndarray
    matrix: np.ndarray
    reach: np.ndarray


class Objective:
    """XSPEC's statistic of the spectra, plus −2 ln L of other data; with `prior`, −2 ln prior too.

    Without `prior`, priors and potentials that see no spectrum only say where a fit may go.
    """

    def __init__(
        self, space: Space, prior: bool = False, stretch: float = 1.0, cores: int | None = None
    ) -> None:
        self.space, self._cores, model = space, cores, space.model
        self._inputs = data_inputs(model)
        spectra = stretched_spectra(model, stretch)
        others = [rv for rv in model.observed_RVs if rv.name not in spectra]
        folded = [x for x in model.potentials if is_folded(x)]
        if not (prior or model.observed_RVs or folded):
            raise ValueError("The model observes no data: add a spectrum with px.Counts.")
        # A transformed variable cannot leave its support.
        limited = [rv for rv in model.free_RVs if prior or model.rvs_to_transforms[rv] is None]
        penalties = space.of_x([x.sum() for x in model.potentials if x not in folded])
        log_prior = pt.add(0.0, 0.0, *space.logp(limited), *penalties)
        rest = pt.add(0.0, 0.0, *space.logp(others), *space.of_x([x.sum() for x in folded]))

        moving, net, variance, deviance, saturated = [], [], [], [], []
        for (_, kind, counts, parameters), given, is_modelled in spectra.values():
            source, background = parameters[0], kind.background(counts, *parameters)
            moving.append(source + background if is_modelled else source)
            net.append(counts if is_modelled else counts - background)
            variance.append(source + background if given is None else given)
            deviance.append(kind.deviance(counts, *parameters).sum())
            saturated.append(kind.saturated(counts, *parameters).sum())
        bins = [pt.concatenate([x.ravel() for x in y or [pt.zeros(1)]]) for y in (moving, net)]
        bins.append(pt.concatenate([x.ravel() for x in variance or [pt.ones(1)]]))
        totals = [pt.add(0.0, 0.0, *x) for x in (deviance, saturated)]
        means, net_counts, variances, total, perfect = space.of_x(bins + totals)

        statistic = total - 2 * rest
        added = -2 * log_prior if prior else pt.switch(log_prior > -np.inf, 0.0, np.inf)
        outputs = [statistic + added, statistic, perfect - statistic / 2, net_counts, variances]
        self._prepared = _data_only(outputs, space.x, list(self._inputs.values()))
        self._prepare = self._prepared and batched(
            list(self._inputs.values()), self._prepared, cores=cores
        )
        self._means = batched([space.x], [means], cores=cores)
        self._reported, self._bins = self._function(outputs[1:3]), self._function(outputs[3:])
        self._value, self._gradient = self._function(outputs[:1]), self._derived(outputs[0])
        self._rest = None
        if prior or others or folded:
            self._rest = self._derived(-2 * rest + added)
        self.bins = self.means(space.draws[:1]).shape[1]

    def _function(self, outputs: list[Variable], **options: Any) -> Any:
        function = batched([self.space.x, *self._prepared], outputs, cores=self._cores, **options)
        return lambda x, data: function(x, *data.expand())

    def _derived(self, output: Variable) -> Any:
        """The output and its gradient: exact, unless a user's op has none."""
        try:
            return self._function([output], derive=with_gradient)
        except (NotImplementedError, NullTypeGradError):
            function = self._function([output])

        def differences(x: np.ndarray, data: Data) -> list[np.ndarray]:
            value, slope, _ = self._differences(lambda y, i: function(y, data.take(i))[0], x)
            return [value, slope]

        return differences

    def data(self, datasets: Mapping[str, np.ndarray] | None = None) -> Data:
        """Data sets made ready, one in each row; by default the model's own."""
        datasets = datasets or own_data(self.space.model)
        arrays = [datasets[name] for name in self._inputs]
        rows = np.arange(len(arrays[0]) if arrays else 1)
        return Data(self._prepare(*arrays) if self._prepare else [], rows)

    def value(self, x: np.ndarray, data: Data) -> np.ndarray:
        """What is minimised; infinite where the model is not allowed."""
        (value,) = self._value(x, data)
        return np.where(np.isfinite(value), value, np.inf)

    def gradient(self, x: np.ndarray, data: Data) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = self._gradient(x, data)
        allowed = np.isfinite(value) & np.isfinite(gradient).all(axis=1)
        return np.where(allowed, value, np.inf), np.array(gradient)

    def reported(self, x: np.ndarray, data: Data) -> dict[str, np.ndarray]:
        return dict(zip(("statistic", "log_likelihood"), self._reported(x, data), strict=True))

    def means(self, x: np.ndarray) -> np.ndarray:
        """The part of the expected counts that the parameters set, over all spectra."""
        return self._means(x)[0]

    def net_and_weights(self, x: np.ndarray, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """The counts that `means` should match, and the inverse of their variance."""
        net, variance = self._bins(x, data)
        return net, np.divide(1, variance, np.zeros(variance.shape), where=variance > 1e-100)

    def jacobian(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivatives of `means` along each coordinate."""
        return self._differences(lambda y, _: self.means(y), x)[1:]

    @np.errstate(all="ignore")
    def curvature(self, x: np.ndarray, data: Data) -> Curvature:
        """Twice the Fisher information of the spectra, plus the Hessian of all other terms."""
        n, size = x.shape
        if n > (most := max(1, _BLOCK_ELEMENTS // (2 * size * self.bins))):
            blocks = (slice(i, i + most) for i in range(0, n, most))
            parts = [self.curvature(x[i], data.take(i)) for i in blocks]
            return Curvature(*map(np.concatenate, zip(*parts, strict=True)))
        weights = self.net_and_weights(x, data)[1][:, None]
        slope, bend = self.jacobian(x)
        matrix = 2 * (slope * weights) @ slope.mT
        bending = 2 * np.einsum("npb,npb->np", bend * weights, bend)
        information = np.einsum("npp->np", matrix)
        reach = np.sqrt(
            np.divide(information, bending, np.full(x.shape, np.inf), where=bending > 0)
        )
        if self._rest is not None:
            matrix = matrix + positive(self.hessian(x, data, self._rest))
        return Curvature(x.copy(), np.nan_to_num(matrix), np.fmax(reach, 5 * abs(self._steps(x))))

    def hessian(self, x: np.ndarray, data: Data, gradient: Any = None) -> np.ndarray:
        """Differences of the gradient."""
        gradient = gradient or self._gradient
        rows = self._differences(lambda y, i: gradient(y, data.take(i))[1], x, 0.02)[1]
        return (rows + rows.mT) / 2

    def _steps(self, x: np.ndarray) -> np.ndarray:
        space = self.space
        steps = np.minimum(_STEP * np.maximum(abs(x), space.fine), (space.high - space.low) / 8)
        return np.where(x + 2 * steps > space.high, -steps, steps)

    def _differences(self, function: Any, x: np.ndarray, share: float = 1) -> tuple:
        """A function's value and two derivatives, from two steps along each coordinate."""
        (n, size), steps = x.shape, share * self._steps(x)
        pattern = np.concatenate([np.zeros((1, size)), np.eye(size), 2 * np.eye(size)])
        points = x[:, None] + pattern * steps[:, None]
        values = function(points.reshape(-1, size), np.repeat(np.arange(n), len(pattern)))
        values = values.reshape(n, len(pattern), *values.shape[1:])
        centre, near, far = values[:, :1], values[:, 1 : size + 1], values[:, size + 1 :]
        steps = steps.reshape(n, size, *[1] * (values.ndim - 2))
        with np.errstate(invalid="ignore", over="ignore"):
            first = near - centre
            second = far - near - first
            second *= abs(second) > 1e-13 * abs(centre)  # rounding is no curvature
            slope, bend = (first - 0.5 * second) / steps, second / steps**2
        if not np.isfinite(bend.sum()):
            slope, bend = (np.where(np.isfinite(bend), y, 0) for y in (slope, bend))
        return centre[:, 0], slope, bend


def unit_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matrices scaled to a diagonal of ±1 or 0, and the scale of each coordinate."""
    scale = np.sqrt(abs(np.einsum("...pp->...p", matrix)))
    scale = np.where(scale > 1e-140, scale, 1.0)
    return matrix / scale[..., None] / scale[..., None, :], scale


def positive(matrix: np.ndarray) -> np.ndarray:
    """Symmetric matrices with their negative curvatures reversed."""
    scaled, scale = unit_diagonal(matrix)
    values, vectors = np.linalg.eigh(scaled)
    vectors = vectors * scale[..., None]
    return (vectors * abs(values)[..., None, :]) @ vectors.mT


def _data_only(outputs: list[Variable], x: Variable, inputs: list[Variable]) -> list[Variable]:
    """The last tensors that depend on the data and not on `x`, such as a background's blocks."""
    varying, known, needed = {x}, set(inputs), []
    for node in toposort(outputs, blockers=inputs):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            needed += node.inputs
        elif not known.isdisjoint(node.inputs):
            known.update(node.outputs)
    return [y for y in dict.fromkeys(needed + outputs) if y in known]
