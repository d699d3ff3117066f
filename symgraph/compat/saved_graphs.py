"""Graphs inside Theano's pickles. A saved model often holds its symbolic outputs next to its weights.

A saved op is only a class name and its attributes. Common ones are rebuilt from those; the rest load, but cannot run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import TypeAlias

from symgraph import scalar
from symgraph import tensor as T
from symgraph.graph.basic import Apply, Constant, Variable
from symgraph.graph.fgraph import FunctionGraph
from symgraph.graph.op import Op
from symgraph.graph.walk import substitute
from symgraph.ops.autodiff.grad import grad
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.scalar import ScalarOp
from symgraph.ops.shape import with_axes_of
from symgraph.ops.tensor_op import Gradients
from symgraph.opt.registry import rewrite
from symgraph.tensor.signal import pool

Attributes: TypeAlias = SimpleNamespace  # of a saved op
Built: TypeAlias = Tensor | Tensors | None  # None if the op cannot be rebuilt


class Record:
    """An object of one of Theano's internal classes. It can be unpickled, and nothing else."""

    def __init__(self, *args: object, **options: object) -> None:
        raise NotImplementedError(f"symgraph has Theano's {type(self).__name__} only so that pickles load.")

    def __setstate__(self, state: object) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})

    def __reduce__(self) -> tuple[Callable[[str], Record], tuple[str], dict[str, object]]:
        return _blank, (type(self).__name__,), vars(self)


@cache
def record_class(name: str) -> type[Record]:
    return type(name, (Record,), {})


def _blank(name: str) -> Record:
    return object.__new__(record_class(name))


_ACTIVATIONS = {"ScalarSigmoid": T.nnet.sigmoid, "ScalarSoftplus": T.nnet.softplus}


def _elemwise(op: Attributes, *inputs: Tensor) -> Built:
    inner = op.scalar_op
    name = type(inner).__name__
    if name == "Cast":
        return T.cast(inputs[0], inner.o_type.dtype)
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name](*inputs)
    if not isinstance(inner, ScalarOp):
        return None
    if inner == scalar.add:  # this and `mul` took any number of inputs
        return T.add(*inputs)
    if inner == scalar.mul:
        return T.mul(*inputs)
    return inner(*inputs)


def _subtensor(op: Attributes, x: Tensor, *positions: Tensor) -> Tensor:
    """In the saved index, a type stands for the next of `positions`."""
    remaining = iter(positions)

    def filled(entry: int | T.TensorType | None) -> TensorLike | None:
        return next(remaining) if isinstance(entry, T.TensorType) else entry

    def filled_slice(entry: slice) -> slice:
        bounds: list[object] = [filled(bound) for bound in (entry.start, entry.stop, entry.step)]
        return slice(*bounds)

    index = [filled_slice(entry) if isinstance(entry, slice) else filled(entry) for entry in op.idx_list]
    return x[tuple(index)]


def _conv2d(op: Attributes, images: Tensor, filters: Tensor) -> Tensor:
    names = "border_mode", "subsample", "filter_flip", "filter_dilation", "num_groups", "unshared"
    options = {name: value for name, value in vars(op).items() if name in names and value is not None}
    return T.nnet.conv2d(images, filters, **options)


def _pool(op: Attributes, x: Tensor, ws: Tensor, stride: Tensor, pad: Tensor) -> Tensor:
    def sizes(vector: Tensor) -> list[int]:
        return [int(T.get_scalar_constant_value(vector[k])) for k in range(op.ndim)]

    function = pool.pool_3d if op.ndim == 3 else pool.pool_2d
    return function(x, sizes(ws), op.ignore_border, sizes(stride), sizes(pad), op.mode)


# Each takes the saved op and its inputs. It returns the outputs.
BUILDERS: dict[str, Callable[..., Built]] = {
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


class Saved(Op[Tensor]):
    """One node of Theano's. It is rebuilt on use: while a pickle loads, the node's inputs may still be empty."""

    def __init__(self, op: object, outputs: Sequence[Variable]) -> None:
        self.name = type(op).__name__
        self.attributes = SimpleNamespace(**vars(op))
        self.outputs = outputs
        # Pickle's oldest protocol skips `__new__`, so makes an instance of the class that stands for a built-in op.
        scalar_class = type(vars(op).get("scalar_op"))
        if builtin := vars(scalar_class).get("op"):
            self.attributes.scalar_op = builtin

    def __str__(self) -> str:
        return f"Saved{{{self.name}}}"

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [output.type() for output in self.outputs])

    def expand(self, inputs: Tensors) -> list[Tensor]:
        """The same outputs, made of our own ops."""
        built = BUILDERS[self.name](self.attributes, *inputs) if self.name in BUILDERS else None
        if built is None:
            raise NotImplementedError(
                f"This graph came from a Theano pickle, and its op {self.name} cannot be restored. "
                "Its shared variables are intact: build the graph again from them."
            )
        outputs = built if isinstance(built, Sequence) else [built]
        saved = [T.as_tensor_variable(output).type for output in self.outputs]
        return [with_axes_of(T.cast(new, kind.dtype), kind) for new, kind in zip(outputs, saved, strict=True)]

    def L_op(self, inputs: Tensors, outputs: Tensors, output_grads: Tensors) -> Gradients:
        fresh = [x.clone() if isinstance(x, Constant) else x.type() for x in inputs]
        known: dict[Variable, Tensor] = dict(zip(self.expand(fresh), output_grads, strict=True))
        terms = grad(
            None,
            fresh,
            disconnected_inputs="ignore",
            add_names=False,
            known_grads=known,
            return_disconnected="Disconnected",
            null_gradients="return",
        )
        return substitute(terms, dict(zip(fresh, inputs, strict=True)))


@rewrite([Saved], "unplace", tags=["always"])
def restore_saved_op(fgraph: FunctionGraph, node: Apply[Saved, Tensor]) -> list[Tensor]:
    return node.op.expand(node.inputs)
