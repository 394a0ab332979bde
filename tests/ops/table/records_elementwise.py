import numpy as np

from table.harness import call, record


def unary(functions, low=-2.0, high=2.0, complex=True):
    record(functions, lambda d: call(d.array(None, low, high, complex=complex)))


def binary(functions, low=-2.0, high=2.0, complex=False):
    @record(functions)
    def _(d):
        a, b = d.arrays(2, low, high, complex=complex)
        return call(*d.one((a, b), (a, b), (a, 1.5), (2, b)))


unary([np.negative, np.positive, np.square, np.exp, np.tanh, np.sin, np.cos, np.conjugate, np.absolute])
unary([np.sign, np.real, np.imag, np.isnan, np.isinf, np.isfinite, np.rint, np.logical_not])
unary([np.sqrt, np.log, np.log1p], 0.2, 3)
unary([np.floor, np.ceil, np.trunc, np.signbit], complex=False)
binary([np.add, np.subtract, np.multiply, np.equal, np.not_equal], complex=True)
binary([np.divide, np.power], 0.3, 2, complex=True)
binary([np.maximum, np.minimum, np.less, np.less_equal, np.greater, np.greater_equal, np.floor_divide])
record(np.power, lambda d: call(d.array(), d.one(0, 1, 2, 3, 2.0, 4)), label="whole")
record(np.multiply, lambda d: call(*d.arrays(2), dtype=d.one(complex, float)), label="dtype")
record(
    [np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor],
    lambda d: call(*(x > 0 if x.ndim else np.asarray(x > 0) for x in d.arrays(2))),
)
record(np.invert, lambda d: call(d.mask(d.shape())))
record(np.copy, lambda d: call(d.array(), **d.some(order=d.one("C", "F"))))
record(np.astype, lambda d: call(d.array(), d.one(complex, float, np.float32, int), **d.some(copy=False)))


@record(np.where)
def _(d):
    condition, a, b = d.arrays(3)
    return call(d.one(np.asarray(condition > 0), condition), *d.one((a, b), (a, 0), (1.5, b)))


unary([np.exp2, np.expm1, np.sinh, np.cosh, np.arctan, np.arcsinh, np.sinc])
unary([np.tan, np.arcsin, np.arccos, np.arctanh], -0.9, 0.9)
unary([np.reciprocal, np.log2, np.log10], 0.2, 3)
unary(np.arccosh, 1.1, 4)
unary([np.cbrt, np.fabs, np.deg2rad, np.radians, np.rad2deg, np.degrees, np.modf], complex=False)
binary([np.hypot, np.arctan2, np.logaddexp, np.logaddexp2, np.copysign, np.fmax, np.fmin])
binary([np.remainder, np.fmod, np.divmod])
binary(np.float_power, 0.3, 2, complex=True)
record(np.ldexp, lambda d: call(x := d.array(), d.integers(d.broadcastable(x.shape), -3, 4)))
record(np.heaviside, lambda d: call(d.integers(shape := d.shape(), -1, 2), d.array(shape)))
record(np.angle, lambda d: call(d.array(complex=True), **d.some(deg=True)))
record(np.sinc, lambda d: call(d.array(None, -1e-3, 1e-3)), label="near-zero")
record(
    [np.left_shift, np.right_shift, np.gcd, np.lcm],
    lambda d: call(d.integers(shape := d.shape(), 1, 30), d.integers(shape, 1, 9)),
)


@record(np.clip)
def _(d):
    x, low, high = d.arrays(3)
    low, high = d.one(low, -0.5, None), d.one(high, 0.7, None)
    return call(x, low, high) if d.bool() else call(x, min=low, max=high, **d.some(dtype=float))


@record(np.nan_to_num, run=lambda f, x, **kwargs: f(x.copy(), **kwargs))
def _(d):
    x = d.array(complex=True)
    x[d.mask(x.shape)] = d.one(np.nan, np.inf, -np.inf)
    return call(x, posinf=3.0, neginf=-4.0, **d.some(nan=0.5, copy=False))
