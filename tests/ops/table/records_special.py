from scipy import special as sp

from table.harness import call, fixed, record


def between(low, high, complex=False):
    return lambda d: call(d.array(None, low, high, complex=complex, max_dims=2))


record([sp.erf, sp.erfc, sp.ndtr, sp.log_ndtr], between(-3, 3, complex=True))
record(sp.erfcx, between(-1, 20, complex=True))
record([sp.expit, sp.log_expit, sp.j0, sp.j1, sp.i0, sp.i1, sp.i0e, sp.i1e], between(-4, 4))
record([sp.gamma, sp.gammaln, sp.psi], lambda d: between(*d.one((0.3, 4), (-1.8, -1.2)))(d))
record([sp.rgamma, sp.gammasgn], between(-3, 3))
record([sp.loggamma, sp.y0, sp.y1, sp.k0, sp.k1, sp.entr], between(0.3, 4))
record([sp.erfinv, sp.erfcinv, sp.ndtri, sp.logit], between(0.1, 0.9))
record([sp.log1p, sp.expm1], between(-0.5, 3, complex=True), label="scipy")
record(sp.boxcox, lambda d: call(d.array(None, 0.3, 4), d.array((), *d.one((-2, 2), (-0.01, 0.01)))))
record([sp.beta, sp.betaln, sp.rel_entr], lambda d: call(*d.arrays(2, 0.3, 4)))
record([sp.xlogy, sp.xlog1py], lambda d: call(*d.arrays(2, 0.3, 4, complex=True)))


def parameter(d, *options):
    """A number or a nested list that is never differentiated."""
    return d.one(*options, fixed([[[options[0]]], [[options[1]]]]))


def positive(d, complex=False):
    return d.array(None, 0.5, 4, complex=complex, max_dims=2)


record([sp.gammainc, sp.gammaincc], lambda d: call(parameter(d, 0.5, 3.2, 1), positive(d)))
record(
    [sp.betainc, sp.betaincc],
    lambda d: call(parameter(d, 0.5, 3.2, 1), d.one(2.5, 1), d.array(None, 0.1, 0.9, max_dims=2)),
)
record(sp.stdtr, lambda d: call(parameter(d, 0.5, 3.2, 1), d.array(max_dims=2)), label="by t")
record([sp.jv, sp.yv, sp.iv, sp.ive, sp.kv], lambda d: call(parameter(d, 0.0, 1.5, 2, -1), positive(d, True)))
record(sp.yn, lambda d: call(parameter(d, 0, 2, -1), positive(d)))
