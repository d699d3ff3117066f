import pickle
import random

import networkx
import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.printing.diagram import diagram
from symgraph.printing.folds import Fold, folded


def layer(x):
    return T.tanh(x * 2)


def test_a_line_knows_its_callers_and_its_visit():
    x = T.dvector()
    built = []
    for _ in range(2):
        built.append(layer(x))
        T.exp(x)
    first, second = (y.owner.line for y in built)
    assert first == second and first is not second and first is built[0].owner.inputs[0].owner.line
    assert (first.function, first.caller.code) == ("layer", "built.append(layer(x))")
    slope = sg.grad(built[0].sum(), x).owner.line
    assert slope == first and slope.is_gradient and slope.caller.is_gradient and not first.is_gradient
    loaded = pickle.loads(pickle.dumps(built[0])).owner.line
    assert loaded == first and loaded.caller is None  # the stack stays out of files


def tangle(rng, values, depth):
    """Lines that read each other's results in any order."""
    for _ in range(rng.randint(1, 5)):
        if depth and rng.random() < 0.5:
            tangle(rng, values, depth - 1)
        elif rng.random() < 0.5:
            values.append(T.sin(rng.choice(values)) * rng.choice(values) + values[-1])
        else:
            values.append(T.cos(values[-1] - rng.choice(values)))


def test_whichever_folds_are_open_there_is_no_cycle_and_no_node_is_lost():
    rng = random.Random(0)
    for _ in range(10):
        values = [T.dvector()]
        for _ in range(4):
            tangle(rng, values, 3)
        outputs = [sg.grad(values[-1].sum(), values[0]), *rng.sample(values, 2)]
        boxes = diagram(outputs, "abc")
        root = folded(boxes, ())
        ops = [k for k, box in enumerate(boxes) if box.kind == "op"]
        assert sorted(k for fold in root.folds() for k in fold.children if not isinstance(k, Fold)) == ops
        for chance in 0, 0.3, 0.7:
            shown = {}
            for fold in reversed(root.folds()[1:]):
                if rng.random() >= chance:
                    shown |= {k: fold for inner in fold.folds() for k in inner.children}
            arrows = [(shown.get(j, j), shown.get(k, k)) for k in ops for j in boxes[k].sources]
            assert networkx.is_directed_acyclic_graph(networkx.DiGraph([(a, b) for a, b in arrows if a != b]))


def test_a_loaded_function_folds_by_its_lines_alone():
    h = x = T.dvector()
    for _ in range(30):
        h = layer(h) + np.ones(3)
    f = pickle.loads(pickle.dumps(sg.function([x], h, mode="FAST_COMPILE")))
    assert len(folded(diagram(f.maker.fgraph.outputs, "y"), ()).folds()) > 20
