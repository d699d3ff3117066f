"""Real MPI jobs, on this machine alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph import distributed
from symgraph.gpu import gpuarray
from tests.helpers import need_program, same

# Ranks talk through shared memory, and the launcher through loopback.
LOCAL = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm", "HYDRA_IFACE": "lo"}


def python(*arguments, ranks=None, flags="device=cpu", **variables):
    launcher = []
    if ranks:
        launcher = [shutil.which("mpiexec", path=Path(sys.executable).parent) or need_program("mpiexec"), "-n", ranks]
    return subprocess.run(
        list(map(str, [*launcher, sys.executable, *arguments])),
        env=os.environ | LOCAL | {"SYMGRAPH_FLAGS": f"threads=1,{flags}", "MPIEXEC_TIMEOUT": "200"} | variables,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=240,
    )


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_collectives():
    assert succeeded(python("-m", "tests.distributed.on_ranks", ranks=2)).count("passed on 2 ranks") == 2


def test_two_ranks_train_the_digits_network_like_one_process(tmp_path):
    weights = []
    for ranks in (None, 2):
        path = tmp_path / f"{ranks}.npz"
        report = succeeded(python("-m", "examples.parallel_digits", "--epochs", 3, "--save", path, ranks=ranks))
        assert f"with {ranks or 1} ranks" in report
        assert float(report.split()[-1].rstrip("%")) > 80
        with np.load(path) as saved:
            weights.append(list(saved.values()))
    same(*weights)


FAILING = """
import sys
import symgraph.tensor as T
from symgraph import distributed
if distributed.rank() == 1:
    {}
distributed.all_reduce(T.constant(1.0)).eval()
"""


@pytest.mark.parametrize(
    ("failure", "message"),
    [("raise KeyError('no such batch')", "KeyError: 'no such batch'"), ("sys.exit(0)", "rank 1 has exited")],
)
def test_one_failing_rank_ends_the_job_with_its_error(failure, message):
    done = python("-c", FAILING.format(failure), ranks=2)
    assert done.returncode != 0
    assert message in done.stderr
    assert "TIMED OUT" not in (done.stdout + done.stderr).upper()


ON_DEVICES = """
import numpy as np
import symgraph as sg
from symgraph import distributed
w = sg.shared(np.full(3, distributed.rank() + 1.0))
[gradient] = distributed.data_parallel((w * w).sum() * (distributed.rank() + 1), [w])
sg.function([], updates=[(w, w - gradient)])()
print(f"{distributed.rank()} {w.get_value(return_internal_type=True).context} {w.get_value()}\\n", end="")
"""


def test_each_local_rank_takes_its_own_device(gpu):
    kind = gpu.rstrip("0123456789:")
    lines = sorted(succeeded(python("-c", ON_DEVICES, ranks=2, flags=f"device={kind}")).splitlines())
    prefix, count = {"cuda": "cuda", "opencl": "opencl0:"}[kind], gpuarray.count_devices(kind, 0)
    assert lines == [f"{rank} {prefix}{rank % count} [-2. -2. -2.]" for rank in range(2)]


def test_mpi_is_needed_only_under_a_launcher():
    script = (
        "import sys; sys.modules['mpi4py'] = None; from symgraph import distributed as d; print(d.rank(), d.size())"
    )
    assert succeeded(python("-c", script)) == "0 1\n"
    assert "symgraph[mpi]" in python("-c", script, PMI_RANK="0").stderr


def test_the_token_is_invisible_in_results():
    x, total = T.dscalar(), sg.shared(0.0)
    f = sg.function(
        [], {"a": distributed.all_reduce(x)}, updates=[(total, distributed.broadcast(x))], givens={x: total + 2}
    )
    assert (f(), f(), total.get_value()) == ({"a": 2}, {"a": 4}, 4)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda x: distributed.all_reduce(x, "median"), "median"),
        (lambda x: distributed.all_reduce(x > 0), "bool"),
        (lambda x: distributed.broadcast(x, 1), "no rank 1"),
        (lambda x: distributed.data_parallel(x.sum(), [x]), "shared variables"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt(T.dvector())
