"""A user's own kernels: the names they may go by, and mistakes in them, which are found when compiling."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.kernel import call, const, index, where
from tests.helpers import rand, same


class Mine(sg.Op):
    """Its kernels are `emit`; its `perform` would give the wrong answer, so that a fall back to it shows."""

    def __init__(self, emit):
        self.emit = emit

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = np.zeros_like(inputs[0])


class WithLowerTo(Mine):
    def lower_to(self, ctx, node, x):
        return self.emit(ctx, x)


class WithLower(Mine):
    def lower(self, ctx, node, x):
        return self.emit(ctx, x)


@pytest.mark.parametrize("kind", [WithLowerTo, WithLower])
def test_either_name_gives_kernels(kind, device):
    x = T.fvector()
    f = sg.function([x], kind(lambda ctx, x: ctx.map(x.shape, lambda i: x[i] * 3))(x))
    same(f([1, 2]), [3, 6])


def test_a_subclass_can_build_on_its_bases_lower(device):
    class Doubled(T.nnet.Softmax):
        def lower(self, ctx, node, x):
            y = super().lower(ctx, node, x)
            return ctx.map(y.shape, lambda *i: y[i] * 2)

    x, value = T.fmatrix(), rand(2, 3, dtype="float32")
    same(sg.function([x], Doubled()(x))(value), 2 * np.exp(value) / np.exp(value).sum(1, keepdims=True))


def counter_after_its_loop(ctx, x):
    with ctx.loop(2) as step:
        pass
    return ctx.map(x.shape, lambda i: x[i] + index(step).cast(x.dtype))


def view_of_an_ended_loop(ctx, x):
    rows = ctx.map((2, *x.shape), lambda _, i: x[i])
    with ctx.loop(2) as step:
        row = rows.pick(0, step)
    return row


def local_after_its_block(ctx, x):
    out = ctx.empty(x.shape, x.dtype)
    with ctx.kernel(x.shape) as k:
        with k.when(x[k.index] > 0):
            kept = k.keep(x[k.index])
        k.store(out, k.index, kept)
    return out


def elementwise(element):
    return lambda ctx, x: ctx.map(x.shape, lambda i: element(x[i]))


@pytest.mark.parametrize("kind", [WithLowerTo, WithLower])
@pytest.mark.parametrize(
    "emit, message",
    [
        (elementwise(lambda x: x / 2), "use //"),
        (elementwise(lambda x: call("exp", x)), "takes floats"),
        (elementwise(lambda x: call("sqr", x.cast("float32"))), "Did you mean 'sqrt'"),
        (elementwise(lambda x: x + const(1, "float32")), "mixes"),
        (elementwise(lambda x: x.cast("float32")), "float32 of rank 1"),
        (elementwise(lambda x: 1), "must be an expression"),
        (elementwise(lambda x: x if x > 0 else -x), "use `where`"),
        (elementwise(lambda x: where(x > 0, 1, 2)), "const"),
        (lambda ctx, x: ctx.reduce(x.shape, [0], "sum", lambda i: x[i]), "sum"),
        (lambda ctx, x: ctx.map(x.shape, lambda i: x[i, i]), "rank 1"),
        (lambda ctx, x: x[0], "must return a View"),
        (lambda ctx, x: None, "must return a View"),
        (lambda ctx, x: [x, x], "must return a View"),
        (local_after_its_block, "outside its block"),
        (counter_after_its_loop, "after its loop"),
        (view_of_an_ended_loop, "after its loop"),
    ],
)
def test_a_mistake_is_reported_when_compiling(kind, emit, message, device):
    x = T.ivector()
    y = kind(emit)(x)
    with pytest.raises((TypeError, ValueError, IndexError), match=message) as caught:
        sg.function([x], y)
    assert kind.__name__ in str(caught.value)
    assert f"Built at {y.owner.line}" in str(caught.value)
