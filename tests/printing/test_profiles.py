"""What a profile says, with made-up clocks wherever a time matters."""

import io
import re
import time

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.compile import limits
from symgraph.compile.profile_text import amount, duration
from symgraph.device.cpu.device import CPU
from symgraph.device.cpu.stopwatch import HostStopwatch
from tests.printing import planted
from tests.printing.planted import convnet, fake_clocks, line_number, rnn, shuffled


def ones(*shape):
    return np.ones(shape, "float32")


def flops(f):
    return sum(count for entry in f.profile.entries for count in entry.flops.values())


def test_a_fused_step_is_ranked_whole_and_times_are_for_one_call(monkeypatch):
    fake_clocks(monkeypatch, {"erfc": 61, "Conv": 33, "Softmax": 6})
    f, maps, active, pooled = convnet(calls=3)
    fused, convolution, _ = f.profile.by_line
    assert [line.number for line in fused.lines] == [line_number(active), line_number(pooled)]
    assert fused.seconds == pytest.approx(3 * 0.061) and convolution.lines == [maps.owner.line]
    assert [total.ops for total in f.profile.by_op] == [["Elemwise", "WindowMax"], ["AbstractConv2d"], ["Softmax"]]

    text = str(f.profile)
    assert text.index("3 calls") < text.index("By line") < text.index("By op") < text.index("By step")
    assert len(re.findall(r"61\.0% +61 ms", text)) == 3 and "maps = T.nnet.conv2d(" in text
    [row] = [row for row in sg.printing.debugprint(f, file="str").splitlines() if "erfc" in row]
    assert re.search(r"61 ms per call shared with #\d #\d", row)

    # It reads the images and the filters, and writes the maps. That takes longer than its arithmetic.
    [entry] = convolution.entries
    moved = 4 * (64 * 28 * 28 + 16 * 9 + 64 * 16 * 26 * 26)
    assert entry.flops == {"float32": 3 * 2 * 64 * 16 * 26 * 26 * 9} and "loop" not in entry.kind
    assert convolution.efficiency == (pytest.approx(moved / planted.MEMORY / 0.033, rel=0.1), "memory")


def test_totals_gather_layers_and_long_tables_are_cut(monkeypatch):
    fake_clocks(monkeypatch, {"Dot": 20})
    h = x = T.fmatrix("x")
    for _ in range(15):
        product = T.dot(h, sg.shared(ones(200, 200)))
        h = T.tanh(product)
    f = sg.function([x], h, profile=True)
    f(ones(200, 200))
    first = f.profile.by_line[0]
    assert first.lines == [product.owner.line] and len(first.entries) == 15
    assert first.efficiency == (pytest.approx(2 * 200**3 / planted.GEMM / 0.02), "GEMM")
    assert "80% of GEMM" in str(f.profile) and "18 more" in str(f.profile)
    f.profile.summary(whole := io.StringIO(), rows=None)
    assert whole.getvalue().count("(gemm on cpu)") == 15


def test_a_loops_time_goes_to_the_lines_of_its_body_as_an_estimate(monkeypatch):
    fake_clocks(monkeypatch, {"Gemm": 3, "tanh": 1, "Scan": 8})
    xs, w = T.ftensor3("xs"), sg.shared(ones(32, 32))
    f = sg.function([xs], sg.scan(lambda x, h: T.tanh(x + h @ w), xs, xs[0])[0], profile=True)
    f(ones(5, 32, 32))
    product, activation = [entry for entry in f.profile.entries if entry.loops]
    assert (product.ops, product.seconds, activation.seconds) == (["Gemm"], pytest.approx(0.006), pytest.approx(0.002))
    assert product.flops == {"float32": 5 * 2 * 32**3} and "~6 ms" in str(f.profile)
    assert set(f.profile.node_seconds) <= set(f.maker.fgraph.apply_nodes)


def test_arithmetic_is_counted_on_every_device(device):
    x, stack, w = T.fmatrix(), T.ftensor3(), sg.shared(ones(12, 12))
    last = sg.scan(lambda h: T.tanh(h @ w), outputs_info=x, n_steps=3)[0][-1]
    f = sg.function([x, stack], [x @ w, last, T.batched_dot(stack, stack)], profile=True)
    f(ones(40, 12), ones(3, 8, 8))
    assert flops(f) == 2 * (4 * 40 * 12 * 12 + 3 * 8**3)


def test_attention_counts_its_products_and_a_loop_that_may_stop_counts_none():
    q = T.ftensor3()
    f = sg.function([q], T.nnet.softmax(q @ q.swapaxes(1, 2), axis=-1) @ q, profile=True)
    f(ones(2, 64, 8))
    assert "Attention" in f.profile.by_op[0].ops and flops(f) == 2 * 2 * (2 * 64 * 64 * 8)

    x = T.fmatrix()
    hs, _ = sg.scan(lambda h: (h @ x, sg.until(h.sum() > 1e4)), outputs_info=x, n_steps=1000, name="growing")
    f = sg.function([x], hs, profile=True)
    assert len(f(ones(32, 32))) == 2 and flops(f) == 0
    [loop] = {node for entry in f.profile.entries for node in entry.loops}
    assert loop in f.maker.fgraph.apply_nodes


def test_building_kernels_is_no_part_of_any_time(monkeypatch):
    """Not even inside a loop that Python runs, or one whose sizes change."""
    lost = [0]
    clock = time.perf_counter
    prepare = CPU.prepare

    def slowly(plan):
        lost[0] += 1000
        return prepare(plan)

    monkeypatch.setattr(time, "perf_counter", lambda: clock() + lost[0])
    monkeypatch.setattr(type(CPU), "prepare", staticmethod(slowly))
    x = T.fvector()
    in_python, _ = sg.scan(lambda h: shuffled(T.sin(h)), outputs_info=T.exp(x), n_steps=2)
    growing, _ = sg.scan(lambda n: x[:n].sum(), T.arange(1, 4))
    f = sg.function([x], [in_python, growing], profile=True)
    f(ones(5))
    assert f.profile.binds == lost[0] // 1000 >= 3 and f.profile.compile_seconds["kernels"] >= lost[0]
    assert f.profile.seconds < 500 and {"Python", "loop"} <= {entry.kind for entry in f.profile.entries}


def test_a_first_run_counts_as_no_longer_than_the_second(monkeypatch):
    planted_times = {"exp": 500}
    fake_clocks(monkeypatch, planted_times)
    x = T.fvector()
    f = sg.function([x], T.exp(x), profile=True)
    f(ones(3))
    assert "include warming up" in str(f.profile)
    planted_times["exp"] = 2
    f(ones(3))
    assert f.profile.entries[0].seconds == pytest.approx(0.004) and "include warming up" not in str(f.profile)


def test_binds_and_recompilations_are_counted(monkeypatch):
    fake_clocks(monkeypatch, {})
    x = T.dmatrix()
    f = sg.function([x], T.arctan(T.cosh(x) * x - T.sinh(x)) / x, profile=True)  # a kernel that no other test has
    for shape in (64, 64), (64, 64), (64, 128):
        f(np.ones(shape))
    assert (f.profile.binds, f.profile.recompilations) == (2, 0)
    f(np.ones((64, 256))[:, ::2])
    assert "3 binds to new shapes and 1 recompilation," in str(f.profile)


def test_what_is_alive_at_the_peak_of_memory(monkeypatch):
    fake_clocks(monkeypatch, {})
    x = T.fmatrix("x")
    wide = T.dot(x, sg.shared(ones(8, 1000)))
    narrow = T.dot(wide, sg.shared(ones(1000, 16)))
    wide.name = "wide"
    f = sg.function([x], T.dot(narrow, sg.shared(ones(16, 4))), profile=True)
    f(ones(32, 8))
    assert [held.shape for held in f.profile.alive_at_peak] == [(32, 1000), (32, 16), (32, 4)]
    assert f.profile.peak_memory == 4 * 32 * 1020
    assert f"128 kB  float32[32, 1000] wide from Dot  [test_profiles.py:{line_number(wide)}]" in str(f.profile)

    v = T.fvector()
    kept = T.exp(v)
    f = sg.function([v], T.sin(shuffled(kept)), profile=True)
    f(ones(1000))
    assert f.profile.peak_memory == 2 * 4000  # the Python op gives a view, which keeps `kept` alive


def test_limits_are_the_work_of_a_trial_over_its_time(monkeypatch):
    monkeypatch.setattr(HostStopwatch, "read", lambda self: [0, 0.5])  # so long that no larger size is tried
    assert limits._gemm_limit.__wrapped__("cpu", "float32", None) == 2 * 64**3 / 0.5
    assert limits._memory_limit.__wrapped__("cpu", None) == 8 * 4096 * 8 / 0.5


def test_a_device_measures_its_own_limits(device, monkeypatch):
    monkeypatch.setattr(limits, "ENOUGH", 0)
    assert limits._memory_limit.__wrapped__(device, None) > 0
    for dtype in ["float32", "float16", "int32", "complex64"] if device == "cpu" else ["float32"]:
        assert limits._gemm_limit.__wrapped__(device, dtype, None) > 0


def test_a_product_that_leaves_a_loop_keeps_its_line():
    f, driven, recurrent = rnn()
    told = sg.explain(f)
    products = [node for node in f.maker.fgraph.toposort() if str(node.op) in ("Dot", "Gemm")]
    own = {line_number(driven), line_number(recurrent)}
    found = [sorted(own.intersection(line.number for line in told.lines(node))) for node in products]
    assert sorted(found) == [[line_number(driven)]] * 2 + [[line_number(recurrent)]]
    assert not any("sg.scan(" in line.code for node in products for line in told.lines(node))


def test_numbers_never_have_exponents():
    assert [duration(x) for x in (0, 4.2e-8, 9.996e-4, 0.104, 4.79, 4790)] == [
        "0 ns", "42 ns", "1 ms", "104 ms", "4.79 s", "4790 s",
    ]  # fmt: skip
    assert [amount(x) for x in (4, 999_900, 15_226_240)] == ["4 B", "1 MB", "15.2 MB"]
