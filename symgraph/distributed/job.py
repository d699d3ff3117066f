"""This process's place in an MPI job, and how the job ends when one rank goes wrong."""

from __future__ import annotations

import atexit
import multiprocessing
import os
import sys
import time
import zlib
from types import TracebackType

import numpy as np

from symgraph import forks
from symgraph.config import config
from symgraph.gpu.gpuarray import count_devices

# What MPICH and Intel MPI, Open MPI, and Slurm tell the processes that they launch.
LAUNCHER_VARIABLES = "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"
JOINED = "SYMGRAPH_RANK_PID"  # the process that took the place which those describe
EXITING = -1  # sent in place of the checksum of a collective, which is never negative


class RankError(RuntimeError):
    """The ranks disagree about which collective comes next."""


class Job:
    """The ranks that were launched together."""

    def __init__(self) -> None:
        if "OMPI_COMM_WORLD_RANK" in os.environ:  # or mpi4py would prefer any MPICH that pip has installed
            os.environ.setdefault("MPI4PY_MPIABI", "openmpi")
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            advice = 'pip install "symgraph[mpi]", and if the machine has no MPI of its own, mpich too'
            raise ImportError(f"Running under mpiexec needs MPI: {advice} ({error})") from None
        self.mpi = MPI
        self.world = MPI.COMM_WORLD.Dup()  # so that the user's own messages cannot meet ours
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        self.local_rank: int = self.world.Split_type(MPI.COMM_TYPE_SHARED).rank
        self._gone: list[int] = []  # the ranks that have exited
        self._report = sys.excepthook
        sys.excepthook = self._abort
        atexit.register(self._leave)

    def forget(self) -> None:
        """For a forked child, whose end must not be taken for the rank's."""
        atexit.unregister(self._leave)
        if sys.excepthook == self._abort:
            sys.excepthook = self._report

    def agree(self, action: str) -> None:
        """Check that every rank is about to do the same. Otherwise MPI would hang, or mix unrelated data."""
        self._require_everyone(action)  # a rank that has exited would never answer
        codes = self._exchange(zlib.crc32(action.encode()))
        self._gone = np.flatnonzero(codes == EXITING).tolist()
        self._require_everyone(action)
        if (codes != codes[0]).any():
            plans = "".join(f"\n  rank {k}: {text}" for k, text in enumerate(self.world.allgather(action)))
            raise RankError(f"Every rank must run the same collectives in the same order, but they reached:{plans}")

    def _require_everyone(self, action: str) -> None:
        if self._gone:
            raise RankError(f"Rank {self.rank} cannot run {action}: rank {self._gone[0]} has exited.")

    def _exchange(self, code: int) -> np.ndarray:
        codes = np.empty(self.size, "int64")
        self.world.Allgather(np.array([code], "int64"), codes)
        return codes

    def _leave(self) -> None:
        """`sys.exit` bypasses the exception hook, so tell any rank that still expects a collective."""
        if not self._gone and not self.mpi.Is_finalized():
            self._exchange(EXITING)

    def _abort(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        try:
            print(f"Rank {self.rank} of {self.size} failed, so the job ends:", file=sys.stderr)
            self._report(kind, error, traceback)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(0.2)  # the launcher discards whatever it has not yet forwarded
        finally:
            self.mpi.COMM_WORLD.Abort(1)


def _is_child_of_rank() -> bool:
    """A child inherits the launcher's variables, but is no part of the job."""
    is_joined_already = os.environ.get(JOINED, str(os.getpid())) != str(os.getpid())
    return is_joined_already or multiprocessing.current_process().name != "MainProcess"


def _join() -> Job | None:
    if "mpi4py.MPI" not in sys.modules and not any(name in os.environ for name in LAUNCHER_VARIABLES):
        return None
    if _is_child_of_rank():
        return None
    job = Job()
    if any(name in os.environ for name in LAUNCHER_VARIABLES):  # a lone process may yet launch a job of its own
        os.environ[JOINED] = str(os.getpid())
    if config.device in ("cuda", "opencl"):
        number = job.local_rank % max(1, count_devices(config.device, 0))
        config.device = f"cuda{number}" if config.device == "cuda" else f"opencl0:{number}"
    return job


def _leave_in_child() -> None:
    global current
    if current is not None:
        current.forget()
    current = None


current = _join()
forks.call_in_children(_leave_in_child)


def rank() -> int:
    """This process's number, from 0."""
    return current.rank if current else 0


def size() -> int:
    """How many ranks there are."""
    return current.size if current else 1


def local_rank() -> int:
    """This process's number among those on its machine."""
    return current.local_rank if current else 0
