"""Reverse mode itself, in the order in which to read it:

op.py            what an operation is: a forward function, and one derivative rule for each argument
tensor.py        the forward pass: `Tensor`, and `dispatch`, which runs one operation and records it
graph.py         the backward pass: the record of what ran, and the walk over it
../ops/basic.py  the rules. Import it, and this folder is a working engine.
modes.py         what the current thread has asked for, such as not to record. It can wait.
"""
