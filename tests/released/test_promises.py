"""Programs written for a release keep working, and what they pickled keeps loading. `record.py` made the folders."""

import lzma
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
from symgraph.config import FLAGS
from symgraph.ops.scalar import ScalarOp
from symgraph.storage.vocabulary import CLASSES
from tests.helpers import rand, same
from tests.released import surface
from tests.storage.test_files import check_training_step

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/public.txt"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@cache
def pickles(release):
    return pickle.loads(lzma.decompress((release / "pickles.xz").read_bytes()))


def program(release, name):
    return pickle.loads(pickles(release)["programs"][name])


def breaks(lines):
    for line in lines:
        reference, _, recorded = line.partition(" ")
        try:
            now = surface.signature(surface.resolve(reference))
        except (ImportError, AttributeError):
            yield f"{reference} is gone"
            continue
        if not recorded:
            continue
        before = surface.parse(recorded)
        if now and "." in reference.partition(":")[2]:  # a method, whose first argument no caller names
            before, now = surface.without_self(before), surface.without_self(now)
        if now is None or not surface.accepts_all_calls(before, now):
            yield f"{reference} took {recorded}, and now takes {now}"


@pytest.mark.parametrize("listing", ["public.txt", "classes.txt"])
def test_names_and_arguments_are_kept(release, listing):
    assert list(breaks((release / listing).read_text().splitlines())) == []


def test_the_vocabulary_of_saved_files_is_kept(release):
    for line in (release / "vocabulary.txt").read_text().splitlines():
        name, _, recorded = line.partition(" ")
        if recorded:
            assert surface.accepts_all_calls(surface.parse(recorded), surface.signature(CLASSES[name])), name
        else:
            assert name in ScalarOp.registry


def test_flags_are_kept(release):
    assert set((release / "flags.txt").read_text().split()) <= set(FLAGS)


@pytest.mark.parametrize(
    "old, new, kept",
    [
        ("(a, b=None)", "(a, b=None, *, c=None)", True),
        ("(a, b)", "(a, b=None)", True),
        ("(a, b=None)", "(a, b)", False),
        ("(a, b=None)", "(a, c=None, b=None)", False),
        ("(a, *, b=None)", "(a)", False),
        ("(a, *rest)", "(a)", False),
        ("(a)", "(a, *, b)", False),
    ],
)
def test_a_changed_signature_is_noticed(old, new, kept):
    assert surface.accepts_all_calls(surface.parse(old), surface.parse(new)) == kept


def test_a_pickled_function_of_every_op_gives_numpys_results(release):
    cases = pickles(release)["contract"]
    assert len(cases) > 150
    for name, (pickled, inputs, wanted) in cases.items():
        loaded = pickle.loads(pickled)
        maker = loaded.maker
        outputs = [out.variable for out in maker.outputs]
        rewritten = sg.function(maker.inputs, outputs, sg.Mode("py", "fast_run"), on_unused_input="ignore")
        for f in loaded, rewritten:
            for got, want in zip(f(*inputs), wanted, strict=False):  # the gradients follow
                np.testing.assert_allclose(got, want, rtol=2e-3, atol=1e-5, err_msg=name)


def test_pickled_functions(release):
    x = rand(2)
    check_training_step(*program(release, "training"))
    same(program(release, "loop")(x), 3 * x**2)
    same(program(release, "named graph")(x), (x + 1) ** 2)
    same(program(release, "collective")(x), 2 * x)
    for f in program(release, "modes"):
        same(f(x), 2 * x)


def test_pickled_variables_can_be_built_on(release):
    x, m, y, column, specified = program(release, "variables")
    assert (column.type, specified.type) == (sg.tensor.dcol, m.type)
    values = rand(2), rand(2, 2)
    got = sg.function([x, m], [y, sg.grad(y.sum(), x)])(*values)
    same(got, [values[1] @ values[0] + np.arange(2.0), values[1].sum(0)])
    same(sg.function(*program(release, "rewritten"))(*values), [np.tanh(2 * values[0] + 1) + values[1] @ values[0]])
    same(program(release, "sparse").get_value().toarray(), np.eye(2))


def test_pickled_streams_go_on_drawing(release):
    streams, draw = program(release, "streams")
    for first, second in zip(draw(), draw(), strict=True):
        assert abs(first.mean() - 0.5) < 0.05
        assert not np.array_equal(first, second)
    assert [one.normal((2,)).eval().shape for one in streams] == [(2,), (2,)]


def test_pickles_from_a_device(release, gpu):
    if gpu != "opencl0:0":
        pytest.skip("they name the device that they were made on")
    x, m = rand(2), rand(2, 2)
    check_training_step(*program(release, "training on a device"))
    same(sg.function(*program(release, "placed"))(x, m), [np.full(2, (m @ np.exp(x)).sum())])
    same(program(release, "device array"), np.arange(3.0))
