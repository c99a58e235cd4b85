"""NUTS, by nutpie, on the compiled model."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import ancestors

from ..data.base import warn
from .compiled import CompiledModel
from .progress import Report

_STATS = ("diverging", "energy", "step_size", "n_steps", "depth", "maxdepth_reached", "logp")
_LOW_RANK_UP_TO = 300
_PILOT_FROM = 40
# The depth of the trees in each pilot run. Deep ones waste most of an untuned warm-up.
_PILOT_DEPTHS = (3, 4, 5)

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]


class _Whitening(NamedTuple):
    """A linear map of the sampler's coordinates, for each source's block of parameters."""

    blocks: np.ndarray  # (source, parameter): places in a point
    factors: np.ndarray  # (source, parameter, parameter)

    def apply(self, x: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
        x, factors = np.array(x), self.factors if factors is None else factors
        if len(self.blocks):
            x[..., self.blocks] = np.einsum("sij,...sj->...si", factors, x[..., self.blocks])
        return x

    def fitted(self, points: np.ndarray, gradients: np.ndarray) -> "_Whitening":
        """The geometric mean of the draws' covariance and the inverse of the gradients'.

        It is exact for a Gaussian, even from chains that have not converged.
        """

        def covariance(x: np.ndarray) -> np.ndarray:
            centred = (x - x.mean(axis=0))[:, self.blocks]
            matrix = np.einsum("nsi,nsj->sij", centred, centred)
            return matrix + np.eye(self.blocks.shape[1]) * (1e-6 * matrix + 1e-30)

        def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
            values, vectors = np.linalg.eigh(matrix)
            values = np.maximum(values, 1e-14 * values[:, -1:])
            return vectors * values[:, None] ** exponent @ vectors.mT

        root, inverse = (power(covariance(gradients), x) for x in (0.5, -0.5))
        return self._replace(factors=inverse @ power(root @ covariance(points) @ root, 0.25))


def _source_blocks(compiled: CompiledModel) -> np.ndarray:
    """The parameters that belong together, as they share a leading axis; no rows if none do."""
    groups = defaultdict(list)
    for shape, where in zip(compiled.shapes, compiled.slices, strict=True):
        if shape:
            groups[shape[0]].append(np.arange(where.start, where.stop).reshape(shape[0], -1))
    blocks = [x for x in map(np.hstack, groups.values()) if 2 <= x.shape[1] <= 20]
    if compiled.size <= _PILOT_FROM or not blocks:
        return np.zeros((0, 0), int)
    return max(blocks, key=np.size)


def run_nuts(
    compiled: CompiledModel,
    starts: np.ndarray,
    rng: np.random.Generator,
    report: Report,
    **settings: Any,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Points, as (chain, draw, size), and the sampler's statistics. Chains begin among `starts`.

    In a joint fit, short pilot runs first learn how each source's parameters are correlated. They
    stand in for two thirds of the warm-up.
    """
    report("Compiling", 0)
    density, blocks = _density(compiled), _source_blocks(compiled)
    density(starts[0].copy())
    whitening = _Whitening(blocks, np.tile(np.eye(blocks.shape[1]), (len(blocks), 1, 1)))
    adaptation = "low_rank" if compiled.size <= _LOW_RANK_UP_TO else "diag"
    settings = {"adaptation": adaptation, "target_accept": 0.9, "cores": compiled.cores, **settings}
    if len(blocks):
        draws = max(20, 120 // settings["chains"])
        for depth in _PILOT_DEPTHS:
            pilot = settings | dict(tune=40, draws=draws, maxdepth=depth, target_accept=0.8)
            pilot["adaptation"] = "diag"
            trace = _nutpie(density, whitening, starts, rng, partial(report, "Tuning"), pilot)
            points = trace["posterior"]["point"].values
            if points.shape[1] < draws or np.isnan(points).any():
                raise KeyboardInterrupt
            starts, points = points[:, -1], np.concatenate(points)
            whitening = whitening.fitted(points, np.array([density(x)[1] for x in points]))
        settings["tune"] = -(-settings["tune"] // 3)
    trace = _nutpie(density, whitening, starts, rng, partial(report, "NUTS"), settings)
    points = trace["posterior"]["point"].values
    # Ctrl-C leaves chains of different lengths, padded with NaN.
    lengths = np.isfinite(points).all(axis=2).sum(axis=1)
    if not lengths.any():
        raise KeyboardInterrupt
    kept = lengths >= lengths.max() / 2
    cut = kept, slice(lengths[kept].min())
    if points[cut].shape[:2] != (settings["chains"], settings["draws"]):
        warn("Sampling was interrupted: these are the draws so far.")
    stats = {name: trace["sample_stats"][name].values[cut] for name in _STATS}
    stats["lp"], stats["tree_depth"] = stats.pop("logp"), stats.pop("depth")
    return points[cut], stats


def _nutpie(
    density: Density,
    whitening: _Whitening,
    starts: np.ndarray,
    rng: np.random.Generator,
    report: Callable[[float], None],
    settings: dict[str, Any],
) -> Any:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def whitened(free: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(whitening.apply(free))
        return value, whitening.apply(gradient, whitening.factors.mT)

    def show(chains: list) -> None:
        report(sum(x.finished_draws for x in chains) / sum(x.total_draws for x in chains))

    starts, size = whitening.apply(starts, np.linalg.inv(whitening.factors)), starts.shape[1]
    model = from_pyfunc(
        size,
        lambda: whitened if len(whitening.blocks) else density,
        lambda *_: lambda free: {"point": whitening.apply(free)},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).choice(starts),
    )
    seed = int(rng.integers(2**30))
    return nutpie.sample(
        model, seed=seed, save_warmup=False, progress_bar=False, progress_callback=show, **settings
    )


def _density(compiled: CompiledModel) -> Density:
    function = compiled.compiled_gradient

    def density(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(point)
        return float(value), np.ascontiguousarray(gradient)

    return density


def climb(compiled: CompiledModel, n: int, rng: np.random.Generator) -> np.ndarray:
    """Starting points for a model too large to temper, from the middle of the prior uphill.

    Hyperparameters stay where they begin: a population's spread would run to zero.
    """
    from scipy.optimize import minimize

    draws = compiled.draw_prior(64, rng)
    middle = np.nanmedian(draws, axis=0)
    parents = set(ancestors([x for rv in compiled.variables for x in rv.owner.inputs]))
    free = np.ones(compiled.size)
    for rv, where in zip(compiled.variables, compiled.slices, strict=True):
        free[where] = rv not in parents
    density = _density(compiled)

    def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = density(point)
        return (-value, -gradient * free) if np.isfinite(value) else (1e300, np.zeros_like(point))

    candidates = np.vstack([middle, draws])
    allowed = candidates[np.isfinite(compiled.log_density(candidates)[1])]
    if not len(allowed):
        raise ValueError("No draw from the prior has a likelihood above zero.")
    top = minimize(cost, allowed[0], jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
    return top + 0.1 * rng.uniform(-1, 1, (n, compiled.size))
