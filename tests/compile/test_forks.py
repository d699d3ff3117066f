"""A fork beside threads that call, compile and import. The cases run in one process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_children_forked_beside_other_threads():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "SYMGRAPH_FLAGS": "threads=2"}
    script = Path(__file__).with_name("forking.py")
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
