"""Loops and branches as ops that hold their bodies, so that a program's size does not depend on their length.

bodies      a function becomes a program, whose last inputs are the Tensors that it closed over
loop        what the ops have in common, and how Python runs them
scans       `Scan`. Its derivative is another scan, made by the ordinary backward walk over its body.
whiles      `While`, and `Rewind`, which is its derivative
tangents    what takes the place of a `Rewind` where only a few numbers are wanted
branches    `Cond`
staging     from the user's functions to those ops
tidying     what `simplify` does with them
"""
