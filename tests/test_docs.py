"""The manual's code runs, its links lead somewhere, and its API reference is current."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import symgraph
from tests import api_reference
from tests.helpers import need_opencl, need_program

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def code(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if code(page)])
def test_a_pages_code_runs(name, tmp_path):
    blocks = code(PAGES[name])
    if any("opencl0:" in block for block in blocks):
        need_opencl()
    drawings = [block for block in blocks if "pydotprint(" in block]
    if not shutil.which("dot"):
        blocks = [block for block in blocks if block not in drawings]
    (tmp_path / "page.py").write_text("\n".join(blocks))
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if drawings:
        need_program("dot")  # says that they were left out


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", PAGES[name].read_text())
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.text(), "run: python -m tests.api_reference"


def test_the_api_reference_has_whole_docstrings():
    text = api_reference.text()
    assert inspect.cleandoc(symgraph.function.__doc__) in text and "- `save_trace(path)`: Write" in text


def test_the_index_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((.*?)\)", PAGES["index.md"].read_text())
    assert sorted([*listed, "index.md", "README.md"]) == sorted(PAGES)


def test_the_site_is_searchable_and_a_broken_link_fails_its_build(tmp_path):
    pytest.importorskip("myst_parser", reason="the extra `docs` is not installed")
    shutil.copy(ROOT / "docs" / "conf.py", tmp_path)
    (tmp_path / "index.md").write_text("# Manual\n\n## Part\n\n| Page |\n|---|\n| [One](one.md) |\n")

    def build(links):
        (tmp_path / "one.md").write_text(f"# One\n\nA zebra. {links}\n")
        command = [sys.executable, "-m", "sphinx", "-q", "-E", "-W", ".", "site"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert build("[a](index.md#part)").returncode == 0
    assert "zebra" in (tmp_path / "site" / "searchindex.js").read_text()
    broken = build("[a](index.md#nowhere) [b](absent.md) [c](../lost.py) [d](#neither) ![e](gone.png)")
    assert broken.returncode and all(word in broken.stderr for word in ("nowhere", "absent", "lost", "neither", "gone"))
