import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from tests.cudasim import spills
from tests.cudasim.bare import kernel, load

# 80 values are alive at once, and a block of 1,024 threads leaves each 64 registers.
GREEDY = """
extern "C" __global__ void __launch_bounds__(1024) k(volatile float* x) {
#if __CUDA_ARCH__ == %d
  float v[80];
  _Pragma("unroll") for (int j = 0; j < 80; j++) v[j] = x[j];
  _Pragma("unroll") for (int j = 0; j < 80; j++) x[j] = v[79 - j];
#endif
}
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks the modules that the test has loaded."""
    monkeypatch.setenv("CUDASIM_RECORD", str(tmp_path / "list"))
    return lambda: spills.check((tmp_path / "list").read_text().splitlines())


@pytest.mark.parametrize("architecture", [800, 900])
def test_a_spill_on_either_architecture_is_found(check, architecture):
    load(GREEDY % architecture)
    _, (complaint,) = check()
    assert "spill" in complaint


@pytest.mark.parametrize("architecture", [750, 900, 1200])
def test_source_that_one_architecture_refuses_is_found(check, architecture):
    kernel(f"\n#if __CUDA_ARCH__ == {architecture}\n undefined(); \n#endif\n")
    with pytest.raises(RuntimeError, match="undefined"):
        check()


def test_generated_modules_are_split_into_kernels(check):
    x, y = T.fvector(), T.lmatrix()
    with sg.change_flags(device="cuda0"):
        sg.function([x, y], [T.arctan(x), y ^ 5])(np.ones(3, "float32"), np.ones((2, 2), "int64"))
    assert check() == (2, [])
