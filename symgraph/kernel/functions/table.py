"""Which opcodes the printers write out as our own functions. They find any other in the device's C library."""

from __future__ import annotations

from symgraph.kernel import opcodes
from symgraph.kernel.expr import fma
from symgraph.kernel.functions import elementary, special, trigonometry
from symgraph.kernel.functions.stepwise import Function
from symgraph.kernel.opcodes import Opcode

_EVERYWHERE: dict[Opcode, Function] = {**elementary.PORTABLE, **special.SPECIAL}

ON_GPUS: dict[Opcode, Function] = {**_EVERYWHERE, opcodes.FUSED: fma}

# A CPU's C library takes one element at a time. A function that calls its own opcode and dtype gets the library's.
ON_CPUS: dict[Opcode, Function] = {**_EVERYWHERE, **elementary.VECTORISED, **trigonometry.VECTORISED}

# What a CPU has an instruction for, but only on one number. Both ways give the same result.
ON_VECTORS: dict[Opcode, Function] = {**ON_CPUS}
