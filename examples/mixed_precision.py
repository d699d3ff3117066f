"""Mixed-precision training on the handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI).

The network runs in float16 or bfloat16. The optimiser keeps float32 weights, since most steps are too small to change
a half. Small gradients vanish in float16, so there the loss is scaled up first. A step that overflows is skipped and
halves the scale, which doubles again after a run of good steps. bfloat16 has float32's range, and needs no scale.

Run it with `python examples/mixed_precision.py`; SYMGRAPH_FLAGS=device=cuda0 moves it to a GPU.
"""

import itertools

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import symgraph as sg
import symgraph.tensor as T
from symgraph import optim
from symgraph.tensor import nnet

BATCH, WIDTHS = 64, (64, 128, 128, 10)
FIRST_SCALE, PATIENCE = 2.0**24, 100


def make_layers():
    """The float32 weights and biases."""
    rng = np.random.default_rng(0)
    return [
        (sg.shared(rng.normal(0, (2 / m) ** 0.5, (m, n)).astype("float32")), sg.shared(np.zeros(n, "float32")))
        for m, n in itertools.pairwise(WIDTHS)
    ]


def network(images, layers):
    """The logits as float32. Everything before them, and so its gradient too, has the dtype of `images`."""
    hidden = images
    for depth, (weights, biases) in enumerate(layers):
        hidden = nnet.relu(hidden) if depth else hidden
        hidden = hidden @ weights.astype(images.dtype) + biases.astype(images.dtype)
    return hidden.astype("float32")


def scaled_updates(loss, parameters, scale):
    """Adam's updates from the gradients of `scale * loss`, and those of the scale itself."""
    gradients = [gradient / scale for gradient in sg.grad(loss * scale, parameters)]
    is_finite = optim.global_norm(gradients) < np.inf
    step = optim.adam(gradients, parameters, 3e-3)
    updates = {old: T.switch(is_finite, new, old) for old, new in step.items()}

    good_steps = sg.shared(np.int32(0))
    is_due = good_steps >= PATIENCE
    updates[scale] = T.switch(is_finite, T.switch(is_due, scale * 2, scale), scale / 2)
    updates[good_steps] = T.switch(is_finite & ~is_due, good_steps + 1, 0)
    return updates


def build(dtype):
    """Functions that train on a batch and that classify; then the weights, and the loss's scale."""
    layers = make_layers()
    parameters = [parameter for layer in layers for parameter in layer]
    images, labels = T.matrix("images", dtype), T.lvector("labels")
    logits = network(images, layers)
    loss = nnet.categorical_crossentropy(nnet.softmax(logits), labels).mean()
    scale = sg.shared(np.float32(FIRST_SCALE if dtype == "float16" else 1))
    updates = scaled_updates(loss, parameters, scale) if dtype == "float16" else optim.adam(loss, parameters, 3e-3)
    train = sg.function([images, labels], loss, updates=updates)
    return train, sg.function([images], logits.argmax(1)), parameters, scale


def main(dtype="float16", epochs=20):
    train, classify, _, scale = build(dtype)
    digits = load_digits()
    images = (digits.data / 16).astype(dtype)
    images, test_images, labels, test_labels = train_test_split(images, digits.target, test_size=0.2, random_state=0)
    for _ in range(epochs):
        loss = np.mean([train(images[k : k + BATCH], labels[k : k + BATCH]) for k in range(0, len(images), BATCH)])
    accuracy = np.mean(classify(test_images) == test_labels)
    print(f"{dtype}: training loss {loss:.4f}, scale {scale.get_value():g}, {accuracy:.1%} right on held-out images")
    return accuracy


if __name__ == "__main__":
    for name in ("float16", "bfloat16", "float32"):
        main(name)
