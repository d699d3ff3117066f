"""A function keeps the flags that it was compiled under. A copy, or a loaded one, is compiled when it is made."""

import copy
import pickle

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from symgraph.link.bind import Planner
from tests.helpers import same

ROWS = np.array([0, 1, 0])


def scatter(x):
    return T.inc_subtensor(x[ROWS], 1)


def in_an_op(x):
    inner = x.type()
    return sg.OpFromGraph([inner], [scatter(inner)], inline=False)(x)


def in_a_loop(step):
    return lambda x: sg.scan(step, outputs_info=x, n_steps=1)[0][-1]


PLACES = {
    "alone": scatter,
    "loop": in_a_loop(scatter),
    "loop that Python runs": in_a_loop(lambda x: scatter(sg.printing.Print(global_fn=ignore)(x))),
    "branch": lambda x: ifelse(x[0] < 1, scatter(x), x),
    "op": in_an_op,
}


def ignore(op, value):
    pass


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("remade", [None, lambda f: f.copy(), copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
@pytest.mark.parametrize(("compiled", "otherwise"), [("more", "default"), ("default", "more")])
def test_deterministic(monkeypatch, place, remade, compiled, otherwise):
    x = T.dvector()
    with sg.change_flags(deterministic=otherwise if remade else compiled):
        f = sg.function([x], PLACES[place](x))
    if remade:
        with sg.change_flags(deterministic=compiled):
            f = remade(f)
    targets, bind = [], Planner.bind
    monkeypatch.setattr(Planner, "bind", lambda self, sizes: targets.append(self.code.target) or bind(self, sizes))
    with sg.change_flags(deterministic=otherwise):
        same(f(np.zeros(2)), [2, 1])
    assert {target.deterministic for target in targets} == {compiled == "more"}


def test_a_python_float_is_taken_as_it_was_under_floatx():
    with sg.change_flags(floatX="float32"):
        x = T.scalar()
        f = sg.function([x], x)
    with sg.change_flags(floatX="float64"):
        assert f(0.1) == np.float32(0.1)
        with pytest.raises(TypeError, match="losing precision"):
            sg.function([x], x)(0.1)


def test_the_mode_and_the_device_stay(device):
    k = T.lvector()
    with sg.change_flags(floatX="float32"):
        f = sg.function([k], k / 3)
    with sg.change_flags(floatX="float64", device="cpu", linker="py", optimizer="None", compute_test_value="raise"):
        result = f([1, 2])
    assert result.dtype == "float32" and f.program.thunks[-1].code.device.name == device
    same(result, [1 / 3, 2 / 3])
