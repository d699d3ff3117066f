"""Collectives on one rank: their types, and that no other op is mistaken for one."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph import distributed
from symgraph.distributed import job
from tests.helpers import same

LINKERS = ["py", "cvm"]


class Difference(sg.Op):
    """A user's op, with nothing but the two methods that every op needs."""

    __props__ = ()

    def make_node(self, x, y):
        return sg.Apply(self, [x, y], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] - inputs[1]


def never_called(*arguments):
    raise AssertionError("this was taken for a hook")


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("value", [3, never_called])
@pytest.mark.parametrize("name", ["turn", "linked", "shapes"])
def test_an_attribute_does_not_give_an_op_a_role(name, value, linker):
    op = type("Difference", (Difference,), {name: value})()
    x, y = T.dvector(), T.dvector()
    outputs = [op(x, y), op(x, y).shape, distributed.all_reduce(op(x, y))]
    f = sg.function([x, y], outputs, sg.Mode(linker, "fast_run"))
    same(f([5.0, 7.0], [1.0, 2.0]), [[4, 5], [2], [4, 5]])
    [merged] = [node for node in f.maker.fgraph.toposort() if node.op == op]
    assert merged.inputs == f.maker.fgraph.inputs[:2]


def test_collectives_keep_sizes():
    x = T.tensor("float32", shape=(None, 1, 3))
    assert distributed.all_reduce(x).type == x.type
    assert distributed.broadcast(x).type == x.type


def test_the_number_of_ranks_is_in_no_type():
    gathered = distributed.all_gather(T.tensor("float32", shape=(1, 3)))
    assert gathered.type.shape == (None, 1, 3)
    assert gathered.broadcastable == (False, True, False)


@pytest.mark.parametrize("linker", LINKERS)
def test_the_number_of_ranks_is_not_compiled_into_a_shape(linker, monkeypatch):
    x = T.dvector()
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(job, "size", lambda: 4)
        f = sg.function([x], distributed.all_gather(x).shape, sg.Mode(linker, "fast_run"))
    assert f(np.ones(3)).tolist() == [1, 3]
