"""The CPU as a device: LLVM compiles its kernels, and a small native runtime runs a whole plan in one call.

device.py is the way in. table.py encodes a plan as words, asking nest.py and schedule.py how to run each launch, and
blas.py and lapack.py for library calls. template.py and printer.py write the kernels, with shuffles.py and cells.py for
elements that do not lie side by side, and jit.py compiles them. entry.py makes a table callable. runtime.py loads
entry.ll and commands.ll, which walk it. layouts.py describes the words for both sides. blueprint.py and trace.py make
tables quickly when sizes keep changing. platform.py has what depends on the system.
"""
