"""Zero derivatives and inputs that a result does not read are no errors where they are none in Theano."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from symgraph.ops.mention import Mention
from tests.helpers import op_names, same

x, y, v = T.dvectors("x", "y", "v")
VALUES = {x: [1, 2], y: [3, 4], v: [5, 6]}


def doubled(sequence, spare):
    return sg.scan(lambda item, spare: 2 * item, sequence, non_sequences=spare)[0]


def in_a_graph_op(build, *inputs):
    own = [variable.type() for variable in inputs]
    return sg.OpFromGraph(own, [build(*own)])(*inputs)


# What is built, the inputs that its value needs, those that it only mentions, and that value.
CASES = {
    "Rop of a sum": (lambda: T.Rop(x + y, x, v), [v], [x, y], [5, 6]),
    "Rop of a product": (lambda: T.Rop(x * y, x, v), [y, v], [x], [15, 24]),
    "Rop of a step": (lambda: T.Rop(T.floor(x), x, v), [x], [v], [0, 0]),
    "Rop of a constant": (lambda: T.Rop(2 * y, x, v), [y], [x, v], [0, 0]),
    "Lop of a graph op": (lambda: T.Lop(in_a_graph_op(T.add, x, y), x, v), [v], [x, y], [5, 6]),
    "Lop of a step": (lambda: T.Lop(T.floor(x) * y, x, v), [x], [y, v], [0, 0]),
    "non-sequence": (lambda: doubled(x, y), [x], [y], [2, 4]),
    "computed non-sequence": (lambda: doubled(x, y * v), [x], [y, v], [2, 4]),
    "inner non-sequence": (lambda: sg.map(lambda s: doubled(s * x, y).sum(), v)[0], [x, v], [y], [30, 36]),
    "loop's gradient": (lambda: T.Lop(doubled(x, y), x, v), [x, v], [y], [10, 12]),
    "Rop in a loop": (lambda: sg.map(lambda s: T.Rop(x + y, x, s * v)[0], v)[0], [v], [x, y], [25, 30]),
    "loop in a graph op": (lambda: in_a_graph_op(lambda own: doubled(own, y), x), [x], [], [2, 4]),
    "Jacobian": (lambda: T.jacobian(T.floor(x) * y[0] + v, x), [x, y, v], [], np.zeros((2, 2))),
}


@pytest.mark.parametrize("case", CASES)
def test_an_input_that_is_only_mentioned_may_be_given_or_not(case):
    build, needed, mentioned, want = CASES[case]
    out = build()
    for inputs, mode in (([*needed, *mentioned], None), (needed, sg.Mode("py", None))):
        f = sg.function(inputs, out, mode)
        assert Mention.__name__ not in op_names(f)
        same(f(*map(VALUES.get, inputs)), want)
    with pytest.raises(sg.UnusedInputError):
        sg.function([*needed, T.dvector()], out)


def test_mentions_follow_givens_and_bring_in_no_shared_variable():
    ticks = sg.shared(0.0)
    ticks.default_update = ticks + 1
    total = sg.shared(np.zeros(2))
    f = sg.function([x, v], [], updates={total: doubled(x, y + ticks)}, givens={y: 2 * v})
    f([1, 2], [0])
    same([total.get_value(), ticks.get_value()], [[2, 4], 0])
    assert f.maker.shared == [total]


def test_the_gradient_through_a_condition_is_zero(device):
    def stepping(item, state):
        return ifelse(item > 0, state, 2 * state)

    costs = [
        ifelse(x[0] > 0, y, 2 * y).sum(),
        ifelse(x[0], 0, 1),
        sg.scan(stepping, x, y[0])[0][-1],
        in_a_graph_op(stepping, x[0], y[0]),
        sg.grad(ifelse(x[0] > 0, y**2, y).sum(), y).sum(),
    ]
    outputs = [*(sg.grad(cost, x) for cost in costs), T.Rop(ifelse(x[0] > 0, y, 2 * y), x, x)]
    same(sg.function([x, y], outputs)([1, -2], [3, 4]), np.zeros((6, 2)))


def test_rop_is_disconnected_where_an_r_op_gives_none():
    class Opaque(sg.Op):
        itypes = otypes = (T.dvector,)

        def R_op(self, inputs, eval_points):
            return [None]

    with pytest.raises(sg.gradient.DisconnectedInputError):
        T.Rop(Opaque()(x).sum(), x, v)
