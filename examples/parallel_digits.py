"""Train a network on handwritten digits, with each batch divided between the ranks.

mpiexec -n 2 python -m examples.parallel_digits
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import symgraph as sg
import symgraph.tensor as T
from symgraph import distributed
from symgraph.data import Dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--save", help="a .npz file for the weights")
    options = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    training, _, test = Dataset((images / 16).astype("float32"), labels).shuffled(0).split(test=0.2)

    rng = np.random.default_rng(distributed.rank())  # the ranks start apart, and data_parallel gives them rank 0's
    starts = rng.normal(0, 0.1, (64, 64)), np.zeros(64), rng.normal(0, 0.1, (64, 10)), np.zeros(10)
    w1, b1, w2, b2 = weights = [sg.shared(start.astype("float32")) for start in starts]
    x, y = T.fmatrix("x"), T.lvector("y")
    p = T.nnet.softmax(T.tanh(x @ w1 + b1) @ w2 + b2)
    cost = T.nnet.categorical_crossentropy(p, y).mean()
    gradients = distributed.data_parallel(cost, weights, weight=x.shape[0])
    step = sg.function([x, y], updates=sg.optim.sgd(gradients, weights, learning_rate=0.25))

    for epoch in range(options.epochs):
        for batch in training.shuffled(epoch).batches(50):  # the same batches on every rank
            step(*map(distributed.local_rows, batch))

    if distributed.rank() == 0:
        [(images, labels)] = test.batches(len(test))
        accuracy = np.mean(p.argmax(axis=1).eval({x: images}) == labels)
        print(f"Test accuracy with {distributed.size()} ranks: {accuracy:.1%}")
        if options.save:
            np.savez(options.save, *(w.get_value() for w in weights))


if __name__ == "__main__":
    main()
