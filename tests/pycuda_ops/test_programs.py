"""Whole programs under `symgraph run`."""

import os
import re
import subprocess
import sys

import pytest


def symgraph_run(script, **variables):
    environment = os.environ | {"THEANORC": "", "PYTHONWARNINGS": "ignore"} | variables
    command = [sys.executable, "-m", "symgraph", "run", "-q", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")  # PyCUDA and the simulator complain there as a process ends
    return done.stdout


def test_the_example_learns(ops):
    before, after = map(float, re.findall(r"\d\.\d+", symgraph_run(ops.__file__, THEANO_FLAGS="device=cuda0")))
    assert after < before / 2


@pytest.mark.parametrize(
    "imports, flags, name",
    [
        ("pycuda.autoinit, theano", "device=cuda1", None),
        ("skcuda.misc, theano, pycuda.autoinit", "contexts=other->cuda1", "other"),
        ("theano.misc.pycuda_init, pycuda", "device=gpu1", None),
    ],
)
def test_autoinit_shares_our_context(tmp_path, imports, flags, name):
    lines = [
        f"import {imports}",
        f"ours = theano.gpuarray.get_context({name!r})",
        "print(ours.name, pycuda.autoinit.context.handle == pycuda.driver.Context.get_current().handle == ours.ptr)",
    ]
    (tmp_path / "old.py").write_text("\n".join(lines))
    assert symgraph_run(tmp_path / "old.py", THEANO_FLAGS=flags) == "cuda1 True\n"
