"""Scalar ops, which Elemwise applies to every element, and Composite, a fused run of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgraph.config import config
from symgraph.kernel.expr import ITEMSIZE, Expr, argument
from symgraph.ops.type import discrete_dtypes, float_dtypes, upcast

# A rule maps the operands' dtypes to (the dtypes that they are cast to first, the result's dtype).
Rule = Callable[..., tuple[Sequence[str], str]]


def promoted(*dtypes: str) -> tuple[Sequence[str], str]:
    return [upcast(*dtypes)] * len(dtypes), upcast(*dtypes)


def numeric(*dtypes: str) -> tuple[Sequence[str], str]:
    if upcast(*dtypes) == "bool":
        raise TypeError("it is not defined on bools; cast them, or use ~, &, | or ^")
    return promoted(*dtypes)


def floating(*dtypes: str) -> tuple[Sequence[str], str]:
    common = upcast(*dtypes)
    common = upcast(common, "float32") if common in discrete_dtypes else common
    return [common] * len(dtypes), common


def real_floating(*dtypes: str) -> tuple[Sequence[str], str]:
    if floating(*dtypes)[1] not in float_dtypes:
        raise TypeError("it is not defined on complex numbers")
    return floating(*dtypes)


def quotient(*dtypes: str) -> tuple[Sequence[str], str]:
    return promoted(*[config.floatX] * 2) if all(d in discrete_dtypes for d in dtypes) else promoted(*dtypes)


def predicate(*dtypes: str) -> tuple[Sequence[str], str]:
    return promoted(*dtypes)[0], "bool"


def bitwise(*dtypes: str) -> tuple[Sequence[str], str]:
    if upcast(*dtypes) not in discrete_dtypes:
        raise TypeError("it needs integers or bools")
    return promoted(*dtypes)


class ScalarOp:
    """One function of numbers, described for every purpose.

    `numpy` computes it on arrays, and `emit` on kernel expressions (None keeps it in Python). `gradient` takes the
    output, its gradient and the inputs, as tensors. `on_sizes` computes it on Dims.
    """

    registry: dict[str, ScalarOp] = {}  # noqa: RUF012
    elementwise: Any  # the class Elemwise, attached in user_scalar.py

    def __init__(
        self,
        name: str,
        nin: int,
        rule: Rule,
        numpy: Callable[..., Any],
        emit: Callable[..., Expr] | None,
        gradient: Callable[..., Any] | None,
        on_sizes: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.nin, self.rule, self.numpy = name, nin, rule, numpy
        self.emit, self.gradient, self.on_sizes = emit, gradient, on_sizes
        self.registry[name] = self

    def output_dtype(self, dtypes: Sequence[str]) -> str:
        return self.rule(*dtypes)[1]

    def _operands(self, dtypes: Sequence[str], dtype: str) -> Sequence[str]:
        # A quotient's dtype followed floatX when the node was built, which may have changed since.
        return [dtype] * 2 if self.rule is quotient else self.rule(*dtypes)[0]

    def compute(self, arrays: Sequence[Any], dtype: str) -> Any:
        wanted = self._operands([array.dtype.name for array in arrays], dtype)
        result = self.numpy(*(array.astype(d, copy=False) for array, d in zip(arrays, wanted, strict=True)))
        return np.asarray(result).astype(dtype, copy=False)

    def lowers(self, dtypes: Sequence[str], dtype: str) -> bool:
        return self.emit is not None and all(d in ITEMSIZE for d in (*dtypes, dtype))

    def expression(self, args: Sequence[Expr], dtype: str) -> Expr:
        assert self.emit is not None
        wanted = self._operands([arg.dtype for arg in args], dtype)
        return self.emit(*(arg.cast(d) for arg, d in zip(args, wanted, strict=True))).cast(dtype)

    def __call__(self, *inputs: Any) -> Any:
        """Apply the op to tensors."""
        return ScalarOp.elementwise(self)(*inputs)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> Any:
        return named, (self.name,)


def named(name: str) -> ScalarOp:
    return ScalarOp.registry[name]


class Number(NamedTuple):
    """A constant inside a Composite."""

    data: bytes
    dtype: str

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.dtype).reshape(())


class Composite(ScalarOp):
    """Scalar ops in sequence. A step is (op, dtype, operands); an operand is a Number, or counts the inputs and
    then the earlier steps."""

    emit = gradient = on_sizes = None

    def __init__(self, nin: int, steps: Sequence[tuple[ScalarOp, str, tuple[int | Number, ...]]]) -> None:
        self.nin, self.steps = nin, tuple(steps)
        self._hash = hash(self.steps)

    def output_dtype(self, dtypes: Sequence[str]) -> str:
        return self.steps[-1][1]

    def _run(self, inputs: Sequence[Any], number: Callable[[Number], Any], method: str) -> Any:
        values = list(inputs)
        for op, dtype, operands in self.steps:
            values.append(
                getattr(op, method)([values[k] if isinstance(k, int) else number(k) for k in operands], dtype)
            )
        return values[-1]

    def compute(self, arrays: Sequence[Any], dtype: str) -> Any:
        return self._run(arrays, lambda number: number.value, "compute")

    def lowers(self, dtypes: Sequence[str], dtype: str) -> bool:
        return True  # only ops that lower are fused

    def expression(self, args: Sequence[Expr], dtype: str) -> Expr:
        return self._run(args, lambda number: argument(number.value, number.dtype), "expression")

    @property
    def name(self) -> str:  # type: ignore[override]
        texts = [f"i{k}" for k in range(self.nin)]
        used = [k for _, _, operands in self.steps for k in operands]
        named: list[str] = []
        for op, _, operands in self.steps:
            text = f"{op}({', '.join(texts[k] if isinstance(k, int) else str(k.value) for k in operands)})"
            if used.count(len(texts)) > 1:  # written once, or the text could double with each step
                named.append(f"t{len(named)} = {text}; ")
                text = f"t{len(named) - 1}"
            texts.append(text)
        return f"Composite{{{''.join(named)}{texts[-1]}}}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Composite) and (self.nin, self.steps) == (other.nin, other.steps)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> Any:
        return Composite, (self.nin, self.steps)
