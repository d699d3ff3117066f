"""Record what a release promises: `python -m tests.released.record NAME`, with that release's package installed.

It writes the folder NAME beside this file. A folder that exists is never written again.
"""

import lzma
import pickle
import sys
from pathlib import Path

import numpy as np
import scipy.sparse

import symgraph as sg
import symgraph.tensor as T
from symgraph import distributed
from symgraph.tensor.rng_mrg import MRG_RandomStreams
from symgraph.tensor.shared_randomstreams import RandomStreams
from tests.released import surface
from tests.storage.test_files import SAVED, row_graph, training_step


def contract_functions():
    """For each small row of the contract: a pickled function of it and its gradients, inputs, and NumPy's results."""
    cases = {}
    for name, row in SAVED.items():
        if sum(np.size(value) for value in row.inputs) < 400:
            want = row.reference(*map(np.array, row.inputs))
            want = [np.asarray(value) for value in (want if isinstance(want, list | tuple) else [want])]
            f = sg.function(*row_graph(row), sg.Mode("py", None), on_unused_input="ignore")
            cases[name] = pickle.dumps(f), [np.asarray(value) for value in row.inputs], want
    return cases


def programs():
    """What the contract lacks: state, options, random streams, rewritten graphs, and what lives on a device."""
    x, m = T.dvector("x"), T.dmatrix("m")
    powers, _ = sg.scan(lambda total: total * x, outputs_info=T.ones_like(x), n_steps=3)
    streams = MRG_RandomStreams(1), RandomStreams(1)
    rewritten = sg.function([x, m], T.tanh(2 * x + 1) + T.dot(m, x)).maker.fgraph
    found = {
        "training": training_step(),
        "variables": (x, m, T.dot(m, x) + np.arange(2.0), T.col("c"), T.specify_shape(m, (1, 2))),
        "loop": sg.function([x], sg.grad(powers[-1].sum(), x)),
        "named graph": sg.function([x], sg.OpFromGraph([x], [x**2])(x + 1)),
        "streams": (streams, sg.function([], [one.uniform((1000,)) for one in streams])),
        "sparse": sg.shared(scipy.sparse.csr_matrix(np.eye(2))),
        "rewritten": (rewritten.inputs, rewritten.outputs),
        "modes": [sg.function([x], x * 2, mode) for mode in ("FAST_COMPILE", "DebugMode", "NanGuardMode")],
        "collective": sg.function([x], distributed.all_reduce(x) * 2),
    }
    with sg.change_flags(device="opencl0:0"):
        placed = sg.function([x, m], T.dot(m, T.exp(x)).sum() + T.zeros((2,))).maker.fgraph
        found["training on a device"] = training_step()
        found["placed"] = placed.inputs, placed.outputs
        found["device array"] = sg.gpu.gpuarray.array(np.arange(3.0))
    return {name: pickle.dumps(thing) for name, thing in found.items()}


if __name__ == "__main__":
    folder = Path(__file__).parent / sys.argv[1]
    folder.mkdir()
    (folder / "public.txt").write_text("\n".join(surface.public_names()) + "\n")
    (folder / "classes.txt").write_text("\n".join(surface.graph_classes()) + "\n")
    (folder / "flags.txt").write_text("\n".join(sys.modules["symgraph.config"].FLAGS) + "\n")
    (folder / "vocabulary.txt").write_text("\n".join(surface.stored_names()) + "\n")
    pickles = {"contract": contract_functions(), "programs": programs()}
    (folder / "pickles.xz").write_bytes(lzma.compress(pickle.dumps(pickles)))
