"""The observed variables of a population."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from ...components.interpreter import evaluated
from ..priors import is_flat
from .cells import Cells
from .density import Density, Total
from .draws import Sample, listed, read_sample, support
from .selection import Share, detected_share

# Below this effective number of draws for the typical source, the guard sets in.
FEWEST_DRAWS = 4
_POINTS = 30_000  # what a regression on one variable is reduced to, at 100 or more a source


class Terms(NamedTuple):
    """A `Population` taken apart."""

    sample: Sample
    fits: Any
    density: Density
    cells: Cells
    likelihood: Total


def Population(
    name: str,
    dist: Any,
    fits: Any,
    var: str | Sequence[str] | None = None,
    *,
    log_prior: Any = None,
    bounds: Any = None,
    selection: Any = None,
    model: pm.Model | None = None,
) -> TensorVariable:
    """Observe a sample of sources, through the draws of their separate fits.

    With draws θᵢⱼ made under an interim prior π₀, source i has the likelihood
    meanⱼ[G(θᵢⱼ) / π₀(θᵢⱼ)] / αᵢ, where αᵢ = ∫ P(detected | θ) G(θ) dθ within the bounds of π₀
    (Loredo 2004; Mandel, Farr & Gair 2019). Where G is so narrow that the typical source has under
    four effective draws, the mean is noise with false peaks, and the likelihood is made to fall.

    Parameters
    ----------
    dist
        G: a distribution such as ``pm.Normal.dist(mu, sigma)``, whose parameters may have one
        value for each source. For several variables: a multivariate one, a list of independent
        ones, or a function of the variables that returns their joint log density.
    fits
        The result of `fit_many`; or draws with axes (source, draw), whose rows may differ in
        length; or a dict of those.
    var : str or list of str
    log_prior : optional
        ln π₀, for plain arrays and derived variables: a PyMC or SciPy distribution, a function
        of the draws, its values at them, or 0 if it is flat. For several variables, a list.
    bounds : (low, high) or a list of them, optional
        Those of π₀, if neither `fits` nor a distribution gives them.
    selection : callable or table, optional
        P(detected | θ), as a NumPy function of one column vector for each variable; it may return
        a column for each source. Or simulated sources: a table with the variables, ``log_prior``
        (the log density that they were drawn from) and ``detected``.

    Returns
    -------
    TensorVariable
        It lies along ``source``. Its observed values are the medians of the first variable.
    """
    model = pm.modelcontext(model)
    if any(x is y for x in listed(dist) for y in model.named_vars.values()):
        raise TypeError(f"dist must have no name: write pm.Normal.dist(...), not {dist}.")
    sample = read_sample(fits, var, log_prior, bounds)
    draws, (d, n, m) = sample.draws, sample.draws.values.shape
    density = Density(dist, sample.medians[:, 0], n, model)
    cells = _cells(draws.values, sample.bounds, density, {1: 384, 2: 80, 3: 52})
    # A shared G is needed only once in each cell, however many sources and draws there are.
    is_stepped = density.columns == 1 and (d <= 2 or (d == 3 and n * m > len(cells.volumes)))
    if not is_stepped and d == 1 and 2 * (most := max(100, _POINTS // n)) <= m:
        draws = draws.grouped(most)
    likelihood = density.over(draws, cells if is_stepped else None)
    share = detected_share(density, selection, sample.names, sample.bounds, cells, is_stepped)

    labels = tuple(sample.labels.tolist())
    dim = "source" if model.coords.get("source", labels) == labels else f"{name}_source"
    model.add_coord(dim, labels)
    variable = _observe(
        name, likelihood.log - _guard(likelihood.typical), share, sample.medians[0], dim, model
    )
    variable.tag.population = Terms(sample, fits, density, cells, likelihood)
    return variable


def Selection(
    name: str,
    var: Any,
    selection: Any,
    *,
    dist: Any = None,
    bounds: Any = None,
    model: pm.Model | None = None,
) -> TensorVariable:
    """Observe that the sources of a joint fit were all detected.

    Each source's likelihood is divided by αᵢ = ∫ P(detected | θ) G(θ) dθ, so that G, the prior of
    `var`, describes the parent population.

    Parameters
    ----------
    var : TensorVariable or list of them
        The model's variables along the sources, on which detection depends.
    selection : callable or table
        As for `Population`. A table's columns have the names of the variables.
    dist : callable, optional
        The variables' joint log density; needed only if the prior of one depends on another.
    bounds : (low, high) or a list of them, optional
        Where the population lies, and so where the grid for α must be fine. By default, wherever
        the hyperpriors allow.
    """
    model, variables = pm.modelcontext(model), listed(var)
    density, cells = prior_density(variables, dist, model, bounds)
    unbounded = np.tile([-np.inf, np.inf], (len(variables), 1, 1))
    names = [x.name for x in variables]
    share = detected_share(density, selection, names, unbounded, cells, False)
    (dim,) = model.named_vars_to_dims[names[0]]
    return _observe(name, pt.zeros(density.n), share, np.ones(density.n), dim, model)


def prior_density(
    variables: list[TensorVariable], dist: Any, model: pm.Model, ranges: Any = None
) -> tuple[Density, Cells]:
    """The population of a joint fit, and cells over `ranges` or all that its hyperpriors allow."""
    dims = {model.named_vars_to_dims.get(getattr(x, "name", None)) for x in variables}
    if len(dims) > 1 or len(dims.pop() or ()) != 1:
        raise ValueError(f"{variables} must be named variables with the same single dims=.")
    n = int(evaluated(model.dim_lengths[model.named_vars_to_dims[variables[0].name][0]]))
    if ranges is not None:
        values = np.array(
            [
                (np.geomspace if high > 30 * low > 0 else np.linspace)(low, high, 300)[:, None]
                for low, high in np.reshape(ranges, (len(variables), 2))
            ]
        )
    elif any(map(is_flat, ancestors(variables))):
        raise ValueError(f"A hyperprior of {variables} is flat: give the population's bounds=.")
    else:
        values = np.array(pm.draw(variables, 300, random_seed=0, mode="FAST_COMPILE"))
        values = values.reshape(len(variables), 300, -1)
    # A hyperprior's far tails would stretch the cells.
    central = np.clip(values, *np.quantile(values, [0.002, 0.998], axis=(1, 2), keepdims=True))
    bounds = np.array([support(x)[:1] for x in variables])
    bounds = np.where(np.isnan(bounds), [-np.inf, np.inf], bounds)
    for box, variable, x in zip(bounds, variables, values, strict=True):
        if variable not in model.free_RVs:  # an expression has no CDF beyond what it can reach
            box[:] = x.min(), x.max()
    density = Density(dist or variables, np.median(values, axis=(1, 2)), n, model)
    return density, _cells(central, bounds, density, {1: 1536, 2: 96})


def _cells(values: np.ndarray, bounds: np.ndarray, density: Density, sizes: dict) -> Cells:
    """`sizes` has the cells on each axis, by the number of variables, for a G that all share."""
    d = len(values)
    if density.columns > 1:
        return Cells.over(values, bounds, min(128, int(3000 ** (1 / d))))
    return Cells.over(values, bounds, sizes.get(d, int(40_000 ** (1 / d))))


def _guard(variance: TensorVariable) -> TensorVariable:
    """Zero with enough effective points, and rising without a step as their number falls to one."""
    return 20 * pt.maximum(variance - 1 / FEWEST_DRAWS, 0) ** 2 / (1.001 - variance)


def _observe(
    name: str, terms: Any, share: Share, values: np.ndarray, dim: str, model: pm.Model
) -> Any:
    terms = terms - share.log
    if share.typical is not None:
        # Every source has the same error in α, so it needs more points: the square of the number.
        terms -= _guard(pt.sqrt(share.typical))
    terms = pt.where(abs(terms) < np.inf, terms, -np.inf)
    with model:
        variable = pm.CustomDist(name, terms, logp=_given, dist=_missing, observed=values, dims=dim)
    variable.tag.share = share
    return variable


def _given(value: Any, terms: TensorVariable) -> TensorVariable:
    return terms


def _missing(terms: TensorVariable, size: Any) -> TensorVariable:
    """There is nothing to predict, but predictive checks of the rest of a model must run."""
    return pm.Uniform.dist(size=size) * np.nan


def populations(model: pm.Model) -> dict[str, Terms]:
    """The `Population` variables of a model, by name."""
    return {x.name: x.tag.population for x in model.observed_RVs if hasattr(x.tag, "population")}
