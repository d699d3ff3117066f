"""This process's place in an MPI job, and how the job ends when one rank goes wrong."""

from __future__ import annotations

import atexit
import os
import sys
import time
import zlib
from types import TracebackType

import numpy as np

from symgraph.config import config
from symgraph.gpu.gpuarray import count_devices

# What MPICH and Intel MPI, Open MPI, and Slurm tell the processes that they launch.
LAUNCHER_VARIABLES = "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"
EXITING = -1  # sent in place of the checksum of a collective, which is never negative


class RankError(RuntimeError):
    """The ranks disagree about which collective comes next."""


class Job:
    """The ranks that were launched together."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise ImportError(f'Running under mpiexec needs MPI: pip install "symgraph[mpi]" ({error})') from None
        self.mpi = MPI
        self.world = MPI.COMM_WORLD.Dup()  # so that the user's own messages cannot meet ours
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        self.local_rank: int = self.world.Split_type(MPI.COMM_TYPE_SHARED).rank
        self._gone: list[int] = []  # the ranks that have exited
        self._report = sys.excepthook
        sys.excepthook = self._abort
        atexit.register(self._leave)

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


def _join() -> Job | None:
    if "mpi4py.MPI" not in sys.modules and not any(name in os.environ for name in LAUNCHER_VARIABLES):
        return None
    job = Job()
    if config.device in ("cuda", "opencl"):
        number = job.local_rank % max(1, count_devices(config.device, 0))
        config.device = f"cuda{number}" if config.device == "cuda" else f"opencl0:{number}"
    return job


current = _join()


def rank() -> int:
    """This process's number, from 0."""
    return current.rank if current else 0


def size() -> int:
    """How many ranks there are."""
    return current.size if current else 1


def local_rank() -> int:
    """This process's number among those on its machine."""
    return current.local_rank if current else 0
