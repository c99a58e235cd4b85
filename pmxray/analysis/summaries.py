"""Draws in a few numbers: intervals, regions, limits and quoted values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .decisions import check_probability

_EDGE = 0.25  # draws that are this dense at one end, relative to their peak, only give a limit


def band(values: np.ndarray, prob: float) -> np.ndarray:
    """The lower end, median and upper end of a central interval along the first axis."""
    check_probability("prob", prob)
    return np.quantile(values, [0.5 - prob / 2, 0.5, 0.5 + prob / 2], axis=0)


def regions(
    y: np.ndarray, x: np.ndarray, y_edges: np.ndarray, x_edges: np.ndarray, probs: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """A smoothed histogram, and rising levels that enclose these falling shares of the draws."""
    from scipy.ndimage import gaussian_filter

    counts = np.histogram2d(y, x, [y_edges, x_edges])[0]
    density = gaussian_filter(counts, 1.0)
    order = np.argsort(-density, axis=None)
    held = counts.flat[order].cumsum() / counts.sum()
    levels = np.append(density.flat[order[np.searchsorted(held, probs)]], 2 * density.max())
    return density, levels * (1 + 1e-9 * np.arange(len(levels)))


def quoted(
    x: np.ndarray, prob: float, limit_prob: float | None = None, is_log: bool = False
) -> str:
    """Draws as TeX: the median with errors of two digits, or a limit."""
    if not np.isfinite(x).all():
        return r"\mathrm{undefined}"
    if limit_prob and (side := _limited_side(x, is_log)):
        limit = np.quantile(x, limit_prob if side == "<" else 1 - limit_prob)
        (digits,), power = _rounded([limit], abs(limit) / 3)
        return f"{side} {digits}{power}"
    low, median, high = band(x.astype(float), prob)
    errors = [high - median, median - low]
    finest = min((y for y in errors if y > 0), default=abs(median) / 100)
    (value, up, down), power = _rounded([median, *errors], max(finest, max(errors) / 100))
    return f"{value}^{{+{up}}}_{{-{down}}}{power}" if any(errors) else value + power


def _limited_side(x: np.ndarray, is_log: bool) -> str:
    side = _open_side(np.log(x) if is_log else x)
    if side == "<" and not is_log and x.min() > 0 and _open_side(np.log(x)) != "<":
        # A wide log-normal also crowds towards zero. Only a pile-up at zero is skewed in logs.
        below, above = np.diff(np.log(np.quantile(x, [0.02, 0.5, 0.98])))
        return side if below > 1.5 * above else ""
    return side


def _open_side(x: np.ndarray) -> str:
    """ "<" if the draws stay dense down to their lowest value alone, ">" for the highest."""
    quantiles = np.quantile(x, np.linspace(0, 1, 101))
    narrowest = (quantiles[20:] - quantiles[:-20]).min() / 20
    below, above = np.diff(quantiles)[[0, -1]] * _EDGE < narrowest
    return "" if below == above else "<" if below else ">"


def _rounded(values: list[Any], error: float) -> tuple[list[str], str]:
    """The values to the second digit of `error`, and the power of ten that they share."""
    size = int(np.floor(np.log10(abs(values[0]) if abs(values[0]) > error / 10 else error or 1)))
    power = size if not -2 <= size <= 3 else 0
    decimals = 1 - int(np.floor(np.log10(error or 1))) + power
    digits = [f"{round(x / 10.0**power, decimals) + 0:.{max(decimals, 0)}f}" for x in values]
    return digits, rf" \times 10^{{{power}}}" if power else ""
