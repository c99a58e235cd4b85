"""Whether the sums behind a sampled population were accurate enough."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from ..components.interpreter import evaluated
from ..likelihood.population.variables import FEWEST_DRAWS, Terms, populations
from .evaluation import free_variables, stacked_draws
from .populations import describe, over_draws, source_weights

_NOISE_DRAWS = 12
_MOST_SHIFT = 0.4  # σ


def describe_populations(idata: xr.DataTree, model: pm.Model) -> list[str]:
    """Add a group ``population/{name}`` for each `Population`; return what is wrong with them."""
    problems = []
    for name, terms in populations(model).items():
        group = describe(idata, model, name)
        idata[f"population/{name}"] = group
        problems += [f"{name}: {x}" for x in _draw_problems(group, terms, idata, model)]
        problems += [f"{name}: {x}" for x in _background_problems(terms.fits)]
    for rv in model.observed_RVs:
        if hasattr(rv.tag, "share"):
            problems += [f"{rv.name}: {x}" for x in _share_problems(rv, idata, model)]
    return problems


def _draw_problems(
    group: xr.Dataset, terms: Terms, idata: xr.DataTree, model: pm.Model
) -> Iterator[str]:
    labels, copies = terms.sample.labels, terms.sample.draws.copies
    # An error in the log-likelihood does no harm if it is the same throughout the posterior. The
    # part that varies follows from how the weights differ between two of its draws.
    noise, is_inside = [], np.zeros(len(labels), bool)
    for first, second in pairwise(source_weights(terms, idata, model, _NOISE_DRAWS)):
        noise.append((copies * (first - second) ** 2).sum())
        is_inside |= first.any(axis=1)
    hyperparameters = stacked_draws(
        idata, [x.name for x in free_variables([terms.likelihood.log], model)]
    )
    directions = max(2, sum(x.size // len(x) for x in hyperparameters.values()))
    bias = float(group["log_likelihood_variance"].std()) / 2
    shift = np.hypot(bias, np.sqrt(np.mean(noise or 0) / directions))
    if noise and not is_inside.all():
        yield (
            f"the population excludes every draw of {np.sum(~is_inside)} sources, such as "
            f"{labels[is_inside.argmin()]}, so they do not count. Widen it."
        )
    elif group["typical_draws"].quantile(0.05) < 1.5 * FEWEST_DRAWS:
        yield (
            "the sources have too few draws to resolve so narrow a population, so the lower end "
            "of its width comes from the guard against false peaks. Fit them with more draws."
        )
    elif shift > _MOST_SHIFT or (group["effective_draws"] < 3).mean() > 0.02:
        yield (
            f"too few draws fall within the population, which may shift it by {shift:.1f} σ: "
            f"source {labels[group['effective_draws'].values.argmin()]} has "
            f"{group['effective_draws'].min():.1f} effective ones. Fit the sources with more "
            "draws, or under an interim prior that is closer to the population."
        )


def _background_problems(fits: Any) -> Iterator[str]:
    if isinstance(fits, xr.DataTree) and "background_bias" in (fits.get("sample_stats") or ()):
        each = fits["sample_stats/background_bias"]
        if (shift := float(each.mean()) * each.size**0.5) > 1:
            yield (
                f"the sources' backgrounds rest on few off counts, which may bias it by "
                f"{shift:.1f} σ. Fit them with a SharedBackground."
            )


def _share_problems(rv: Any, idata: xr.DataTree, model: pm.Model) -> Iterator[str]:
    share, n = rv.tag.share, evaluated(model.rvs_to_values[rv]).size

    def values(tensor: Any) -> np.ndarray:
        return np.array([x for (x,) in over_draws([tensor], idata, model, 50)])

    remedy = "Use fewer variables, or independent ones, or give narrower bounds=."
    if share.typical is not None:
        found = np.quantile(1 / values(share.typical), 0.05)
        # Farr (2019, RNAAS 3, 66) asks for four effective injections for each source.
        if found < (wanted := max(4 * n * share.is_injected, 2 * FEWEST_DRAWS**2)):
            remedy = "Inject more sources." if share.is_injected else remedy
            yield (
                f"its normalisation rests on {found:.0f} effective points, and needs {wanted}. "
                + remedy
            )
            return
    if share.rough is not None:
        shift = n * values((share.log - share.rough).mean()).std()
        if not shift < _MOST_SHIFT:
            yield f"the grid of its normalisation may shift it by {shift:.1f} σ. {remedy}"
