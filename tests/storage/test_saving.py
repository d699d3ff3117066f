"""Saving and pickling beside other threads and processes, and to unusual places."""

import copy
import io
import os
import pickle
import stat
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.errors import FormatError
from symgraph.graph.container import snapshots
from tests.helpers import same


def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


class Interlude(dict):
    """Does its work when it is saved, pickled or copied, and comes back as an empty dict."""

    def __init__(self, work):
        self.work = work

    def items(self):
        self.work()
        return []

    def __reduce_ex__(self, protocol):
        self.work()
        return dict, ()


def python_pickle(thing):
    return pickle.loads(pickle._dumps(thing))


@pytest.fixture(params=["save", "pickle", "pickle in Python", "deepcopy"])
def round_trip(request, tmp_path):
    def through_a_file(thing):
        sg.save(thing, tmp_path / "model.sg")
        return sg.load(tmp_path / "model.sg")

    ways = {"save": through_a_file, "pickle in Python": python_pickle, "deepcopy": copy.deepcopy}
    return ways.get(request.param, lambda thing: pickle.loads(pickle.dumps(thing)))


def counters():
    a, b = sg.shared(np.zeros(3)), sg.shared(np.zeros(3))
    return a, b, sg.function([], [], updates=[(a, a + 1), (b, b + 1)])


def test_steps_between_two_variables_are_not_seen(device, round_trip):
    a, b, step = counters()
    step()
    train = Interlude(lambda: in_a_thread(lambda: [step(), step(), b.set_value(np.ones(3) * 9)]))
    first, _, graph, function = round_trip([a, train, b * 2, sg.function([], b + 0)])
    same([first.get_value(), graph.eval(), function()], [[1] * 3, [2] * 3, [1] * 3])
    same([x.get_value() for x in round_trip([a, b])], [[3] * 3, [9] * 3])


def test_a_default_is_part_of_the_snapshot(round_trip):
    w, count = sg.shared(0.0), T.dscalar("count")
    step = sg.function([sg.In(count, value=0.0, update=count + 1)], [], updates=[(w, w + 1)])
    w_again, _, step_again = round_trip([w, Interlude(lambda: in_a_thread(step)), step])
    assert (w_again.get_value(), step_again["count"], step["count"]) == (0, 0, 1)


def test_a_call_that_is_under_way_is_seen_whole(round_trip):
    a, b, untouched = sg.shared(np.zeros(3)), sg.shared(np.zeros(3)), sg.shared(0.0)
    inside, leave = threading.Event(), threading.Event()

    @sg.as_op([T.dvector], [T.dvector])
    def slow(value):
        inside.set()
        leave.wait()
        return value + 1

    trainer = threading.Thread(target=sg.function([], [], updates=[(a, slow(a)), (b, b + 1)]))
    trainer.start()
    inside.wait()
    _, _, first, second = round_trip([untouched, Interlude(leave.set), a, b])
    trainer.join()
    same([first.get_value(), second.get_value()], np.ones((2, 3)))


def test_the_saving_thread_sees_its_own_writes(round_trip):
    a, b, _ = counters()
    *_, again = round_trip([a, Interlude(lambda: b.set_value([7.0])), b])
    same(again.get_value(), [7])


def test_a_pickler_that_lives_on_does_not_hold_back_later_ones():
    a, b, step = counters()
    kept = pickle.Pickler(io.BytesIO())
    kept.dump(a)
    in_a_thread(step)
    same(pickle.loads(pickle.dumps(b)).get_value(), np.ones(3))
    mine = [reference for reference in snapshots if reference().thread == threading.get_ident()]
    del kept
    assert mine and not snapshots.intersection(mine)


def test_clones_come_back_sharing_their_value(device, round_trip):
    w = sg.shared(np.zeros(2), "w")
    twin = w.clone()
    twin.name = "twin"
    first, second = round_trip([w, twin])
    first.set_value(np.ones(2))
    same([second.get_value(), w.get_value()], [[1, 1], [0, 0]])
    assert (first.name, second.name) == ("w", "twin")


def test_a_shared_default_is_refused_rather_than_parted(tmp_path):
    x = T.dscalar()
    f = sg.function([sg.In(x, value=1.0)], x)
    g = sg.function([sg.In(x, value=f.container[x])], x)
    with pytest.raises(TypeError, match="Use pickle"):
        sg.save([f, g], tmp_path / "f.sg")
    sg.save([g, g], tmp_path / "f.sg")
    assert sg.load(tmp_path / "f.sg")[1]() == 1


on_posix = pytest.mark.skipif(os.name != "posix", reason="needs the pipes and links of POSIX")
on_windows = pytest.mark.skipif(os.name != "nt", reason="only Windows refuses this")


@on_posix
@pytest.mark.parametrize("name", ["pipe", "link"])
def test_a_pipe_is_refused(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(OSError, match=f"regular file.*{name}"):
        sg.save(sg.shared(1.0), tmp_path / name)
    assert stat.S_ISFIFO((tmp_path / name).stat().st_mode)
    assert sorted(os.listdir(tmp_path)) == ["link", "pipe"]


@on_posix
def test_a_link_stays_a_link(tmp_path):
    link = tmp_path / "latest.sg"
    link.symlink_to("model.sg")
    for value in 1.0, 2.0:  # at first it leads nowhere
        sg.save(sg.shared(value), link)
        assert link.is_symlink() and sg.load(tmp_path / "model.sg").get_value() == value
    (loop := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="symbolic links"):
        sg.save(sg.shared(1.0), loop)


KILLED = """
import os, symgraph as sg
os.fsync = lambda file: os._exit(9)
sg.save(sg.shared(1.0), "epoch1.sg")
"""


def test_a_killed_saves_draft_goes_with_the_next_save(tmp_path):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", KILLED], cwd=tmp_path, env=env).returncode == 9
    [draft] = tmp_path.iterdir()
    if os.name == "nt":  # there a draft is left for a minute
        os.utime(draft, (1e9, 1e9))
    (tmp_path / ".notes.tmp").touch()
    sg.save(sg.shared(2.0), tmp_path / "epoch2.sg")
    assert sorted(os.listdir(tmp_path)) == [".notes.tmp", "epoch2.sg"]


def test_a_living_saves_draft_is_left_alone(tmp_path, monkeypatch):
    def save_another(file):
        monkeypatch.undo()
        for draft in tmp_path.iterdir():
            os.utime(draft, (1e9, 1e9))  # however long it has taken
        sg.save(sg.shared(2.0), tmp_path / "b.sg")

    monkeypatch.setattr(os, "fsync", save_another)
    sg.save(sg.shared(1.0), tmp_path / "a.sg")
    assert [sg.load(path).get_value() for path in sorted(tmp_path.iterdir())] == [1, 2]


def test_a_save_outlasts_a_reader_of_the_old_file(tmp_path):
    path = tmp_path / "model.sg"
    sg.save(sg.shared(1.0), path)
    reader = threading.Timer(0.1, path.open("rb").close)
    reader.start()
    sg.save(sg.shared(2.0), path)
    reader.join()
    assert (sg.load(path).get_value(), list(tmp_path.iterdir())) == (2, [path])


@on_windows
def test_a_file_that_stays_open_is_left_whole(tmp_path):
    path = tmp_path / "model.sg"
    sg.save(sg.shared(1.0), path)
    with path.open("rb"), pytest.raises(PermissionError, match=r"has it open.*model\.sg"):
        sg.save(sg.shared(2.0), path)
    assert (sg.load(path).get_value(), list(tmp_path.iterdir())) == (1, [path])


def zipped_again(folder, method, prefix=""):
    sg.save(sg.shared(np.zeros(1000)), folder / "a.sg")
    with zipfile.ZipFile(folder / "a.sg") as old, zipfile.ZipFile(folder / "b.sg", "w", method) as new:
        for name in reversed(old.namelist()):
            new.writestr(prefix + name, old.read(name))
    return folder / "b.sg"


def test_a_file_that_was_zipped_again_is_told_how_to_load(tmp_path):
    with pytest.raises(FormatError, match="is compressed"):
        sg.load(zipped_again(tmp_path, zipfile.ZIP_DEFLATED))
    with pytest.raises(FormatError, match="with its folder"):
        sg.load(zipped_again(tmp_path, zipfile.ZIP_STORED, "model/"))
    same(sg.load(zipped_again(tmp_path, zipfile.ZIP_STORED)).get_value(), np.zeros(1000))
    np.savez_compressed(tmp_path / "arrays.npz", np.zeros(1000))
    with pytest.raises(FormatError, match="not written by"):
        sg.load(tmp_path / "arrays.npz")
