"""These tests need PyMC, so have an environment of their own: `make test-pymc`. Elsewhere they are not collected."""

import importlib.util
import os

os.environ.setdefault("PYTENSOR_FLAGS", "cxx=,mode=FAST_COMPILE")  # so that neither a C compiler nor Numba runs

if importlib.util.find_spec("pymc") is None and not os.environ.get("SYMGRAPH_REQUIRE_PYMC"):
    collect_ignore_glob = ["test_*.py"]
