"""The CPU as a device: LLVM compiles its kernels, and a small native runtime runs a whole plan in one call.

device.py is the way in. table.py encodes a plan as words, asking nest.py and schedule.py how to run each launch, and
products.py and lapack.py for routines. template.py and printer.py write the kernels, with shuffles.py and cells.py for
elements that do not lie side by side, and jit.py compiles them. entry.py makes a table callable. runtime.py loads
entry.ll and commands.ll, which walk it. layouts.py describes the words for both sides. sheets.py writes new sizes into
a table. It and contraction/ are written with native.py. platform.py and quota.py have what depends on the system.
"""
