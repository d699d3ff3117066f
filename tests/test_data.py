import numpy as np
import pytest

import symgraph as sg
from symgraph.data import Dataset
from symgraph.device.cuda import prefetch
from symgraph.gpu import GpuArrayType
from tests import cudasim
from tests.helpers import rand, same

X, Y = rand(23, 4), np.arange(23) % 3


def rows_of(dataset):
    return [int(row) for (batch,) in dataset.batches(4) for row in batch]


@pytest.mark.parametrize(
    ("rows", "validation", "test", "sizes"),
    [(10, 0.2, 0.1, [7, 2, 1]), (10, 0.25, 0, [8, 2, 0]), (7, 0, 0, [7, 0, 0]), (3, 0.5, 0.49, [0, 2, 1])],
)
def test_splits_cover_the_rows_in_order(rows, validation, test, sizes):
    parts = Dataset(np.arange(rows)).split(validation, test)
    assert list(map(len, parts)) == sizes
    assert [row for part in parts for row in rows_of(part)] == list(range(rows))


def test_shuffling_is_seeded_and_keeps_examples_together():
    data = Dataset(np.arange(50))
    first, again, other = (rows_of(data.shuffled(seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert sorted(first) == rows_of(data) == list(range(50))
    assert sorted(rows_of(data.split(test=0.2)[2].shuffled(0))) == list(range(40, 50))
    for x, y in Dataset(np.arange(50), -np.arange(50)).shuffled(0).batches(7):
        same(x, -y)


def test_short_last_batch_and_limit():
    training, validation, _ = Dataset(X, Y).split(0.4)
    assert [len(x) for x, _ in training.batches(5)] == [5, 5, 4]
    assert [len(x) for x, _ in validation.batches(2, limit=3)] == [2, 2, 2]
    assert list(Dataset(X[:0]).shuffled(0).batches(5)) == []


def test_batches_are_copies_that_keep_dtype_and_values():
    source = np.asfortranarray(X)
    [(x, y)] = Dataset(source, X[:, :1].astype("float32")).batches(23)
    assert (x.dtype, y.dtype, y.shape) == ("float64", "float32", (23, 1))
    same(x, X)
    assert not np.shares_memory(x, source)


def test_one_hot_agrees_between_splits():
    labels = np.array([0, 1, 0, 3])
    training, _, _ = Dataset(X[:4], labels).split(test=0.25)
    same(next(training.batches(3, one_hot=True))[1], np.eye(4)[labels[:3]])
    same(next(training.batches(3, one_hot=6))[1], np.eye(6)[labels[:3]])


def test_a_file_is_mapped_and_not_read(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    batches = Dataset(path, Y).shuffled(0).split(0.1)[0].batches(30)
    np.load(path, mmap_mode="r+")[...] = 7
    same(next(batches)[0], np.full((21, 4), 7))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Dataset(X, Y[1:]), r"\[23, 22\]"),
        (lambda: Dataset(), "one or more"),
        (lambda: Dataset(X).split(0.6, 0.4), "0.6 and 0.4"),
        (lambda: Dataset(X).split(-0.1), "fractions"),
        (lambda: Dataset(X).split(test=20), "fractions"),
        (lambda: Dataset(X).split(np.nan), "fractions"),
        (lambda: Dataset(X).batches(0), "positive"),
        (lambda: Dataset(X, X[:, 0]).batches(2, one_hot=True), "integer labels"),
        (lambda: Dataset(X, Y).batches(2, one_hot=2), "label 2"),
        (lambda: Dataset(X, Y - 1).batches(2, one_hot=True), "label -1"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_uploaded_batches_outlive_the_buffers(pair):
    data = Dataset(X, Y).shuffled(0)
    # Two iterators take turns on one device, and nothing is read until both have finished.
    got = list(zip(data.batches(5, to="dev1"), data.batches(5, one_hot=True, to=pair[1]), strict=True))
    for (plain, encoded), (x, y) in zip(got, data.batches(5), strict=True):
        assert plain[0].context is pair[1]
        same([*plain, *encoded], [x, y, x, np.eye(3)[y]])


def accumulate(batches, context="dev0"):
    """Steps that never wait for the device, so that its queue runs far behind the host."""
    total, x = sg.shared(np.zeros(4), target=context), GpuArrayType("float64", [False, False], context)()
    step = sg.function([x], updates=[(total, total + x.sum(0))])
    for (batch,) in batches:
        step(batch)
    return total.get_value()


def test_recycled_memory_is_not_overwritten_while_in_use(pair):
    same(accumulate(Dataset(X).batches(2, to="dev0")), X.sum(0))


def test_an_abandoned_pass_disturbs_nothing(pair):
    next(Dataset(-X).batches(2, to="dev0"))
    same(accumulate(Dataset(X).batches(2)), X.sum(0))
    same(accumulate(Dataset(X).batches(2, to="dev0")), X.sum(0))


@pytest.mark.parametrize("split", [True, False])
def test_batches_over_two_devices(pair, split):
    for start, (x, y) in zip([0, 11, 22], Dataset(X, Y).batches(11, to=pair, split=split), strict=True):
        assert (x.contexts, x.split_axis) == (pair, 0 if split else None)
        same([x, y], [X[start : start + 11], Y[start : start + 11]])


def test_the_next_batch_is_already_on_its_way_from_pinned_memory(pair):
    list(Dataset(X).batches(5, to="dev0"))
    with cudasim.counting() as seen:
        next(Dataset(X).batches(5, to="dev0"))
    assert (seen.uploads, seen.pageable_copies, seen.host_allocations) == (2, 0, 0)


def test_reusing_a_pinned_buffer_too_early_is_caught(pair, monkeypatch):
    cudasim.take_fault()
    monkeypatch.setattr(prefetch.CudaPrefetcher, "wait_on_host", lambda self, event: None)
    with pytest.raises(sg.gpu.DeviceError):
        accumulate(Dataset(X).batches(2, to="dev0"))
    assert "changed a pinned buffer" in cudasim.take_fault()
