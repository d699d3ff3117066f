"""A recording gives what the computation would, or declines."""

import pytest

from symgraph.device.cpu.trace import Trace, source

COMPUTATIONS = {
    "arithmetic": lambda a, b: (3 * a + b * 1 - 0) // 2 % 5 + (7 - a) * (0 + b) + 0 * a + b % 1 + a**2,
    "reflected": lambda a, b: 1 // (abs(a) + 1) + 1 % (abs(b) + 1) + (0 - a),
    "branches": lambda a, b: max(a, b) * 2 if a else -b,
    "equality": lambda a, b: a * b if a == 4 else a + b,
    "a true int": lambda a, b: len([0] * a) + b,
}


def recording(computation, a, b):
    trace = Trace()
    result = computation(trace.let("a", a), trace.let("b", b))
    scope = {}
    exec("\n ".join(["def replay(a, b):", *trace.lines, f"return {source(result)}"]), scope)
    return scope["replay"]


@pytest.mark.parametrize("name", COMPUTATIONS)
def test_a_replay_agrees_or_declines(name):
    computation = COMPUTATIONS[name]
    replay = recording(computation, 4, 3)
    results = {(a, b): replay(a, b) for a in range(-6, 7) for b in range(-6, 7)}
    served = {pair: result for pair, result in results.items() if result is not None}
    assert served == {pair: computation(*pair) for pair in served}
    assert (4, 3) in served and (4, 2) in served


def test_only_a_decision_narrows_a_recording():
    assert recording(lambda a, b: a * b, 4, 3)(-5, 9) == -45
    smaller = recording(min, 4, 3)
    assert (smaller(9, 8), smaller(8, 9)) == (8, None)
