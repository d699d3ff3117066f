"""A LeNet-style network on the handwritten digits that ship with scikit-learn (Alpaydin and Kaynak, UCI).

Two layers of convolution and pooling, then dropout and a softmax. The data stays in shared variables, so each step is
given only a batch number. Run it with `python examples/lenet.py`; SYMGRAPH_FLAGS=device=cuda0 moves it to a GPU.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet
from symgraph.tensor.signal.pool import pool_2d

BATCH = 32


def layer(rng, shape, fan_in, outputs):
    """Weights and biases."""
    return sg.shared(rng.normal(0, (2 / fan_in) ** 0.5, shape).astype("float32")), sg.shared(
        np.zeros(outputs, "float32")
    )


def network(images, layers, training=False):
    """The probability of each digit."""
    *convolutions, (weights, biases) = layers
    hidden = images
    for filters, offsets in convolutions:
        hidden = nnet.conv2d(hidden, filters, border_mode="half") + offsets.dimshuffle("x", 0, "x", "x")
        hidden = nnet.relu(pool_2d(hidden, (2, 2), ignore_border=True))
    hidden = nnet.dropout(hidden.flatten(2), 0.25, rng=0, training=training)
    return nnet.softmax(hidden @ weights + biases)


def build(images, labels):
    """Functions that train on one batch of the data, and that classify new images."""
    rng = np.random.default_rng(0)
    layers = [layer(rng, (16, 1, 3, 3), 9, 16), layer(rng, (32, 16, 3, 3), 144, 32), layer(rng, (128, 10), 128, 10)]

    number = T.lscalar("batch number")
    batch = slice(number * BATCH, (number + 1) * BATCH)
    probabilities = network(sg.shared(images)[batch], layers, training=True)
    loss = nnet.categorical_crossentropy(probabilities, sg.shared(labels)[batch]).mean()
    updates = sg.optim.sgd(loss, layers, learning_rate=0.03, momentum=0.9)

    new = T.ftensor4("images")
    return sg.function([number], loss, updates=updates), sg.function([new], network(new, layers).argmax(1))


def main(epochs=15):
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    images, test_images, labels, test_labels = train_test_split(images, digits.target, test_size=0.2, random_state=0)
    train, classify = build(images, labels)
    for epoch in range(1, epochs + 1):
        loss = np.mean([train(number) for number in range(len(images) // BATCH)])
        accuracy = np.mean(classify(test_images) == test_labels)
        print(f"epoch {epoch:2}: training loss {loss:.3f}, {accuracy:.1%} right on {len(test_labels)} held-out images")
    return accuracy


if __name__ == "__main__":
    main()
