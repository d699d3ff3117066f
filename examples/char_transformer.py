"""A small transformer that learns to predict the next character of Python's language reference.

python examples/char_transformer.py --steps 2000
"""

import argparse
from pydoc_data.topics import topics

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet
from symgraph.tensor.rng_mrg import MRG_RandomStreams

HEADS, GROUPS = 4, 2  # two heads of queries share each head of keys and values


def initial_parameters(letters, width, blocks, rng):
    def weights(*shape, fan_in=None):
        return sg.shared(rng.normal(0, 0.7 / np.sqrt(fan_in or shape[0]), shape).astype("float32"))

    def ones():
        return sg.shared(np.ones(width, "float32"))

    def block():
        shared_width = width // HEADS * GROUPS
        return {
            "norms": [ones(), ones()],
            "query": weights(width, width),
            "key": weights(width, shared_width),
            "value": weights(width, shared_width),
            "out": weights(width, width),
            "up": weights(width, 4 * width),
            "down": weights(4 * width, width),
        }

    return {
        "letters": weights(letters, width),
        "recent": weights(width, width, 4, fan_in=4 * width),
        "blocks": [block() for _ in range(blocks)],
        "norm": ones(),
        "readout": weights(width, letters),
    }


def attend(block, x):
    def heads(y, count):
        return T.moveaxis(y.reshape((y.shape[0], y.shape[1], count, -1)), 2, 1)

    query = heads(x @ block["query"], HEADS)
    key = heads(x @ block["key"], GROUPS)
    value = heads(x @ block["value"], GROUPS)
    mixed = nnet.attention(query, key, value, causal=True)
    return T.moveaxis(mixed, 1, 2).flatten(3) @ block["out"]


def scores(parameters, text, training=False):
    """For each character of `text`, a matrix of (batch, time), a score for each that may follow it."""
    stream = MRG_RandomStreams(0)
    x = parameters["letters"][text]
    x += nnet.silu(nnet.conv1d(x.mT, parameters["recent"], border_mode="causal").mT)  # this tells order
    for block in parameters["blocks"]:
        x += attend(block, nnet.rms_norm(x, block["norms"][0]))
        hidden = nnet.gelu(nnet.rms_norm(x, block["norms"][1]) @ block["up"])
        x += nnet.dropout(hidden @ block["down"], 0.1, stream, training)
    return nnet.layer_norm(x, parameters["norm"]) @ parameters["readout"]


def loss(parameters, text, training=False):
    """Bits for each character, given those before it."""
    probabilities = nnet.softmax(scores(parameters, text[:, :-1], training))
    return nnet.categorical_crossentropy(probabilities, text[:, 1:]).mean() / np.float32(np.log(2))


def main(steps=2000, width=96, blocks=2, batch=16, length=64):
    """Returns the held-out loss, and that of guessing by letter frequencies alone."""
    text = " ".join(" ".join(dict.fromkeys(topics.values())).split()).encode("ascii", "ignore")
    alphabet, codes = np.unique(np.frombuffer(text, "uint8"), return_inverse=True)
    training, held_out = np.split(codes, [len(codes) * 9 // 10])
    rng = np.random.default_rng(0)

    def windows(codes, count):
        return codes[rng.integers(len(codes) - length, size=(count, 1)) + np.arange(length + 1)]

    parameters = initial_parameters(len(alphabet), width, blocks, rng)
    window, rate = T.lmatrix("window"), T.dscalar("rate")
    gradients = sg.optim.clip_by_global_norm(sg.grad(loss(parameters, window, training=True), parameters), 1)
    train = sg.function([window, rate], updates=sg.optim.adamw(gradients, parameters, rate, beta2=0.99))
    score = sg.function([window], loss(parameters, window))

    test = windows(held_out, 128)
    for step in range(1, steps + 1):
        train(windows(training, batch), 0.01 * min(step / 20, 1 - step / (steps + 1)))
        if step % 200 == 0:
            print(f"step {step}: {score(test):.2f} bits a character on held-out text")
    frequencies = (np.bincount(training, minlength=len(alphabet)) + 1) / (len(training) + len(alphabet))
    return float(score(test)), -np.log2(frequencies[test[:, 1:]]).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000)
    print("{:.2f} bits a character; letter frequencies alone give {:.2f}".format(*main(parser.parse_args().steps)))
