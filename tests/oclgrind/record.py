"""A pytest plugin that saves one launch of each generated OpenCL kernel, with its buffers, for `replay.py`.

Oclgrind is far too slow to run the suite itself, which launches the same kernels again and again.
"""

import hashlib
import math
import os
import pickle
import weakref
from pathlib import Path
from typing import NamedTuple

import pytest

SMALL, LARGEST = 64 << 10, 64 << 20  # bytes of buffers


class Launch(NamedTuple):
    test: str
    preamble: str
    kernel: str
    groups: int
    block: int
    arguments: list  # NumPy scalars, and positions in `buffers`
    buffers: list | None  # None if they are too large to keep


def pytest_addoption(parser):
    parser.addoption("--record-launches", metavar="FOLDER", required=True)


def save(path, launch):
    temporary = path.with_suffix(f".{os.getpid()}")
    temporary.write_bytes(pickle.dumps(launch))
    temporary.replace(path)


def contents(context, memory):
    data = bytearray(max(memory.size, 1))
    context.cl.enqueue_copy(context.queue, data, memory.handle)
    return data


@pytest.fixture(scope="session", autouse=True)
def record_launches(request):
    # Imported late, so that conftest.py sets up the environment first.
    from symgraph.device.gpu.pool import Memory
    from symgraph.device.opencl.context import OpenClContext
    from tests.generated import split_module

    folder = Path(request.config.getoption("record_launches")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    real_compile, real_launch = OpenClContext.compile, OpenClContext.launch
    texts, saved = weakref.WeakKeyDictionary(), {}

    def compile(context, source, names):
        compiled = real_compile(context, source, names)
        preamble, kernels = split_module(source, context.dialect)
        texts.update({k: (preamble, kernels[name]) for k, name in zip(compiled, names, strict=True) if name in kernels})
        return compiled

    def launch(context, kernel, groups, block, arguments, *rest, **options):
        if (text := texts.get(kernel)) and saved.get(text, math.inf) > SMALL:
            memories = list(dict.fromkeys(a for a in arguments if isinstance(a, Memory)))
            size = sum(memory.size for memory in memories)
            if size < saved.get(text, math.inf) / 2:  # a much smaller launch replaces a large one
                saved[text] = size
                buffers = [contents(context, memory) for memory in memories] if size <= LARGEST else None
                passed = [memories.index(a) if isinstance(a, Memory) else a for a in arguments]
                test = os.environ.get("PYTEST_CURRENT_TEST", "")
                path = folder / f"{hashlib.sha256(''.join(text).encode()).hexdigest()[:24]}-{size}.launch"
                save(path, Launch(test, *text, groups, block, passed, buffers))
        real_launch(context, kernel, groups, block, arguments, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OpenClContext, "compile", compile)
        patch.setattr(OpenClContext, "launch", launch)
        yield
