import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.printing import kernel_sources
from tests.helpers import missing_tool, rand

MARKS = {"llvm": "define ", "cuda": "__global__", "opencl": "__kernel"}


def recurrent():
    rows, w = T.fmatrix("rows"), sg.shared(rand(4, 4, dtype="float32"), "w")
    states, _ = sg.scan(lambda row, h: T.tanh(row + h), T.dot(rows, w), rows[0])
    return sg.function([rows], states.max(), updates=[(w, w * np.float32(0.5))])


def test_a_program_lists_its_steps(device):
    f = recurrent()
    text = str(f.program)
    assert f"on {device}: " in text and "  loop: #" in text and "w is overwritten by" in text
    assert any(line.startswith("    1-d kernel: ") and "tanh" in line for line in text.splitlines())
    assert "library call gemm" in text
    language = device.rstrip("0123456789:").replace("cpu", "llvm")
    assert MARKS[language] not in text and MARKS[language] in f.program.listing(source=True)


def test_after_a_call_the_sources_are_those_that_ran(device):
    x = T.fmatrix()
    f = sg.function([x], T.exp(x))
    [before] = kernel_sources(f)
    f(np.ones((1, 1), "float32"))
    [after] = kernel_sources(f)
    assert after.text == f.program.thunks[0].latest.sources()[0][1] != before.text and after.nodes == before.nodes


@pytest.mark.parametrize("language", MARKS)
def test_every_language_needs_no_device_and_no_call(language):
    images, filters, index = T.ftensor4(), sg.shared(rand(4, 3, 5, 5, dtype="float32")), T.lscalar()
    batch = images[index * 100 : (index + 1) * 100]  # empty at any size that is likely to be supposed
    f = sg.function([images, index], T.tanh(T.nnet.conv2d(batch, filters)).reshape((100, -1)).sum(1))
    for function in f, recurrent():
        kernels = kernel_sources(function, language)
        assert all(kernel.language == language and MARKS[language] in kernel.text for kernel in kernels)
        assert any("tanh" in str(kernel.nodes) for kernel in kernels)
    with pytest.raises(ValueError, match="no kernel language 'metal'"):
        kernel_sources(f, "metal")


def test_the_cuda_source_compiles():
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        missing_tool(f"NVRTC is not installed: {error}")
    x = T.fmatrix()
    [kernel] = kernel_sources(sg.function([x], T.exp(x)), "cuda")
    _, program = nvrtc.nvrtcCreateProgram(kernel.text.encode(), b"kernel.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, 0, []) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)
    nvrtc.nvrtcDestroyProgram(program)
