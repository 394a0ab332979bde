"""Programs for people to read: `source` writes NumPy with `literals`, and `explain` maths with `notation`.

Both print a `listing`, whose names come from `naming`.
"""
