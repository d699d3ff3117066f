import pytest

from symgraph.gpu import get_context


@pytest.fixture
def cuda(gpu):
    """The default context, for a test that is about CUDA alone."""
    if not gpu.startswith("cuda"):
        pytest.skip("needs --device cuda0")
    return get_context(None)
