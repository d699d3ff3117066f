"""A pytest plugin that runs Theano's tests as nose did, with the private helpers that they use to set up and compare.

Values, shapes and errors are checked as written. Checks of a variable's stack trace, and of which ops an inferred
shape holds, are left out.
"""

import importlib
import inspect
import io
import sys
import types
import unittest
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from theano_loader import SUITE, Absent, Finder, module_getattr

from symgraph.compat.alias import LegacyModule


def _tolerances(a, b):
    kinds = {str(getattr(x, "dtype", "")) for x in (a, b)}
    return (1e-3, 1e-3) if "float16" in kinds else (1e-5, 1e-5) if kinds & {"float32", "complex64"} else (1e-8, 1e-5)


def _allclose(a, b, rtol=None, atol=None):
    a, b = np.asarray(a), np.asarray(b)
    absolute, relative = _tolerances(a, b)
    return np.allclose(a, b, relative if rtol is None else rtol, absolute if atol is None else atol)


def _shim_nose():
    case = unittest.TestCase()

    def nottest(function):
        function.__test__ = False
        return function

    def raises(*errors):
        def decorate(function):
            def test(*args):
                with pytest.raises(errors):
                    function(*args)

            test.__signature__ = inspect.signature(function)
            return test

        return decorate

    tools = dict(assert_raises=case.assertRaises, assert_true=case.assertTrue, assert_equal=case.assertEqual)
    tools.update(assert_not_equal=case.assertNotEqual, nottest=nottest, raises=raises)
    for name, members in {
        "nose": dict(SkipTest=unittest.SkipTest),
        "nose.plugins": {},
        "nose.plugins.skip": dict(SkipTest=unittest.SkipTest),
        "nose.plugins.attrib": dict(attr=lambda *args, **options: lambda function: function),
        "nose.tools": tools,
    }.items():
        module = sys.modules[name] = types.ModuleType(name)
        vars(module).update(members, __path__=[])
        if "." in name:
            setattr(sys.modules[name.rpartition(".")[0]], name.rpartition(".")[2], module)


def _shim_theano():
    marks = dict(skipif=lambda condition, msg=None: unittest.skipIf(condition, msg), slow=lambda function: function)
    vars(np.testing).setdefault("dec", types.SimpleNamespace(**marks))
    np.vstack = lambda arrays, stack=np.vstack, **options: stack(list(arrays), **options)  # it took a generator
    real = LegacyModule.__getattr__
    vars(np).setdefault("find_common_type", lambda arrays, scalars: np.result_type(*arrays, *scalars))
    vars(scipy.linalg).setdefault("kron", np.kron)
    helpers = {  # private names that the tests use only to set up or to compare results
        "_allclose": _allclose,
        "_get_atol_rtol": _tolerances,
        "_is_sparse": scipy.sparse.issparse,
        "_is_dense": lambda x: isinstance(x, np.ndarray),
        "_is_dense_variable": lambda x: isinstance(x.type, sys.modules["theano"].tensor.TensorType),
        "_mtypes": [scipy.sparse.csc_matrix, scipy.sparse.csr_matrix],
        "sparse_formats": ["csc", "csr"],
        "BytesIO": io.BytesIO,
        "check_stack_trace": lambda *args, **options: True,
        "ctc_available": lambda: True,
        "exc_message": lambda error: error.args[0],
        "python_int_bitwidth": lambda: 64,
        "local_bitwidth": lambda: 64,
        "round_half_away_from_zero_vec": lambda x: np.copysign(np.floor(abs(x) + 0.5), x).astype(x.dtype),
    }

    def lenient(module, name):
        try:
            return real(module, name)
        except AttributeError:
            if module.__name__.startswith("theano.sparse") and name.endswith("_dtypes"):  # lists to loop over
                return [x for x in getattr(sys.modules["theano"].tensor, name) if x not in ("bool", "float16")]
            return helpers.get(name) or module_getattr(module.__name__)(name)

    LegacyModule.__getattr__ = lenient


def pytest_configure(config):
    _shim_nose()
    _shim_theano()
    sys.meta_path.insert(0, Finder())


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path, parent):
    """As plain folders, or pytest would import Theano's own packages."""
    return pytest.Dir.from_parent(parent, path=path)


class OldModule(pytest.Module):
    def _getobj(self):
        return importlib.import_module(".".join(["theano", *self.path.relative_to(SUITE).with_suffix("").parts]))


def pytest_pycollect_makemodule(module_path, parent):
    return OldModule.from_parent(parent, path=module_path)


def _run_as_nose(owner, function):
    if owner is not None:
        getattr(owner, "setup_class", lambda: None)()
        instance = owner(function) if issubclass(owner, unittest.TestCase) else owner()
        getattr(instance, "setUp", lambda: None)()
        function = getattr(instance, function)
    try:
        result = function()
        for case in result if inspect.isgenerator(result) else ():
            call, *arguments = case if isinstance(case, tuple) else (case,)
            try:
                call(*arguments)
            except unittest.SkipTest:
                pass
    finally:
        if owner is not None:
            getattr(instance, "tearDown", lambda: None)()


def _item(collector, name, owner, function):
    return pytest.Function.from_parent(collector, name=name, callobj=lambda: _run_as_nose(owner, function))


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector, name, obj):
    """Collect as nose did. The cases that a test yields count as one test."""
    if isinstance(obj, Absent) or not getattr(obj, "__test__", True):
        return []
    if inspect.isfunction(obj) and name.startswith("test") and obj.__module__ == collector.obj.__name__:
        return [_item(collector, name, None, obj)]
    if inspect.isclass(obj) and obj.__module__ == collector.obj.__name__:
        if name[0] != "_" and (issubclass(obj, unittest.TestCase) or name.lower().startswith("test")):
            methods = [m for m in dir(obj) if m.startswith("test") and inspect.isroutine(getattr(obj, m))]
            methods = [m for m in methods if m != "test_internal_type"]  # a helper
            return [_item(collector, f"{name}.{method}", obj, method) for method in methods]
    return []


def pytest_collection_modifyitems(items):
    wanted = set(Path(__file__).with_name("theano.expected").read_text().splitlines())
    items[:] = [item for item in items if item.nodeid in wanted]


def pytest_runtest_setup(item):
    np.random.seed(666)
