"""Users' GPU ops, written for either of Theano's back ends. tests/pycuda_ops has those that need PyCUDA."""

import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph import gpu as sg_gpu
from symgraph.device import registry
from symgraph.gpu.gpuarray import GpuArray
from tests.helpers import rand, same


class RawMemory(sg.Op):
    """What a kernel would find behind its input's pointer."""

    __props__ = ()

    def make_node(self, x):
        from theano.gpuarray.basic_ops import gpu_contiguous

        x = gpu_contiguous(x)
        return sg.Apply(self, [x], [x.type.clone(broadcastable=[False])()])

    def perform(self, node, inputs, outputs):
        [x] = inputs
        outputs[0][0] = GpuArray(x.context, x.memory, x.offset, [x.size], [x.itemsize], x.dtype).copy()

    def grad(self, inputs, output_grads):
        return [output_grads[0].reshape(inputs[0].shape)]


VALUE = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "DebugMode"])
def test_gpu_contiguous_gives_c_order_from_every_source(theano, gpu, mode):
    x, on_device = T.dmatrix(), sg_gpu.GpuArrayType("float64", [False, False])()
    array = sg_gpu.gpuarray.array(VALUE)
    sources = [
        (x.T, VALUE.T),
        (x[::-1, 1::2], VALUE[::-1, 1::2]),
        (T.alloc(x[0], 2, 4), [VALUE[0]] * 2),
        (x[:0], []),
        (x[1, 2], 6),
        (on_device, VALUE.T),
        (sg.shared(VALUE).T, VALUE.T),
        (VALUE.T, VALUE.T),
        (array.T, VALUE.T),
        (T.cast(x, "int8").T, VALUE.T),
    ]
    f = sg.function([x, on_device], [RawMemory()(source) for source, _ in sources], mode=mode)
    same(f(np.asfortranarray(VALUE), array.T), [np.ravel(want) for _, want in sources])


def test_gradients_and_loops_pass_through_gpu_contiguous(theano, gpu):
    x = T.dmatrix()
    rows, _ = sg.scan(lambda row: RawMemory()(row) ** 3, x.T)
    first = T.grad(rows.sum(), x)
    second = T.grad((first * VALUE).sum(), x)
    same(sg.function([x], [rows, first, second])(VALUE), [VALUE.T**3, 3 * VALUE**2, 6 * VALUE**2])


def test_the_result_of_gpu_contiguous_is_no_alias_of_a_shared_variable(theano, gpu):
    w = sg.shared(VALUE)
    f = sg.function([], theano.gpuarray.basic_ops.gpu_contiguous(w), updates={w: w + 1})
    first, second = f(), f()
    second += 100
    same([first, w.get_value()], [VALUE, VALUE + 2])


def test_an_op_for_the_old_back_end(theano, gpu):
    from theano.sandbox import cuda

    class Double(cuda.GpuOp):
        def make_node(self, x):
            x = cuda.basic_ops.gpu_contiguous(cuda.basic_ops.as_cuda_ndarray_variable(x))
            assert isinstance(x.type, cuda.CudaNdarrayType) and isinstance(x, cuda.CudaNdarrayVariable)
            return theano.Apply(self, [x], [cuda.CudaNdarrayType(x.broadcastable)()])

        def perform(self, node, inputs, outputs):
            assert isinstance(inputs[0], cuda.CudaNdarray)
            outputs[0][0] = cuda.CudaNdarray.zeros(inputs[0].shape) + inputs[0] * cuda.CudaNdarray(2)

    x, w = T.fmatrix(), cuda.shared_constructor(np.float32(VALUE))
    outputs = [
        cuda.host_from_gpu(Double()(x)),
        cuda.GpuCAReduce((0, 1), theano.scalar.add)(cuda.gpu_from_host(x)),
        cuda.GpuAlloc(True)(np.float32(0), 2),
        cuda.gpu_alloc(w[0], 1, 4),
        cuda.gpu_join(0, w, x),
        cuda.GpuAllocEmpty()(2, 3).shape,
    ]
    want = [2 * VALUE, VALUE.sum(1), [0, 0], VALUE[:1], np.vstack([VALUE, VALUE]), [2, 3]]
    same(sg.function([x], outputs)(np.float32(VALUE)), want)
    kind = cuda.CudaNdarrayType((True, False))
    assert pickle.loads(pickle.dumps(kind)) == kind == sg_gpu.GpuArrayType("float32", (True, False))
    assert isinstance(w, cuda.var.CudaNdarraySharedVariable)


def test_cudnns_results_are_on_the_device_of_its_inputs(theano, pair):
    from theano.gpuarray import dnn

    x = sg.shared(rand(2, 1, 2, 2), target="dev1")
    scale = np.ones((1, 1, 1, 1))
    normalized = dnn.dnn_batch_normalization_train(x, scale, scale, "spatial")
    for y in (dnn.dnn_conv(x, x), dnn.dnn_pool(x, (2, 2)), theano.gpuarray.basic_ops.empty_like(x), *normalized):
        assert y.type.context_name == "dev1"


def test_what_is_available_follows_the_contexts(theano, gpu, monkeypatch):
    def state():
        return theano.gpuarray.pygpu_activated, theano.gpuarray.dnn.dnn_available(None)

    monkeypatch.setattr(registry, "_named", {})
    with sg.change_flags(device="cpu"):
        assert state() == (False, False)
        theano.gpuarray.init_dev(gpu, "other")
        assert state() == (True, False)
        theano.gpuarray.init_dev(gpu)
        assert state() == (True, True)
        assert isinstance(theano.gpuarray.basic_ops.gpu_contiguous(T.fvector()).type, sg_gpu.GpuArrayType)


def test_ops_in_c_are_refused(theano):
    from theano.gpuarray.basic_ops import CGpuKernelBase

    class FromFiles(CGpuKernelBase):
        def __init__(self):
            CGpuKernelBase.__init__(self, ["op.c"], "op")

    class FromText(theano.sandbox.cuda.GpuOp):
        itypes = otypes = (T.dscalar,)

        def c_code(self, *arguments):
            return ""

    with pytest.raises(NotImplementedError, match=r"FromFiles is part of an op written in C.*GpuKernel"):
        FromFiles()
    x = T.dscalar()
    with pytest.raises(NotImplementedError, match="C code is never used"):
        FromText()(x).eval({x: 1})
