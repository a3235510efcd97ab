"""Exact performance-aware submodular selection (ER-PASS), without an n×n matrix."""

from selection.errors import SelectionError
from selection.greedy import Picks, pick, select

__all__ = ["Picks", "SelectionError", "pick", "select"]
