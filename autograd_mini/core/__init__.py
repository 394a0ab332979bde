"""Reverse mode itself. Read `op`, `graph` and `tensor`, in that order; the rest keeps the promises."""

from . import dispatch as dispatch
from . import modes as modes
from . import tensor as tensor
