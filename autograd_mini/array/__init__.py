"""What makes a Tensor pass for an ndarray: its inputs, methods, views and writes, and what it refuses."""
