"""Workloads that fill a GPU: `python -m benchmarks --suite large --device cuda0`. They need about 40 GiB on it.

In bfloat16, training keeps float32 weights and casts them, and decoding stores its weights as bfloat16. No library
factors a matrix of halves, so the Gaussian process only multiplies its points in that dtype.
"""

from functools import partial

import numpy as np

from benchmarks.models import LIBRARIES, WARM_UP, networks
from benchmarks.models.cases import Model, floats, tokens

__all__ = ["LIBRARIES", "WARM_UP", "WORKLOADS"]

TOLERANCES = {"float32": 1e-3, "bfloat16": 3e-2}


def mixed(loss, dtype):
    """The loss with its weights, and any images, cast to `dtype`."""

    def formula(xp, w, *batch):
        if len(batch) == 2:
            batch = xp.cast(batch[0], dtype), batch[1]
        return loss(xp, {name: xp.cast(weight, dtype) for name, weight in w.items()}, *batch)

    return formula


def labelled_images(count, side, rng):
    [(images,)] = floats((count, 3, side, side))(rng)
    return [(images, rng.integers(1000, size=count))]


def observations(count, rng):
    points = rng.normal(size=(count, networks.FEATURES)).astype("float32") / 4
    return [(points, np.sin(points.sum(1, keepdims=True)))]


def workloads(dtype, layers=12, sequences=8, length=1024, decoded=128, images=64, side=224, points=8000):
    """The defaults are GPT-2 small, and the sizes that are timed."""
    gpt2 = networks.gpt2_shapes(layers)
    close = {"tolerance": TOLERANCES[dtype]}
    # Rounding changes some word, and so all that follow. Those of bfloat16 are therefore not compared.
    stored = {"dtype": dtype, "tolerance": 1e-3 if dtype == "float32" else None}
    resnet = mixed(networks.resnet50_loss, dtype)
    process = partial(networks.gaussian_process, dtype=dtype)
    return {
        "gpt2_train": Model("adam", mixed(networks.gpt2_loss, dtype), gpt2, tokens(sequences, length + 1), **close),
        "gpt2_decode": Model("decode_in_loop", networks.gpt2_step, gpt2, tokens(1), range(decoded), **stored),
        "resnet50_train": Model(
            "sgd", resnet, networks.resnet50_shapes(), partial(labelled_images, images, side), **close
        ),
        "gaussian_process": Model("sgd", process, networks.PROCESS_SHAPES, partial(observations, points), **close),
    }


WORKLOADS = {f"{name}_{dtype}": model for dtype in TOLERANCES for name, model in workloads(dtype).items()}
