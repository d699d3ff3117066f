"""More programs of the same families, to show whether gains are general: `python -m benchmarks --suite families`."""

import numpy as np

from benchmarks.workloads import Workload, f32


def logistic_regression(xp, w, b, x, y):
    p = xp.sigmoid(x @ w + b)
    return -xp.mean(y * xp.log(p) + (1 - y) * xp.log(1 - p)) + 0.125 * xp.sum(w * w)


def attention(xp, q, k, v):
    weights = xp.exp(xp.log_softmax(q @ k.swapaxes(1, 2) / 8))
    return xp.mean((weights @ v) ** 2)


def n_body(xp, x, mass):
    distance = xp.sqrt(xp.sum((x[:, None, :] - x[None, :, :]) ** 2, 2) + 0.25)
    return xp.sum(mass[:, None] * mass[None, :] / distance)


def mixture(xp, means, log_sd, logits, x):
    z = (x[:, None, :] - means[None]) * xp.exp(-log_sd)[None]
    logp = xp.sum(-0.5 * z * z - log_sd[None], 2) + xp.sum(xp.log_softmax(logits), 0)
    return xp.sum(xp.log(xp.sum(xp.exp(logp), 1)))


def stencil(xp, u, source):
    laplacian = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    return xp.mean((laplacian - source[1:-1, 1:-1]) ** 2)


def embeddings(xp, users, items, user, item, rating):
    return xp.mean((xp.sum(users[user] * items[item], 1) - rating) ** 2)


def state_space(xp, a, gain, c, ys, start):
    def step(y, state):
        predicted = a @ state
        return (predicted + gain * (y - xp.sum(c * predicted)),)

    (states,) = xp.scan(step, ys, [start])
    return xp.sum((states @ c - ys) ** 2)


WORKLOADS = {
    "logistic_regression": Workload(
        logistic_regression,
        lambda r: [r.normal(size=50) / 9, np.array(0.1), r.normal(size=(10_000, 50)), 1.0 * r.integers(2, size=10_000)],
        2,
    ),
    "attention": Workload(attention, lambda r: [f32(r, 16, 256, 64) for _ in range(3)], 3, 12 * 16 * 256**2 * 64),
    "n_body": Workload(n_body, lambda r: [f32(r, 1000, 3), f32(r, 1000) ** 2], 1),
    "mixture": Workload(
        mixture,
        lambda r: [r.normal(size=(8, 2)), r.normal(size=(8, 2)) / 9, np.ones((1, 8)), r.normal(size=(20_000, 2))],
        3,
    ),
    "stencil": Workload(stencil, lambda r: [f32(r, 1024, 1024), f32(r, 1024, 1024)], 1),
    "embeddings": Workload(
        embeddings,
        lambda r: [f32(r, 5000, 64), f32(r, 2000, 64), *(r.integers(n, size=8192) for n in (5000, 2000)), f32(r, 8192)],
        2,
    ),
    "state_space": Workload(
        state_space,
        lambda r: [0.8 * np.eye(3) + 0.05, np.full(3, 0.1), np.ones(3), r.normal(size=1000), np.zeros(3)],
        3,
    ),
}
