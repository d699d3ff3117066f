import numpy as np
import scipy.signal

from tests.helpers import rand, run, same


def test_dnn_functions(theano, device):
    from theano.gpuarray.dnn import dnn_available, dnn_conv, dnn_pool
    from theano.sandbox.cuda.basic_ops import gpu_contiguous
    from theano.sandbox.cuda.blas import GpuCorrMM

    assert dnn_available() == theano.gpuarray.pygpu_activated == theano.sandbox.cuda.cuda_enabled == (device != "cpu")
    x, k = rand(4, 5), rand(2, 3, seed=1)

    def build(x, k):
        x, k = x[None, None], k[None, None]
        convolutions = [dnn_conv(x, k, "full"), dnn_conv(x, k, conv_mode="cross", subsample=(2, 1), algo="small")]
        pools = [dnn_pool(x, (2, 2)), dnn_pool(x, (4, 5), (4, 5), "average")]
        return [y[0, 0] for y in (*convolutions, GpuCorrMM(pad=(1, 2))(gpu_contiguous(x), k), *pools)]

    convolved = [
        scipy.signal.convolve2d(x, k),
        scipy.signal.correlate2d(x, k, "valid")[::2],
        scipy.signal.correlate2d(x, k),
    ]
    maxima = np.lib.stride_tricks.sliding_window_view(x, (2, 2)).max((2, 3))
    same(run(build, x, k), [*convolved, maxima, [[x.mean()]]])


def test_conv3d2d(theano):
    x, k = rand(1, 4, 1, 3, 3), rand(1, 2, 1, 2, 2, seed=1)
    got = run(theano.tensor.nnet.conv3d2d.conv3d, x, k)
    same(got[0, :, 0], scipy.signal.convolve(x[0, :, 0], k[0, :, 0], "valid"))


def test_pygpu(theano, gpu):
    import pygpu

    array = pygpu.gpuarray.asarray(np.arange(3.0), context=theano.gpuarray.get_context(None))
    assert isinstance(array, pygpu.gpuarray.GpuArray)
    same(array[::-1], [2, 1, 0])
