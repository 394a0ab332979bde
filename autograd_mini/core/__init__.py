"""Reverse mode itself. Read `op`, `graph`, `tensor` and `apply`, in that order; the rest keeps the promises."""

from . import apply as apply
from . import dispatch as dispatch
