"""What a file may name, and what earlier releases make of it."""

import importlib
import inspect
import json
import lzma
import pickle
import pkgutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.storage.vocabulary import stored_name
from tests.helpers import rand, same
from tests.released import surface
from tests.storage.test_files import SAVED, row_graph, training_step

HERE = Path(__file__).parent

# The names of ops that no file can hold. Each that is added here needs its reason.
UNSAVED = [
    "Checkpoint",  # a file holds its graph in its place
    "Clip",  # it builds a plain Elemwise
    "_TransposedRop",  # it holds a user's function, and `Rop` leaves none in its result
]


def concrete_ops():
    """The op classes that no other derives from. One that is also a base is saved with its row of the contract."""
    names = [module.name for module in pkgutil.walk_packages(sg.ops.__path__, "symgraph.ops.")]
    kinds = {
        kind
        for module in map(importlib.import_module, names)
        for kind in vars(module).values()
        if inspect.isclass(kind) and issubclass(kind, sg.Op) and kind.__module__ == module.__name__
    }
    bases = {base for kind in kinds for base in kind.__mro__[1:]}
    return kinds - bases


def test_every_op_is_in_the_vocabulary_or_known_not_to_be():
    kinds = concrete_ops()
    assert len(kinds) > 80
    assert {kind.__name__ for kind in kinds if stored_name(kind) is None} == set(UNSAVED)


def objects(path):
    """The class name and the named arguments of each object in a file."""
    found = []

    def note(item):
        if list(item) == ["object"]:
            name, _, named = item["object"]
            found.append((name, named))
        return item

    with zipfile.ZipFile(path) as archive:
        json.loads(archive.read("graph.json"), object_hook=note)
    return found


def test_a_program_without_sizes_uses_only_the_first_releases_vocabulary_and_the_listed_additions(tmp_path):
    lines = (HERE.parent / "released" / "0.1.0" / "vocabulary.txt").read_text().splitlines()
    released = {name: signature for name, _, signature in (line.partition(" ") for line in lines)}
    graphs = [row_graph(row) for row in SAVED.values()]
    unsized = [graph for graph in graphs if not any(has_sizes(v) for v in sg.graph.walk.ancestors(graph[1]))]
    assert len(unsized) > 150
    sg.save([training_step(), unsized], tmp_path / "model.sg")
    used = {(name, tuple(named)) for name, named in objects(tmp_path / "model.sg")}
    exact = {name: {"exact"} for name in ("Alloc", "IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")}
    on_error = {name: {"on_error"} for name in ("Solve", "MatrixInverse")}
    signs = {name: {"fixed_signs"} for name in ("Eigh", "SVD")}
    # docs/files.md lists them.
    newer = {"Scan": {"heads", "trimmed"}, "MatrixPinv": {"hermitian"}, **exact, **on_error, **signs}
    newer |= {"lstsq": {"padded"}}
    added = {"Cofactors", "CofactorsSlope", "GradShare", "LogSumExp", "Mention", "Resolvent", "SumTo"}
    added |= {"ArgTopK", "Barrier", "FFT", "SpawnStates", "StackedDot", "sparse.SampledDot", "sparse.WithData"}
    for name, arguments in {entry for entry in used if entry[0] not in added}:
        assert set(arguments) - newer.get(name, set()) <= set(surface.parse(released[name]).parameters), name


def has_sizes(variable):
    return isinstance(variable.type, T.TensorType) and variable.type.has_sizes


def test_the_manual_shows_how_sizes_are_stored(tmp_path):
    sg.save(T.tensor("float32", shape=(None, 768)), tmp_path / "x.sg")
    [(name, named)] = objects(tmp_path / "x.sg")
    assert json.dumps({"object": [name, [], named]}) in (HERE.parents[1] / "docs" / "files.md").read_text()


@pytest.mark.parametrize("kind", ["sg", "pickle"])
def test_specify_shape_from_the_first_release_keeps_its_saved_types(kind, tmp_path):
    """See make_specified.py."""
    data = lzma.decompress((HERE / f"specified.{kind}.xz").read_bytes())
    if kind == "pickle":
        x, specified, y, step, w = pickle.loads(data)
    else:
        (tmp_path / "model.sg").write_bytes(data)
        x, specified, y, step, w = sg.load(tmp_path / "model.sg")
    assert (specified.type, y.type, w.type) == (T.dmatrix, T.dvector, T.dvector)
    value = rand(2, 3)
    same(sg.function([x], [y, sg.grad(y.sum(), x)])(value), [np.tanh(value).sum(0), 1 / np.cosh(value) ** 2])
    step(value)
    with pytest.raises(AssertionError, match=r"expected shape .*, got \(2, 4\)"):
        step(rand(2, 4))
    same(w.get_value(), np.tanh(value).sum(0))
