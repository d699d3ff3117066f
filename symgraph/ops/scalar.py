"""Scalar ops, which Elemwise applies to every element, and Composite, a fused run of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from symgraph import ops
from symgraph.config import config
from symgraph.dim import Dim
from symgraph.dtype import DTYPES, FLOAT32, HALVES, IN_KERNELS, convert
from symgraph.forks import cached_property
from symgraph.graph.basic import Variable
from symgraph.kernel.expr import Expr, argument
from symgraph.kernel.opcodes import COMPLEX
from symgraph.ops.methods import Tensor, TensorLike
from symgraph.ops.type import upcast


class Signature(NamedTuple):
    """What a dtype rule decides: the dtypes that the operands are cast to first, and that of the result."""

    operands: tuple[str, ...]
    result: str


# The parts of a scalar op. Each takes one argument for each operand.
Rule: TypeAlias = Callable[..., Signature]
OnArrays: TypeAlias = Callable[..., np.ndarray]
OnExpressions: TypeAlias = Callable[..., Expr]
OnSizes: TypeAlias = Callable[..., Dim]
# `gradient(z, g, *inputs)` is given the output and its gradient. It gives a term for each input, None for zero.
Gradient: TypeAlias = Callable[..., Variable | Sequence[Variable | None]]


def all_in(dtype: str, count: int) -> Signature:
    """`count` operands and the result, all of one dtype."""
    return Signature((dtype,) * count, dtype)


@cache
def promoted(*dtypes: str) -> Signature:
    """The smallest dtype that holds every operand."""
    return all_in(upcast(*dtypes), len(dtypes))


def numeric(*dtypes: str) -> Signature:
    """Like `promoted`, but not for bools alone."""
    signature = promoted(*dtypes)
    if DTYPES[signature.result].is_bool:
        raise TypeError("it is not defined on bools; cast them, or use ~, &, | or ^")
    return signature


@cache
def floating(*dtypes: str) -> Signature:
    """Like `promoted`, but integers become floats."""
    common = upcast(*dtypes)
    if DTYPES[common].is_discrete:
        common = upcast(common, "float32")
    return all_in(common, len(dtypes))


def real_floating(*dtypes: str) -> Signature:
    """Like `floating`, but not for complex numbers."""
    signature = floating(*dtypes)
    if DTYPES[signature.result].is_complex:
        raise TypeError("it is not defined on complex numbers")
    return signature


def quotient(*dtypes: str) -> Signature:
    """Like `promoted`, but integers alone give floatX."""
    if all(DTYPES[dtype].is_discrete for dtype in dtypes):
        return all_in(config.floatX, len(dtypes))
    return promoted(*dtypes)


@cache
def predicate(*dtypes: str) -> Signature:
    """A bool, from promoted operands."""
    return Signature(promoted(*dtypes).operands, "bool")


def bitwise(*dtypes: str) -> Signature:
    """Like `promoted`, but only for integers and bools."""
    signature = promoted(*dtypes)
    if not DTYPES[signature.result].is_discrete:
        raise TypeError("it needs integers or bools")
    return signature


class ScalarOp:
    """One function of numbers, described for every purpose.

    `numpy` computes it on arrays, `emit` on kernel expressions (None keeps it in Python), and `on_sizes` on Dims.
    `gradient` builds its derivative from tensors.
    """

    registry: ClassVar[dict[str, ScalarOp]] = {}

    def __init__(
        self,
        name: str,
        nin: int,
        rule: Rule,
        numpy: OnArrays,
        emit: OnExpressions | None,
        gradient: Gradient | None,
        on_sizes: OnSizes | None = None,
    ) -> None:
        self.name = name
        self.nin = nin
        self.rule = rule
        self.numpy = numpy
        self.emit = emit
        self.gradient = gradient
        self.on_sizes = on_sizes
        self.registry[name] = self

    def output_dtype(self, dtypes: Sequence[str]) -> str:
        return self.rule(*dtypes).result

    def _operands(self, dtypes: Sequence[str], dtype: str) -> Sequence[str]:
        if self.rule is quotient:  # its dtype followed floatX when the node was built, which may have changed since
            return dtype, dtype
        return self.rule(*dtypes).operands

    @property
    def is_cast(self) -> bool:
        return self.name.startswith("Cast{")

    def _as_steps(self, dtype: str) -> list[ScalarStep]:
        return [(self, dtype, tuple(range(self.nin)))]

    def compute(self, arrays: Sequence[np.ndarray], dtype: str) -> np.ndarray:
        dtypes = [array.dtype.name for array in arrays]
        if dtype in HALVES or not HALVES.isdisjoint(dtypes):
            return _ON_ARRAYS.run(self._as_steps(dtype), arrays, dtypes)
        wanted = self._operands(dtypes, dtype)
        operands = [array.astype(name, copy=False) for array, name in zip(arrays, wanted, strict=True)]
        return np.asarray(self.numpy(*operands)).astype(dtype, copy=False)

    def lowers(self, dtypes: Sequence[str], dtype: str) -> bool:
        if self.emit is None or dtype not in IN_KERNELS or not IN_KERNELS.issuperset(dtypes):
            return False
        return COMPLEX.isdisjoint(dtypes) or self._takes(dtypes, dtype)

    def _takes(self, dtypes: Sequence[str], dtype: str) -> bool:
        """Kernels have fewer functions of complex numbers than NumPy and SciPy do."""
        try:
            self.expression([argument(0, name) for name in dtypes], dtype)
        except TypeError:
            return False
        return True

    def expression(self, args: Sequence[Expr], dtype: str) -> Expr:
        assert self.emit is not None
        dtypes = [arg.dtype for arg in args]
        if dtype in HALVES or not HALVES.isdisjoint(dtypes):
            return _ON_EXPRESSIONS.run(self._as_steps(dtype), args, dtypes)
        wanted = self._operands(dtypes, dtype)
        operands = [arg.cast(name) for arg, name in zip(args, wanted, strict=True)]
        return self.emit(*operands).cast(dtype)

    @staticmethod
    def elementwise(scalar_op: ScalarOp) -> ops.elemwise.Elemwise:
        """The op that applies `scalar_op` to every element of tensors."""
        return ops.elemwise.Elemwise(scalar_op)

    def __call__(self, *inputs: TensorLike) -> Tensor:
        """Apply the op to tensors."""
        return ScalarOp.elementwise(self)(*inputs)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str | tuple[object, ...]:
        return named, (self.name,)


def named(name: str) -> ScalarOp:
    """A built-in scalar op. Pickles call this."""
    return ScalarOp.registry[name]


class Number(NamedTuple):
    """A constant inside a Composite."""

    data: bytes
    dtype: str

    @property
    def value(self) -> np.ndarray:
        return np.frombuffer(self.data, DTYPES[self.dtype].numpy).reshape(())


Operand: TypeAlias = int | Number  # an int counts the inputs, and then the earlier steps
ScalarStep: TypeAlias = tuple[ScalarOp, str, tuple[Operand, ...]]  # op, dtype, operands: files hold plain tuples


V = TypeVar("V")


class _Evaluator(NamedTuple, Generic[V]):
    """How to do arithmetic on one kind of value."""

    number: Callable[[Number], V]
    cast: Callable[[V, str], V]
    apply: Callable[[ScalarOp, list[V], str], V]

    def run(self, steps: Sequence[ScalarStep], inputs: Sequence[V], dtypes: Sequence[str]) -> V:
        """The last step's result.

        Halves are computed in float32. They are rounded only at the end, by a cast to or from them, and where they
        are compared or tested, so that what is decided about a half holds of the stored one too.
        """
        declared = [*dtypes, *(dtype for _, dtype, _ in steps)]
        values = list(map(self._widened, inputs, dtypes))
        for op, dtype, operands in steps:
            given = []
            for k in operands:
                if not isinstance(k, int):
                    given.append(self._widened(self.number(k), k.dtype))
                elif declared[k] in HALVES and (op.is_cast or DTYPES[dtype].is_discrete):
                    given.append(self._widened(self.cast(values[k], declared[k]), declared[k]))
                else:
                    given.append(values[k])
            if dtype not in HALVES:
                values.append(self.apply(op, given, dtype))
            elif op.is_cast:
                values.append(self._widened(self.cast(given[0], dtype), dtype))
            else:
                values.append(self.apply(op, given, FLOAT32))
        return self.cast(values[-1], declared[-1])

    def _widened(self, value: V, dtype: str) -> V:
        return self.cast(value, FLOAT32) if dtype in HALVES else value


_ON_ARRAYS = _Evaluator[np.ndarray](
    number=lambda number: number.value, cast=convert, apply=lambda op, arrays, dtype: op.compute(arrays, dtype)
)
_ON_EXPRESSIONS = _Evaluator[Expr](
    number=lambda number: argument(number.value, number.dtype),
    cast=Expr.cast,
    apply=lambda op, args, dtype: op.expression(args, dtype),
)


def _narrowing(half: str) -> ScalarOp:
    signature = Signature((FLOAT32,), str(half))
    return ScalarOp(f"Narrow{{{half}}}", 1, lambda _: signature, lambda x: x, lambda x: x, lambda z, g, x: g)


# These give a float32 the dtype of a half. Unlike a cast, they leave it unrounded within a fused formula.
NARROWINGS = {str(half): _narrowing(half) for half in sorted(HALVES)}


class Composite(ScalarOp):
    """Scalar ops in sequence. A step is (op, dtype, operands), and the last one gives the result.

    An operand is a Number, or counts the inputs and then the earlier steps.
    """

    emit = None
    gradient = None
    on_sizes = None

    def __init__(self, nin: int, steps: Sequence[ScalarStep]) -> None:
        self.nin = nin
        self.steps = tuple(steps)
        self._hash = hash(self.steps)

    def output_dtype(self, dtypes: Sequence[str]) -> str:
        _, dtype, _ = self.steps[-1]
        return dtype

    def compute(self, arrays: Sequence[np.ndarray], dtype: str) -> np.ndarray:
        return _ON_ARRAYS.run(self.steps, arrays, [array.dtype.name for array in arrays])

    def lowers(self, dtypes: Sequence[str], dtype: str) -> bool:
        return True  # only ops that lower are fused

    def expression(self, args: Sequence[Expr], dtype: str) -> Expr:
        return _ON_EXPRESSIONS.run(self.steps, args, [arg.dtype for arg in args])

    @cached_property
    def name(self) -> str:  # costly, so made only when asked for
        texts = [f"i{k}" for k in range(self.nin)]
        uses = Counter(k for _, _, operands in self.steps for k in operands)
        definitions: list[str] = []
        for op, _, operands in self.steps:
            arguments = [texts[k] if isinstance(k, int) else str(k.value) for k in operands]
            text = f"{op}({', '.join(arguments)})"
            if uses[len(texts)] > 1:  # written once, or the text could double with each step
                label = f"t{len(definitions)}"
                definitions.append(f"{label} = {text}; ")
                text = label
            texts.append(text)
        return f"Composite{{{''.join(definitions)}{texts[-1]}}}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Composite) and self.nin == other.nin and self.steps == other.steps

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Composite], tuple[int, Sequence[ScalarStep]]]:
        return Composite, (self.nin, self.steps)
