"""trace → program → simplify → NumPy source, maths or native code."""
