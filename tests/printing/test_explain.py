import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.ifelse import ifelse
from symgraph.opt.registry import REWRITES
from tests.printing.planted import shuffled


def test_rewrites_come_in_order_with_both_sides():
    x = T.dvector("x")
    y = T.exp(T.log(1 + x))
    changes = [entry for entry in sg.explain(sg.function([x], T.sin(y))).rewrites if "log" in entry.before]
    first, last = changes[0], changes[-1]
    assert (first.before, first.after, first.line) == ("log((1 + x))", "log1p(x)", y.owner.line)
    assert last.name == "elemwise_fusion" and first.name in REWRITES


def test_rewrites_inside_a_loop_lead_to_the_loop():
    start = T.dvector("start")
    f = sg.function([start], sg.scan(lambda h: T.log(1 + h), outputs_info=start, n_steps=3)[0])
    told = sg.explain(f)
    [position] = [k for k, entry in enumerate(told.rewrites) if entry.after.startswith("log1p")]
    [loop] = [node for node in f.maker.fgraph.apply_nodes if str(node.op).startswith("Scan")]
    assert told.rewrites[position].in_loop and position in told.rewrites_of(loop)


def test_a_node_fused_inside_a_loop_has_all_its_lines():
    def step(h):
        wave = T.sin(h)
        return T.exp(wave)

    start = T.dvector()
    told = sg.explain(sg.function([start], sg.scan(step, outputs_info=start, n_steps=3)[0]))
    [node] = [node for nodes in told.fused for node in nodes if "Composite" in str(node.op)]
    assert [line.number - step.__code__.co_firstlineno for line in told.lines(node)] == [1, 2]


def test_a_fused_node_leads_back_to_all_its_lines(device):
    x = T.fmatrix("x")
    a = T.sin(x)
    b = T.exp(a)
    c = b.sum(0)
    f = sg.function([x], c)
    with sg.change_flags(device="cpu"):  # the flags of the compile count, not those of today
        told = sg.explain(f)
    [composite, total] = told.fused[0][-2:]
    assert told.lines(composite) == [a.owner.line, b.owner.line] and told.lines(total) == [c.owner.line]
    assert [told.rewrites[k].name for k in told.rewrites_of(composite)] == ["elemwise_fusion"]
    assert "a = T.sin(x)" in str(told).split("Fused")[1] and not told.on_host


def test_a_planted_host_fallback_is_named_with_its_transfers(gpu):
    x = T.fvector("x")
    culprit = shuffled(T.exp(x))
    told = sg.explain(sg.function([x], {"waves": T.sin(culprit)}))
    [(node, reason)] = told.on_host.items()
    assert node.op == shuffled and f"no kernel for {gpu}" in reason and "no `lower_to` method" in reason
    assert told.lines(node) == [culprit.owner.line]
    up, down, back, result = told.transfers.values()
    assert up.startswith("uploads the argument x") and result.endswith("for the result 'output waves'")
    assert down.startswith("downloads") and down.endswith(f"for #3 {shuffled}")
    assert back.startswith(f"uploads the output of #3 {shuffled}")
    assert "culprit = shuffled(T.exp(x))" in str(told).split("On the host:")[1].split("Transfers:")[0]


def test_the_other_reasons_to_stay_on_the_host(gpu):
    x, rate, counts = T.fvector("x"), T.fscalar("rate"), T.lvector("counts")
    f = sg.function([x, rate, counts], [x * T.exp(rate), T.zeros((counts.max(), x.shape[0] * 2))])
    reasons = " ".join(f"{node.op}: {reason}." for node, reason in sg.explain(f).on_host.items())
    for phrase in "single numbers", "only needed as a size", "reads only a shape", "arithmetic on sizes":
        assert phrase in reasons
    with sg.change_flags({"gpuarray.move_computation": False}):
        f = sg.function([x], T.exp(x))
    assert ["move_computation is off" in reason for reason in sg.explain(f).on_host.values()] == [True]


def test_a_loop_in_python_names_the_op_that_holds_it_there():
    start = T.fvector()
    f = sg.function([start], sg.scan(lambda h: shuffled(h), outputs_info=start, n_steps=3)[0])
    [reason] = sg.explain(f).on_host.values()
    assert f"its body holds {shuffled}" in reason and "lambda h: shuffled(h)" in reason


class HostOnly(sg.Op):
    """It has a kernel, but only for the CPU."""

    __props__ = ()

    def make_node(self, x):
        return sg.Apply(self, [x], [x.type()])

    def lowers(self, node, device):
        return device.shares_host_memory

    def lower_to(self, ctx, node, x):
        return x


def nested(inner, start):
    def outer(h):
        return sg.scan(inner, outputs_info=T.sin(h), n_steps=2, name="inner")[0][-1]

    return sg.scan(outer, outputs_info=start, n_steps=2, name="outer")[0]


def test_the_one_op_that_kept_a_loop_off_a_gpu_is_named(gpu):
    start = T.fmatrix()
    same = HostOnly()
    told = sg.explain(sg.function([start], nested(lambda h: T.exp(same(h)), start)))
    [(loop, [culprit])] = told.culprits.items()
    assert culprit.op == same and "Python" not in told.on_host[loop]
    assert f"its body holds {same}, which has no kernel for {gpu}" in told.on_host[loop]
    assert "T.exp(same(h))" in told.on_host[loop]


def test_the_cause_is_neither_an_inner_loop_nor_a_choice():
    start = T.fvector()
    told = sg.explain(sg.function([start], nested(lambda h: shuffled(ifelse(h[0] > 0, h, -h)), start)))
    assert [[node.op for node in nodes] for nodes in told.culprits.values()] == [[shuffled]]


def test_a_loop_is_held_back_by_an_inner_one_that_may_stop():
    def step(x):
        return sg.scan(lambda h: (h * 2, sg.until(h > 9)), outputs_info=x, n_steps=9, name="inner")[0].sum()

    xs = T.dvector()
    [reason] = sg.explain(sg.function([xs], sg.scan(step, xs)[0])).on_host.values()
    assert "its body holds Scan{inner}, which may stop early" in reason


def test_loops_and_choices_that_a_device_runs_are_not_blamed(device):
    x = T.fvector()
    growing, _ = sg.scan(lambda n: x[:n].sum(), T.arange(1, 4))
    stopping, _ = sg.scan(lambda h: (h * 2, sg.until(h.sum() > 9)), outputs_info=x, n_steps=9)
    f = sg.function([x], [growing, stopping, ifelse(x.sum() > 0, T.exp(x), T.sin(x))])
    told = sg.explain(f)
    assert not told.culprits and not any("Python" in reason for reason in told.on_host.values())
    assert "Scan{" in sg.printing.report(f)


def test_a_history_that_cannot_be_repeated_says_so(monkeypatch):
    x = T.dvector()
    f = sg.function([x], T.sin(T.exp(x)))
    monkeypatch.delitem(REWRITES, "elemwise_fusion")
    with pytest.warns(UserWarning, match="rewrites have changed"):
        sg.explain(f)
    with pytest.raises(TypeError, match="compiled function"):
        sg.explain(x)


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "DebugMode", "NanGuardMode"])
def test_looking_changes_nothing_in_any_mode(mode):
    x, w = T.dvector("x"), sg.shared(np.ones(2), "w")
    f = sg.function([x], (w * x).sum(), updates=[(w, w + x)], mode=mode)
    assert "Sum" in str(f.program) and "Sum" in sg.printing.report(f)
    y = T.log(1 + x)
    assert "log1p(x)" in str(sg.explain(sg.function([x], y, mode=mode))) or mode == "FAST_COMPILE"
    assert f([1.0, 2.0]) == 3 and w.get_value().tolist() == [2, 3]
