"""A convolutional network on scikit-learn's digits, written for Lasagne 0.1 on Theano. Arguments: epochs, images."""

import sys

import lasagne
import numpy as np
import theano
import theano.tensor as T
from lasagne import layers
from sklearn.datasets import load_digits

epochs, count = map(int, sys.argv[1:])
np.random.seed(0)
images, labels = load_digits(return_X_y=True)
order = np.random.permutation(len(labels))
images, labels = lasagne.utils.floatX(images[order].reshape(-1, 1, 8, 8) / 16), labels[order].astype("int32")

x, y = T.tensor4("x"), T.ivector("y")
net = layers.InputLayer((None, 1, 8, 8), input_var=x)
net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, 8, (3, 3)), (2, 2))
net = layers.DenseLayer(layers.dropout(net, 0.1), 10, nonlinearity=lasagne.nonlinearities.softmax)
loss = lasagne.objectives.categorical_crossentropy(layers.get_output(net), y).mean()
updates = lasagne.updates.adam(loss, layers.get_all_params(net, trainable=True), learning_rate=0.02)
train = theano.function([x, y], loss, updates=updates)
score = theano.function([x, y], T.eq(layers.get_output(net, deterministic=True).argmax(axis=1), y).mean())

for _ in range(epochs):
    for start in range(0, count, 25):
        train(images[start : start + 25], labels[start : start + 25])
print(theano.config.device, any("Gpu" in type(node.op).__name__ for node in train.maker.fgraph.toposort()))
print(score(images[-200:], labels[-200:]))
