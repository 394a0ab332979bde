"""Reverse mode itself, in the order in which to read it:

op       what an operation is: a forward function, and one derivative rule for each argument
graph    the record of the operations that ran, and the backward walk over it
tensor   `Tensor`, and `dispatch`, which runs one operation and records it
modes    what the current thread has asked for, such as not to record

The rules themselves are in `ops/basic.py`. With that one file, this folder is a working engine.
"""
