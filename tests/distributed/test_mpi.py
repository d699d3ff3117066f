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

ROOT = Path(__file__).parents[2]
# Ranks talk through shared memory, and the launcher through loopback.
LOCAL = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm", "HYDRA_IFACE": "lo"}


def mpich():
    return shutil.which("mpiexec", path=Path(sys.executable).parent) or need_program("mpiexec.mpich")


def python(*arguments, ranks=None, flags="device=cpu", **variables):
    launcher = []
    if ranks:
        launcher = [mpich(), "-n", ranks]
    return subprocess.run(
        list(map(str, [*launcher, sys.executable, *arguments])),
        env=os.environ | LOCAL | {"SYMGRAPH_FLAGS": f"threads=1,{flags}", "MPIEXEC_TIMEOUT": "200"} | variables,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=240,
    )


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def passed(size, local_ranks):
    return [f"passed on {size} ranks, as local rank {number}" for number in local_ranks]


def test_collectives():
    assert sorted(succeeded(python("-m", "tests.distributed.on_ranks", ranks=3)).splitlines()) == passed(3, [0, 1, 2])


def isolated(script, *arguments, **variables):
    """Run a shell script in network and mount namespaces of its own, so that nothing that it starts can be reached."""
    need_program("ip")
    unshare = [need_program("unshare"), "--map-root-user", "--net", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no namespaces")
    command = [*unshare, "sh", "-ec", f"ip link set lo up\n{script}", "sh", *map(str, arguments)]
    environment = os.environ | {"SYMGRAPH_FLAGS": "threads=1"} | variables
    return succeeded(subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=240))


def under_open_mpi(*arguments):
    """The system's own, although MPICH is installed beside symgraph."""
    options = "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-n", 2
    return isolated('"$@"', need_program("mpiexec.openmpi"), *options, sys.executable, *arguments)


def test_collectives_under_open_mpi():
    assert sorted(under_open_mpi("-m", "tests.distributed.on_ranks").splitlines()) == passed(2, [0, 1])


HUGE = """
import numpy as np, symgraph.tensor as T
from symgraph import distributed
x = T.bvector()
value = np.zeros(2**31 + 8, "int8")
value[-1] = 1 + distributed.rank()
print(distributed.broadcast(x, 1).eval({x: value})[-1], *distributed.all_gather(x).eval({x: value[2**30:]})[:, -1])
"""


def test_messages_of_more_than_two_gibibytes():
    """This MPI has no large counts."""
    assert under_open_mpi("-c", HUGE).split() == ["2", "1", "2"] * 2


TWO_HOSTS = """
mount -t tmpfs none /run
ip link add name bridge type bridge
ip address add 10.0.0.254/24 dev bridge
ip link set dev bridge up
for k in 1 2; do
  ip netns add 10.0.0.$k
  ip link add name port$k type veth peer name wire netns 10.0.0.$k
  ip link set dev port$k master bridge up
  ip -n 10.0.0.$k address add 10.0.0.$k/24 dev wire
  ip -n 10.0.0.$k link set dev wire up
  ip -n 10.0.0.$k link set dev lo up
done
"$@"
ip netns exec 10.0.0.1 cat /proc/net/dev | awk '/wire/ {print $2}'
"""
# In place of ssh. It is given an option, the host, and words for a shell.
REMOTE_SHELL = '#!/bin/sh\nhost=$2\nshift 2\nexec ip netns exec "$host" sh -c "$*"\n'


def test_collectives_between_two_hosts(tmp_path):
    shell = tmp_path / "remote"
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    hosts = "-hosts", "10.0.0.1,10.0.0.2", "-localhost", "10.0.0.254", "-launcher", "ssh", "-launcher-exec", shell
    job = mpich(), *hosts, "-n", 2, sys.executable, "-m", "tests.distributed.on_ranks"
    network = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "wire"}
    *lines, received = isolated(TWO_HOSTS, *job, **network).splitlines()
    assert lines == passed(2, [0, 0]) and int(received) > 50_000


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
        (lambda x: distributed.broadcast(x, 1), "no rank 1"),
        (lambda x: distributed.data_parallel(x.sum(), [x]), "shared variables"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt(T.dvector())
