"""A character-level LSTM that learns to write like Python's language reference, which ships with Python.

python examples/char_lstm.py --steps 2000
"""

import argparse
from pydoc_data.topics import topics

import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor.rng_mrg import MRG_RandomStreams


class Model:
    """One LSTM layer between a table of characters and a softmax over them."""

    def __init__(self, letters, width, rng):
        def weights(*shape, scale):
            return sg.shared((scale * rng.standard_normal(shape)).astype("float32"))

        self.width = width
        self.table, self.recurrent = (
            weights(letters, 4 * width, scale=0.3),
            weights(width, 4 * width, scale=width**-0.5),
        )
        self.readout, self.bias = weights(width, letters, scale=width**-0.5), weights(letters, scale=0)
        self.parameters = [self.table, self.recurrent, self.readout, self.bias]

    def step(self, drive, hidden, cell):
        gates = drive + T.dot(hidden, self.recurrent)
        enter, keep, show, new = (gates[:, k * self.width : (k + 1) * self.width] for k in range(4))
        cell = T.nnet.sigmoid(keep + 1) * cell + T.nnet.sigmoid(enter) * T.tanh(new)
        return T.nnet.sigmoid(show) * T.tanh(cell), cell

    def scores(self, hidden):
        return T.dot(hidden, self.readout) + self.bias

    def loss(self, text):
        """Bits for each character of `text`, a matrix of (time, batch), given those before it."""
        zeros = T.zeros((text.shape[1], self.width), "float32")
        (hidden, _), _ = sg.scan(self.step, self.table[text[:-1]], [zeros, zeros])
        log_p = T.nnet.logsoftmax(self.scores(hidden.reshape((-1, self.width))))
        return -log_p[T.arange(log_p.shape[0]), text[1:].flatten()].mean() / np.float32(np.log(2))

    def writer(self, seed):
        """A function from a first character and a length to the characters that follow, drawn inside the loop."""
        first, length, stream = T.lscalar("first"), T.lscalar("length"), MRG_RandomStreams(seed)

        def step(letter, hidden, cell):
            hidden, cell = self.step(self.table[letter][None], hidden, cell)
            gumbel = -T.log(-T.log(stream.uniform(self.bias.shape, ndim=1)))
            return T.argmax(self.scores(hidden)[0] / 0.7 + gumbel), hidden, cell

        zeros = T.zeros((1, self.width), "float32")
        (letters, _, _), updates = sg.scan(step, outputs_info=[first, zeros, zeros], n_steps=length)
        return sg.function([first, length], letters, updates=updates)


def main(steps=2000, width=128, batch=32, length=50):
    """Returns the held-out loss, that of guessing by letter frequencies alone, and a sample."""
    text = " ".join(" ".join(dict.fromkeys(topics.values())).split()).encode("ascii", "ignore")
    alphabet, codes = np.unique(np.frombuffer(text, "uint8"), return_inverse=True)
    training, held_out = np.split(codes, [len(codes) * 9 // 10])
    rng = np.random.default_rng(0)

    def windows(codes, count):
        return codes[rng.integers(len(codes) - length, size=count) + np.arange(length + 1)[:, None]]

    with sg.change_flags(floatX="float32"):
        model, window = Model(len(alphabet), width, rng), T.lmatrix("window")
        loss = model.loss(window)
        gradients = sg.optim.clip_by_global_norm(sg.grad(loss, model.parameters), 1)
        train = sg.function([window], loss, updates=sg.optim.adam(gradients, model.parameters, 0.01, beta2=0.99))
        score, write = sg.function([window], loss), model.writer(seed=1)

    test = windows(held_out, 128)
    for step in range(1, steps + 1):
        train(windows(training, batch))
        if step % 200 == 0:
            print(f"step {step}: {score(test):.2f} bits a character on held-out text")
    frequencies = (np.bincount(training, minlength=len(alphabet)) + 1) / (len(training) + len(alphabet))
    sample = alphabet[write(np.searchsorted(alphabet, ord(" ")), 300)].tobytes().decode()
    return float(score(test)), -np.log2(frequencies[test[1:]]).mean(), sample


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000)
    bits, baseline, sample = main(parser.parse_args().steps)
    print(f"{bits:.2f} bits a character; letter frequencies alone give {baseline:.2f}\n\n{sample}")
