"""The sizes that the types of networks' layers keep, worked out by hand, and the misfits that they show at once."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet
from symgraph.tensor.nnet import abstract_conv, bn, neighbours
from symgraph.tensor.signal import conv, pool


def sized(*shape):
    return T.tensor("float64", shape=shape)


IMAGES = sized(None, 3, 32, 30)
FILTERS = sized(16, 3, 5, 5)
PER_CHANNEL = sized(3)

LAYERS = {
    "valid": (lambda x: nnet.conv2d(x, FILTERS), (16, 28, 26)),
    "constant filters": (lambda x: nnet.conv2d(x, np.ones((16, 3, 5, 5))), (16, 28, 26)),
    "full": (lambda x: nnet.conv2d(x, FILTERS, border_mode="full"), (16, 36, 34)),
    "strided": (lambda x: nnet.conv2d(x, FILTERS, border_mode="half", subsample=(2, 4)), (16, 16, 8)),
    "dilated": (lambda x: nnet.conv2d(x, FILTERS, border_mode=((1, 2), 0), filter_dilation=(2, 3)), (16, 27, 18)),
    "grouped": (lambda x: nnet.conv2d(x, np.ones((6, 1, 3, 3)), num_groups=3), (6, 30, 28)),
    "unshared": (lambda x: nnet.conv2d(x, sized(2, 30, 28, 3, 3, 3), unshared=True), (2, 30, 28)),
    "separable": (lambda x: nnet.separable_conv2d(x, sized(6, 1, 3, 3), sized(4, 6, 1, 1), 3), (4, 30, 28)),
    "transposed": (lambda x: nnet.conv2d_transpose(x, sized(3, 7, 2, 2), (None, 7, 33, 31)), (7, 33, 31)),
    "causal": (lambda x: abstract_conv.causal_conv1d(x[..., 0], sized(4, 3, 2), (4, 3, 2)), (4, 32)),
    "signal": (lambda x: conv.conv2d(x[:, 0], sized(3, 4)), (30, 27)),
    "max": (lambda x: pool.pool_2d(x, (3, 4), ignore_border=True), (3, 10, 7)),
    "partial windows": (lambda x: pool.pool_2d(x, (3, 4), ignore_border=False, mode="sum"), (3, 11, 8)),
    "average": (lambda x: pool.pool_2d(x, (3, 3), True, (2, 2), (1, 1), "average_exc_pad"), (3, 16, 15)),
    "same size": (lambda x: pool.max_pool_2d_same_size(x, (3, 4)), (3, 32, 30)),
    "softmax": (lambda x: nnet.softmax(x, axis=1), (3, 32, 30)),
    "logsoftmax": (nnet.logsoftmax, (3, 32, 30)),
    "batch norm": (lambda x: bn.batch_normalization_train(x, PER_CHANNEL, PER_CHANNEL, "spatial")[0], (3, 32, 30)),
    "upsampled": (lambda x: abstract_conv.bilinear_upsampling(x, 2), (3, 64, 60)),
    "by a fraction": (lambda x: abstract_conv.bilinear_upsampling(x, frac_ratio=(3, 2)), (3, 48, 45)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_keeps_sizes(name):
    layer, expected = LAYERS[name]
    result = layer(IMAGES)
    assert result.type.shape == (None, *expected)
    assert sg.grad(result.sum(), IMAGES).type.shape == IMAGES.type.shape


def test_patches_keep_sizes():
    images = sized(2, 3, 8, 6)
    patches = neighbours.images2neibs(images, (2, 3))
    assert patches.type.shape == (2 * 3 * 4 * 2, 6)
    assert neighbours.neibs2images(patches, (2, 3), images.shape).type.shape == (2, 3, 8, 6)
    assert neighbours.images2neibs(IMAGES, (2, 3)).type.shape == (None, 6)
    value = np.arange(2.0 * 3 * 8 * 6).reshape(2, 3, 8, 6)
    tiles = value.reshape(2, 3, 4, 2, 2, 3).swapaxes(3, 4)
    np.testing.assert_array_equal(patches.eval({images: value}), tiles.reshape(48, 6))


def test_unknown_filters_leave_only_the_batch():
    assert nnet.conv2d(sized(8, 3, 32, 32), T.dtensor4()).type.shape == (8, None, None, None)


def test_hints_give_no_sizes():
    result = nnet.conv2d(T.dtensor4(), T.dtensor4(), input_shape=(8, 3, 32, 32), filter_shape=(16, 3, 5, 5))
    assert result.type == T.dtensor4


def test_a_single_pixel_is_not_broadcastable():
    for result in (nnet.conv2d(sized(2, 3, 5, 5), FILTERS), pool.pool_2d(sized(2, 16, 5, 5), (5, 5), True)):
        assert result.type.shape == (2, 16, 1, 1)
        assert not any(result.broadcastable)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nnet.conv2d(IMAGES, sized(16, 4, 5, 5)), r"channels of images of shape \(None, 3, 32, 30\)"),
        (lambda: nnet.conv2d(IMAGES, sized(4, 1, 5, 5), num_groups=3), "in 3 group"),
        (lambda: nnet.conv2d(IMAGES, sized(16, 3, 40, 5)), r"impossible output size, \(-7, 26\)"),
        (lambda: nnet.conv2d_transpose(IMAGES, sized(3, 7, 2, 2), (None, 7, 40, 31)), "but the gradient has"),
        (lambda: abstract_conv.conv2d_grad_wrt_weights(IMAGES, sized(None, 4, 9, 9), (4, 3, 5, 5)), "gradient has"),
    ],
)
def test_sizes_that_do_not_fit_are_refused_at_once(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_shape_of_a_layer_needs_no_convolution():
    images, filters = T.dtensor4s("xw")
    shape = sg.function([images, filters], pool.pool_2d(nnet.conv2d(images, filters), (2, 2), True).shape, "FAST_RUN")
    assert not any(isinstance(node.op, abstract_conv.BaseAbstractConv) for node in shape.maker.fgraph.toposort())
    assert list(shape(np.ones((2, 3, 9, 12)), np.ones((4, 3, 2, 3)))) == [2, 4, 4, 5]
    with pytest.raises(ValueError, match="do not agree"):
        shape(np.ones((2, 3, 9, 12)), np.ones((4, 2, 2, 3)))
