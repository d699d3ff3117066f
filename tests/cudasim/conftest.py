import pytest

from tests import cudasim

if not cudasim.active():  # these run with `tests/cudasim/run python -m pytest tests/cudasim`
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def context():
    """The first device's context, current for the test, and revived after it."""
    from tests.cudasim.bare import cu

    cu("Init", 0)
    handle = cu("DevicePrimaryCtxRetain", 0)
    cu("CtxPushCurrent", handle)
    yield handle
    cudasim.take_fault()
    cu("CtxPopCurrent")
