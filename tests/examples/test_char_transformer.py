import runpy
from pathlib import Path


def test_it_learns_more_than_letter_frequencies():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "char_transformer.py"))
    bits, baseline = example["main"](steps=150, width=32, blocks=1, length=24)
    assert 1 < bits < baseline - 1  # far fewer would mean that it sees the character that it predicts
