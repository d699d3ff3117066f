"""Scalar ops written in Python, with Theano's `impl` and `grad`, and the scalar types that they are described by."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops import type as types
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.math import second
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike, Tensors
from symgraph.ops.scalar import ScalarOp, floating, numeric, real_floating
from symgraph.ops.tensor_op import Gradients
from symgraph.ops.type import TensorType, as_tensor_variable, is_tensor, upcast


class Scalar(TensorType):
    """Makes the type of one number. A scalar is a tensor of rank 0."""

    def __new__(cls, dtype: DTypeLike = None) -> TensorType:  # type: ignore[misc]  # it has no instances of its own
        return TensorType(dtype, ())


class Kinds(tuple[TensorType, ...]):
    """Scalar types. A tensor type of any rank counts as one of them if its dtype does."""

    def __contains__(self, kind: object) -> bool:
        dtype = getattr(kind, "dtype", None)  # programs ask about variables and arrays too
        return any(dtype == mine.dtype for mine in self)


def _kinds(dtypes: Iterable[str]) -> Kinds:
    return Kinds(map(Scalar, dtypes))


int_types = _kinds(types.int_dtypes)
uint_types = _kinds(types.uint_dtypes)
integer_types = _kinds(types.integer_dtypes)
discrete_types = _kinds(types.discrete_dtypes)
float_types = _kinds(types.float_dtypes)
complex_types = _kinds(types.complex_dtypes)
continuous_types = _kinds(types.continuous_dtypes)
all_types = _kinds(types.all_dtypes)

# A preference maps the types of the inputs to a list with the type of the output.
Preference: TypeAlias = Callable[..., Sequence[TensorType]]


def upcast_out(*kinds: TensorType) -> list[TensorType]:
    """The smallest type that holds all the inputs."""
    return [Scalar(upcast(*(kind.dtype for kind in kinds)))]


def upgrade_to_float(*kinds: TensorType) -> list[TensorType]:
    """Like `upcast_out`, but integers become floats."""
    return [Scalar(floating(*(kind.dtype for kind in kinds)).result)]


def upgrade_to_float_no_complex(*kinds: TensorType) -> list[TensorType]:
    """Like `upgrade_to_float`, and complex inputs are refused."""
    return [Scalar(real_floating(*(kind.dtype for kind in kinds)).result)]


def same_out(kind: TensorType) -> list[TensorType]:
    """The input's own type."""
    return [kind]


class specific_out:
    """A preference for these types, whatever the inputs."""

    def __init__(self, *spec: TensorType) -> None:
        self.spec = spec

    def __call__(self, *kinds: TensorType) -> Sequence[TensorType]:
        return self.spec


class transfer_type:
    """A preference for the types of the inputs at these positions."""

    def __init__(self, *transfer: int) -> None:
        self.transfer = transfer

    def __call__(self, *kinds: TensorType) -> Sequence[TensorType]:
        return [kinds[k] for k in self.transfer]


def upcast_out_nobool(*kinds: TensorType) -> list[TensorType]:
    """Like `upcast_out`, and a bool result is refused."""
    return [Scalar(numeric(*(kind.dtype for kind in kinds)).result)]


def upcast_out_min8(*kinds: TensorType) -> list[TensorType]:
    """Like `upcast_out`, and at least int8."""
    return upcast_out(*kinds, Scalar("int8"))


same_out_nobool = upcast_out_nobool
same_out_min8 = upcast_out_min8


def upgrade_to_float64(*kinds: TensorType) -> list[TensorType]:
    """Always float64."""
    return [Scalar("float64")]


def int_out(*kinds: TensorType) -> list[TensorType]:
    """Always int64."""
    return [Scalar("int64")]


class PythonScalarOp(ScalarOp):
    """A function of `nin` numbers for `Elemwise` to apply, on the host.

    Subclasses write `impl(*numbers)`, and for a gradient `grad(inputs, output_grads)` or `L_op(inputs, outputs,
    output_grads)`. `nfunc_spec = ("scipy.special.i0e", 1, 1)` names a function that does whole arrays at once.
    """

    __props__: tuple[str, ...]  # the attributes that make two instances the same op
    nin = -1
    nout = 1
    emit = None
    on_sizes = None
    nfunc_spec: tuple[str, int, int] | None = None
    output_types_preference: Preference | None = None

    def __init__(self, output_types_preference: Preference | None = None, name: str | None = None) -> None:
        self.name = name or type(self).__name__
        if output_types_preference is not None:
            self.output_types_preference = output_types_preference

    def impl(self, *numbers: Any) -> complex | np.generic | np.ndarray:
        raise NotImplementedError(f"{self} has no impl method. (C code is never used.)")

    def output_types(self, kinds: Sequence[TensorType]) -> Sequence[TensorType]:
        if self.output_types_preference is None:
            raise TypeError("it needs an output_types_preference, such as upgrade_to_float")
        return self.output_types_preference(*kinds)

    def output_dtype(self, dtypes: Sequence[str]) -> str:
        kinds = self.output_types([Scalar(dtype) for dtype in dtypes])
        if len(kinds) != 1:
            raise TypeError(f"a scalar op must have one output, not {len(kinds)}")
        return kinds[0].dtype

    def compute(self, arrays: Sequence[np.ndarray], dtype: str) -> np.ndarray:
        if self.nfunc_spec is not None:
            module, _, name = self.nfunc_spec[0].rpartition(".")
            function = getattr(importlib.import_module(module or "numpy"), name)
            return np.asarray(function(*arrays), dtype)
        points = np.broadcast(*arrays)
        return np.array([self.impl(*point) for point in points], dtype).reshape(points.shape)

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Sequence[TensorLike]:
        if not hasattr(self, "grad"):  # as for an Op, it may come from a mixin
            return [grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]
        terms: Sequence[TensorLike] = self.grad(inputs, output_grads)
        return terms

    def gradient(self, z: Tensor, g: Tensor, *inputs: Tensor) -> Gradients:
        terms: list[Variable] = []
        for term in self.L_op(inputs, [z], [g]):
            if isinstance(term, Variable) and not is_tensor(term):
                terms.append(term)
            else:  # a term for one number may be a constant, which here stands for every element
                terms.append(second(z, as_tensor_variable(term)))
        return terms

    def _key(self) -> tuple[object, ...]:
        if hasattr(self, "__props__"):
            return tuple([getattr(self, name) for name in self.__props__])
        added = vars(self).keys() - {"name", "output_types_preference"}
        return (id(self),) if added else ()  # attributes that the subclass added may change what it computes

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        return self.output_types_preference == other.output_types_preference and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return getattr(self, "name", type(self).__name__)  # a subclass need not call this `__init__`

    __reduce__ = object.__reduce__


class UnaryScalarOp(PythonScalarOp):
    """A scalar op of one input."""

    nin = 1


class BinaryScalarOp(PythonScalarOp):
    """A scalar op of two inputs."""

    nin = 2


class Builtin(type):
    """The class that Theano has for a built-in scalar op, such as `Exp`. Every instance is that one op."""

    op: ScalarOp

    def __instancecheck__(cls, instance: object) -> bool:
        return instance is cls.op if "op" in vars(cls) else super().__instancecheck__(instance)


def class_of(op: ScalarOp, name: str) -> type:
    """A class whose instance is `op`. A subclass of it is a Python op that starts with the behaviour of `op`."""

    def new(cls: type[PythonScalarOp], *args: object, **options: object) -> ScalarOp:
        return op if "op" in vars(cls) else object.__new__(cls)

    def grad(self: PythonScalarOp, inputs: Tensors, output_grads: Tensors) -> list[Variable]:
        node = op(*inputs).owner
        assert node is not None
        terms = node.op.L_op(node.inputs, node.outputs, output_grads)
        return [x.zeros_like() if term is None else term for term, x in zip(terms, inputs, strict=True)]

    members = {
        "__doc__": f"{op}.",
        "__module__": "symgraph.scalar",
        "__new__": new,
        "op": op,
        "nin": op.nin,
        "impl": staticmethod(op.numpy),
        "grad": grad,
    }
    return Builtin(name, (PythonScalarOp,), members)
