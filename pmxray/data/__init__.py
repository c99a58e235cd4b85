"""OGIP files, spectra, responses, grouping, stacking and the demo instruments."""

from .demo import demo_response
from .pha import read_pha
from .response import Response
from .rmf import read_response
from .spectrum import Spectrum
from .stacking import stack

__all__ = ["Response", "Spectrum", "demo_response", "read_pha", "read_response", "stack"]
