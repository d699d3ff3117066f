"""Calling compiled functions: arguments, state, users' ops, errors and pickling."""

import copy
import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.errors import ConfigError, DeviceError
from tests.helpers import op_names, rand, same


class Cube(sg.Op):
    """Its gradient is right only when `slope` is 3."""

    __props__ = ("slope",)

    def __init__(self, slope=3.0):
        self.slope = slope

    def make_node(self, x):
        x = T.as_tensor_variable(x)
        return sg.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        if np.isnan(inputs[0]).any():
            raise ArithmeticError("no NaN, please")
        output_storage[0][0] = inputs[0] ** 3

    def grad(self, inputs, output_grads):
        return [self.slope * inputs[0] ** 2 * output_grads[0]]


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_a_users_op_runs_between_kernels(device, mode):
    x, w = T.dvector(), sg.shared(rand(4))
    y = T.exp(Cube()(x + w))
    f = sg.function([x], y, mode, updates=[(w, w + 1)])
    same(f(rand(4)), np.exp((2 * rand(4)) ** 3))
    with pytest.raises(ArithmeticError, match=r"(?s)no NaN.*Cube.*\(4,\).*test_function.py"):
        f([np.nan] * 4)
    same(w.get_value(), rand(4) + 1)


def test_verify_grad_tells_a_right_gradient_from_a_wrong_one():
    sg.gradient.verify_grad(Cube(), [rand(3, 4) + 2])
    with pytest.raises(sg.gradient.GradientError, match=r"input 0 .* element \(\d, \d\)"):
        sg.gradient.verify_grad(Cube(3.03), [rand(3, 4) + 2])


def test_arguments_by_name_default_and_state():
    x, y, total = T.dscalars("x", "y", "total")
    f = sg.function([x, sg.In(y, value=5), sg.In(total, value=0, update=total + x)], {"sum": x + y + total})
    assert [f(1)["sum"], f(y=1, x=3)["sum"], f["total"]] == [6, 5, 4]
    for args, named, message in [((), {}, "missing"), ((1, 2, 3, 4), {}, "takes 3"), ((1,), {"x": 1}, "twice")]:
        with pytest.raises(TypeError, match=message):
            f(*args, **named)
    with pytest.raises(TypeError, match="Did you mean 'total'"):
        f(1, totl=2)


@pytest.mark.parametrize(
    "value, message",
    [
        (rand(3), "float64"),
        ([0.1], "precision"),
        ([[1]], r"shape \(1, 1\)"),
        ("text", "text"),
        (None, "None"),
        ([[1], []], "list"),
    ],
)
def test_a_bad_argument_names_the_input_and_its_line(device, value, message):
    x = T.fvector("pixels")
    f = sg.function([x], x * 2)
    for _ in range(2):
        same(f(np.ones(3, "float32")), [2, 2, 2])
        with pytest.raises(TypeError, match=f"(?s)pixels.*{message}.*test_function.py"):
            f(value)


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
@pytest.mark.parametrize(
    "build",
    [
        T.add,
        T.dot,
        lambda a, b: T.concatenate([a, b]),
        lambda a, b: a.reshape(b.shape),
        lambda a, b: T.set_subtensor(a[:], b),
    ],
)
def test_a_size_mismatch_gives_the_sizes_and_the_line(build, mode):
    a, b = T.dmatrices("ab")
    f = sg.function([a, b], T.exp(build(a, b)), mode)
    with pytest.raises(ValueError, match=r"(?s)(37.*41|41.*37).*test_function.py"):
        f(np.ones((2, 37)), np.ones((2, 41)))
    assert f(np.zeros((2, 2)), np.zeros((2, 2))).min() == 1


def test_graphs_that_cannot_be_compiled():
    x, y, w = T.dscalar("x"), T.dscalar("y"), sg.shared(1.0, "w")
    for kind, message, arguments in [
        (sg.MissingInputError, "variable y", dict(inputs=[x], outputs=x + y)),
        (sg.UnusedInputError, "Input 1, y", dict(inputs=[x, y], outputs=x)),
        (TypeError, "in a list", dict(inputs=x, outputs=x)),
        (TypeError, "shared", dict(inputs=[w], outputs=w)),
        (ValueError, "twice", dict(inputs=[x, x], outputs=x)),
        (ValueError, "twice", dict(inputs=[], updates=[(w, w), (w, w)])),
        (TypeError, "Cannot update w", dict(inputs=[], updates={w: w.astype("float32")})),
        (TypeError, "Only shared", dict(inputs=[x], updates={x: x})),
        (ValueError, "Did you mean 'FAST_RUN'", dict(inputs=[x], outputs=x, mode="fast_run")),
    ]:
        with pytest.raises(kind, match=message):
            sg.function(**arguments)


def test_givens_and_default_updates(device):
    x, steps, scale = T.dvector(), sg.shared(0), sg.shared(np.ones(2))
    scale.default_update, steps.default_update = scale * 2 + steps, steps + 1
    f = sg.function([], x + 1, givens={x: scale})
    same([f(), f(), f(), steps.get_value()], [[2, 2], [3, 3], [6, 6], 3])
    sg.function([], scale, no_default_updates=True)()
    assert steps.get_value() == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_a_copied_function_has_its_own_state(device, duplicate):
    x, w = T.dvector(), sg.shared(np.ones(2))
    g = duplicate(sg.function([x], w * x, updates=[(w, w + 1)]))
    same([g([1, 2]), g([1, 2]), w.get_value()], [[1, 2], [2, 4], [1, 1]])


def test_python_ints_do_not_wrap():
    assert [T.pow(3, 6).eval(), T.mul(100, 100, 100).eval(), T.neg(-128).eval()] == [729, 10**6, 128]
    assert T.add(1, 2).dtype == "int8"


def test_placement(gpu):
    x, y, w = T.dvector(), T.dvector(), sg.shared(np.ones(3))
    f = sg.function([x, y], T.tanh(x * y + x) / (2 + T.cos(y)))
    assert op_names(f) == ["GpuFromHost", "GpuFromHost", "GpuElemwise", "HostFromGpu"]
    assert op_names(sg.function([], [], updates=[(w, w / w.shape[0])])) == ["Shape_i", "DimShuffle", "GpuElemwise"]
    assert isinstance(w.get_value(return_internal_type=True), sg.gpu.gpuarray.GpuArray)


def test_bad_flags_and_absent_devices():
    with pytest.raises(ConfigError, match="Did you mean 'floatX'"):
        sg.config.floatx = "float32"
    with pytest.raises(ConfigError, match=r"tpu7.*cpu, cudaN"), sg.change_flags(floatX="float32", device="tpu7"):
        pass
    with pytest.raises(DeviceError):
        sg.gpu.use("opencl9:9")
    x = T.dvector()
    with sg.change_flags(device="opencl9:9"), pytest.raises(DeviceError):
        sg.function([x], x * 2)
    assert (sg.config.floatX, sg.config.device) == ("float64", "cpu")
