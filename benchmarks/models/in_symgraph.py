"""symgraph with its defaults: it is told no sizes, and attention is written in plain ops."""

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from benchmarks.models.adapter import Base
from benchmarks.models.cases import MOMENTUM, RATE
from symgraph.tensor import nnet, slinalg
from symgraph.tensor.signal.pool import pool_2d


class Adapter(Base):
    swapaxes = staticmethod(T.swapaxes)
    concatenate = staticmethod(T.concatenate)
    layer_norm = staticmethod(nnet.layer_norm)
    relu = staticmethod(nnet.relu)
    exp = staticmethod(T.exp)
    log = staticmethod(T.log)
    eye = staticmethod(T.eye)
    cast = staticmethod(T.cast)
    cholesky = staticmethod(slinalg.cholesky)
    solve_lower = staticmethod(slinalg.solve_lower_triangular)

    def __init__(self, device):
        sg.config.floatX = "float32"
        sg.config.device = device
        self.on_gpu = device != "cpu"

    def resident(self, array):
        return sg.gpu.gpuarray.array(array) if self.on_gpu else array

    def relu6(self, x):
        return T.clip(x, 0, 6)

    def gelu(self, x, tanh):
        return nnet.gelu(x, approximate=tanh)

    def embed(self, table, ids):
        return table[ids]

    def linear(self, x, weight, bias):
        return x @ weight.T + bias

    def attention(self, q, k, v, causal=False, added=None):
        scores = q @ k.swapaxes(2, 3) / T.sqrt(q.shape[3].astype("float32")).astype(q.dtype)
        if causal:
            scores = T.where(T.arange(k.shape[2]) <= T.arange(q.shape[2])[:, None], scores, -np.inf)
        return nnet.softmax(scores if added is None else scores + added, axis=-1) @ v

    def set_row(self, cache, position, x):
        return T.set_subtensor(cache[:, :, position], x)

    def attend_up_to(self, position, q, k, v):
        return self.attention(q, k[:, :, : position + 1], v[:, :, : position + 1])

    def cross_entropy(self, logits, labels):
        return nnet.categorical_crossentropy(nnet.softmax(logits), labels).mean()

    def conv(self, x, filters, stride=1, pad=0, groups=1):
        options = {"border_mode": pad, "subsample": (stride, stride), "num_groups": groups}
        return nnet.conv2d(x, filters, filter_flip=False, **options)

    def conv_up(self, x, filters):
        shape = None, None, 2 * x.shape[2], 2 * x.shape[3]
        return nnet.conv2d_transpose(x, filters, shape, border_mode=1, input_dilation=(2, 2), filter_flip=False)

    def batch_norm(self, x, *parts):
        parts = [part[None, :, None, None] for part in parts if part is not None]
        if len(parts) == 2:
            return nnet.bn.batch_normalization_train(x, *parts, "spatial", 1e-5)[0]
        return nnet.bn.batch_normalization_test(x, *parts, "spatial", 1e-5)

    def max_pool(self, x, side, stride, pad):
        return pool_2d(x, (side, side), ignore_border=True, stride=(stride, stride), pad=(pad, pad))

    def enlarge(self, x):
        return x.repeat(2, 2).repeat(2, 3)

    # Tasks

    def _variables(self, model, weights):
        dtype = sg.dtype.as_dtype(model.dtype).numpy
        shared = {name: sg.shared(np.asarray(x, dtype), name, borrow=True) for name, x in weights.items()}
        kind = sg.gpu.GpuArrayType if self.on_gpu else T.TensorType
        return shared, [kind(x.dtype.name, [False] * x.ndim)() for x in model.batches()[0]]

    def forward(self, model, weights):
        w, inputs = self._variables(model, weights)
        return sg.function(inputs, [model.formula(self, w, *inputs)])

    def gradient(self, model, weights):
        w, inputs = self._variables(model, weights)
        return sg.function(inputs, sg.grad((model.formula(self, w, *inputs) ** 2).sum(), [*inputs, *w.values()]))

    def _training(self, model, weights, optimiser, **options):
        w, inputs = self._variables(model, weights)
        loss = model.formula(self, w, *inputs)
        return sg.function(inputs, [loss], updates=optimiser(loss, w, RATE, **options))

    def adam(self, model, weights):
        return self._training(model, weights, sg.optim.adam)

    def sgd(self, model, weights):
        return self._training(model, weights, sg.optim.sgd, momentum=MOMENTUM)

    def decode(self, model, weights):
        w, [token] = self._variables(model, weights)
        position = T.lscalar()
        caches = [sg.shared(np.zeros(shape, "float32"), borrow=True) for shape in model.cache_shapes()]
        following, written = model.formula(self, w, token, position, caches)
        step = sg.function([token, position], following, updates=list(zip(caches, written, strict=True)))

        def run(token):
            text = [token]
            for position in model.positions:
                text.append(step(text[-1], position))
            return text[1:]

        return run

    def decode_in_loop(self, model, weights):
        w, [first] = self._variables(model, weights)

        def step(position, token, *caches):
            following, written = model.formula(self, w, token, position, caches)
            return [following, *written]

        caches = [T.unbroadcast(T.zeros(shape, model.dtype), 0) for shape in model.cache_shapes()]
        (tokens, *_), _ = sg.scan(step, T.arange(model.positions.start, model.positions.stop), [first, *caches])
        return sg.function([first], tokens)
