"""Posterior draws as tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import xarray as xr

from ..inference.evaluation import element_names, stacked_draws
from ..inference.fitting.objective import Objective
from ..inference.fitting.space import Space
from ..inference.provenance import check_same_model
from ..inference.result import log_uniform
from .decisions import ONE_SIGMA, check_probability
from .summaries import quoted

if TYPE_CHECKING:
    from astropy.table import Table

_ESCAPES = str.maketrans(
    {x: "\\" + x for x in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$", "|": "$|$"}
    | {"[": "{[}", "*": "{*}"}  # after a row's end, these would be read as its options
)


def columns(
    idata: xr.DataTree, var_names: Sequence[str] | None, model: pm.Model | None = None
) -> dict[str, tuple[np.ndarray, bool]]:
    """The draws of each scalar, such as ``norm[pn]``, and whether its natural scale is logarithmic.

    It is for a log-uniform prior, and for positive draws that spread over three decades.
    """
    posterior, found = idata["posterior"], {}
    model = model or pm.Model.get_context(error_if_none=False)
    names = [var_names] if isinstance(var_names, str) else var_names
    names = names or [str(x) for x in posterior.data_vars]
    for name, draws in stacked_draws(idata, names).items():
        variable = posterior[name].transpose("chain", "draw", ...)
        is_log = variable.attrs.get("scale") == "log" or bool(model and name in log_uniform(model))
        elements = element_names(name, [variable[dim].values for dim in variable.dims[2:]])
        for element, x in zip(elements, draws.reshape(len(draws), -1).T, strict=True):
            is_wide = x.min() > 0 and np.divide(*np.quantile(x, [0.95, 0.05])) > 1e3
            found[element] = x, is_log or is_wide
    return found


def draws_table(
    idata: xr.DataTree, var_names: Sequence[str] | None = None, *, model: pm.Model | None = None
) -> "Table":
    """The posterior as an astropy table, with a row for each draw and a column for each scalar.

    With the model, there is also each draw's fit ``statistic``.
    """
    from astropy.table import Table

    posterior = idata["posterior"]
    chain, draw = np.meshgrid(posterior["chain"], posterior["draw"], indexing="ij")
    table = {"chain": chain.ravel(), "draw": draw.ravel()}
    table |= {name: x for name, (x, _) in columns(idata, var_names).items()}
    if (model := model or pm.Model.get_context(error_if_none=False)) and "statistic" not in table:
        objective = Objective(space := Space(model))
        check_same_model(space.compiled, idata)
        x = space.vectors(stacked_draws(idata, [rv.name for rv in model.free_RVs]))
        data = objective.data().take(np.zeros(len(x), int))
        table["statistic"] = objective.reported(x, data)["statistic"]
    return Table(table)


def latex_table(
    results: xr.DataTree | Mapping[str, xr.DataTree],
    var_names: Sequence[str] | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    prob: float = ONE_SIGMA,
    limit_prob: float | None = 0.9,
    model: pm.Model | None = None,
) -> str:
    """A LaTeX tabular of medians with asymmetric errors, with a column for each result.

    Parameters
    ----------
    labels : dict, optional
        LaTeX to show in place of a variable's name.
    prob : float
        The probability within the central interval.
    limit_prob : float or None
        That of the limit which is given where the draws pile up against one bound of the prior.
        None always gives the interval.
    """
    check_probability("prob", prob)
    if limit_prob is not None:
        check_probability("limit_prob", limit_prob)
    named = {"Value": results} if isinstance(results, xr.DataTree) else dict(results)
    wanted = [var_names] if isinstance(var_names, str) else var_names
    if missing := [x for x in wanted or () if all(x not in y["posterior"] for y in named.values())]:
        raise ValueError(f"No posterior has {', '.join(missing)}.")
    cells: dict[str, dict[str, str]] = {}
    for title, idata in named.items():
        present = [
            str(x) for x in wanted or idata["posterior"].data_vars if x in idata["posterior"]
        ]
        for name, (x, is_log) in columns(idata, present, model).items() if present else ():
            cells.setdefault(name, {})[title] = f"${quoted(x, prob, limit_prob, is_log)}$"
    rows = [["Parameter", *(str(title).translate(_ESCAPES) for title in named)]]
    for name, values in cells.items():
        label = (labels or {}).get(name, name.translate(_ESCAPES))
        rows.append([label, *(values.get(title, "--") for title in named)])
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    note = f"% Medians with {prob:.0%} intervals" + (
        f"; limits at {limit_prob:.0%}" if limit_prob else ""
    )
    lines = [note, rf"\begin{{tabular}}{{l{'c' * len(named)}}}", r"\hline", head, r"\hline", *body]
    return "\n".join([*lines, r"\hline", r"\end{tabular}"])
