"""Scalar ops written in Python, with Theano's `impl` and `grad`, and the scalar types that they are described by."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgraph.graph.basic import Variable
from symgraph.ops import type as types
from symgraph.ops.autodiff.markers import grad_not_implemented
from symgraph.ops.scalar import ScalarOp, floating, numeric, real_floating
from symgraph.ops.type import TensorType, as_tensor_variable, upcast


class Scalar(TensorType):
    """Makes the type of one number. A scalar is a tensor of rank 0."""

    def __new__(cls, dtype: Any = None) -> Any:
        return TensorType(dtype, ())


class Kinds(tuple[TensorType, ...]):
    """Scalar types. A tensor type of any rank counts as one of them if its dtype does."""

    def __contains__(self, kind: Any) -> bool:
        return any(getattr(kind, "dtype", None) == mine.dtype for mine in self)


int_types, uint_types, integer_types, discrete_types, float_types, complex_types, continuous_types, all_types = (
    Kinds(map(Scalar, getattr(types, f"{family}_dtypes")))
    for family in ("int", "uint", "integer", "discrete", "float", "complex", "continuous", "all")
)

# A preference maps the types of the inputs to a list with the type of the output.
Preference = Callable[..., Sequence[Any]]


def upcast_out(*kinds: Any) -> list[TensorType]:
    """The smallest type that holds all the inputs."""
    return [Scalar(upcast(*(kind.dtype for kind in kinds)))]


def upgrade_to_float(*kinds: Any) -> list[TensorType]:
    """Like `upcast_out`, but integers become floats."""
    return [Scalar(floating(*(kind.dtype for kind in kinds))[1])]


def upgrade_to_float_no_complex(*kinds: Any) -> list[TensorType]:
    """Like `upgrade_to_float`, and complex inputs are refused."""
    return [Scalar(real_floating(*(kind.dtype for kind in kinds))[1])]


def same_out(kind: Any) -> list[TensorType]:
    """The input's own type."""
    return [kind]


class specific_out:
    """A preference for these types, whatever the inputs."""

    def __init__(self, *spec: Any) -> None:
        self.spec = spec

    def __call__(self, *kinds: Any) -> Sequence[Any]:
        return self.spec


class transfer_type:
    """A preference for the types of the inputs at these positions."""

    def __init__(self, *transfer: int) -> None:
        self.transfer = transfer

    def __call__(self, *kinds: Any) -> Sequence[Any]:
        return [kinds[k] for k in self.transfer]


def upcast_out_nobool(*kinds: Any) -> list[TensorType]:
    """Like `upcast_out`, and a bool result is refused."""
    return [Scalar(numeric(*(kind.dtype for kind in kinds))[1])]


def upcast_out_min8(*kinds: Any) -> list[TensorType]:
    """Like `upcast_out`, and at least int8."""
    return upcast_out(*kinds, Scalar("int8"))


same_out_nobool, same_out_min8 = upcast_out_nobool, upcast_out_min8


def upgrade_to_float64(*kinds: Any) -> list[TensorType]:
    """Always float64."""
    return [Scalar("float64")]


def int_out(*kinds: Any) -> list[TensorType]:
    """Always int64."""
    return [Scalar("int64")]


class PythonScalarOp(ScalarOp):
    """A function of `nin` numbers for `Elemwise` to apply, on the host.

    Subclasses write `impl(*numbers)`, and for a gradient `grad(inputs, output_grads)` or `L_op(inputs, outputs,
    output_grads)`. `nfunc_spec = ("scipy.special.i0e", 1, 1)` names a function that does whole arrays at once.
    """

    nin, nout = -1, 1
    emit = on_sizes = None
    nfunc_spec: tuple[str, int, int] | None = None
    output_types_preference: Any = None

    def __init__(self, output_types_preference: Preference | None = None, name: str | None = None) -> None:
        self.name = name or type(self).__name__
        if output_types_preference is not None:
            self.output_types_preference = output_types_preference

    def impl(self, *numbers: Any) -> Any:
        raise NotImplementedError(f"{self} has no impl method. (C code is never used.)")

    def output_types(self, kinds: Sequence[Any]) -> Sequence[Any]:
        if self.output_types_preference is None:
            raise TypeError("it needs an output_types_preference, such as upgrade_to_float")
        return self.output_types_preference(*kinds)

    def output_dtype(self, dtypes: Sequence[str]) -> str:
        kinds = self.output_types([Scalar(dtype) for dtype in dtypes])
        if len(kinds) != 1:
            raise TypeError(f"a scalar op must have one output, not {len(kinds)}")
        return kinds[0].dtype

    def compute(self, arrays: Sequence[Any], dtype: str) -> Any:
        if self.nfunc_spec is not None:
            module, _, name = self.nfunc_spec[0].rpartition(".")
            return np.asarray(getattr(importlib.import_module(module or "numpy"), name)(*arrays), dtype)
        points = np.broadcast(*arrays)
        return np.array([self.impl(*point) for point in points], dtype).reshape(points.shape)

    def L_op(self, inputs: Sequence[Any], outputs: Sequence[Any], output_grads: Sequence[Any]) -> Any:
        if not hasattr(self, "grad"):
            return [grad_not_implemented(self, k, x) for k, x in enumerate(inputs)]
        return self.grad(inputs, output_grads)

    def gradient(self, z: Any, g: Any, *inputs: Any) -> list[Any]:
        terms = [t if isinstance(t, Variable) else as_tensor_variable(t) for t in self.L_op(inputs, [z], [g])]
        # A term for one number may be a constant, which here stands for every element.
        return [z.fill(term) if isinstance(term.type, TensorType) else term for term in terms]

    def _key(self) -> tuple[Any, ...]:
        settings = getattr(self, "__props__", None)
        if settings is None:  # attributes that the subclass added may change what it computes
            return (id(self),) if vars(self).keys() - {"name", "output_types_preference"} else ()
        return tuple(getattr(self, name) for name in settings)

    def __eq__(self, other: Any) -> bool:
        same_kind = type(self) is type(other) and self.output_types_preference == other.output_types_preference
        return same_kind and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return getattr(self, "name", type(self).__name__)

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

    def __instancecheck__(cls, instance: Any) -> bool:
        return instance is cls.op if "op" in vars(cls) else super().__instancecheck__(instance)


def class_of(op: ScalarOp, name: str) -> type:
    """A class whose instance is `op`. A subclass of it is a Python op that starts with the behaviour of `op`."""

    def new(cls: Any, *args: Any, **options: Any) -> Any:
        return op if "op" in vars(cls) else object.__new__(cls)

    def gradients(self: Any, inputs: Any, output_grads: Any) -> list[Any]:
        node = op(*inputs).owner
        terms = node.op.L_op(node.inputs, node.outputs, output_grads)
        return [x.zeros_like() if term is None else term for term, x in zip(terms, inputs, strict=True)]

    members = dict(op=op, nin=op.nin, __new__=new, impl=staticmethod(op.numpy), grad=gradients, __doc__=f"{op}.")
    return Builtin(name, (PythonScalarOp,), members | {"__module__": "symgraph.scalar"})
