"""Populations of sources, and the selection that made them a sample."""

from .histogram import Histogram
from .sharing import SharedBackground
from .variables import Population, Selection

__all__ = ["Histogram", "Population", "Selection", "SharedBackground"]
