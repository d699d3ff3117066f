"""The ops and functions that only the alias has, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from symgraph import sparse
from tests.helpers import same

A, B = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize("options", [{}, {"rowvar": False}, {"bias": True}, {"ddof": 2, "bias": True}])
def test_cov(theano, options):
    a, b = T.dmatrices("a", "b")
    cov = theano.tensor.cov
    got = sg.function([a, b], [cov(a, **options), cov(a, b, **options), cov(a[0], **options)], mode="FAST_COMPILE")
    same(got(A, B), [np.cov(A, **options), np.cov(A, B, **options), np.cov(A[0], **options)])


def test_classes_that_stand_for_functions(theano):
    old = theano.tensor
    same(old.extra_ops.DiffOp(2, 1)(A).eval(), np.diff(A, 2, 1))
    same(old.extra_ops.RepeatOp(0)(A, 2).eval(), np.repeat(A, 2, 0))
    same(old.nnet.prepend_1_to_each_row(A).eval(), np.insert(A, 0, 1, axis=1))
    same([part.eval() for part in old.divmod(A, 0.3)], list(divmod(A, 0.3)))
    assert old.get_scalar_constant_value(old.scalar_from_tensor(T.constant(3))) == 3


def test_topk_is_in_the_module_and_sort_is_still_a_function(theano):
    from theano.tensor.sort import argtopk, topk

    values = np.array([3.0, 9, 1, 7])
    same([topk(values, 2, sorted=False).eval(), argtopk(values, -1).eval()], [[9, 7], [2]])
    assert theano.tensor.sort is T.sort


def test_sorts_of_different_kinds(theano):
    from theano.tensor.sort import ArgSortOp, SortOp

    assert SortOp("mergesort") == SortOp("mergesort", []) != SortOp("quicksort")
    same([SortOp("heapsort")(A, 0).eval(), ArgSortOp("mergesort")(A, 1).eval()], [np.sort(A, 0), np.argsort(A, 1)])
    assert isinstance(T.sort(A).owner.op, SortOp) and not isinstance(T.sort(A).owner.op, ArgSortOp)


def test_softmax_with_everything(theano):
    classes = np.int8([0, 3, 1])
    p = scipy.special.softmax(A + B[0], axis=1)
    entropy = -np.log(p[range(3), classes])
    nnet = theano.tensor.nnet
    outputs = nnet.crossentropy_softmax_argmax_1hot_with_bias(A, B[0], classes)
    same(sg.function([], outputs)(), [entropy, p, p.argmax(1)])
    assert outputs[2].dtype == "int8"
    outputs = nnet.crossentropy_softmax_max_and_argmax_1hot(A + B[0], classes)
    same(sg.function([], outputs)(), [entropy, p, p.max(1), p.argmax(1)])


def test_blocks(theano):
    rng = np.random.default_rng(1)
    W, h, y = rng.normal(size=(3, 2, 4, 5)), rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 2, 5))
    rows, columns = np.array([[0, 2, 2], [1, 0, 2]]), np.array([[1, 1], [0, 1]])
    gemv, outer = y.copy(), W.copy()
    for n, i, j in np.ndindex(2, 3, 2):
        gemv[n, j] += h[n, i] @ W[rows[n, i], columns[n, j]]
        outer[rows[n, i], columns[n, j]] += 0.5 * np.outer(h[n, i], y[n, j])
    blocks = theano.tensor.nnet.blocksparse
    same(blocks.sparse_block_gemv(y, W, h, rows, columns).eval(), gemv)
    same(blocks.sparse_block_outer(W, h, y, rows, columns, 0.5).eval(), outer)


@pytest.mark.parametrize("border, dilation", itertools.product(["valid", "full", "half", (1, (0, 2))], [1, 2]))
def test_the_shapes_of_a_convolution(theano, border, dilation):
    conv = theano.tensor.nnet.abstract_conv
    image, kernel, steps = (2, 6, 9, 8), (4, 3, 3, 2), (dilation, dilation)
    top = conv.conv2d(np.ones(image), np.ones(kernel), None, None, border, (1, 1), True, steps, 2).eval().shape
    assert conv.get_conv_gradinputs_shape(kernel, top, border, (1, 1), steps, 2) == image
    assert conv.get_conv_gradinputs_shape(kernel, top, border, (1, 2), steps, 2) == (2, 6, 9, None)
    known = (4, 3, None, None) if border == "half" else kernel
    assert conv.get_conv_gradweights_shape(image, top, border, (1, 1), steps, 2) == known
    assert conv.check_conv_gradinputs_shape(image, kernel, (None, *top[1:]), border, (1, 1), steps)
    assert not conv.check_conv_gradinputs_shape(image, kernel, (*top[:3], 99), border, (1, 1), steps)


@pytest.mark.parametrize("mode", ["FAST_RUN", sg.Mode("py", None)])
def test_a_composite_of_scalars(theano, mode):
    scalar = theano.scalar
    a, b, ignored = scalar.float64(), scalar.float64(), scalar.float64()

    class Affine(scalar.Composite):
        def __init__(self):
            super().__init__([a, b, ignored], [scalar.exp(a) * b + 2])

        def grad(self, inputs, output_grads):
            return [output_grads[0] * 7, output_grads[0], output_grads[0] * 0]

    x, y, z = T.dvector(), T.dscalar(), T.dmatrix()
    result = T.Elemwise(Affine())(x, y, z)
    f = sg.function([x, y, z], [result, sg.grad(result.sum(), x)], mode=mode)
    same(f(A[0], 3, B), [np.tile(np.exp(A[0]) * 3 + 2, (3, 1)), [21] * 4])


def test_composite_also_names_fused_ops_and_refuses_tensors(theano):
    x = T.dvector()
    [node] = sg.function([x], T.exp(x) * x).maker.fgraph.toposort()
    assert isinstance(node.op.scalar_op, theano.scalar.Composite)
    with pytest.raises(TypeError, match="only scalar ops"):
        theano.scalar.Composite([x], [x.sum()])


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_sparse_ops(theano, format):
    old = theano.sparse
    dense = np.where(A > 0, A, 0)
    x = sparse.constant(scipy.sparse.csr_matrix(dense).asformat(format))
    same(old.add_s_s_data(x, x * 2.0).eval().toarray(), 3 * dense)
    same(old.conj(x * np.complex128(1j)).eval().toarray(), -1j * dense)
    same(old.GetItemList()(x, index=[2, 0]).eval().toarray(), dense[[2, 0]])
    same(old.get_item_2lists(x, ind1=[2, 0], ind2=[1, 2]).eval(), dense[[2, 0], [1, 2]])
    same(old.SpSum(0)(x).eval(), dense.sum(0))
    same(old.icast(x * 10.0).eval().toarray(), (dense * 10).astype("int32"))
    spread = old.construct_sparse_from_list(A, B, np.array([2, 0, 2])).eval()
    same(spread.toarray(), [B[1], np.zeros(4), B[0] + B[2]])
    shifted = sparse.constant(scipy.sparse.csr_matrix(np.roll(dense, 1, 1)).asformat(format))
    with pytest.raises(ValueError, match="different places"):
        old.add_s_s_data(x, shifted).eval()


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_sparse_cast_has_a_gradient_where_nothing_is_stored(theano, format):
    x = sparse.matrix(format, dtype="float32")
    cost = sparse.dot(theano.sparse.cast(x, "float64"), B[0]).sum()
    value = scipy.sparse.eye(3, 4, dtype="float32", format=format)
    same(sg.grad(cost, x).eval({x: value}).toarray(), np.tile(B[0], (3, 1)).astype("float32"))


def test_small_things(theano):
    from theano.compat.six.moves import cPickle, xrange
    from theano.compat.six.moves.urllib.parse import quote

    assert (xrange, cPickle.loads(cPickle.dumps(1)), quote(" ")) == (range, 1, "%20")
    assert theano.compat.six.PY3 and theano.compat.cmp(1, 2) == -1
    assert theano.compat.exc_message(ValueError(KeyError("inner"))) == "inner"
    assert theano.version.short_version == theano.__version__ == "1.0.5"
    assert theano._asarray([1], "floatX").dtype == sg.config.floatX
    assert theano.scalar.constant(1, "one", "float32").dtype == "float32"


def test_the_private_shared_stays_on_the_host(theano, device):
    assert theano.tensor._shared(np.ones(2, "float32")).type.device is None


def test_min_informative_str(theano):
    x = T.dscalar("x")
    named = T.exp(x)
    named.name = "e"
    outline = theano.printing.min_informative_str(T.sin(named) - named, indent_level=1)
    assert outline == f" A. {T.sub}\n  B. {T.sin}\n   C. e\n  <C>"


def test_subtracting_an_unsigned_matrix():
    counts = np.uint8([[2, 0], [0, 3]])
    ones = sparse.constant(scipy.sparse.csr_matrix(np.ones((2, 2))))
    same((ones - sparse.constant(scipy.sparse.csr_matrix(counts))).eval().toarray(), 1.0 - counts)
    same((ones - counts).eval(), 1.0 - counts)


def test_an_element_or_size_of_a_constant_is_constant():
    assert T.get_scalar_constant_value(T.constant(A)[1, 2]) == A[1, 2]
    assert T.get_scalar_constant_value(T.opt.Shape_i(1)(T.constant(A))) == 4


def test_only_numbers_count_as_scalars(theano):
    for kind, make in [
        (theano.scalar.ScalarVariable, T.exp),
        (theano.scalar.ScalarConstant, T.constant),
        (theano.tensor.sharedvar.ScalarSharedVariable, theano.tensor._shared),
    ]:
        assert isinstance(make(1.0), kind) and not isinstance(make(A), kind) and not isinstance(1.0, kind)


def test_cpu_contiguous(theano):
    in_memory = sg.as_op([T.dmatrix], [T.dvector])(lambda x: x.ravel("K"))
    x = T.dmatrix()
    ordered = theano.tensor.extra_ops.cpu_contiguous(x.T)
    same(sg.function([x], [in_memory(ordered), sg.grad((ordered * B.T).sum(), x)])(A), [A.T.ravel(), B])


def test_h_softmax_takes_any_integer_targets():
    equal = [np.zeros(shape) for shape in [(4, 2), (2,), (2, 4, 2), (2, 2)]]
    same(T.nnet.h_softmax(A, 3, 4, 2, 2, *equal, target=np.uint64([0, 3, 2])).eval(), [0.25] * 3)
