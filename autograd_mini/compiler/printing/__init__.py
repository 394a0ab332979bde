"""Programs for people to read. Both kinds print a `listing`, whose names come from `naming`.

`source` writes NumPy, with `literals`. `explain` traces under `textbook`, and writes its `steps` as `equations`
in mathematical `notation`.
"""
