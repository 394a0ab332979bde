"""Functions of functions: derivatives, batching and checkpoints, over nested containers."""
