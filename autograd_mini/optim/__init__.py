"""Gradient descent on a function, and optimisers for models."""

from .descent import Descent, gradient_descent

__all__ = ["Descent", "gradient_descent"]
