"""What is timed: a network, what is done with it, and its data."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.models import networks

RATE = 1e-4  # of both optimisers
MOMENTUM = 0.9
ROOM = 256  # free positions in a cache


@dataclass(frozen=True)
class Model:
    """`task` names the adapter's method that compiles `formula(xp, weights, *batch)`.

    A call takes each of the batches that `data` draws. `flops` counts the arithmetic of a direct convolution, and
    `reads` the bytes of weights that a call must stream. Weights and caches are stored as `dtype`.
    """

    task: str
    formula: Callable
    shapes: dict[str, tuple[int, ...]]
    data: Callable[[np.random.Generator], list[tuple[np.ndarray, ...]]]
    positions: range = range(0)  # that are decoded
    flops: int = 0
    reads: int = 0
    dtype: str = "float32"
    tolerance: float | None = 1e-3  # between libraries

    def inputs(self, rng):
        """The weights, in order."""
        return [_weight(rng, name, shape) for name, shape in self.shapes.items()]

    def batches(self):
        return self.data(np.random.default_rng(1))

    def cache_shapes(self):
        [(tokens,)] = self.batches()
        shape = len(tokens), networks.HEADS, self.positions.start + ROOM, networks.GPT2_WIDTH // networks.HEADS
        return [shape] * (2 * networks.gpt2_layers(self.shapes))


def _weight(rng, name, shape):
    noise = rng.random(shape, "float32") - np.float32(0.5)
    if name.endswith(("gain", "variance")):
        return 1 + noise / 5
    return noise * np.float32(3.5 / math.sqrt(math.prod(shape[1:])) if len(shape) == 4 else 0.07)


def floats(*shapes):
    return lambda rng: [tuple(rng.random(shape, "float32") - np.float32(0.5) for shape in shapes)]


def tokens(*shape):
    return lambda rng: [(rng.integers(networks.GPT2_WORDS, size=shape),)]


def sentences(count, lengths):
    def draw(rng, length):
        own = np.append(length, rng.integers(length // 2, length + 1, count - 1))
        return rng.integers(networks.MINILM_WORDS, size=(count, length)), np.float32(np.arange(length) < own[:, None])

    return lambda rng: [draw(rng, length) for length in lengths]


def labelled_images(rng):
    [(images,)] = floats((8, 3, 224, 224))(rng)
    return [(images, rng.integers(1000, size=8))]


def decoding(task, rows, positions):
    shapes = networks.gpt2_shapes()
    streamed = sum(4 * math.prod(shape) for name, shape in shapes.items() if name != "positions")
    return Model(task, networks.gpt2_step, shapes, tokens(rows), positions, reads=streamed * len(positions))


def convolution(images, filters, stride=1, pad=0, groups=1):
    pixels = math.prod((size + 2 * pad - filters[-1]) // stride + 1 for size in images[2:])
    flops = 2 * images[0] * pixels * math.prod(filters)
    return lambda xp, w, x: xp.conv(x, w["filters"], stride, pad, groups), {"filters": filters}, floats(images), flops


def causal(xp, w, q, k, v):
    return xp.attention(q, k, v, causal=True)


BLOCK = {"expand": (144, 24, 1, 1), "depthwise": (144, 1, 3, 3), "project": (32, 144, 1, 1)}
LAYERS = {
    "conv3": convolution((8, 128, 56, 56), (128, 128, 3, 3), pad=1),
    "conv3_stride2": convolution((8, 128, 56, 56), (256, 128, 3, 3), stride=2, pad=1),
    "conv5": convolution((7, 96, 27, 27), (256, 96, 5, 5), pad=2),
    "conv1": convolution((8, 512, 28, 28), (256, 512, 1, 1)),
    "depthwise3": convolution((8, 144, 56, 56), (144, 1, 3, 3), pad=1, groups=144),
    "depthwise3_stride2": convolution((8, 144, 56, 56), (144, 1, 3, 3), stride=2, pad=1, groups=144),
    "depthwise7": convolution((8, 384, 14, 14), (384, 1, 7, 7), pad=3, groups=384),
    "pointwise": convolution((8, 144, 56, 56), (24, 144, 1, 1)),
    "transposed": (
        lambda xp, w, x: xp.conv_up(x, w["filters"]),
        {"filters": (128, 64, 4, 4)},
        floats((8, 128, 28, 28)),
        0,
    ),
    "mobilenet_block": (networks.inverted_residual, BLOCK, floats((8, 24, 56, 56)), 0),
}

GPT2 = networks.gpt2_shapes()
MINILM = networks.minilm_shapes()
WORKLOADS = {
    "gpt2_1x16": Model("forward", networks.gpt2, GPT2, tokens(1, 16)),
    "gpt2_1x256": Model("forward", networks.gpt2, GPT2, tokens(1, 256)),
    "gpt2_decode_64": decoding("decode", 1, range(64)),
    "gpt2_decode_4x8_far": decoding("decode", 4, range(768, 776)),
    "gpt2_loop_12": decoding("decode_in_loop", 1, range(12)),
    "gpt2_adam_2x64": Model("adam", networks.gpt2_loss, GPT2, tokens(2, 65)),
    "resnet18_1": Model("forward", networks.resnet, networks.resnet_shapes(False), floats((1, 3, 224, 224))),
    "resnet18_8": Model("forward", networks.resnet, networks.resnet_shapes(False), floats((8, 3, 224, 224))),
    "resnet18_sgd_8": Model("sgd", networks.resnet_loss, networks.resnet_shapes(True), labelled_images),
    "minilm_1x16": Model("forward", networks.minilm, MINILM, sentences(1, [16])),
    "minilm_8x128": Model("forward", networks.minilm, MINILM, sentences(8, [128])),
    "minilm_1x512": Model("forward", networks.minilm, MINILM, sentences(1, [512])),
    "minilm_32_lengths": Model("forward", networks.minilm, MINILM, sentences(1, range(4, 36))),
    "unet_250x310": Model("forward", networks.unet, networks.UNET_SHAPES, floats((1, 3, 250, 310))),
    "attention_2048": Model("forward", causal, {}, floats(*[(1, 12, 2048, 64)] * 3)),
    "attention_1024_grad": Model("gradient", causal, {}, floats(*[(1, 12, 1024, 64)] * 3)),
}
for name, (formula, shapes, data, flops) in LAYERS.items():
    WORKLOADS[name] = Model("forward", formula, shapes, data, flops=flops)
    WORKLOADS[f"{name}_grad"] = Model("gradient", formula, shapes, data, flops=3 * flops)

WARM_UP = Model("forward", lambda xp, w, x: xp.linear(x, w["a"], w["b"]), {"a": (3, 3), "b": (3,)}, floats((3, 3)))
