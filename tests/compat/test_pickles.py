"""Files that Theano wrote: see saved/make.py."""

import copy
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
import symgraph.compat
import symgraph.tensor as T
from tests.helpers import same
from tests.released import test_promises as promises

SAVED = Path(__file__).with_name("saved")
W = np.arange(6).reshape(2, 3) / 8

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the old paths of NumPy and SciPy


def load(name, loader=pickle.load):
    with (SAVED / name).open("rb") as file:
        return loader(file)


@pytest.mark.parametrize("name", ["weights-0.pkl", "weights-4.pkl", "weights.zip"])
def test_shared_variables(theano, device, name):
    saved = load(name, theano.misc.pkl_utils.load if name.endswith("zip") else pickle.load)
    w, b = saved["w"], saved["b"]
    assert w is saved["again"] and (w.name, w.dtype, b.broadcastable) == ("w", "float32", (True, False))
    assert (w.type.device is None) == (device == "cpu")
    assert (saved["step"].get_value(), saved["note"].get_value()) == (7, {"a": 1})
    same(saved["sparse"].get_value().toarray(), np.eye(2))
    same(sg.function([], w + b, updates={w: w * 2})(), W + [1, -2, 0.5])
    same(pickle.loads(pickle.dumps(w)).get_value(), W * 2)
    with pytest.raises(TypeError, match="strict"):
        b.set_value([[1, 2, 3]])


def test_gpu_arrays_come_back_on_the_default_device(theano, device):
    variable, array = load("gpu.pkl")
    same([np.asarray(array), variable.get_value(), (variable * 2).eval()], [[1.5, 2.5], [1.5, 2.5], [3, 5]])
    assert isinstance(array, np.ndarray) == (variable.type.device is None) == (device == "cpu")


@pytest.mark.parametrize("name", ["model-0.pkl", "model-2.pkl"])
def test_a_saved_model_runs_and_has_gradients(theano, name):
    model = load(name)
    slope = sg.grad(model["outputs"][-1], model["filters"])
    f = sg.function(model["inputs"], [*model["outputs"], slope])
    same(f(*model["values"]), model["results"], 1e-6)
    same(pickle.loads(pickle.dumps(f))(*model["values"]), model["results"], 1e-6)
    assert model["streams"].uniform((3,)).eval().shape == (3,)
    with pytest.raises(NotImplementedError, match="cannot be restored"):
        sg.function(model["inputs"][:1], model["noisy"])


def test_load_gets_the_weights_out_of_any_graph(theano):
    same(load("loop.pkl", symgraph.compat.load)["w"].get_value(), W)


def test_dump_names_arrays_after_their_variables(theano):
    variables = [sg.shared(np.full(2, k), name) for k, name in enumerate(["w", "w", "pkl", None])]
    theano.misc.pkl_utils.dump(variables, file := io.BytesIO())
    assert zipfile.ZipFile(file).namelist() == ["w", "w_2", "pkl_2", "array_3", "pkl"]
    same([v.get_value() for v in theano.misc.pkl_utils.load(file)], [[k, k] for k in range(4)])


def test_pickles_of_our_own_releases_load_under_the_alias(theano):
    for release in promises.RELEASES:
        promises.test_pickled_functions(release)
        promises.test_pickled_variables_can_be_built_on(release)
        promises.test_pickled_streams_go_on_drawing(release)


CHAINING = """
import pickle
import symgraph as sg, symgraph.compat, symgraph.tensor as T
from symgraph.tensor.rng_mrg import MRG_RandomStreams

class Twice(sg.scalar.UnaryScalarOp):
    def impl(self, x):
        return 2 * x

def spy_on(kind):
    own = vars(kind).get("__setstate__", lambda self, state: vars(self).update(state))
    def __setstate__(self, state):
        own(self, state)
        vars(self).setdefault("restored_by", []).append(kind)
    kind.__setstate__ = __setstate__

samples = {
    sg.Apply: T.exp(T.dscalar()).owner,
    sg.Constant: T.constant(1),
    MRG_RandomStreams: MRG_RandomStreams(1),
    sg.ops.scalar.ScalarOp: Twice(sg.scalar.upgrade_to_float, name="twice"),
    T.TensorType: T.TensorType("int8", shape=(2,)),
    sg.compile.SharedVariable: sg.shared(1.0),
}
for kind in samples:
    spy_on(kind)
symgraph.compat.install()
symgraph.compat.install()
symgraph.compat.pickles.accept_theano()
for kind, sample in samples.items():
    assert pickle.loads(pickle.dumps(sample)).restored_by == [kind], kind
"""


def test_the_alias_calls_the_own_setstate_of_each_class_once(python):
    python("-c", CHAINING)


class Counted:
    def __setstate__(self, state):
        vars(self).update(state, loads=state.get("loads", 0) + 1)


class CountedShared(sg.compile.SharedVariable, Counted):
    pass


def test_the_alias_does_not_hide_the_setstate_of_a_later_base(theano):
    variable = copy.deepcopy(CountedShared("w", T.dscalar, 1.0))
    assert (variable.loads, variable.get_value()) == (1, 1)
