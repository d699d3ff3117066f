"""Loading machine code into a process whose address space is in pieces, as it is once a GPU driver has started."""

import subprocess
import sys

import pytest

FRAGMENTED = """
import ctypes, mmap
from symgraph.device.cpu import jit
source = "define double @scaled(double %x) { %y = fmul double %x, 2.5  ret double %y }"
jit.host()
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_int64
def reserve(size):
    return libc.mmap(None, ctypes.c_int64(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_int64(0))
start = reserve(64 << 32)
while reserve(mmap.PAGESIZE) > start:  # fill every hole that would be chosen first
    pass
for k in range(1, 64):  # and leave single pages, 4 GB apart
    libc.munmap(ctypes.c_int64(start + (k << 32)), ctypes.c_int64(mmap.PAGESIZE))
library = jit.load(source, ["scaled"])
print(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library["scaled"])(2))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places mappings")
def test_code_reaches_its_constants_when_free_pages_lie_far_apart():
    done = subprocess.run([sys.executable, "-c", FRAGMENTED], capture_output=True, text=True, timeout=120)
    assert done.stdout == "5.0\n", done.stderr
