"""A table of models, by evidence and by information criteria."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import softmax

from ...inference import CompiledModel, best_fit, evidence
from ...inference.integration import Evidence, normalise
from ...inference.progress import Report, progress
from ...inference.provenance import posterior_points
from ..fingerprints import fingerprints
from .crossvalidation import cross_validate, log_mean_exp


def compare(
    fits: Mapping[str, tuple[pm.Model, xr.DataTree]],
    *,
    prior_odds: Mapping[str, float] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Compare models of the same data, with the most probable first.

    Parameters
    ----------
    fits : {name: (model, result)}
    prior_odds : {name: weight}, optional
        The models' prior weights; 1 for each that is not named.

    Returns
    -------
    pandas.DataFrame
        ``log_z`` and its error; ``log_bayes_factor`` against the highest evidence;
        ``probability``; ``elpd_loo``, its difference from the highest and the error of that
        difference; ``waic``, ``dic``, ``aic`` and ``bic``, for which lower is better;
        ``log_z_laplace``; and the number of ``parameters``.
    """
    odds = dict.fromkeys(fits, 1.0) | dict(prior_odds or {})
    if not fits or len(odds) > len(fits) or not all(0 < x < np.inf for x in odds.values()):
        raise ValueError(
            f"Give one model or more, and positive prior_odds for any of them; got the models "
            f"{list(fits)} and the odds {prior_odds}."
        )
    if not all(isinstance(x, tuple | list) and isinstance(x[0], pm.Model) for x in fits.values()):
        raise TypeError("compare takes {name: (model, result)}.")
    prints = {name: fingerprints(model) for name, (model, _) in fits.items()}
    first, *others = fits
    for name in others:
        if sorted(prints[name].values()) != sorted(prints[first].values()):
            raise ValueError(
                f"{first!r} and {name!r} cannot be compared: they differ in their data, its "
                "selection or grouping, or the treatment of the background."
            )

    rng, rows, elpd = np.random.default_rng(random_seed), {}, {}
    with progress(progressbar) as report:
        for name, (model, idata) in fits.items():
            rows[name], elpd[name] = _criteria(model, idata, prints[name], rng, report)
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.insert(2, "log_bayes_factor", table.log_z - table.log_z.max())
    table.insert(3, "probability", softmax(table.log_z + np.log(list(odds.values()))))
    gaps = pd.DataFrame(elpd).sub(elpd[table.elpd_loo.idxmax()], axis=0)
    table.insert(5, "elpd_diff", gaps.sum())
    table.insert(6, "elpd_diff_error", np.sqrt(len(gaps) * gaps.var(ddof=0)))
    return table.sort_values("probability", ascending=False)


def _criteria(
    model: pm.Model,
    idata: xr.DataTree,
    prints: dict[str, tuple],
    rng: np.random.Generator,
    report: Report,
) -> tuple[dict[str, float], np.ndarray]:
    """A model's row, and its elpd for each bin in an order that all the models share."""
    compiled = CompiledModel(model)
    quiet: dict[str, Any] = {"random_seed": rng, "progressbar": False}
    log_z, error = evidence(idata, model=model, **quiet)
    loo, values = cross_validate(compiled, idata, rng, report)
    fitted = log_mean_exp(values)

    report("Optimising", 0.5)
    points, size = posterior_points(compiled, idata), compiled.size
    (at_draws,) = compiled.function([compiled.log_likelihood])(points)
    highest = max(float(best_fit(model=model, **quiet)["log_likelihood"]), at_draws.max())

    labels = loo.elpd_i["bin"].values
    place = {name: i for i, name in enumerate(sorted(prints, key=prints.__getitem__))}
    order = np.argsort([place[label.rpartition("[")[0]] for label in labels], kind="stable")
    return {
        "log_z": log_z,
        "log_z_error": error,
        "elpd_loo": loo.elpd,
        "waic": -2 * (fitted - values.var(axis=0, ddof=1)).sum(),
        # With Gelman's penalty, which does not depend on how the model is parametrised.
        "dic": -2 * at_draws.mean() + 2 * at_draws.var(ddof=1),
        "aic": -2 * highest + 2 * size,
        "bic": -2 * highest + size * np.log(len(labels)),
        "log_z_laplace": normalise(compiled, Evidence(_laplace(compiled, points), 0), rng).log_z,
        "parameters": size,
    }, loo.elpd_i.values[order]


def _laplace(compiled: CompiledModel, points: np.ndarray) -> float:
    """The integral of a Gaussian at the posterior's peak, in the unconstrained coordinates.

    It is NaN if the model has no gradient, or its peak has no curvature.
    """
    from scipy.optimize import minimize

    if not compiled.has_gradient:
        return np.nan
    start = points[np.argmax(np.add(*compiled.log_density(points)))]
    root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T)))

    def cost(whitened: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, gradient = compiled.tempered_gradient(
            start + whitened @ root.T, np.ones(len(whitened))
        )
        return -value, -gradient @ root

    peak = minimize(lambda z: [x[0] for x in cost(z[None])], np.zeros(compiled.size), jac=True)
    steps = 1e-4 * np.eye(compiled.size)
    hessian = (cost(peak.x + steps)[1] - cost(peak.x - steps)[1]) / 2e-4
    curvatures = np.linalg.eigvalsh(hessian + hessian.T) / 2
    if not curvatures.min() > 0:
        return np.nan
    return -peak.fun + np.log(np.diag(root) * np.sqrt(2 * np.pi / curvatures)).sum()
