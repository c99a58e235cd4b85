"""Statements about one quantity."""

from typing import Any

import xarray as xr

from ...inference import evaluate
from ..decisions import check_probability


def upper_limit(quantity: Any, idata: xr.DataTree, probability: float = 0.9) -> xr.DataArray:
    """The value that a variable, given by name, or a tensor stays below with this probability.

    Under a log-uniform prior the limit depends on the prior's lower bound, so state that bound,
    or use a uniform prior from zero.
    """
    check_probability("probability", probability)
    return evaluate(quantity, idata).quantile(probability, ["chain", "draw"]).drop_vars("quantile")


def rope_probability(quantity: Any, idata: xr.DataTree, low: float, high: float) -> xr.DataArray:
    """The probability of a region of practical equivalence: that low ≤ quantity ≤ high."""
    if not low < high:
        raise ValueError(f"low must be below high; got {low} and {high}.")
    draws = evaluate(quantity, idata)
    return ((draws >= low) & (draws <= high)).mean(["chain", "draw"])
