"""The compiled model, and the samplers and optimisers that work on it."""

from . import fitting, survey
from .compiled import CompiledModel
from .diagnostics import ConvergenceWarning
from .evaluation import evaluate
from .evidence import evidence
from .fitting import *  # noqa: F403
from .populations import shrink
from .sampling import sample
from .survey import *  # noqa: F403

__all__ = ["CompiledModel", "ConvergenceWarning", "evaluate", "evidence", "sample", "shrink"]
__all__ += fitting.__all__
__all__ += survey.__all__
