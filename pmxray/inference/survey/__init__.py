"""Many sources, fitted one by one."""

from .catalogs import catalog
from .fits import fit_many

__all__ = ["catalog", "fit_many"]
