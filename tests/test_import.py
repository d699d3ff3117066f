"""What `import symgraph` loads, and what it leaves for later."""

import subprocess
import sys

import symgraph as sg

CODE = """
import gc, sys
import symgraph
later = ["symgraph.printing", "symgraph.storage", "symgraph.device.gpu.queue", "symgraph.device.opencl", "scipy"]
print([name for name in later if name in sys.modules], gc.isenabled())
from symgraph import *
print(pp(tensor.dscalar("x") + 1), callable(save), symgraph.storage.load is load)
"""


def test_displays_files_and_drivers_load_on_first_use():
    done = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True)
    assert done.stdout == "[] True\n(x + TensorConstant{1}) True True\n", done.stderr


def test_every_public_name_is_listed():
    assert set(sg.__all__) <= set(dir(sg))
    assert not hasattr(sg, "nothing")
