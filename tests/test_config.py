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


def test_a_deleted_flag_has_its_default_again():
    with sg.change_flags(floatX="float16", gpuarray__sync=True):
        assert sg.config.gpuarray.sync is sg.config.gpuarray__sync is True
        del sg.config.floatX, sg.config.gpuarray.sync
        assert (sg.config.floatX, sg.config.gpuarray.sync) == ("float64", False)


def test_a_misspelt_flag_can_be_neither_read_nor_set():
    with pytest.raises(AttributeError, match="Did you mean 'floatX'"):
        _ = sg.config.flaotX
    with pytest.raises(ConfigError, match=r"Did you mean 'gpuarray\.sync'"):
        sg.config.gpuarray.snyc = True
