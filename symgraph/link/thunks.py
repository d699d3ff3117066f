"""Thunks: the callables that a program runs in turn. Each takes its segment's inputs and returns its outputs."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from symgraph.device.base import Arrays, Device, Executable, Results, Shortcut
from symgraph.device.cpu.device import CPU
from symgraph.device.gpu.array import GpuArray
from symgraph.device.gpu.context import GpuContext
from symgraph.dim import Dim
from symgraph.errors import node_error
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.op import Cell, Op, has_hook, is_users_op, run_node
from symgraph.kernel.formulas import LIMIT
from symgraph.kernel.plan import Plan
from symgraph.link.bind import Planner
from symgraph.link.code import Code
from symgraph.link.partition import site
from symgraph.link.size_classes import SizeClass

BINDINGS = 16  # layouts remembered by each thunk
CLASSES = 16  # and classes of sizes
SETTLED = 16  # calls in a row, after which sizes are worth a binding of their own, since that has a shortcut
PATIENCE = 3  # layouts that get bindings of their own, before a thunk expects new ones to keep coming

Perform: TypeAlias = Callable[[Apply, Sequence[object], Sequence[Cell]], None]


class _Preparation(threading.local):
    """What this thread has done so far to make plans, in any thunk. A profile keeps it out of its times."""

    binds = 0
    recompilations = 0  # binds, other than a thunk's first, that needed new kernels
    seconds = 0.0


preparation = _Preparation()


def _kernels_built(device: Device) -> int:
    return (device if isinstance(device, GpuContext) else CPU).kernels.compiled


class NativeThunk:
    """Runs a segment's `Code` on its device. A call takes the first of these ways that is open to it:

    1. The `shortcut`, if the arrays are laid out like those of the latest call.
    2. The executable that was prepared for the same sizes earlier.
    3. That of a class of sizes, which are made once the sizes keep changing.
    4. Binding: the `planner` makes a plan for the sizes or for their class, and the device prepares it.
    """

    def __init__(self, code: Code) -> None:
        self.code = code
        self.planner = Planner(code)
        self.binds = 0  # how many calls took the last way
        self.latest: Executable | None = None
        self.shortcut: Shortcut | None = None
        self.prepare: Callable[[Plan, Sequence[int]], Executable] | None = None  # a profile's; it gets the sizes too
        self.on_entry: Callable[[], None] | None = None  # told of each call, but for direct ones of the shortcut
        self.patience = PATIENCE
        self.varying: set[int] = set()  # the positions of the atoms that have changed
        self.cursor: Mapping[Dim, int] | None = None  # as `SizeClass` takes it
        self._executables: dict[tuple[int, ...], Executable] = {}  # by sizes, the most recently used last
        self._classes: list[SizeClass] = []  # the most recently used first
        self._bound_atoms: tuple[int, ...] = ()  # those of the latest binding
        self._unbound: tuple[int, ...] | None = None  # the latest sizes that had no executable
        self._streak = 0  # how often in a row they came
        needed = self.planner.forms.shapes
        self._dense = [k for k, buffer in enumerate(code.inputs) if buffer.dense and buffer in needed]
        self._complex = [k for k, buffer in enumerate(code.inputs) if buffer.dtype.is_complex and buffer in needed]
        weakref.finalize(self, code.device.release_scratch).atexit = False

    def __call__(self, arrays: Arrays) -> Results:
        if self.on_entry is not None:
            self.on_entry()
        shortcut = self.shortcut
        if shortcut is not None and (results := shortcut(*arrays)) is not None:
            return results

        arrays = list(arrays)
        for k in self._dense:
            if not arrays[k].flags.c_contiguous:
                arrays[k] = arrays[k].copy()
        for k in self._complex:  # NumPy calls such an array aligned even if its strides are not whole elements
            if any(stride % arrays[k].itemsize for stride in arrays[k].strides):
                arrays[k] = arrays[k].copy()
        sizes, slots, atoms = self.planner.evaluate(arrays)

        # There is no lock: threads that race here at worst bind the same sizes twice.
        executable = self._executables.pop(sizes, None)
        if executable is None:
            self.planner.check_shared(arrays)
            self._streak = self._streak + 1 if sizes == self._unbound else 1
            self._unbound = sizes
            is_settled = self._streak > SETTLED and self.cursor is None
            wants_class = len(self._executables) >= self.patience and not is_settled and self.prepare is None
            if wants_class and (results := self._in_class(atoms, arrays, slots)) is not None:
                return results
            with self._binding(atoms):
                plan = self.planner.bind(sizes)
                executable = self.prepare(plan, sizes) if self.prepare else self.code.device.prepare(plan)
            if len(self._executables) >= BINDINGS:
                oldest = list(self._executables)[0]  # noqa: RUF015 (an iterator would fail if another thread added one)
                self._executables.pop(oldest, None)
        self._executables[sizes] = executable

        if not self.planner.dynamic and (self.latest is None or self.latest is executable):
            self.shortcut = executable.shortcut(arrays)
        self.latest = executable
        return executable(arrays, slots)

    @contextmanager
    def _binding(self, atoms: tuple[int, ...]) -> Iterator[None]:
        """Take note of the plan that the block makes."""
        self.binds += 1
        self.varying |= {k for k, pair in enumerate(zip(atoms, self._bound_atoms, strict=False)) if pair[0] != pair[1]}
        self._bound_atoms = atoms
        built = _kernels_built(self.code.device)
        began = time.perf_counter() - preparation.seconds
        try:
            yield
        finally:
            preparation.seconds = time.perf_counter() - began
        preparation.binds += 1
        if self.binds > 1 and _kernels_built(self.code.device) > built:
            preparation.recompilations += 1

    def _in_class(self, atoms: tuple[int, ...], arrays: Arrays, slots: Sequence[int]) -> Results | None:
        """Run the call in a class of sizes, which is made if need be. None if some number is too large for that."""
        classes = self._classes
        for size_class in classes:
            if (results := size_class(atoms, arrays, slots)) is not None:
                break
        else:
            with self._binding(atoms):
                free = {k for k in list(self.varying) if -LIMIT <= atoms[k] < LIMIT}
                size_class = SizeClass(self.planner, atoms, free, self.code.device.prepare, self.cursor)
            results = size_class(atoms, arrays, slots)
        if not classes or classes[0] is not size_class:
            self._classes = [size_class, *[other for other in classes if other is not size_class]][:CLASSES]
        self.latest = size_class.executable
        return results


class PythonThunk:
    """Runs one node's `perform`. The op is not trusted: its outputs are checked."""

    def __init__(self, node: Apply, inputs: Sequence[Variable]) -> None:
        self.node = node
        self._performed = node
        self._positions = [inputs.index(variable) for variable in node.inputs]

    def __call__(self, arrays: Sequence[object]) -> Results:
        return checked_run(self._performed, [arrays[k] for k in self._positions])


class InnerGraphThunk(PythonThunk):
    """Runs an `InnerGraphOp` that Python has to drive. `perform` is what the op made of its compiled inner graph."""

    def __init__(self, node: Apply, inputs: Sequence[Variable], perform: Perform) -> None:
        super().__init__(node, inputs)
        self._performed = node.clone_with_new_inputs(node.inputs)
        self._performed.op = _Linked(node, perform)


class _Linked(Op):
    """Stands in for the op of `original`, with another `perform`, so that errors read as they would from that op."""

    def __init__(self, original: Apply, perform: Perform) -> None:
        if has_hook(original.op, "destroy_map"):
            self.destroy_map = original.op.destroy_map
        self._original = original
        self._perform = perform

    def _enforce_shape_rule(self, node: Apply, inputs: Sequence[object]) -> None:
        self._original.op._enforce_shape_rule(self._original, inputs)

    def perform(self, node: Apply, inputs: Sequence[object], output_storage: Sequence[Cell]) -> None:
        self._perform(self._original, inputs, output_storage)

    def __str__(self) -> str:
        return str(self._original.op)


class ChoiceThunk:
    """Runs an IfElse, by passing on the values of one branch. Those of the other may be missing."""

    def __init__(self, node: Apply, inputs: Sequence[Variable]) -> None:
        self.node = node
        self._positions = [inputs.index(variable) for variable in node.inputs]
        source = node.inputs[0].owner
        self._is_new_at_each_call = source is not None and site(source) is not None
        self._latest: tuple[Callable[[], object], bool] = (lambda: None, False)  # a weak reference, and what it held

    def _on_host(self, condition: object) -> object:
        """A condition on a device is downloaded only once."""
        if not (isinstance(condition, GpuArray) and self._is_new_at_each_call):
            return condition
        seen, truth = self._latest
        if seen() is not condition:
            truth = bool(condition)
            self._latest = weakref.ref(condition), truth
        return truth

    def needs(self, arrays: Sequence[object]) -> list[int]:
        """The position in `arrays` of the condition, and once that is known, those of its branch."""
        condition = self._on_host(arrays[self._positions[0]])
        return [self._positions[k] for k in self.node.op.lazy_inputs(self.node, [condition])]

    def __call__(self, arrays: Sequence[object]) -> Results:
        branch = self.needs(arrays)[1:]
        # A constant arrives on the host, whatever the device.
        return [out.type.filter(arrays[k]) for out, k in zip(self.node.outputs, branch, strict=True)]


Thunk: TypeAlias = NativeThunk | PythonThunk | ChoiceThunk
Run: TypeAlias = Callable[[Sequence[object]], Sequence[object]]  # a thunk, or something that wraps one


def _gpu_of(node: Apply) -> GpuContext | None:
    """The GPU of the first output that is on one, or else of the first such input."""
    for variable in (*node.outputs, *node.inputs):
        device = variable.type.device
        if isinstance(device, GpuContext):
            return device
    return None


def checked_run(node: Apply, inputs: Sequence[object]) -> Results:
    """What the node's `perform` gives, in the forms that its outputs' types want."""
    gpu = _gpu_of(node) if is_users_op(node.op) else None
    with np.errstate(all="ignore"):
        if gpu is None:
            values = run_node(node, inputs)
        else:
            with gpu.hosting():  # the op may launch kernels of its own
                values = run_node(node, inputs)
    for k, (variable, value) in enumerate(zip(node.outputs, values, strict=True)):
        try:
            values[k] = variable.type.filter(value, allow_downcast=True)
        except TypeError as error:
            raise node_error(TypeError, node, f"perform gave a bad value for output {k}: {error}") from None
    return values
