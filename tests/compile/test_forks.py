"""A fork beside threads that call, compile and import. The cases run in one process of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import symgraph as sg

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_children_forked_beside_other_threads():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "SYMGRAPH_FLAGS": "threads=2"}
    script = Path(__file__).with_name("forking.py")
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_every_lock_is_one_that_survives_a_fork():
    package = Path(sg.__file__).parent
    unsafe = re.compile(r"threading\.(R?Lock|Condition|Semaphore)\(|functools(\.| import .*)cached_property")
    files = [
        path for path in package.rglob("*.py") if path.name != "forks.py" and unsafe.search(path.read_text("utf-8"))
    ]
    assert files == [], "take locks and cached_property from symgraph.forks"
