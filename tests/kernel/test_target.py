"""What ops and schedules learn of a device, and when."""

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.gpu.queue import Queue
from symgraph.kernel.target import Target


class Python(sg.Op):
    """Passes a matrix on, and makes Python drive any loop that holds it."""

    __props__ = ()

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0].copy()


class Asking(Python):
    def __init__(self):
        self.answers = []

    def lowers(self, node, device):
        self.answers.append(device)
        return True

    def lower(self, ctx, node, x):
        self.answers += [ctx.device, ctx.target]
        return x


def test_ops_are_given_the_target(device):
    x, op = T.matrix(), Asking()
    with sg.change_flags(deterministic="more"):
        sg.function([x], op(x) + 1)
    assert len(op.answers) >= 3
    for target in op.answers:
        assert isinstance(target, Target) and target.deterministic
        assert (target.name, target.queued) == (device, device != "cpu")
        assert {"float32", "complex64"} <= target.dtypes
        assert "gemm" in target.library


def test_a_loop_that_python_drives_is_compiled_with_its_function():
    x, op = T.matrix(), Asking()
    with sg.change_flags(deterministic="more"):
        f = sg.function([x], sg.scan(lambda total: op(Python()(total)) + 1, outputs_info=x, n_steps=2)[0])
    assert f(np.zeros((1, 1), x.dtype)).ravel().tolist() == [1, 2]
    assert len(op.answers) >= 3 and all(target.deterministic for target in op.answers)


@pytest.mark.parametrize("where", ["outside", "in a loop"])
@pytest.mark.parametrize(("compiled", "called"), [("more", "default"), ("default", "more")])
def test_deterministic_applies_as_it_stood_at_compile_time(gpu, monkeypatch, where, compiled, called):
    rng = np.random.default_rng(0)
    rows, values = rng.integers(0, 5, 300), rng.normal(size=(300, 7)).astype("float32")
    index, v, start = T.lvector(), T.fmatrix(), T.fmatrix()

    def step(total):
        return T.inc_subtensor(total[index], v)

    steps = 1 if where == "outside" else 2
    out = step(start) if where == "outside" else sg.scan(step, outputs_info=start, n_steps=steps)[0][-1]
    with sg.change_flags(deterministic=compiled):
        f = sg.function([index, v, start], out)

    grids, actions_of = [], Queue.actions_of
    monkeypatch.setattr(Queue, "actions_of", lambda queue, chosen: grids.extend(chosen) or actions_of(queue, chosen))
    with sg.change_flags(deterministic=called):
        got = f(rows, values, np.zeros((5, 7), "float32"))
    want = np.zeros((5, 7), "float32")
    for _ in range(steps):
        np.add.at(want, rows, values)  # NumPy adds in index order
    np.testing.assert_allclose(got, want, rtol=0, atol=0 if compiled == "more" else 1e-3)
    # In order, one thread walks all 300 rows of a column.
    serial_axes = {grid.key[1].reduced for grid in grids if grid.launch.body.scatters}
    assert serial_axes == {1 if compiled == "more" else 0}
