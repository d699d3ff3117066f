import runpy
from pathlib import Path


def test_it_learns_more_than_letter_frequencies():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "char_lstm.py"))
    bits, baseline, sample = example["main"](steps=150, width=48, batch=16, length=30)
    assert bits < baseline - 1
    assert len(sample) == 300
    assert len(set(sample)) > 15
