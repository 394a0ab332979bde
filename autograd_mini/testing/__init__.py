"""Checks on gradients. Only `check_op` and `strategies` need Hypothesis."""

from .differences import KinkError
from .gradients import gradcheck

__all__ = ["KinkError", "gradcheck"]
