"""The one way to walk a body: a method for each role in the opcode table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from symgraph.dtype import DType
from symgraph.kernel.body import Body, Instr
from symgraph.kernel.opcodes import OPCODES, Opcode, Role

V = TypeVar("V")


class Dispatcher(ABC, Generic[V]):
    """Gives each instruction of `body` to the method for its role. `V` is what stands for a value.

    `values` holds what the methods returned, by position. So `values[instr.args[k]]` is an argument, and
    `values.get(instr.args[k])` is an offset or a mask, which may be absent.
    """

    _handlers: dict[Opcode, Callable[[Self, Instr], V | None]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        by_role: dict[Role, Callable[[Self, Instr], V | None]] = {
            Role.CONST: cls.on_const,
            Role.ARG: cls.on_arg,
            Role.INDEX: cls.on_index,
            Role.COMPUTE: cls.on_compute,
            Role.READ: cls.on_read,
            Role.WRITE: cls.on_write,
            Role.REDUCE: cls.on_reduce,
            Role.CHECK: cls.on_check,
            Role.LOCAL: cls.on_local,
            Role.GET: cls.on_get,
            Role.SET: cls.on_set,
            Role.FOR: cls.on_for,
            Role.IF: cls.on_if,
            Role.BREAK: cls.on_break,
            Role.END: cls.on_end,
        }
        cls._handlers = {op: by_role[op.role] for op in OPCODES.values()}

    def __init__(self, body: Body) -> None:
        self.body = body
        self.values: dict[int | None, V] = {}
        self.current = 0  # the position of the instruction that is being handled

    def dispatch(self: Self, position: int) -> None:
        self.current = position
        instr = self.body.instrs[position]
        value = self._handlers[instr.op](self, instr)
        if value is not None:
            self.values[position] = value

    def arguments(self, instr: Instr) -> list[V]:
        """The arguments of an instruction that has no offset or mask."""
        values = self.values
        return [values[k] for k in instr.args]

    def argument_dtypes(self, instr: Instr) -> list[DType]:
        instrs = self.body.instrs
        return [instrs[k].dtype for k in instr.args if k is not None]

    @abstractmethod
    def on_const(self, instr: Instr) -> V: ...

    @abstractmethod
    def on_arg(self, instr: Instr) -> V: ...

    @abstractmethod
    def on_index(self, instr: Instr) -> V: ...

    @abstractmethod
    def on_compute(self, instr: Instr) -> V:
        """A cast, a select, arithmetic or a maths function."""

    @abstractmethod
    def on_read(self, instr: Instr) -> V:
        """A load or a read."""

    @abstractmethod
    def on_write(self, instr: Instr) -> None:
        """A store or a scatter."""

    @abstractmethod
    def on_reduce(self, instr: Instr) -> None: ...

    @abstractmethod
    def on_check(self, instr: Instr) -> None: ...

    @abstractmethod
    def on_local(self, instr: Instr) -> V | None:
        """Returns whatever `on_get` and `on_set` want to find as their first argument."""

    @abstractmethod
    def on_get(self, instr: Instr) -> V: ...

    @abstractmethod
    def on_set(self, instr: Instr) -> None: ...

    @abstractmethod
    def on_for(self, instr: Instr) -> V:
        """Returns the counter."""

    @abstractmethod
    def on_if(self, instr: Instr) -> None: ...

    @abstractmethod
    def on_break(self, instr: Instr) -> None: ...

    @abstractmethod
    def on_end(self, instr: Instr) -> None: ...
