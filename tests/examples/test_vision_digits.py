"""The two vision examples, run as a user runs them, learn their tasks."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, folder, monkeypatch):
    """What the example prints, and its picture."""
    monkeypatch.setenv("SYMGRAPH_FLAGS", "threads=1")  # other tests have the other cores
    command = [sys.executable, EXAMPLES / name, "--picture", folder / "picture.png"]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    with Image.open(folder / "picture.png") as picture:
        return printed, np.asarray(picture.convert("RGB"), int)


def test_the_detector_finds_unseen_digits(tmp_path, monkeypatch):
    printed, picture = run_example("detect_digits.py", tmp_path, monkeypatch)
    recall, precision = map(float, re.search(r"recall (\S+), precision (\S+)", printed).groups())
    assert recall >= 0.8 and precision >= 0.8
    assert (picture[..., 0] - picture[..., 2] > 200).any()  # the boxes are the only colour


def test_the_transformer_straightens_unseen_digits(tmp_path, monkeypatch):
    printed, picture = run_example("straighten_digits.py", tmp_path, monkeypatch)
    before, after = map(float, re.search(r"before (\S+), after (\S+)", printed).groups())
    assert after < before / 4
    assert picture.std() > 0
