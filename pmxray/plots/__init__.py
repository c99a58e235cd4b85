"""Drawing. Each plot returns a matplotlib figure, and none shows it."""

from .checks import plot_calibration, plot_ppc, plot_qq
from .corner import plot_corner
from .fit import plot_background, plot_fit
from .model import plot_model
from .population import plot_population
from .response import plot_response

__all__ = [
    "plot_background",
    "plot_calibration",
    "plot_corner",
    "plot_fit",
    "plot_model",
    "plot_population",
    "plot_ppc",
    "plot_qq",
    "plot_response",
]
