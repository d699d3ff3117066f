import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.opt.registry import REWRITES


@sg.as_op([T.fvector], [T.fvector])
def shuffled(x):
    return x[::-1]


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
