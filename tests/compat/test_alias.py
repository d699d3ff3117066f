import importlib
import importlib.util
import textwrap

import pytest

import symgraph as sg
from symgraph.compat.paths import PATHS


def test_every_name_in_the_table_resolves(theano):
    for path in PATHS:
        module = importlib.import_module(path)
        for name in dir(module):
            getattr(module, name)


def test_names_are_symgraphs_own(theano):
    from theano.compile.function import function
    from theano.gof.graph import inputs
    from theano.scan_module.scan import scan

    assert function is theano.function is theano.compile.function is sg.function
    assert scan is theano.scan_module.scan is theano.scan and scan.__wrapped__ is sg.scan
    assert theano.theano.config is sg.config
    assert theano.tensor.nnet.bn is importlib.import_module("theano.tensor.nnet.bn")
    x = theano.tensor.vector()
    assert inputs([x * x]) == [x]


def test_star_import(theano):
    names = {}
    exec("from theano.tensor import *", names)
    assert names["dmatrix"] is sg.tensor.dmatrix and names["nnet"] is theano.tensor.nnet


@pytest.mark.parametrize(
    "code, error, nearest",
    [
        ("theano.tensor.nnet.softmaxx", AttributeError, "'softmax'"),
        ("from theano.tensor.nnet import softmaxx", ImportError, "'softmax'"),
        ("import theano.tensor.nnnet", ImportError, "'nnet'"),
        ("theano.tensor.signal.pool; theano.tensor.pool_2d", AttributeError, "'theano.tensor.signal.pool.pool_2d'"),
    ],
)
def test_an_unsupported_name_says_so_and_names_the_nearest(theano, code, error, nearest):
    with pytest.raises(error, match=f"does not support theano.* Did you mean {nearest}"):
        exec(code, {"theano": theano})


def test_probes_find_no_stubs(theano):
    assert not hasattr(theano.gof, "CLinker")
    assert hasattr(theano.tensor.nnet, "conv3d")


def test_an_installed_theano_is_shadowed_only_when_asked(python, tmp_path):
    (tmp_path / "theano.py").write_text("real = True")
    python("-c", "import symgraph.compat, theano; assert theano.real")
    python(
        "-c", "import symgraph.compat as c; c.install(); c.install(); import theano; assert not hasattr(theano, 'real')"
    )
    late = python("-c", "import theano, symgraph.compat as c; c.install()", check=False)
    assert "is already imported" in late.stderr


def test_run_passes_arguments_and_status_and_restores_names(python, tmp_path):
    (tmp_path / "beside.py").write_text("from collections import Iterable")
    script = "import sys, beside, numpy as np, theano; print(__name__, sys.argv[1:], np.float(2)); sys.exit(3)"
    (tmp_path / "old.py").write_text(script)
    done = python("-m", "symgraph", "run", "old.py", "-q", "--help", "--", "a b", check=False)
    assert (done.returncode, done.stdout) == (3, "__main__ ['-q', '--help', '--', 'a b'] 2.0\n")
    assert "np.float" in done.stderr
    quiet = python("-m", "symgraph", "run", "-q", "-m", "old", "x", check=False)
    assert (quiet.stdout, quiet.stderr) == ("__main__ ['x'] 2.0\n", "")
    assert "there is no file 'gone.py'" in python("-m", "symgraph", "run", "gone.py", check=False).stderr


def test_children_get_the_alias(python, tmp_path):
    script = """
        from collections import Iterable
        import multiprocessing, theano, theano.tensor as T

        def call(f):
            return float(f(3)), theano.config.floatX

        if __name__ == "__main__":
            x = T.scalar()
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.apply_async(call, [theano.function([x], x * x)]).get(100) == (9, "float32")
    """
    (tmp_path / "pool.py").write_text(textwrap.dedent(script))
    python("-m", "symgraph", "run", "pool.py", THEANO_FLAGS="floatX=float32")


def test_pytest_plugin_comes_before_conftest(python, tmp_path):
    (tmp_path / "conftest.py").write_text("import theano")
    (tmp_path / "test_it.py").write_text("import theano, symgraph\ndef test(): assert theano.grad is symgraph.grad")
    python("-m", "pytest", "-p", "symgraph.compat", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
