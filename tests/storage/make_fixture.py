"""Save every op of the contract, with its inputs and NumPy's results, as the fixture of the current format.

Run it once, when a new format version is introduced. A fixture that exists is never written again.
"""

import lzma

import numpy as np

import symgraph as sg
from symgraph.storage.archive import VERSION
from tests.storage.test_files import FIXTURES, SAVED, row_graph, training_step

if __name__ == "__main__":
    path, cases = FIXTURES / f"format{VERSION}.sg.xz", {}
    assert not path.exists()
    for name, row in SAVED.items():
        if sum(np.size(value) for value in row.inputs) < 400:
            want = row.reference(*map(np.array, row.inputs))
            want = [np.asarray(value) for value in (want if isinstance(want, list | tuple) else [want])]
            cases[name] = [*row_graph(row), [np.asarray(value) for value in row.inputs], want]
    sg.save({"training": training_step(), "cases": cases}, path)
    path.write_bytes(lzma.compress(path.read_bytes()))
