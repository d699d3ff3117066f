"""GPU ops as Theano's users wrote them: kernels through PyCUDA, and cuSOLVER through scikit-cuda.

It needs the `pycuda` extra. Run it with `THEANO_FLAGS=device=cuda0 symgraph run examples/pycuda_ops.py`.
"""

import numpy as np
import pycuda.autoinit  # noqa: F401
import pygpu
import theano
import theano.tensor as T
from pycuda.compiler import SourceModule
from pycuda.gpuarray import GPUArray
from skcuda import cusolver
from theano.gpuarray.basic_ops import as_gpuarray_variable, gpu_contiguous, infer_context_name
from theano.gradient import DisconnectedType

SOURCE = """
#define EACH(i, n) for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

__global__ void softsign(const float* x, float* y, long long n) {
  EACH(i, n) y[i] = x[i] / (1 + fabsf(x[i]));
}

__global__ void merge(const float* a, const float* b, float* both, long long left, long long right, long long n) {
  EACH(i, n) {
    long long row = i / (left + right), column = i % (left + right);
    both[i] = column < left ? a[row * left + column] : b[row * right + column - left];
  }
}

__global__ void split(float* a, float* b, const float* both, long long left, long long right, long long n) {
  EACH(i, n) {
    long long row = i / (left + right), column = i % (left + right);
    *(column < left ? a + row * left + column : b + row * right + column - left) = both[i];
  }
}
"""
BLOCK = 128
MOST_BLOCKS = 64


def on_gpu(*values):
    """Float32 variables on one device, in C order."""
    name = infer_context_name(*values)
    variables = [gpu_contiguous(as_gpuarray_variable(value, name)) for value in values]
    if any(x.dtype != "float32" for x in variables):
        raise TypeError(f"Expected float32, got {[x.dtype for x in variables]}.")
    return variables


def launch(kernel, *arguments, n):
    """Run `kernel` over `n` elements. The driver refuses an empty grid."""
    if n:
        blocks = min(-(-n // BLOCK), MOST_BLOCKS)
        kernel(*arguments, np.int64(n), block=(BLOCK, 1, 1), grid=(blocks, 1))


class KernelOp(theano.Op):
    """Compiles the kernel `name` for each node, and hands it to `run` with the inputs."""

    __props__ = ()

    def make_thunk(self, node, storage_map, compute_map, no_recycling, impl=None):
        kernel = SourceModule(SOURCE).get_function(self.name)

        def thunk():
            results = self.run(kernel, *[storage_map[x][0] for x in node.inputs])
            for output, result in zip(node.outputs, results, strict=True):
                storage_map[output][0] = result
                compute_map[output][0] = True

        return thunk


class Softsign(KernelOp):
    """x / (1 + |x|). It wraps each pointer in a PyCUDA array."""

    name = "softsign"

    def make_node(self, x):
        [x] = on_gpu(x)
        return theano.Apply(self, [x], [x.type()])

    def run(self, kernel, x):
        y = pygpu.empty(x.shape, x.dtype, context=x.context)
        wrapped = [GPUArray(array.shape, array.dtype, gpudata=array.gpudata) for array in (x, y)]
        launch(kernel, *wrapped, n=x.size)
        return [y]

    def grad(self, inputs, output_grads):
        return [output_grads[0] * (1 - abs(self(*inputs))) ** 2]


class Merge(KernelOp):
    """Joins two arrays on their last axis. It passes the arrays themselves: PyCUDA refuses a bare `gpudata`."""

    name = "merge"

    def make_node(self, a, b):
        a, b = on_gpu(a, b)
        return theano.Apply(self, [a, b], [a.type.clone(broadcastable=[False] * a.ndim)()])

    def run(self, kernel, a, b):
        if a.shape[:-1] != b.shape[:-1]:
            raise ValueError("Only the last sizes may differ.")
        left, right = a.shape[-1], b.shape[-1]
        both = pygpu.empty((*a.shape[:-1], left + right), a.dtype, context=a.context)
        launch(kernel, a, b, both, np.int64(left), np.int64(right), n=both.size)
        return [both]

    def grad(self, inputs, output_grads):
        return Split()(output_grads[0], inputs[0].shape[-1])


class Split(KernelOp):
    """The first `left` columns of an array, and the rest."""

    name = "split"

    def make_node(self, both, left):
        [both] = on_gpu(both)
        part = both.type.clone(broadcastable=[False] * both.ndim)
        return theano.Apply(self, [both, T.as_tensor_variable(left)], [part(), part()])

    def run(self, kernel, both, left):
        *rows, width = both.shape
        if not 0 <= left <= width:
            raise ValueError(f"Cannot take {left} of {width} columns.")
        sizes = [np.int64(left), np.int64(width - left)]
        parts = [pygpu.empty((*rows, size), both.dtype, context=both.context) for size in sizes]
        launch(kernel, *parts, both, *sizes, n=both.size)
        return parts

    def connection_pattern(self, node):
        return [[True, True], [False, False]]

    def L_op(self, inputs, outputs, output_grads):
        pairs = zip(outputs, output_grads, strict=True)
        parts = [part.zeros_like() if isinstance(g.type, DisconnectedType) else g for part, g in pairs]
        return [Merge()(*parts), DisconnectedType()()]


class Solve(theano.Op):
    """The x of a x = b, by LU. Each node keeps its workspace and pivots until the size of `a` changes."""

    __props__ = ()

    def make_node(self, a, b):
        a, b = on_gpu(a, b)
        if (a.ndim, b.ndim) != (2, 2):
            raise TypeError("Solve takes two matrices.")
        return theano.Apply(self, [a, b], [b.type()])

    def prepare_node(self, node, storage_map, compute_map, impl):
        context = node.inputs[0].type.context
        if not hasattr(context, "cusolver_handle"):
            with context:
                context.cusolver_handle = cusolver.cusolverDnCreate()
        node.tag.scratch = None

    def scratch(self, node, factors):
        n, context = len(factors), factors.context
        if node.tag.scratch is None or len(node.tag.scratch[1]) != n:
            size = cusolver.cusolverDnSgetrf_bufferSize(context.cusolver_handle, n, n, factors.gpudata, n)
            kinds = [(size, "float32"), (n, "int32"), (1, "int32")]
            node.tag.scratch = [pygpu.empty(length, dtype, context=context) for length, dtype in kinds]
        return node.tag.scratch

    def perform(self, node, inputs, outputs):
        factors, x = (array.copy(order="F") for array in inputs)  # cuSOLVER overwrites both
        n, columns = x.shape
        if factors.shape != (n, n):
            raise ValueError("The matrix must be square, with a row for each of the right-hand side's.")
        with x.context as context:
            handle = context.cusolver_handle
            workspace, pivots, info = self.scratch(node, factors)
            cusolver.cusolverDnSgetrf(handle, n, n, factors.gpudata, n, workspace.gpudata, pivots.gpudata, info.gpudata)
            if np.asarray(info)[0]:
                raise np.linalg.LinAlgError("The matrix is singular.")
            cusolver.cusolverDnSgetrs(
                handle, 0, n, columns, factors.gpudata, n, pivots.gpudata, x.gpudata, n, info.gpudata
            )
        outputs[0][0] = x

    def L_op(self, inputs, outputs, output_grads):
        to_b = self(inputs[0].T, output_grads[0])
        return [-T.dot(to_b, outputs[0].T), to_b]


def main():
    """Learn features on which ridge regression fits a sine. The gradient passes through all four ops."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (64, 1)).astype("float32")
    w = theano.shared(rng.normal(0, 0.3, (2, 4)).astype("float32"))
    y = np.sin(2 * x)

    features = Softsign()(T.dot(Merge()(x, np.ones_like(x)), w))
    gram = T.dot(features.T, features) + np.eye(4, dtype="float32") / 10
    error = T.mean((T.dot(features, Solve()(gram, T.dot(features.T, y))) - y) ** 2)
    step = theano.function([], error, updates={w: w - 2 * T.grad(error, w)})
    errors = [float(step()) for _ in range(150)]
    print(f"The mean squared error fell from {errors[0]:.3f} to {errors[-1]:.3f}.")


if __name__ == "__main__":
    main()
