"""What the two digit examples share: the data, layers, the optimiser and the command line."""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import symgraph as sg
import symgraph.tensor as T

TRAINING = 1400  # of 1797 digits; the rest are for testing


def parse_options(description, steps, picture):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps, help=f"batches to train on (default: {steps})")
    parser.add_argument("--picture", default=picture, help=f"where to save the picture (default: {picture})")
    return parser.parse_args()


def split_digits(rng):
    """(images, labels) for training and for testing: UCI's 8x8 handwritten digits, which scikit-learn ships."""
    digits = load_digits()
    images = (digits.images / 16).astype("float32")
    return [(images[part], digits.target[part]) for part in np.split(rng.permutation(len(images)), [TRAINING])]


class Layers:
    """Makes layers, and collects their parameters."""

    def __init__(self, rng):
        self.rng, self.parameters = rng, []

    def _new(self, shape, deviation):
        self.parameters.append(sg.shared(self.rng.normal(0, deviation, shape).astype("float32")))
        return self.parameters[-1]

    def conv(self, x, inputs, outputs, side, stride=1, gain=1.4):
        filters = self._new((outputs, inputs, side, side), gain / np.sqrt(inputs * side * side))
        y = T.nnet.conv2d(x, filters, border_mode="half", subsample=(stride, stride), filter_flip=False)
        return y + self._new(outputs, 0)[:, None, None]

    def dense(self, x, inputs, outputs, gain=1.4):
        return x @ self._new((inputs, outputs), gain / np.sqrt(inputs)) + self._new(outputs, 0)


def adam(cost, parameters, rate, steps):
    """Adam's updates, with a rate that falls to zero over `steps`."""
    left = sg.shared(np.float32(steps))
    updates = sg.optim.adam(cost, parameters, rate * left / (steps + 1), beta2=0.99)
    return updates + {left: left - 1}
