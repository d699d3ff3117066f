"""The order of each walk on seeded random graphs, as text.

Run by Theano 1.0.5 (Python 3.7), `python walk_orders.py 20 > saved/walk_orders.txt` records what to expect.
"""

import random
import sys

import numpy as np


def random_graph(theano, seed):
    """Some inner variables, some outputs, and a function that labels a variable or a node."""
    T = theano.tensor
    rng = random.Random(seed)

    class Fork(theano.Op):
        def make_node(self, *inputs):
            return theano.Apply(self, inputs, [T.dscalar(), T.dscalar()])

    pool = [T.dscalar() for _ in range(3)] + [theano.shared(np.array(0.0)) for _ in range(3)]
    single = []
    for _ in range(rng.randint(4, 12)):
        op, count = rng.choice([(T.exp, 1), (T.sub, 2), (T.true_div, 2), (T.clip, 3), (Fork(), 2), (Fork(), 4)])
        made = op(*[rng.choice(pool) for _ in range(count)], return_list=True)
        pool += made
        if len(made) == 1:
            single += made
    outputs = [rng.choice(pool[6:]) for _ in range(rng.randint(1, 4))]
    inner = [x for x in single if rng.random() < 0.2 and x not in outputs]

    def label(item):
        return f"n{pool.index(item.outputs[0])}" if isinstance(item, theano.Apply) else str(pool.index(item))

    return [pool[0], *inner], outputs, label


def orders(theano, seed):
    graph = theano.gof.graph
    given, outputs, label = random_graph(theano, seed)
    nodes = graph.io_toposort([], outputs)
    walks = {
        "ancestors": graph.ancestors(outputs),
        "blocked ancestors": graph.ancestors(outputs, given),
        "inputs": graph.inputs(outputs),
        "variables": graph.variables(given, outputs),
        "orphans": graph.orphans(given, outputs),
        "ops": sorted(graph.ops(given, outputs), key=label),
        "list_of_nodes": graph.list_of_nodes(given, outputs),
        "io_toposort": nodes,
        "blocked io_toposort": graph.io_toposort(given, outputs),
        "with clients": graph.io_toposort(given, outputs, clients={}),
        "with orderings": graph.io_toposort([], outputs, {nodes[-1]: nodes[:-1][:2]}),
        "general_toposort": graph.general_toposort(outputs, lambda item: item.get_parents()),
    }
    return [f"{seed} {name}: {' '.join(map(label, found))}".strip() for name, found in walks.items()]


if __name__ == "__main__":
    import theano.tensor

    for seed in range(int(sys.argv[1])):
        print(*orders(theano, seed), sep="\n")
