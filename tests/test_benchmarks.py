"""The sweeps in benchmarks/ run, and notice wrong results. Nothing here depends on a time."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import symgraph as sg
import symgraph.tensor as T
from benchmarks import growth, large, operations, sweep
from tests.contract.row import Row
from tests.helpers import rand


@pytest.fixture
def swept(monkeypatch, capsys):
    """What the sweep prints for a contract of one row."""

    def run(row):
        monkeypatch.setattr(sweep, "ROWS", {row.name: row})
        sweep.main(["--elements", "4096", "--budget", "0"])
        return capsys.readouterr().out

    return run


def test_a_row_is_timed_on_each_shape_that_suits_it(swept):
    report = swept(Row("new", lambda x: x.sum(1), lambda x: x.sum(1), [rand(4, 3)]))
    assert all(
        text in report for text in ["new (large, float32)", "64x64", "new (odd, float64)", "1365x3", "3 rows take"]
    )


def test_a_python_loop_is_no_peer(swept):
    report = swept(Row("new", T.neg, lambda x: np.array([-element for element in x]), [rand(4)]))
    assert report.count("no peer") == 2 and "Nothing was timed" in report


def test_a_row_that_cannot_grow_is_listed(swept):
    report = swept(Row("fixed", lambda x: x * np.ones(4), lambda x: x * np.ones(4), [rand(4)]))
    assert "1 of 1 rows of the contract could not be scaled.\n  fixed: the reference raises ValueError" in report


def test_a_reference_that_suits_only_its_sample_is_listed(swept):
    report = swept(Row("last", lambda x: x[-1], lambda x: x[3], [rand(4)]))
    assert "last: on these inputs its reference differs from both linkers" in report


def test_a_wrong_result_fails_the_sweep(swept):
    with pytest.raises(SystemExit, match="differ"):
        swept(Row("wrong", T.sin, np.cos, [rand(4)]))


def test_rows_of_the_contract_agree_when_grown(capsys):
    sweep.main(["--only", "tensor-extremes,tensor-mixed indices", "--elements", "4096", "--budget", "0"])
    assert "0 of 2 rows of the contract could not be scaled" in capsys.readouterr().out


def test_grown_matrices_are_definite_and_equal_sizes_stay_equal():
    a, b = growth.grown([rand(4, 4), rand(4, 3)], growth.odd_sizes, 1000, "float32")
    assert a.shape == (31, 31) and b.shape == (31, 23) and a.dtype == "float32"
    assert np.linalg.eigvalsh(a).min() > 0.5


def test_single_operations_are_compared_with_each_peer(capsys):
    name = "map_row_of_3"
    table = {library: {name: operations.measure(library, name, budget=0)} for library in ("symgraph", "numpy")}
    assert operations.report(table, [name])
    table["numpy"][name]["output"][1] += table["numpy"][name]["output"][0]
    assert not operations.report(table, [name])
    assert "RESULTS DIFFER" in capsys.readouterr().out


def test_the_gaussian_process_of_the_large_suite(device):
    model = large.workloads("float32", points=20)["gaussian_process"]
    scales, noise = weights = model.inputs(np.random.default_rng(0))
    [(x, y)] = model.batches()
    distances = (((x[:, None] - x) * np.exp(scales)) ** 2).sum(2)
    density = multivariate_normal(cov=np.exp(-distances / 2) + np.exp(noise) * np.eye(20)).logpdf(y[:, 0])
    with sg.change_flags(floatX="float32"):
        [loss] = large.LIBRARIES["symgraph"](device)(model, weights)()
    assert loss == pytest.approx(-density / 20 - np.log(2 * np.pi) / 2, rel=1e-4)
