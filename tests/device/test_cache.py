"""The disk cache under damage, crowding and refusal."""

import errno
import os
import subprocess
import sys

import pytest

import symgraph as sg
from symgraph.device import cache

PROGRAM = """
import numpy as np, symgraph as sg, symgraph.tensor as T
x, v = T.dmatrix(), np.linspace(0, 1, 600).reshape(20, 30)
assert np.allclose(sg.function([x], T.exp(x * x).sum(axis=1))(v), np.exp(v * v).sum(axis=1))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(program=PROGRAM, device="cpu"):
    return subprocess.Popen([sys.executable, "-c", program], env=os.environ | {"SYMGRAPH_FLAGS": f"device={device}"})


def test_processes_share_a_cold_cache_and_then_compile_nothing(folder, device):
    assert [child.wait() for child in [start(device=device) for _ in range(3)]] == [0] * 3
    written = {path: status.st_ino for path, status in cache.entries()}
    assert start(device=device).wait() == 0
    assert written and written == {path: status.st_ino for path, status in cache.entries()}
    assert os.name != "posix" or all(path.stat().st_mode & 0o077 == 0 for path in [folder, *written])


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b + b"?"])
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.cached("o", "key", lambda: b"first")
    assert cache.cached("o", "key", lambda: b"unused") == b"first"
    [path] = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.cached("o", "key", lambda: b"second"), cache.cached("o", "key", lambda: b"unused")] == [b"second"] * 2


@pytest.mark.skipif(os.name != "posix", reason="needs the permissions of POSIX")
def test_an_entry_that_others_could_write_is_not_run(folder):
    cache.cached("o", "key", lambda: b"first")
    next(folder.iterdir()).chmod(0o666)
    assert cache.cached("o", "key", lambda: b"second") == b"second"


def test_an_entry_that_is_open_elsewhere_only_costs_time(folder):
    """Windows can neither replace nor remove it."""
    cache.cached("o", "key", lambda: b"first")
    [path] = folder.iterdir()
    path.write_bytes(b"damaged")
    with path.open("rb"):
        assert cache.cached("o", "key", lambda: b"second") == b"second"
        assert list(folder.iterdir()) == [path]
        cache.trim(0)


def test_a_process_killed_while_writing_leaves_nothing_to_load(folder):
    assert start("import os\nos.replace = lambda *paths: os._exit(9)\n" + PROGRAM).wait() == 9
    assert [path.suffix for path in folder.iterdir()] == [".tmp"]
    assert start().wait() == 0
    cache.trim(0)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("step, code", [("replace", errno.ENOSPC), ("open", errno.EROFS), ("mkdir", errno.EACCES)])
def test_a_full_or_read_only_disk_only_costs_time(folder, monkeypatch, step, code):
    def refuse(*args, **options):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, step, refuse)
        assert cache.cached("o", "key", lambda: b"built") == b"built"
    assert not list(folder.glob("*"))


def test_the_cache_is_bounded_and_deletes_only_its_own_files(folder):
    cache.cached("o", "kept", lambda: b"first")
    (folder / "notes.txt").write_text("mine")
    with sg.change_flags(cache_size=1):
        for number in range(600):
            cache.cached("o", str(number), lambda: bytes(20_000))
            assert cache.cached("o", "kept", lambda: b"rebuilt") == b"first"
    assert len(cache.entries()) <= 2**20 // 20_000 + 257
    assert (folder / "notes.txt").read_text() == "mine"
