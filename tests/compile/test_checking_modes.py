"""Plant a wrong rewrite, a wrong kernel, a NaN and a host fallback, and see each named."""

import io
import json
import sys
import time

import numpy as np
import pytest
import scipy.linalg

import symgraph as sg
import symgraph.tensor as T
from symgraph import progress
from symgraph.cli import main
from symgraph.compile import NanGuardMode
from symgraph.compile.debugmode import BadOptimization, BadThunkOutput
from symgraph.device import cache
from symgraph.opt import registry
from tests.helpers import need_opencl, rand, run, same


def network(x, w):
    cost = -T.log(T.nnet.softmax(T.cos(T.dot(x, w)) * 3))[:, 0].mean() + T.log(1 + T.exp(w * 900)).sum() / 900
    return [cost, sg.grad(cost, w)]


def test_debug_mode_passes_a_right_compiler(device):
    x, w = rand(5, 4), rand(4, 3)
    same(run(network, x, w, mode="DebugMode"), run(network, x, w, mode=sg.Mode("py", "fast_run")))
    lazy = run(lambda x: sg.ifelse.ifelse(x[0] < 9, x * 1, x[[99]] * 1), rand(3), mode="DebugMode")
    same(lazy, rand(3))


def test_debug_mode_names_a_wrong_rewrite(monkeypatch):
    monkeypatch.setitem(registry.REWRITES, "cos_is_sin", None)
    registry.rewrite([T.cos], "specialize", name="cos_is_sin")(lambda fgraph, node: T.sin(*node.inputs))
    with pytest.raises(BadOptimization, match=r"(?s)rewrite cos_is_sin .*should be.*T\.cos\(T\.dot"):
        run(network, rand(5, 4), rand(4, 3), mode="DebugMode")


class Double(sg.Op):
    """Its kernel triples."""

    __props__ = ()
    itypes = otypes = (T.dvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = 2 * inputs[0]

    def lower(self, ctx, node, x):
        return ctx.map(x.shape, lambda i: x[i] * 3)


def test_debug_mode_names_a_wrong_kernel(device):
    with pytest.raises(BadThunkOutput, match=r"(?s)computes (Gpu)?Double .*Element \(0,\).*test_checking_modes"):
        run(lambda x: T.exp(Double()(x + 1)).sum(), rand(4), mode="DebugMode")


def test_nan_guard_names_the_first_node_and_its_line(device):
    x, total = T.dvector("x"), sg.shared(0.0)
    root = T.sqrt(x - 1)
    f = sg.function([x], [], NanGuardMode(), updates=[(total, total + T.exp(root * 2).sum())])
    f([1, 1])
    with pytest.raises(AssertionError, match=r"(?s)sqrt.*made a NaN at element \(1,\).*root = T.sqrt"):
        f([1, 0])
    with pytest.raises(AssertionError, match=r"exp.*made an infinity"):
        f([1e9])
    with pytest.raises(AssertionError, match="The input x has a NaN"):
        f([np.nan])
    assert total.get_value() == 2


def test_nan_guard_looks_inside_loops_and_can_be_lenient():
    def loop(start):
        return sg.scan(lambda state: T.log(state), outputs_info=start, n_steps=4)[0]

    with pytest.raises(AssertionError, match=r"log.*made a NaN"):
        run(loop, 2.0, mode="NanGuardMode")
    assert run(T.exp, 1e9, mode=NanGuardMode(inf_is_error=False)) == np.inf
    with pytest.raises(AssertionError, match="beyond"):
        run(T.exp, 30.0, mode=NanGuardMode(big_is_error=True))


class OwnExpm(T.slinalg.Expm):
    """A user's subclass runs in Python on every device."""


def test_a_profile_accounts_for_kernels_python_ops_and_transfers(device, tmp_path):
    x, value = T.dmatrix(), rand(60, 60)
    f = sg.function([x], OwnExpm()(T.exp(x) / 100).sum(), profile=True, name="step")
    for _ in range(3):
        same(f(value), scipy.linalg.expm(np.exp(value) / 100).sum(), rtol=1e-7)
    profile = f.profile
    [kernel] = [entry for entry in profile.entries if "exp" in entry.name]
    [python] = [entry for entry in profile.entries if entry.kind.startswith("Python")]
    assert (profile.calls, kernel.calls, kernel.device, kernel.bytes) == (3, 3, device, 3 * 2 * value.nbytes)
    assert "Expm" in python.name and ("has no kernel" in python.kind) == (device != "cpu")
    assert profile.uploaded == (0 if device == "cpu" else 3 * 2 * value.nbytes)
    assert profile.peak_memory >= value.nbytes and {"canonicalize", "link", "kernels"} <= set(profile.compile_seconds)
    assert all(entry.seconds >= 0 for entry in profile.entries)
    assert set(profile.node_seconds) <= set(f.maker.fgraph.toposort())
    assert "step: 3 calls" in str(profile) and "test_checking_modes.py" in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(events) == sum(entry.calls for entry in profile.entries)
    assert sg.function([x], x + 1).profile is None


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_compile_shows_progress_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", 0)

    def wait_for_a_line(fgraph):
        for _ in range(1000 if terminal else 5):
            time.sleep(0.01 * ("(blas)" not in stream.getvalue()))

    monkeypatch.setitem(registry.REWRITES, "wait_for_a_line", None)
    registry.rewrite(None, "blas")(wait_for_a_line)
    run(T.exp, 1.0, mode=sg.Mode("py"))
    assert ("compiling 1 nodes (blas)" in stream.getvalue()) if terminal else not stream.getvalue()


def test_doctor_runs_a_kernel_on_each_device(device, capsys):
    need_opencl()  # the doctor tries every device
    assert main(["doctor"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert any(line.startswith(f"ok     {device}") and "a kernel ran" in line for line in lines)
    assert any("OpenBLAS" in line for line in lines)


def test_doctor_fails_for_a_device_that_was_asked_for(capsys):
    need_opencl()  # the doctor tries every device
    with sg.change_flags(device="opencl9:9"):
        assert main(["doctor"]) == 1
    assert "FAILED opencl9:9" in capsys.readouterr().out


def test_the_cache_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SYMGRAPH_CACHE_DIR", str(tmp_path))
    cache.cached("o", "key", lambda: b"code")
    assert [main(["cache"]), main(["cache", "clear"])] == [0, 0]
    before, after = capsys.readouterr().out.splitlines()
    assert "1 entries" in before and "0 entries" in after and not list(tmp_path.iterdir())
