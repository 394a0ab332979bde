"""Naming a mistake: make the usual ones in the true backward pass, and see which reproduces the user's numbers."""

from .common import FACTOR
from .places import lines
from .search import Findings, can_search, find_mistakes

__all__ = ["FACTOR", "Findings", "can_search", "find_mistakes", "lines"]
