"""A way out for an old model: train two Lasagne networks under the `theano` alias, and run them in ONNX Runtime.

One is a convolutional network, and the other an LSTM that reads each handwritten digit row by row. The digits ship with
scikit-learn (Alpaydin and Kaynak, UCI). All but the line that exports is an ordinary program for Lasagne 0.1:

    pip install "symgraph[onnx,demo]" onnxruntime Lasagne==0.1
    symgraph run examples/lasagne_to_onnx.py [FOLDER]
"""

import sys
from pathlib import Path

import lasagne
import numpy as np
import onnxruntime
import theano
import theano.tensor as T
from lasagne import layers
from sklearn.datasets import load_digits

import symgraph.onnx

BATCH = 50
TESTS = 300


def convnet(images):
    """Its filters are flipped, its first border is "full", and its pooling has partial windows."""
    net = layers.InputLayer((None, 1, 8, 8), input_var=images.dimshuffle(0, "x", 1, 2))
    net = layers.Conv2DLayer(net, 8, (2, 2), pad="full")
    net = layers.MaxPool2DLayer(net, (2, 2), ignore_border=False)
    net = layers.Conv2DLayer(net, 16, (3, 3))
    return layers.dropout(net, 0.1)


def lstm(images):
    rows = layers.InputLayer((None, None, 8), input_var=images)
    return layers.SliceLayer(layers.LSTMLayer(rows, 32, grad_clipping=5), -1, axis=1)


def trained(features, images, labels, epochs=6):
    """A function from images to the probability of each digit."""
    x, y = T.tensor3("images"), T.ivector("labels")
    net = layers.DenseLayer(features(x), 10, nonlinearity=lasagne.nonlinearities.softmax)
    loss = lasagne.objectives.categorical_crossentropy(layers.get_output(net), y).mean()
    updates = lasagne.updates.adam(loss, layers.get_all_params(net, trainable=True), learning_rate=0.02)
    train = theano.function([x, y], loss, updates=updates)
    for _ in range(epochs):
        for start in range(0, len(labels), BATCH):
            train(images[start : start + BATCH], labels[start : start + BATCH])
    return theano.function([x], {"probabilities": layers.get_output(net, deterministic=True)})


def main(folder="."):
    np.random.seed(0)
    digits = load_digits()
    order = np.random.permutation(len(digits.target))
    images, labels = lasagne.utils.floatX(digits.images[order] / 16), digits.target[order].astype("int32")
    for features in (convnet, lstm):
        predict = trained(features, images[TESTS:], labels[TESTS:])
        path = Path(folder, f"{features.__name__}.onnx")
        symgraph.onnx.export(predict, path)

        ours = predict(images[:TESTS])["probabilities"]
        [theirs] = onnxruntime.InferenceSession(path).run(["probabilities"], {"images": images[:TESTS]})
        np.testing.assert_allclose(theirs, ours, atol=1e-5)
        accuracy = (theirs.argmax(1) == labels[:TESTS]).mean()
        print(
            f"{path.name}: accuracy {accuracy:.3f} in ONNX Runtime, largest difference {abs(theirs - ours).max():.1e}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
