"""JAX under `jit`, with arrays resident and state donated. Sizes are static, so a cache is read under a mask."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from benchmarks.models.adapter import Base
from benchmarks.models.cases import MOMENTUM, RATE


class Adapter(Base):
    swapaxes = staticmethod(jnp.swapaxes)
    concatenate = staticmethod(jnp.concatenate)
    relu = staticmethod(jax.nn.relu)
    relu6 = staticmethod(jax.nn.relu6)
    resident = staticmethod(jax.device_put)
    finished = staticmethod(jax.block_until_ready)
    exp = staticmethod(jnp.exp)
    log = staticmethod(jnp.log)
    eye = staticmethod(jnp.eye)
    cast = staticmethod(jnp.astype)
    cholesky = staticmethod(partial(jnp.linalg.cholesky, symmetrize_input=False))
    solve_lower = staticmethod(partial(solve_triangular, lower=True))

    def __init__(self, device):
        self.on_gpu = device != "cpu"
        place = jax.devices("cuda")[int(device[4:] or 0)] if self.on_gpu else jax.devices("cpu")[0]
        jax.config.update("jax_default_device", place)
        if self.on_gpu:  # no TF32, which symgraph does not use either. It does not slow products of halves.
            jax.config.update("jax_default_matmul_precision", "highest")

    def layer_norm(self, x, gain, bias):
        return jax.nn.standardize(x, epsilon=1e-5) * gain + bias

    def gelu(self, x, tanh):
        return jax.nn.gelu(x, approximate=tanh)

    def embed(self, table, ids):
        return table[ids]

    def linear(self, x, weight, bias):
        return x @ weight.T + bias

    def attention(self, q, k, v, causal=False, added=None):
        if self.on_gpu and causal and q.dtype == jnp.bfloat16:
            by_token = [x.swapaxes(1, 2) for x in (q, k, v)]
            return jax.nn.dot_product_attention(*by_token, is_causal=True, implementation="cudnn").swapaxes(1, 2)
        scores = q @ k.mT * q.shape[3] ** -0.5
        if causal:
            scores = jnp.where(jnp.tri(*scores.shape[2:], dtype=bool), scores, -jnp.inf)
        return jax.nn.softmax(scores if added is None else scores + added) @ v

    def set_row(self, cache, position, x):
        return cache.at[:, :, position].set(x)

    def attend_up_to(self, position, q, k, v):
        return self.attention(q, k, v, added=jnp.where(jnp.arange(k.shape[2]) <= position, 0, -jnp.inf))

    def cross_entropy(self, logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def conv(self, x, filters, stride=1, pad=0, groups=1):
        return lax.conv_general_dilated(x, filters, (stride, stride), [(pad, pad)] * 2, feature_group_count=groups)

    def conv_up(self, x, filters):
        turned = filters.swapaxes(0, 1)[:, :, ::-1, ::-1]
        return lax.conv_general_dilated(x, turned, (1, 1), [(2, 2)] * 2, lhs_dilation=(2, 2))

    def batch_norm(self, x, gain, bias, mean, variance):
        if mean is None:
            mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
        scale = gain * lax.rsqrt(variance + 1e-5)
        return x * scale[:, None, None] + (bias - mean * scale)[:, None, None]

    def max_pool(self, x, side, stride, pad):
        pads = [(0, 0), (0, 0), (pad, pad), (pad, pad)]
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, side, side), (1, 1, stride, stride), pads)

    def enlarge(self, x):
        return x.repeat(2, 2).repeat(2, 3)

    # Tasks

    def forward(self, model, weights):
        return partial(jax.jit(lambda w, *batch: [model.formula(self, w, *batch)]), jax.device_put(weights))

    def gradient(self, model, weights):
        def gradients(w, *batch):
            for_w, for_batch = jax.grad(lambda w, batch: (model.formula(self, w, *batch) ** 2).sum(), (0, 1))(w, batch)
            return [*for_batch, *[for_w[name] for name in model.shapes]]

        return partial(jax.jit(gradients), jax.device_put(weights))

    def _training(self, model, weights, update, moments):
        """`update(count, weight, gradient, *moments)` gives the new weight and moments."""

        @partial(jax.jit, donate_argnums=0)
        def step(state, *batch):
            count, parts = state
            w = {name: weight for name, (weight, *_) in parts.items()}
            loss, slopes = jax.value_and_grad(partial(model.formula, self))(w, *batch)
            return loss, (count + 1, {name: update(count + 1, w[name], slopes[name], *parts[name][1:]) for name in w})

        parts = {name: [jnp.array(x), *[jnp.zeros_like(x) for _ in range(moments)]] for name, x in weights.items()}
        state = jnp.zeros(()), parts

        def run(*batch):
            nonlocal state
            loss, state = step(state, *batch)
            jax.block_until_ready(state)
            return [loss]

        return run

    def adam(self, model, weights):
        def update(count, weight, slope, mean, square):
            mean = 0.9 * mean + 0.1 * slope
            square = 0.999 * square + 0.001 * slope**2
            change = mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
            return [weight - RATE * change, mean, square]

        return self._training(model, weights, update, moments=2)

    def sgd(self, model, weights):
        def update(count, weight, slope, speed):
            speed = MOMENTUM * speed + slope
            return [weight - RATE * speed, speed]

        return self._training(model, weights, update, moments=1)

    def decode(self, model, weights):
        step = jax.jit(partial(model.formula, self), donate_argnums=3)
        w = jax.device_put(weights)
        caches = [jnp.zeros(shape) for shape in model.cache_shapes()]

        def run(token):
            nonlocal caches
            text = []
            for position in model.positions:
                token, caches = step(w, token, position, caches)
                text.append(token)
            return text

        return run

    def decode_in_loop(self, model, weights):
        @jax.jit
        def generate(w, first):
            def step(state, position):
                token, caches = model.formula(self, w, state[0], position, state[1])
                return (token, caches), token

            caches = [jnp.zeros(shape, model.dtype) for shape in model.cache_shapes()]
            return list(lax.scan(step, (first, caches), jnp.array(model.positions))[1])

        return partial(generate, {name: jnp.asarray(x, model.dtype) for name, x in weights.items()})
