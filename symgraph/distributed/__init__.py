"""Training over several processes and machines, through MPI. Without `mpiexec` there is one rank, and no need of MPI.

Under `mpiexec`, importing this package joins the job. The flag `device=cuda` or `device=opencl`, with no number,
then gives each rank on a machine its own device.
"""

from symgraph.distributed.collectives import all_gather, all_reduce, broadcast
from symgraph.distributed.job import RankError, local_rank, rank, size
from symgraph.distributed.training import data_parallel, local_rows, synchronize

__all__ = [
    "RankError", "all_gather", "all_reduce", "broadcast", "data_parallel", "local_rank", "local_rows", "rank", "size",
    "synchronize",
]  # fmt: skip
