"""The main workloads, each written once against the small namespace in libraries.py."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Workload:
    """`formula(xp, *inputs)`, with its gradient by the first `differentiate` inputs.

    `flops` counts the arithmetic of its matrix products, which bounds its speed as its inputs' and outputs' bytes do.
    `reads` counts the bytes that it must stream from memory, if those are more.
    """

    formula: Callable[..., Any]
    inputs: Callable[[np.random.Generator], Arrays]
    differentiate: int = 0
    flops: int = 0
    reads: int = 0


def f32(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> np.ndarray:
    return (scale * rng.standard_normal(shape)).astype("float32")


def one_hot(rng: np.random.Generator, rows: int, classes: int) -> np.ndarray:
    return np.eye(classes, dtype="float32")[rng.integers(classes, size=rows)]


def cross_entropy(xp, logits, targets):
    return -xp.mean(xp.sum(targets * xp.log_softmax(logits), 1))


def tiny_call(xp, x, y):
    return 2 * x + y


def gelu_chain(xp, x, y):
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) * xp.sigmoid(y) + xp.exp(-y * y)


def layer_norm(xp, x, gain, bias, weights):
    centred = x - xp.mean(x, 1, keepdims=True)
    spread = xp.sqrt(xp.mean(centred * centred, 1, keepdims=True) + 2.0**-16)
    return xp.sum(weights * (centred / spread * gain + bias) ** 2)


def hierarchical_logp(xp, intercept, slope, hyper, group, floor, y):
    def normal(value, mean, log_sd):
        return xp.sum(-0.5 * ((value - mean) * xp.exp(-log_sd)) ** 2 - log_sd)

    return (
        normal(intercept, hyper[0], hyper[1])
        + normal(slope, hyper[2], hyper[3])
        + normal(y, intercept[group] + slope[group] * floor, hyper[4])
    )


def mlp(xp, w1, b1, w2, b2, w3, b3, x, targets):
    hidden = xp.tanh(xp.tanh(x @ w1 + b1) @ w2 + b2)
    return cross_entropy(xp, hidden @ w3 + b3, targets)


def lstm(xp, w, u, b, xs, zero):
    def step(x, h, c):
        z = x @ w + h @ u + b
        i, f, o, g = (z[:, k * 128 : (k + 1) * 128] for k in range(4))
        c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
        return xp.sigmoid(o) * xp.tanh(c), c

    hs, _ = xp.scan(step, xs, [zero, zero])
    return xp.mean(hs * hs)


def garch(xp, theta, returns, start):
    def step(r, variance):
        return (theta[0] + theta[1] * r * r + theta[2] * variance,)

    (variances,) = xp.scan(step, returns[:-1], [start])
    return xp.sum(xp.log(variances) + returns[1:] ** 2 / variances)


def kernel_ridge(xp, theta, x, y, identity):
    distance = xp.sum((x[:, None, :] - x[None, :, :]) ** 2, 2)
    gram = xp.exp(theta[0] - distance * xp.exp(theta[1])) + xp.exp(theta[2]) * identity
    return xp.sum(y * xp.solve(gram, y))


def convnet(xp, k1, k2, w, x, targets):
    hidden = xp.max_pool(xp.tanh(xp.conv2d(x, k1)))
    hidden = xp.max_pool(xp.tanh(xp.conv2d(hidden, k2)))
    return cross_entropy(xp, hidden.reshape((64, 800)) @ w, targets)


def deep_residual(xp, w, x):
    for layer in range(100):
        x = x + 0.125 * xp.tanh(x @ w + layer / 128)
    return xp.mean(x * x)


WORKLOADS = {
    "tiny_call": Workload(tiny_call, lambda r: [r.normal(size=10), r.normal(size=10)]),
    "gelu_chain": Workload(gelu_chain, lambda r: [f32(r, 1 << 20), f32(r, 1 << 20)]),
    "layer_norm": Workload(
        layer_norm, lambda r: [f32(r, 2048, 768), f32(r, 768), f32(r, 768), f32(r, 2048, 768) ** 2], 3
    ),
    "softmax_loss": Workload(cross_entropy, lambda r: [f32(r, 1024, 1000), one_hot(r, 1024, 1000)], 1),
    "hierarchical_logp": Workload(
        hierarchical_logp,
        lambda r: [
            *(r.normal(size=n) for n in (85, 85, 5)),
            r.integers(85, size=919),
            *(r.normal(size=919) for _ in range(2)),
        ],
        3,
    ),
    "mlp": Workload(
        mlp,
        lambda r: [
            *(f32(r, *s, scale=0.05) for s in [(784, 512), (512,), (512, 512), (512,), (512, 10), (10,)]),
            f32(r, 128, 784),
            one_hot(r, 128, 10),
        ],
        6,
        2 * 128 * (2 * 784 * 512 + 3 * 512 * 512 + 3 * 512 * 10),
    ),
    "lstm": Workload(
        lstm,
        lambda r: [
            *(f32(r, *s, scale=0.1) for s in [(64, 512), (128, 512), (512,)]),
            f32(r, 50, 32, 64),
            np.zeros((32, 128), "float32"),
        ],
        3,
        2 * 50 * 32 * 512 * (2 * 64 + 3 * 128),
    ),
    "garch": Workload(garch, lambda r: [np.array([0.1, 0.1, 0.8]), r.normal(size=2000), np.array(1.0)], 1),
    "kernel_ridge": Workload(
        kernel_ridge,
        lambda r: [np.array([0.0, -1.0, -2.0]), r.normal(size=(512, 4)), r.normal(size=(512, 1)), np.eye(512)],
        1,
        2 * 512**3 // 3,
    ),
    "convnet": Workload(
        convnet,
        lambda r: [
            *(f32(r, *s, scale=0.05) for s in [(20, 1, 5, 5), (50, 20, 5, 5), (800, 10)]),
            f32(r, 64, 1, 28, 28),
            one_hot(r, 64, 10),
        ],
        3,
        2 * 64 * (2 * 20 * 25 * 24**2 + 3 * 50 * 500 * 8**2 + 3 * 800 * 10),
    ),
    "deep_residual": Workload(
        deep_residual, lambda r: [f32(r, 32, 32, scale=0.1), f32(r, 16, 32)], 1, 600 * 16 * 32**2
    ),
}
