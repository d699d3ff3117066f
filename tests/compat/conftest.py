import os
import subprocess
import sys
from pathlib import Path

import pytest

import symgraph.compat

ROOT = Path(__file__).parents[2]


@pytest.fixture
def theano(monkeypatch):
    """The alias, untouched by the flags of whoever runs the tests."""
    monkeypatch.setenv("THEANORC", "")
    monkeypatch.delenv("THEANO_FLAGS", raising=False)
    symgraph.compat.install()
    import theano

    return theano


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in an empty folder, which is also its home."""

    def run(*arguments, check=True, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("THEANO")}
        environment |= {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT), **variables}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    return run
