"""A pytest plugin that gives old libraries the pytest and the ArviZ that they expect. Nothing here concerns Theano."""

import sys
import types

import pytest


def _fixture(*args, _real=pytest.fixture, **options):
    """Old pytest took the scope as a positional argument."""
    if args and isinstance(args[0], str):
        return _real(scope=args[0], **options)
    return _real(*args, **options)


def _plotting_function(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **options):
        raise NotImplementedError(f"arviz.{name}")

    return missing


pytest.fixture = _fixture

# PyMC3 imports ArviZ for plots and summaries, and no ArviZ of its time runs on NumPy 2.
arviz = sys.modules["arviz"] = types.ModuleType("arviz")
vars(arviz).update(__getattr__=_plotting_function, __version__="0.6.1", plots=types.SimpleNamespace(__all__=[]))
