import runpy
from pathlib import Path


def test_lenet_learns_the_digits():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lenet.py"))
    assert example["main"]() > 0.96
