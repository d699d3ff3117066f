"""The modules of pygpu under the alias. Expected values are NumPy's."""

import importlib
import itertools

import numpy as np
import pytest

from symgraph.compat.pygpu.paths import PYGPU_PATHS
from symgraph.errors import DeviceError
from tests.helpers import rand, same


@pytest.fixture
def pygpu(theano):
    import pygpu

    return pygpu


@pytest.fixture
def ctx(pygpu, gpu):
    return pygpu.init(gpu)


def agree(got, want):
    assert got.dtype == want.dtype
    same(got, want)


def test_every_name_is_there(pygpu):
    for path in PYGPU_PATHS:
        module = importlib.import_module(path)
        assert all(hasattr(module, name) for name in dir(module))
    assert pygpu.__version__ == "0.7.6"


def test_an_upload_is_in_c_order_unless_told(pygpu, ctx):
    host = rand(2, 3).T
    for array in [pygpu.array(host), pygpu.gpuarray.asarray(host), pygpu.array(host, order="A")]:
        assert array.flags.c_contiguous
        same(array, host)
    fortran = pygpu.array(host, order="F")
    assert fortran.flags.fnc and pygpu.asarray(fortran) is fortran


def test_atleast(pygpu, ctx):
    hosts = [np.ones(shape) for shape in [(), (2,), (2, 3), (2, 3, 4)]]
    for name in ["atleast_1d", "atleast_2d", "atleast_3d"]:
        function = getattr(pygpu.operations, name)
        same(function(*map(pygpu.array, hosts)), getattr(np, name)(*hosts))
        same(function(hosts[1]), getattr(np, name)(hosts[1]))
    with pytest.raises(ValueError, match="no arrays"):
        pygpu.operations.concatenate([])


@pytest.mark.parametrize("name", ["triu", "tril"])
def test_triangles(pygpu, ctx, name):
    function = getattr(pygpu.basic, name)
    for shape, order in itertools.product([(3, 5), (5, 3), (1, 4), (2, 0)], "CF"):
        host = np.where(rand(*shape) > 0.5, np.nan, rand(*shape))
        array = pygpu.array(host, order=order)
        agree(function(array, inplace=False), getattr(np, name)(host))
        same(array, host)
        assert function(array) is array
        same(array, getattr(np, name)(host))
    whole = pygpu.array(np.ones((4, 3)))
    function(whole[1:])
    same(whole, np.vstack([np.ones(3), getattr(np, name)(np.ones((3, 3)))]))
    for bad in [whole[0], whole[None], whole[::-1]]:
        with pytest.raises(ValueError, match=name):
            function(bad)


def test_batched_products(pygpu, ctx):
    gemm = pygpu.blas.gemmBatch_3d
    a, b, c = rand(3, 2, 4), rand(3, 4, 5, seed=1), rand(3, 2, 5, seed=2)
    A, B, C = map(pygpu.array, (a, b, c))
    agree(gemm(2, A, B, 0.5, C), 2 * a @ b + 0.5 * c)
    same(C, c)
    agree(gemm(1, B[:1], A[:1], 0, trans_a=True, trans_b=True), (a @ b)[:1].transpose(0, 2, 1))
    C[...] = np.nan  # which a beta of 0 does not read
    assert gemm(1, A, B, 0, C, overwrite_c=True) is C
    same(C, a @ b)
    for error, arguments in [
        (TypeError, (A[0], B, 0)),
        (ValueError, (A[:1], B, 0)),
        (ValueError, (A, A, 0)),
        (ValueError, (A, B, 1)),
        (ValueError, (A, B, 1, C[:1])),
    ]:
        with pytest.raises(error):
            gemm(1, *arguments)


# Elementwise kernels


@pytest.fixture
def axpy(pygpu, ctx):
    arg = pygpu.elemwise.arg
    args = [arg("y", "float64", read=True, write=True), arg("k", "int8", scalar=True), arg("x", "float64", read=True)]
    preamble = "WITHIN_KERNEL ga_double times(ga_double p, ga_byte q) { return p * q; }"
    return pygpu.elemwise.GpuElemwise(ctx, "y += times(x, k)  // a comment", args, preamble=preamble)


@pytest.mark.parametrize(
    "target, source",
    [
        (np.s_[...], np.s_[...]),
        (np.s_[::-1, 1:, ::2], np.s_[:, :2, 2:]),
        (np.s_[...], np.s_[0, :, :1]),
        (np.s_[1, 2, 3, ...], np.s_[:1, 0, 0]),
        (np.s_[:0], np.s_[:1]),
    ],
)
def test_elemwise_follows_strides_and_broadcasts(pygpu, axpy, target, source):
    y, x = rand(2, 3, 4), rand(4, 3, 2, seed=1).T
    array = pygpu.array(y)
    axpy(array[target], -3, pygpu.array(x, order="F")[source])
    y[target] = y[target] - 3 * x[source]
    same(array, y)


def test_elemwise_reaches_every_element_and_reads_before_it_writes(pygpu, ctx, axpy, monkeypatch):
    monkeypatch.setattr(ctx, "groups", 2)
    host = rand(1500)
    array = pygpu.array(host)
    axpy(array, 2, array[::-1])
    axpy(array[1:], 1, array[:-1])
    host += 2 * host[::-1]
    host[1:] += host[:-1]
    same(array, host)


def test_elemwise_checks_its_arguments(pygpu, ctx, axpy):
    y = pygpu.zeros((2, 3))
    for error, arguments, options in [
        (TypeError, (y, 1), {}),
        (TypeError, (y, 1, y.astype("float32")), {}),
        (TypeError, (y, 1, np.ones((2, 3))), {}),
        (TypeError, (y, y, y), {}),
        (TypeError, (y, 300, y), {}),
        (ValueError, (y, 1, y.T), {}),
        (ValueError, (y[:1], 1, y), {}),
        (ValueError, (y, 1, y[:1]), {"broadcast": False}),
        (ValueError, (y, 1, y[0]), {"padshape": False}),
    ]:
        with pytest.raises(error):
            axpy(*arguments, **options)
    arg, GpuElemwise = pygpu.elemwise.arg, pygpu.elemwise.GpuElemwise
    out = arg("out", "float32", write=True)
    with pytest.raises(DeviceError, match="undeclared_name"):
        GpuElemwise(ctx, "out = undeclared_name", [out])
    with pytest.raises(ValueError, match="different names"):
        GpuElemwise(ctx, "out = 1", [out, out])
    with pytest.raises(ValueError, match="read"):
        arg("x", "float32")


def test_elemwise_takes_arrays_of_its_own_device(pygpu, pair):
    with pytest.raises(ValueError, match="must be on"):
        pygpu.elemwise.ielemwise2(pygpu.zeros(2, context=pair[0]), "+", pygpu.zeros(2, context=pair[1]))


def test_elemwise_with_several_results_and_the_position(pygpu, ctx):
    arg = pygpu.elemwise.arg
    args = [arg(b"n", "int32", write=True), arg("far", "float32", write=True), arg("odd", "bool", write=True)]
    results = [pygpu.empty((2, 2), x.type, "F") for x in args]
    pygpu.elemwise.GpuElemwise(ctx, b"n = i, far = i ? -INFINITY : NAN; odd = 2 * (i % 2);", args)(*results)
    same(results[:2], [[[0, 1], [2, 3]], [[np.nan, -np.inf], [-np.inf, -np.inf]]])
    assert np.asarray(results[2]).view("uint8").tolist() == [[0, 1], [0, 1]]


def test_operators_of_c(pygpu, ctx):
    elemwise = pygpu.elemwise
    x, n = rand(2, 3, dtype="float32"), np.array([-7, 7, 100], "int8")
    X, N = pygpu.array(x), pygpu.array(n)
    agree(elemwise.elemwise1(N, "-"), -n)
    out = pygpu.empty(3, "float32")
    assert elemwise.elemwise1(N, None, oper="res = a / 2.0f", out=out) is out
    same(out, n / 2)
    agree(elemwise.elemwise2(X, "*", N, X, broadcast=True), x * n)
    agree(elemwise.elemwise2(0.5, "-", X, X), 0.5 - x)
    agree(elemwise.elemwise2(N, "+", 300, N), n + np.int32(300))
    agree(elemwise.elemwise2(N, "%", 3, N), np.fmod(n, 3))
    agree(elemwise.compare(N, ">=", np.float32(7)), n >= 7)
    assert elemwise.ielemwise2(X, "+", N, broadcast=True) is X
    same(X, x + n)
    with pytest.raises(ValueError, match="broadcast"):
        elemwise.elemwise2(X, "*", N, X)


# Reductions


def test_reductions_along_any_axes(pygpu, ctx):
    host = np.arange(4 * 3 * 10, dtype="int32").reshape(4, 3, 10)
    array = pygpu.array(host)[::-1, :, 1::2]
    for redux in list(itertools.product([False, True], repeat=3))[1:]:
        kernel = pygpu.reduction.ReductionKernel(ctx, "int32", "0", "a + b", redux)
        agree(kernel(array), host[::-1, :, 1::2].sum(tuple(np.flatnonzero(redux)), "int32"))


@pytest.mark.parametrize("shape", [(2, 13001), (1100, 3), (3, 0), (0, 3), (3, 1)])
def test_reductions_of_any_size(pygpu, ctx, monkeypatch, shape):
    monkeypatch.setattr(ctx, "groups", 6)
    host = np.random.default_rng(0).integers(-100, 100, shape, "int8")
    agree(pygpu.reduction.reduce1(pygpu.array(host), "+", "0", "int64", axis=-1), host.sum(-1))


def test_a_reduction_maps_its_arguments(pygpu, ctx):
    kernel = pygpu.reduction.ReductionKernel(
        ctx,
        "float64",
        "-INFINITY",
        "larger(a,\nb)",
        [False, True],
        map_expr="scale * a[i] * b[ i ] + i",
        arguments="const double *a, float scale, unsigned char b[]",
        preamble="WITHIN_KERNEL double larger(double p, double q) { return p > q ? p : q; }",
    )
    x, weights = rand(3, 4), np.array([[4, 3, 2, 1]], "uint8")
    X, W = pygpu.array(x), pygpu.array(weights)
    out = X[:, 0]  # it overlaps an input
    assert kernel(X, -2, W, broadcast=True, out=out) is out
    same(out, (-2 * x * weights + np.arange(4)).max(1))
    for error, arguments, options in [
        (ValueError, (X, 1, W), {}),
        (ValueError, (X[0], 1, W[0]), {}),
        (TypeError, (X, 1, X), {}),
        (TypeError, (X, 1, W), {"broadcast": True, "out": X[0]}),
    ]:
        with pytest.raises(error):
            kernel(*arguments, **options)


def test_a_reduction_to_bool_sees_fractions(pygpu, ctx):
    host = np.array([[0.5, 256], [0, 0.25]])
    agree(pygpu.reduction.reduce1(pygpu.array(host), "&&", "1", "bool", axis=1), host.all(1))


def test_bad_reductions(pygpu, ctx):
    for options in [
        {"redux": [False]},
        {"redux": [True], "arguments": "float x"},
        {"redux": [True], "arguments": "float *x, float *y"},
        {"redux": [True], "arguments": "quad *x"},
        {"redux": [True], "arguments": "float"},
    ]:
        with pytest.raises(ValueError):
            pygpu.reduction.ReductionKernel(ctx, "float32", "0", "a + b", **options)
    with pytest.raises(ValueError, match="axis"):
        pygpu.reduction.reduce1(pygpu.zeros(2), "+", "0", "float64", axis=1)


def test_nothing_comes_back_to_the_host(pygpu, ctx, monkeypatch):
    a = pygpu.array(rand(3, 3))
    monkeypatch.setattr(ctx, "download", lambda copies: pytest.fail("a download") if copies else None)
    results = [
        *divmod(+a, 2),
        a.sum(0, "float32", out=pygpu.empty(3, "float32")),
        a[::-1].reshape(-1),
        pygpu.basic.triu(a),
        pygpu.blas.gemmBatch_3d(2, a[None], a[None], 1, a[None]),
        pygpu.elemwise.compare(a, "<", a.T),
        pygpu.reduction.reduce1(a, "+", "0", "float64"),
        pygpu.dstack([a, a]),
    ]
    assert {result.context for result in results} == {ctx}


# Tools


def test_check_args(pygpu, ctx):
    check_args = pygpu.tools.check_args
    a = pygpu.empty((6, 1, 4), "float32")[2:]
    assert check_args([a, 2.0]) == (16, 3, (4, 1, 4), ((16, 16, 4), None), (32, None))
    assert check_args([a, a], collapse=True) == (16, 1, (16,), ((4,), (4,)), (32, 32))
    assert check_args([a[:1], a], True, True) == (16, 2, (4, 4), ((0, 4), (16, 4)), (32, 32))
    assert check_args([a[:1, :, :1]], collapse=True)[:3] == (1, 1, (1,))
    for error, arguments in [(ValueError, [a, a[:1]]), (ValueError, [a, a[0]]), (TypeError, [1])]:
        with pytest.raises(error):
            check_args(arguments)


def test_descriptions_of_arguments(pygpu, ctx):
    tools = pygpu.tools
    x, k = tools.as_argument(pygpu.zeros(1, "int16"), "x"), tools.as_argument(1.5, "k")
    assert (x, k) == pygpu.reduction.parse_c_args("short int* x, const double k")
    assert len({x, k, tools.ArrayArg("int16", "x"), tools.ScalarArg("int16", "x")}) == 3
    assert (x.decltype(), x.expr(), x.spec()) == ("GLOBAL_MEM ga_short *", "x[i]", pygpu.gpuarray.GpuArray)
    assert (k.decltype(), k.expr(), k.spec()) == ("ga_double", "k", "float64")


def test_dtypes(pygpu, monkeypatch):
    dtypes = pygpu.dtypes
    single, small = np.ones(2, "float32"), np.ones(2, "int8")
    for a, b in [(single, 2.0), (small, 2), (0.5, small), (small, single), (single, np.int32(1)), (1, 2.0)]:
        assert dtypes.get_common_dtype(a, b, True) == np.add(a, b).dtype
    assert dtypes.get_common_dtype(small, 0.5, False) == "float32"
    assert dtypes.upcast("int8", "uint8") == "int16"
    assert dtypes.get_np_obj(small).dtype == "int8"
    assert pygpu.gpuarray.dtype_to_typecode("float32") == 11
    assert dtypes.dtype_to_ctype(11) == "ga_float"

    monkeypatch.setitem(dtypes.NAME_TO_DTYPE, "real", np.dtype("float32"))
    dtypes.register_dtype("float32", ["real"])
    assert pygpu.reduction.parse_c_args("real *x")[0].dtype == "float32"
    with pytest.raises(RuntimeError, match="already"):
        dtypes.register_dtype("float64", "real")
    with pytest.raises(ValueError, match="no type"):
        dtypes.register_dtype([("x", "int8")], "point")


def test_lru_cache(pygpu):
    class Counter:
        calls = 0

        @pygpu.tools.lru_cache(2)
        def square(self, x):
            self.calls += 1
            return x * x

    counter = Counter()
    assert [counter.square(x) for x in (1, 2, 1, 3, 2)] == [1, 4, 1, 9, 4]
    assert (counter.calls, counter.square.hits, counter.square.misses) == (4, 1, 4)
