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
    count = sg.shared(np.float32(1))
    rate = np.float32(rate) * (1 - count / np.float32(steps + 1))
    slow, quick, tiny = np.float32([0.99, 0.9, 1e-8])
    updates = {count: count + 1}
    for parameter, slope in zip(parameters, sg.grad(cost, parameters), strict=True):
        mean, square = (sg.shared(np.zeros_like(parameter.get_value())) for _ in range(2))
        updates[mean] = quick * mean + (1 - quick) * slope
        updates[square] = slow * square + (1 - slow) * slope**2
        step = rate * T.sqrt(1 - slow**count) / (1 - quick**count)
        updates[parameter] = parameter - step * updates[mean] / (T.sqrt(updates[square]) + tiny)
    return updates
