"""Populations of sources, and the selection that made them a sample."""

from .histogram import Histogram
from .variables import Population, Selection

__all__ = ["Histogram", "Population", "Selection"]
