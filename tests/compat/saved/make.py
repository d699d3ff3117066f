"""Writes this folder's files. Run it there with Theano 1.0.5, Python 3.7, NumPy 1.16.6 and THEANO_FLAGS=cxx=."""

import gc
import pickle

import numpy as np
import scipy.sparse
import theano
import theano.gpuarray.type as gpu
import theano.sparse
import theano.tensor as T
from theano.misc import pkl_utils
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.signal.pool import pool_2d

theano.config.traceback.limit = 0  # or each variable would carry the path of this file


def save(name, thing, protocol=2):
    """Pickle `thing`, less the C source and the documentation that Theano keeps on its ops."""
    for op in gc.get_objects():
        if isinstance(op, theano.Op):
            for text in ("__doc__", "func_codes", "code_sections"):
                vars(op).pop(text, None)
    with open(name, "wb") as file:
        pickle.dump(thing, file, protocol)


w = theano.shared(np.arange(6, dtype="float32").reshape(2, 3) / 8, "w")
b = theano.shared(np.array([[1.0, -2.0, 0.5]]), "b", broadcastable=(True, False), strict=True)
weights = dict(w=w, again=w, b=b, step=theano.shared(7), note=theano.shared({"a": 1}))
weights["sparse"] = theano.shared(scipy.sparse.csr_matrix(np.eye(2)))
save("weights-0.pkl", weights, 0)
save("weights-4.pkl", weights, 4)
with open("weights.zip", "wb") as file:
    pkl_utils.dump(weights, file)

# A model, and what Theano computes with it.
x, y, streams = T.tensor4("x"), T.ivector("y"), MRG_RandomStreams(5)
filters = theano.shared(np.linspace(-1, 1, 8).reshape(2, 1, 2, 2))
h = pool_2d(T.nnet.relu(T.nnet.conv2d(x, filters)), (2, 2), ignore_border=True).flatten(2)
p = T.nnet.softmax(T.dot(T.nnet.sigmoid(h) * T.tanh(h[:, ::-1]), w) + b)
cost = -T.log(p)[T.arange(y.shape[0]), y].mean()
values = [np.sin(np.arange(18.0)).reshape(2, 1, 3, 3), np.array([2, 0], "int32")]
model = dict(inputs=[x, y], values=values, outputs=[p, p.argmax(axis=1), cost], filters=filters)
model["results"] = theano.function([x, y], [*model["outputs"], T.grad(cost, filters)], mode="FAST_COMPILE")(*values)
model.update(streams=streams, noisy=h * streams.binomial(h.shape, nstreams=2))
save("model-0.pkl", model, 0)
save("model-2.pkl", model)
save("loop.pkl", dict(w=w, total=theano.scan(lambda row, total: total + row, w, T.zeros_like(w[0]))[0]))


# With no GPU, Theano's own classes are filled in by hand, and the array is reduced as its GpuArray_pickler does.
class OnGpu:
    def __reduce__(self):
        return gpu.GpuArray_unpickler, (np.array([1.5, 2.5], "float32"), None)


v = theano.shared(np.zeros(2, "float32"), "v")
v.__class__, v.type = gpu.GpuArraySharedVariable, gpu.GpuArrayType.__new__(gpu.GpuArrayType)
vars(v.type).update(dtype="float32", broadcastable=(False,), ndim=1, name=None, context_name=None, typecode=11)
v.container.type, v.container.storage[0] = v.type, OnGpu()
save("gpu.pkl", [v, OnGpu()])
