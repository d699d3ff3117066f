"""A name belongs to one rewrite."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.opt import optimizers
from symgraph.opt.registry import REWRITES, rewrite
from tests.helpers import run, same

MODULE = """
import symgraph.tensor as T
from symgraph.tensor.opt import rewrite

@rewrite([T.sin], "specialize", name={name!r})
def {function}(fgraph, node):
    return node.inputs[0] * {factor}
"""


@pytest.fixture(autouse=True)
def restore_rewrites():
    before = dict(REWRITES)
    yield
    REWRITES.clear()
    REWRITES.update(before)


def run_module(module, factor, function="scale", name=None):
    exec(MODULE.format(function=function, name=name, factor=factor), {"__name__": module})


def scaling(factor, name):
    def transform(node):
        return [node.inputs[0] * factor]

    transform.__name__ = name
    return optimizers.local_optimizer([T.sin])(transform)


@pytest.mark.parametrize(
    "register",
    [
        lambda name: run_module("__main__", 2, function=name),
        lambda name: run_module("__main__", 2, name=name),
        lambda name: optimizers.register_specialize(scaling(2, name)),
        lambda name: optimizers.optdb.register(name, optimizers.in2out(scaling(2, "other")), 2, "fast_run"),
    ],
)
@pytest.mark.parametrize("name", ["local_log1p", "merge", "scan_save_mem"])
def test_a_built_in_name_is_refused(register, name):
    with pytest.raises(ValueError, match=rf"(?s)already a rewrite called '{name}', from symgraph.*name='my_{name}'"):
        register(name)
    same(run(lambda x: [T.log(1 + x) * 1e20, T.sin(x + 1)], 1e-20), [1, np.sin(1)])


def test_the_advice_works():
    run_module("__main__", 2, function="local_log1p", name="my_local_log1p")
    same(run(lambda x: [T.log(1 + x) * 1e20, T.sin(x + 1)], 1e-20), [1, 2])


def test_a_module_that_runs_again_replaces_its_own_rewrite():
    run_module("__main__", 2)
    run_module("__main__", 3)
    same(run(T.sin, 1.0), 3)


def test_another_modules_name_is_refused():
    run_module("first", 2)
    with pytest.raises(ValueError, match="'scale', from first"):
        run_module("second", 3)
    same(run(T.sin, 1.0), 2)


def test_a_second_function_of_one_module_cannot_take_the_name():
    def first(fgraph, node):
        return None

    def second(fgraph, node):
        return None

    rewrite([T.sin], "specialize", name="scale")(first)
    with pytest.raises(ValueError, match="already a rewrite called 'scale'"):
        rewrite([T.sin], "specialize", name="scale")(second)


def test_theanos_databases_replace_any_of_the_users_names():
    run_module("first", 2)
    optimizers.register_specialize(scaling(3, "scale"))
    same(run(T.sin, 1.0), 3)
    optimizers.optdb.register("scale", optimizers.in2out(scaling(4, "other")), 1, "fast_run")
    same(run(T.sin, 1.0), 4)
    run_module("second", 5)
    same(run(T.sin, 1.0), 5)


def test_one_optimizer_may_be_in_several_phases():
    optimizers.register_specialize("late")(optimizers.register_canonicalize("early")(scaling(2, "scale")))
    assert REWRITES["scale"].phases == ("canonicalize", "specialize")
    for tag in ("early", "late"):
        same(run(T.sin, 1.0, mode=sg.Mode().excluding(tag)), np.sin(1))
