"""The work on one source of a survey."""

import hashlib
import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from ...data import read_pha
from ...likelihood.counts import observed_spectra
from ...likelihood.distributions import OnOffCounts
from ..compiled import CompiledModel, is_folded
from ..diagnostics import chain_problems
from ..evaluation import free_variables
from ..integration import Posterior, integrate
from ..moves import Particles
from ..provenance import TOLERANCE
from ..sampling import summarise

# A source's result. Keys are "group/variable", and arrays hold numbers or text only.
type Record = dict[str, np.ndarray]

_PROBES = 100


class Task(NamedTuple):
    name: Hashable
    spectra: Any
    row: dict[str, Any] | None
    earlier: Record | None


class Settings(NamedTuple):
    seed: int
    draws: int
    particles: int  # 0 for the default


def digest(name: Hashable) -> str:
    """What stands for a source's name, whatever its characters, in seeds and in file names."""
    return hashlib.sha256(str(name).encode()).hexdigest()[:20]


def fit_source(
    build: Callable[..., pm.Model], settings: Settings, any_seed: bool, task: Task
) -> Record | None:
    """The source's result, or None if its earlier one still holds."""
    model = build(_read(task.spectra), *([] if task.row is None else [task.row]))
    if not isinstance(model, pm.Model):
        raise TypeError(f"build must return a pm.Model; got {type(model).__name__}.")
    compiled = CompiledModel(model, cores=1)
    describe = _describer(compiled)
    if (
        (old := task.earlier)
        and np.array_equal(old["run/settings"][any_seed:], settings[any_seed:])
        and old["run/points"].shape[1] == compiled.size
        and _same_density(np.array(compiled.log_density(old["run/points"])), old["run/density"])
        and _same_values(describe(old["run/points"]), old)
    ):
        return None

    rng = np.random.default_rng([settings.seed, int(digest(task.name), 16)])
    particles = settings.particles or (500 if compiled.size <= 4 else None)
    posterior = integrate(compiled, settings.draws, rng, particles=particles)
    # A model that says the same at these points has the same posterior. That is a surer test than
    # the text of `build`, which may use globals, other functions and files.
    probes = Particles.at(compiled, compiled.draw_prior(_PROBES, rng))
    points, *density = Particles.join([posterior.draws, probes])
    run = {"points": points, "density": density, "settings": settings}
    record = describe(points) | {f"run/{key}": np.array(x) for key, x in run.items()}
    statistics = _statistics(compiled, posterior, rng)
    return record | {f"sample_stats/{key}": np.array(x) for key, x in statistics.items()}


def _read(spectra: Any) -> Any:
    if isinstance(spectra, str | os.PathLike):
        return read_pha(spectra)
    if isinstance(spectra, Mapping):
        return {key: _read(x) for key, x in spectra.items()}
    if isinstance(spectra, list | tuple):
        return [_read(x) for x in spectra]
    return spectra() if callable(spectra) else spectra


def _describer(compiled: CompiledModel) -> Callable[[np.ndarray], Record]:
    """The variables, log priors and bounds at a source's points, less the prior's probes."""
    model, free = compiled.model, compiled.variables
    tensors = {f"posterior/{x.name}": x for x in [*free, *model.deterministics]}
    tensors |= {f"log_prior/{x.name}": term for x, term in _log_priors(model).items()}
    function = compiled.function(compiled.of_point(list(tensors.values())))

    def describe(points: np.ndarray) -> Record:
        # The ends of the unconstrained axes are the bounds of the priors.
        ends = np.full((2, compiled.size), np.inf) * [[-1], [1]]
        values = dict(zip(tensors, function(np.concatenate([points, ends])), strict=True))
        record = {key: np.array(x[: -_PROBES - 2]) for key, x in values.items()}
        record |= {f"bounds/{x.name}": np.sort(values[f"posterior/{x.name}"][-2:], 0) for x in free}
        return record

    return describe


def _log_priors(model: pm.Model) -> dict[Any, Any]:
    """Each variable's prior with its potentials. One that a potential ties to others has none."""
    terms = {x: pm.logp(x, x, warn_rvs=False) for x in model.free_RVs}
    tied = set()
    for potential in model.potentials:
        if not is_folded(potential):
            used = free_variables([potential], model)
            if len(used) == 1 and not used[0].ndim:
                terms[used[0]] += potential.sum()
            else:
                tied.update(used)
    return {x: term for x, term in terms.items() if x not in tied}


def _same_density(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether logarithms differ by too little to matter, as between machines and releases."""
    total = old.sum(axis=0)
    far_below = np.nan_to_num(total.max() - total - 20, posinf=0).clip(0)
    return np.allclose(new, old, 1e-10, TOLERANCE + 0.01 * far_below)


def _same_values(new: Record, old: Record) -> bool:
    draws = [{key for key in record if key.startswith("posterior/")} for record in (new, old)]
    return draws[0] == draws[1] and all(
        key in old
        and x.shape == old[key].shape
        and np.allclose(x, old[key], 1e-5, 1e-5 * key.startswith("log_prior"), equal_nan=True)
        for key, x in new.items()
    )


def _statistics(
    compiled: CompiledModel, posterior: Posterior, rng: np.random.Generator
) -> dict[str, Any]:
    summary = summarise(compiled, posterior, rng)
    problems = [summary["no_evidence"]] if "no_evidence" in summary else []
    if posterior.importance is None:
        from arviz_stats.base import array_stats

        points = posterior.draws.points
        chains = points[: len(points) // 2 * 2].reshape(2, -1, compiled.size)
        ess = array_stats.ess(chains, chain_axis=0, draw_axis=1).min()
        problems += chain_problems(compiled, chains)
    else:
        copies = np.unique(posterior.draws.points[:, 0], return_counts=True)[1]
        ess = min(summary["importance_ess"], copies.sum() ** 2 / (copies @ copies))
    numbers = ("log_evidence", "log_evidence_error", "pareto_k")
    statistics = {key: summary.get(key, np.nan) for key in numbers}
    statistics["background_bias"] = _background_bias(compiled.model)
    return statistics | {"ess": ess, "warnings": " ".join(problems)}


def _background_bias(model: pm.Model) -> float:
    """About how far, in σ, a background that is profiled from few off counts biases the flux.

    It is the background's share of the counts over the number of off counts, times a factor from
    simulated surveys. One source never notices; a sample of N does, √N times as much.
    """
    on = background = off = 0.0
    for x in observed_spectra(model).values():
        tag = x.variable.tag
        if isinstance(x.kind, OnOffCounts) and (
            isinstance(tag.background, str) or tag.background.expected(tag.spectrum) is None
        ):
            counts = tag.spectrum.background.counts
            on, off = on + tag.spectrum.counts.sum(), off + counts.sum()
            background += (tag.spectrum.background_scale * counts).sum()
    return 1.4 * min(1, background / max(on, 1)) / max(off, 1)
