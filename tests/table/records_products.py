import numpy as np

from table.harness import call, record


@record(np.matmul)
def _(d):
    n, k, m = d.shape(3, 3)
    batch = d.shape(max_dims=2)
    a = d.one((*d.broadcastable(batch), n, k), (k,))
    b = d.one((*d.broadcastable(batch), k, m), (k,))
    return call(d.array(a, complex=True), d.array(b, complex=True))
