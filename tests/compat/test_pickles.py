"""Files that Theano wrote: see saved/make.py."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
import symgraph.compat
from tests.helpers import same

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
