"""Importing optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'This needs {module.partition(".")[0]}. In a clone of autograd_mini, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
