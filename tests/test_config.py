from pathlib import Path

import pytest

import symgraph as sg
from symgraph.config import FLAGS
from symgraph.errors import ConfigError


def test_the_manual_lists_every_flag():
    page = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text()
    assert [name for name, flag in FLAGS.items() if flag.doc and f"| `{name}` |" not in page] == []


def test_change_flags_is_undone_even_if_one_value_is_bad():
    before = sg.config.floatX
    with pytest.raises(ConfigError, match="threads cannot be"), sg.change_flags(floatX="float16", threads=-1):
        pass
    assert sg.config.floatX == before


def test_leaving_change_flags_twice_is_harmless():
    with sg.change_flags(floatX="float16") as block:
        block.__exit__()
    assert sg.config.floatX != "float16"
