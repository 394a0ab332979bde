"""Checks on gradients. Only `check_op` and `strategies` need Hypothesis."""

import importlib
from typing import Any

from .backprop import check_backprop, check_layer
from .differences import KinkError
from .gradients import gradcheck
from .properties import check_op
from .report import BackpropError

__all__ = ["BackpropError", "KinkError", "check_backprop", "check_layer", "check_op", "gradcheck"]


def __getattr__(name: str) -> Any:
    if name != "strategies":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.strategies")
