"""Whole Jacobians and Hessians: the gradient's graph, batched over unit vectors.

Each result is a variable, a list or a tuple, as `wrt` is. Hence the `Any`s here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, TypeAlias

from symgraph.graph.basic import Variable, toposort
from symgraph.graph.op import Op, is_users_op
from symgraph.graph.walk import substitute
from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.autodiff.derivatives import Lop
from symgraph.ops.autodiff.grad import Terms, grad, zero_gradient
from symgraph.ops.autodiff.gradient_ops import GradClip
from symgraph.ops.autodiff.markers import NullType
from symgraph.ops.builders import OpFromGraph
from symgraph.ops.join import join
from symgraph.ops.listed import OneOrMany, listed, shaped_like
from symgraph.ops.methods import Tensor, TensorLike, Tensors
from symgraph.ops.scan.body import dependents
from symgraph.ops.scan.interface import scan
from symgraph.ops.scan.op import Scan
from symgraph.ops.shape import flatten, join_axes, patternbroadcast, reshape, sizes_of
from symgraph.ops.type import as_tensor_variable, constant, is_tensor
from symgraph.ops.vmap.interface import vmap

BLOCK = 256  # the most rows or columns that are worked out at once, which bounds the memory

LinearMap: TypeAlias = Callable[[Tensor], Tensors]  # of a vector


def jacobian(
    expression: TensorLike,
    wrt: OneOrMany[Variable],
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
    *,
    mode: str = "auto",
) -> Any:
    """The gradient of each element of `expression`. Its axes come first, and then those of the variable.

    The work grows with the size of `expression` in "reverse" `mode`, and with that of `wrt` in "forward" mode.
    "auto" takes the smaller, as the function runs if types do not tell. Naming the mode then halves the compile time.
    """
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f'jacobian: mode must be "auto", "forward" or "reverse", not {mode!r}.')
    y = as_tensor_variable(expression)
    given: list[Variable] = listed(wrt)
    constants = list(consider_constant or ())
    if y.type.element.is_complex:
        # A gradient is that of the real part. For a complex variable that is the derivative, if there is one.
        of_real, of_imaginary = [
            jacobian(part(y), given, constants, disconnected_inputs, mode=mode) for part in (math.real, math.imag)
        ]
        pairs = zip(of_real, of_imaginary, strict=True)
        return shaped_like(wrt, [a if a.type.element.is_complex else math.complex(a, b) for a, b in pairs])
    if not y.ndim:
        return grad(y, wrt, constants, disconnected_inputs)
    flat = flatten(y)

    def pull_back(weights: Tensor, disconnected: str = "ignore") -> Tensors:
        return [flatten(g) for g in Lop(flat, given, weights, constants, disconnected)]

    seed = zero_gradient(flat)
    weights = as_tensor_variable(seed.clone())  # a clone keeps the test value
    pulled = pull_back(weights, disconnected_inputs)
    xs = [as_tensor_variable(x) for x in given]
    rows = _size(y)
    columns = math.add(*map(_size, xs))
    pushes = None if _settled(mode, y, xs) == "reverse" else _transposes(flat, given, weights, pulled)
    if pushes is None:
        if mode == "forward":
            raise ValueError("jacobian: forward mode needs floats, and ops whose gradients can be differentiated.")
        matrices = _images(pull_back, len(xs), flat, rows)
    elif _settled(mode, y, xs) == "forward":
        matrices = [_images(push, 1, flatten(x), _size(x))[0].T for push, x in zip(pushes, xs, strict=True)]
    else:
        # The mode that is not chosen is given no unit vectors. Unlike a branch, that keeps a function in native code.
        forward = math.cast(columns < rows, "int64")
        by_weights = _images(pull_back, len(xs), flat, rows * (1 - forward))
        matrices = []
        for by_rows, push, x in zip(by_weights, pushes, xs, strict=True):
            [by_columns] = _images(push, 1, flatten(x), _size(x) * forward)
            matrices.append(join(0, flatten(by_rows), math.cast(flatten(by_columns.T), by_rows.dtype)))
    results = [
        reshape(math.cast(matrix, g.dtype), [*sizes_of(y), *sizes_of(x)])
        for matrix, g, x in zip(matrices, pulled, xs, strict=True)
    ]
    return shaped_like(wrt, results)


def hessian(
    cost: Variable,
    wrt: OneOrMany[Variable],
    consider_constant: Iterable[Variable] | None = None,
    disconnected_inputs: str = "raise",
) -> Any:
    """The second derivatives of the scalar `cost` with respect to `wrt`, or to each of a list on its own."""
    variables: list[Variable] = listed(wrt)
    constants = list(consider_constant or ())
    is_complex = isinstance(cost, Variable) and is_tensor(cost) and cost.type.element.is_complex and not cost.ndim
    slopes = (jacobian if is_complex else grad)(cost, variables, constants, disconnected_inputs)
    pairs = zip(slopes, variables, strict=True)
    return shaped_like(wrt, [jacobian(slope, x, constants, "ignore", mode="reverse") for slope, x in pairs])


def _size(x: Tensor) -> Tensor:
    return math.mul(constant(1, dtype="int64"), *sizes_of(x))


def _known_size(x: Tensor) -> int | None:
    sizes = [size for size in x.type.shape if size is not None]
    return prod(sizes) if len(sizes) == x.ndim else None


def _settled(mode: str, y: Tensor, xs: Tensors) -> str:
    """The mode, if the types are enough to choose one."""
    rows = _known_size(y)
    sizes = [size for x in xs if (size := _known_size(x)) is not None]
    if mode != "auto":
        return mode
    if rows is not None and rows <= max(sum(sizes), 1):
        return "reverse"
    if len(sizes) == len(xs) and (rows is not None or sum(sizes) == 1):
        return "forward"
    return "auto"


def _may_be_nonlinear(op: Op) -> bool:
    """Whether the op's gradient need not be a linear map, which is all that has a transpose."""
    return is_users_op(op) or isinstance(op, GradClip) or (isinstance(op, OpFromGraph) and op.overrides != "default")


def _all_ops(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> list[Op]:
    """Those between the two, and in the graphs inside those."""
    between = dependents(outputs, inputs)
    found = [node.op for node in toposort(outputs, set(inputs)) if node.outputs[0] in between]
    for op in found:
        if isinstance(op, Scan | OpFromGraph):
            found += [node.op for node in toposort(op.outputs if isinstance(op, Scan) else op.local_outputs)]
    return found


def _transposes(y: Tensor, xs: Sequence[Variable], weights: Tensor, pulled: Tensors) -> list[LinearMap] | None:
    """For each of `xs`, the map from its change to that of `y`; None if they cannot be had.

    `pulled` is the gradient of each for the `weights` on `y`. That is linear in the weights, so its own is this map.
    """
    if not all(as_tensor_variable(x).type.element.is_float for x in (y, *xs)):
        return None
    if any(map(_may_be_nonlinear, _all_ops([y], xs))):
        return None

    def transpose(gradient: Tensor) -> LinearMap | None:
        change = gradient.clone()
        options = {"add_names": False, "known_grads": Terms({gradient: change}), "null_gradients": "return"}
        try:
            pushed = grad(None, weights, None, "ignore", **options)  # type: ignore[call-overload]
        except NotImplementedError:  # an op in the gradient has none of its own
            return None
        if isinstance(pushed.type, NullType):
            return None

        def push(vector: Tensor) -> Tensors:
            vector = patternbroadcast(math.cast(vector, change.dtype), change.broadcastable)
            # The weights' values do not matter, but their shape may be read.
            return [as_tensor_variable(x) for x in substitute([pushed], {change: vector, weights: zero_gradient(y)})]

        return push

    found = [push for gradient in pulled if (push := transpose(gradient)) is not None]
    return found if len(found) == len(pulled) else None


def _images(apply: LinearMap, results: int, like: Tensor, count: Tensor) -> Tensors:
    """The `results` of `apply` on the first `count` unit vectors of the length of `like`, with a row for each."""
    dtype = as_tensor_variable(zero_gradient(like)).dtype
    positions = arange(sizes_of(like)[0])

    def images_from(first: Tensor | int, number: Tensor) -> Tensors:
        units = math.cast(math.eq((arange(number) + first).dimshuffle(0, "x"), positions), dtype)
        images: Tensors = vmap(apply)(patternbroadcast(units, (False, *like.broadcastable)))
        return images

    if (_known_size(like) or BLOCK + 1) <= BLOCK:
        return images_from(0, count)
    blocks = (count + (BLOCK - 1)) // BLOCK
    width = math.maximum(count + blocks - 1, 0) // math.maximum(blocks, 1)

    def step(first: Tensor) -> Tensors:  # with `first` as a state, no rewrite joins the blocks again
        return [first + width, *images_from(first, width)]

    zero = constant(0, dtype="int64")
    (_, *stacks), _ = scan(step, outputs_info=[zero, *[None] * results], n_steps=blocks)
    return [join_axes(stack, 0)[:count] for stack in stacks]
