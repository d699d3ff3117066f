"""Graphs inside Theano's pickles. A saved model often holds its symbolic outputs next to its weights.

A saved op is only a class name and its attributes. Common ones are rebuilt from those; the rest load, but cannot run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

from symgraph import scalar
from symgraph import tensor as T
from symgraph.graph.basic import Apply, Constant
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.graph.walk import substitute
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.scalar import ScalarOp
from symgraph.opt.registry import rewrite
from symgraph.tensor.signal import pool


class Record:
    """An object of one of Theano's internal classes. It can be unpickled, and nothing else."""

    def __init__(self, *args: Any, **options: Any) -> None:
        raise NotImplementedError(f"symgraph has Theano's {type(self).__name__} only so that pickles load.")

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self).__name__,), vars(self)


@cache
def record_class(name: str) -> type:
    return type(name, (Record,), {})


def _blank(name: str) -> Record:
    return object.__new__(record_class(name))


def _elemwise(op: Any, *inputs: Any) -> Any:
    inner = op.scalar_op
    name = type(inner).__name__
    if name == "Cast":
        return T.cast(inputs[0], inner.o_type.dtype)
    if name in ("ScalarSigmoid", "ScalarSoftplus"):
        return getattr(T.nnet, name.removeprefix("Scalar").lower())(*inputs)
    if not isinstance(inner, ScalarOp):
        return None
    return {scalar.add: T.add, scalar.mul: T.mul}.get(inner, inner)(*inputs)


def _subtensor(op: Any, x: Any, *positions: Any) -> Any:
    remaining = iter(positions)

    def filled(entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(filled(entry.start), filled(entry.stop), filled(entry.step))
        return next(remaining) if isinstance(entry, T.TensorType) else entry

    return x[tuple(map(filled, op.idx_list))]


def _conv2d(op: Any, images: Any, filters: Any) -> Any:
    names = "border_mode", "subsample", "filter_flip", "filter_dilation", "num_groups", "unshared"
    return T.nnet.conv2d(
        images, filters, **{name: getattr(op, name) for name in names if getattr(op, name, None) is not None}
    )


def _pool(op: Any, x: Any, *geometry: Any) -> Any:
    ws, stride, pad = ([int(T.get_scalar_constant_value(v[k])) for k in range(op.ndim)] for v in geometry)
    function = pool.pool_3d if op.ndim == 3 else pool.pool_2d
    return function(x, ws, op.ignore_border, stride, pad, op.mode)


# Each takes the saved op and its inputs. It returns the outputs, or None if it cannot.
BUILDERS: dict[str, Callable[..., Any]] = {
    "AbstractConv2d": _conv2d,
    "AdvancedSubtensor": lambda op, x, *indices: x[indices],
    "AdvancedSubtensor1": lambda op, x, rows: x[rows],
    "Alloc": lambda op, *inputs: T.alloc(*inputs),
    "ARange": lambda op, start, stop, step: T.arange(start, stop, step, op.dtype),
    "DimShuffle": lambda op, x: x.dimshuffle(op.new_order),
    "Dot": lambda op, a, b: T.dot(a, b),
    "Elemwise": _elemwise,
    "Flatten": lambda op, x: x.flatten(op.outdim),
    "Join": lambda op, *inputs: T.join(*inputs),
    "MakeVector": lambda op, *inputs: T.opt.MakeVector(op.dtype)(*inputs),
    "MaxAndArgmax": lambda op, x, axis=None: T.max_and_argmax(x, getattr(op, "axis", axis)),
    "Pool": _pool,
    "Rebroadcast": lambda op, x: x,  # every result is given its saved pattern
    "Reshape": lambda op, x, shape: T.reshape(x, shape, op.ndim),
    "ScalarFromTensor": lambda op, x: x,
    "Shape": lambda op, x: x.shape,
    "Softmax": lambda op, x: T.nnet.softmax(x),
    "Subtensor": _subtensor,
    "Sum": lambda op, x: T.sum(x, op.axis, op.dtype, acc_dtype=op.acc_dtype),
}


class Saved(Op):
    """One node of Theano's. It is rebuilt on use: while a pickle loads, the node's inputs may still be empty."""

    def __init__(self, op: Any, outputs: Sequence[Any]) -> None:
        self.name, self.attributes, self.outputs = type(op).__name__, SimpleNamespace(**vars(op)), outputs
        # Pickle's oldest protocol skips `__new__`, so makes an instance of the class that stands for a built-in op.
        if builtin := vars(type(vars(op).get("scalar_op"))).get("op"):
            self.attributes.scalar_op = builtin

    def __str__(self) -> str:
        return f"Saved{{{self.name}}}"

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [output.type() for output in self.outputs])

    def expand(self, inputs: Sequence[Any]) -> list[Any]:
        built = BUILDERS[self.name](self.attributes, *inputs) if self.name in BUILDERS else None
        if built is None:
            raise NotImplementedError(
                f"This graph came from a Theano pickle, and its op {self.name} cannot be restored. "
                "Its shared variables are intact: build the graph again from them."
            )
        pairs = zip(built if isinstance(built, list | tuple) else [built], self.outputs, strict=True)
        return [T.patternbroadcast(T.cast(new, old.type.dtype), old.type.broadcastable) for new, old in pairs]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        fresh = [x.clone() if isinstance(x, Constant) else x.type() for x in inputs]
        known = dict(zip(self.expand(fresh), output_grads, strict=True))
        terms = grad(None, fresh, None, "ignore", False, known, "Disconnected", "return")
        return substitute(terms, dict(zip(fresh, inputs, strict=True)))


@rewrite([Saved], "unplace", tags=["always"])
def restore_saved_op(fgraph: FunctionGraph, node: Apply) -> Any:
    return node.op.expand(node.inputs)


def restore_node(node: Apply, state: Any) -> None:
    """`Apply.__setstate__` for both kinds of pickle: Theano saved a dict, and we a tuple that ends in one."""
    if not isinstance(state, dict):
        vars(node).update(state[-1])
        return
    vars(node).update(state, line=None)
    if type(node.op).__module__.startswith("symgraph."):  # a user's own op needs nothing
        node.op = Saved(node.op, node.outputs)
