from numpy import fft

from table.harness import call, record


def norm(d):
    return d.some(norm=d.one("ortho", "forward", "backward", None))


def along_one(d, complex):
    x = d.array(complex=complex, min_dims=1, min_side=2)
    return call(x, **d.some(n=d.int(1, 7), axis=d.axis(x)), **norm(d))


def along_several(d, complex):
    x = d.array(complex=complex, min_dims=2, min_side=2)
    axes = d.distinct_axes(x, d.int(1, x.ndim))
    lengths = [d.one(3, 4, -1, 1, 6) for _ in axes]
    return call(x, **d.one({}, {"axes": axes}, {"axes": axes, "s": lengths}), **norm(d))


record([fft.fft, fft.ifft, fft.irfft, fft.hfft], lambda d: along_one(d, True))
record([fft.rfft, fft.ihfft], lambda d: along_one(d, False))
record([fft.fft2, fft.ifft2, fft.irfft2, fft.fftn, fft.ifftn, fft.irfftn], lambda d: along_several(d, True))
record([fft.rfft2, fft.rfftn], lambda d: along_several(d, False))


@record([fft.fftshift, fft.ifftshift])
def _(d):
    x = d.array(complex=True, min_dims=1)
    return call(x, **d.some(axes=d.one(d.axis(x), d.distinct_axes(x, d.int(1, x.ndim)))))
