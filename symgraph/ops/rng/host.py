"""Random variables drawn on the host by NumPy's `RandomState`, whose seeded values never change.

Each function takes a state variable and returns (the next state, the sample). `size` defaults to the shape of the
parameters; `ndim` is needed only when it is a vector of unknown length.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Concatenate, ParamSpec, TypeAlias

import numpy as np

from symgraph import dim
from symgraph.dim import Dims, Require, Shapes
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.batch import Batch
from symgraph.graph.op import Cell, Op
from symgraph.graph.shared import Generic, SharedVariable, shared, shared_constructor
from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.autodiff.markers import disconnected, grad_undefined
from symgraph.ops.elemwise import pad_left
from symgraph.ops.methods import DTypeLike, Tensor, TensorLike
from symgraph.ops.rng.streams import Seed, Update, float_dtype, note_state, sample_shape
from symgraph.ops.shape import Shape_i, as_int64, as_size, shape_padright
from symgraph.ops.static_shapes import static_shapes
from symgraph.ops.tensor_op import Gradients, ShapedOp
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name, is_tensor, plain_value

Size: TypeAlias = TensorLike | None
Draw: TypeAlias = list[Variable]  # the next state, then the sample
P = ParamSpec("P")

# The distributions that have each parameter for each element of the sample.
ELEMENTWISE = ("uniform", "normal", "binomial", "poisson")
_ROUNDING = 1e-5  # how far from 1 the sum of probabilities may be, once they have been rounded to float32


class RandomStateType(Generic):
    """The type of a `numpy.random.RandomState`."""

    def filter(self, value: object, strict: bool = False, allow_downcast: bool | None = None) -> np.random.RandomState:
        if not isinstance(value, np.random.RandomState):
            raise TypeError(f"Expected a numpy.random.RandomState, not a {type(value).__name__}.")
        return value


random_state_type = RandomStateType()


class RandomStateSharedVariable(SharedVariable):
    """A `RandomState` that keeps its value between calls."""


@shared_constructor
def randomstate_constructor(
    value: object,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
) -> RandomStateSharedVariable:
    if isinstance(value, np.ndarray):  # the usual case, which must not import numpy.random
        raise TypeError("an array is not a RandomState")
    state = random_state_type.filter(value)
    return RandomStateSharedVariable(name, random_state_type, state if borrow else copy.deepcopy(state), strict)


def _random_integers(
    state: np.random.RandomState, low: np.ndarray, high: np.ndarray, size: tuple[int, ...]
) -> np.ndarray:
    return state.randint(low, high.astype("int64") + 1, size)


def _choices(
    state: np.random.RandomState, a: np.ndarray, replace: np.ndarray, p: np.ndarray, size: tuple[int, ...]
) -> np.ndarray:
    return state.choice(a, size, bool(replace), p if p.size else None)


def _permutations(state: np.random.RandomState, n: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return np.reshape([state.permutation(int(n)) for _ in np.ndindex(size[:-1])], size)


def _multinomials(state: np.random.RandomState, n: np.ndarray, pvals: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    n = np.broadcast_to(n, size[:-1])
    pvals = np.broadcast_to(pvals, size).astype("float64")
    # Probabilities that were rounded to float32 may sum to a little over 1, which NumPy would refuse.
    totals = pvals[..., :-1].sum(-1, keepdims=True)
    pvals /= np.where((totals > 1) & (totals < 1 + _ROUNDING), totals, 1)
    return np.reshape([_multinomial(state, n[row], pvals[row]) for row in np.ndindex(size[:-1])], size)


def _multinomial(state: np.random.RandomState, n: np.ndarray, pvals: np.ndarray) -> np.ndarray:
    """NumPy gives the last class whatever the others leave. What only rounding leaves must not make it possible."""
    counts = state.multinomial(n, pvals)
    if pvals[-1] == 0 and pvals.sum() > 1 - _ROUNDING:
        counts[np.flatnonzero(pvals)[-1]] += counts[-1]
        counts[-1] = 0
    return counts


# The draws that are not simply a method of RandomState.
_DRAWS: dict[str, Callable[..., np.ndarray]] = {
    "random_integers": _random_integers,
    "choice": _choices,
    "permutation": _permutations,
    "multinomial": _multinomials,
}


class SpawnStates(Op):
    """`op(state, count)`: the next state, and a list of `count` more. The numbers of all of them are unrelated."""

    __props__ = ()

    def make_node(self, state: Variable, count: TensorLike) -> Apply:
        inputs = [random_state_type.filter_variable(state), as_size(count, self)]
        return Apply(self, inputs, [random_state_type(), Generic()()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        state, count = inputs
        seed = copy.deepcopy(state).randint(2**32, size=4, dtype="uint32")
        following, *spawned = [np.random.RandomState([*seed, number]) for number in range(1 + int(count))]
        output_storage[0][0] = following
        output_storage[1][0] = spawned

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False], [False, False]]


class RandomFunction(ShapedOp[Variable]):
    """`op(state, *shape, *parameters)`: the next state, and a sample of rank `ndim` from the distribution `name`."""

    __props__ = ("name", "dtype", "ndim")

    def __init__(self, name: str, dtype: DTypeLike, ndim: int) -> None:
        self.name = name
        self.dtype = dtype_name(dtype)
        self.ndim = ndim

    def make_node(self, state: Variable | np.random.RandomState, *inputs: TensorLike) -> Apply:
        sizes = [as_size(size, self) for size in inputs[: self.ndim]]
        parameters = map(as_tensor_variable, inputs[self.ndim :])
        operands = [random_state_type.filter_variable(state), *sizes, *parameters]
        _, axes = static_shapes(self, Apply(self, operands, []))
        sample = TensorType(self.dtype, axes.broadcastable, shape=axes.shape).make_variable()
        return Apply(self, operands, [random_state_type(), sample])

    def size_inputs(self, node: Apply) -> range:
        return range(1, 1 + self.ndim)

    def shapes(self, require: Require, state: Dims, *inputs: Dims) -> Shapes:
        shape = tuple([require.natural(require.size(1 + axis)) for axis in range(self.ndim)])
        if self.name in ELEMENTWISE:
            for parameter in inputs[self.ndim :]:
                pairs = zip(reversed(parameter), reversed(shape), strict=False)
                fits = dim.product(1 if own == 1 else dim.equal(own, 1) + dim.equal(own, size) for own, size in pairs)
                require(
                    fits,
                    "shape mismatch: a parameter of shape {} cannot be broadcast to the size {}.",
                    parameter,
                    shape,
                )
        return [(), shape]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Sequence[Cell]) -> None:
        state = copy.deepcopy(inputs[0])
        size = tuple(map(int, inputs[1 : 1 + self.ndim]))
        parameters = inputs[1 + self.ndim :]
        draw = _DRAWS.get(self.name) or getattr(np.random.RandomState, self.name)
        output_storage[1][0] = np.asarray(draw(state, *parameters, size), self.dtype)
        output_storage[0][0] = state

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, k > self.ndim] for k in range(len(node.inputs))]

    def L_op(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]
    ) -> Gradients:
        reason = "A host draw has none; those of MRG_RandomStreams do."
        return [grad_undefined(self, k, x, reason) if k > self.ndim else disconnected() for k, x in enumerate(inputs)]

    def batch_node(self, node: Apply, batch: Batch) -> Sequence[Variable] | None:
        """One draw can serve all the examples, from the state that theirs would have been spawned from."""
        spawning = batch.inputs[0].owner
        if not batch.mapped[0] or spawning is None or not isinstance(spawning.op, SpawnStates):
            return None
        if self.name == "choice":  # without replacement, it would make one sample of all the examples'
            return None
        first = 1 + self.ndim
        parameters = list(batch.inputs[first:])
        for k, is_mapped in enumerate(batch.mapped[first:]):
            if is_mapped and self.name not in ELEMENTWISE:
                return None
            if is_mapped:
                [parameters[k]] = batch.of(pad_left(as_tensor_variable(node.inputs[first + k]), self.ndim))
        op = RandomFunction(self.name, self.dtype, 1 + self.ndim)
        following, sample = op(spawning.inputs[0], batch.size, *batch.inputs[1:first], *parameters)
        return [SpawnStates()(following, batch.size)[1], sample]


def _shape(size: Size, ndim: int | None, *parameters: TensorLike) -> list[Tensor]:
    """The sizes of a sample. Those that are absent, or -1, come from broadcasting the parameters."""
    model = reduce(math.second, map(as_tensor_variable, parameters), as_tensor_variable(0))
    if size is None:
        leading = max((ndim or 0) - model.ndim, 0)
        size = [1] * leading + [-1] * model.ndim
    if not isinstance(size, tuple | list):
        return sample_shape(size, ndim)
    sizes = list(size)
    for axis in range(-min(len(sizes), model.ndim), 0):
        if isinstance(sizes[axis], int) and sizes[axis] == -1:
            sizes[axis] = Shape_i(model.ndim + axis)(model)
    return sample_shape(sizes, ndim)


def _draw(name: str, state: Variable, shape: Sequence[TensorLike], dtype: DTypeLike, *parameters: TensorLike) -> Draw:
    outputs: Draw = RandomFunction(name, dtype, len(shape))(state, *shape, *parameters)
    return outputs


def uniform(
    random_state: Variable,
    size: Size = None,
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    ndim: int | None = None,
    dtype: DTypeLike = None,
) -> Draw:
    """Numbers in [low, high)."""
    return _draw("uniform", random_state, _shape(size, ndim, low, high), float_dtype(dtype, low, high), low, high)


def normal(
    random_state: Variable,
    size: Size = None,
    avg: TensorLike = 0.0,
    std: TensorLike = 1.0,
    ndim: int | None = None,
    dtype: DTypeLike = None,
) -> Draw:
    """Gaussian numbers."""
    return _draw("normal", random_state, _shape(size, ndim, avg, std), float_dtype(dtype, avg, std), avg, std)


def binomial(
    random_state: Variable,
    size: Size = None,
    n: TensorLike = 1,
    p: TensorLike = 0.5,
    ndim: int | None = None,
    dtype: DTypeLike = "int64",
    prob: TensorLike | None = None,
) -> Draw:
    """The successes in `n` trials of probability `p`, whose older name is `prob`."""
    p = p if prob is None else prob
    if as_tensor_variable(n).type.element.is_unsigned:  # NumPy refuses a uint64
        n = as_int64(n)
    return _draw("binomial", random_state, _shape(size, ndim, n, p), dtype, n, p)


def random_integers(
    random_state: Variable,
    size: Size = None,
    low: TensorLike = 0,
    high: TensorLike = 1,
    ndim: int | None = None,
    dtype: DTypeLike = "int64",
) -> Draw:
    """Integers from `low` to `high`, both included."""
    return _draw("random_integers", random_state, _shape(size, ndim, low, high), dtype, low, high)


def poisson(
    random_state: Variable,
    size: Size = None,
    lam: TensorLike = 1.0,
    ndim: int | None = None,
    dtype: DTypeLike = "int64",
) -> Draw:
    """Poisson counts of mean `lam`."""
    return _draw("poisson", random_state, _shape(size, ndim, lam), dtype, lam)


def choice(
    random_state: Variable,
    size: Size = None,
    a: TensorLike = 2,
    replace: TensorLike = True,
    p: TensorLike | None = None,
    ndim: int | None = None,
    dtype: DTypeLike = "int64",
) -> Draw:
    """Elements of the vector `a`, or integers below the scalar `a`, with probabilities `p`."""
    if p is None:
        p = np.empty(0)  # stands for equal probabilities
    return _draw("choice", random_state, _shape(size, ndim), dtype, a, plain_value(replace), p)


def permutation(
    random_state: Variable, size: Size = None, n: TensorLike = 1, ndim: int | None = None, dtype: DTypeLike = "int64"
) -> Draw:
    """Permutations of the integers below `n`, along a new last axis."""
    return _draw("permutation", random_state, [*_shape(size, ndim), n], dtype, n)


def multinomial(
    random_state: Variable,
    size: Size = None,
    n: TensorLike = 1,
    pvals: TensorLike = (0.5, 0.5),
    ndim: int | None = None,
    dtype: DTypeLike = "int64",
) -> Draw:
    """How often each class comes up in `n` trials. Classes lie along the last axis of `pvals`, and of the result."""
    pvals = as_tensor_variable(pvals)
    shape = [*_shape(size, ndim, n, pvals.sum(-1)), Shape_i(pvals.ndim - 1)(pvals)]
    return _draw("multinomial", random_state, shape, dtype, n, pvals)


def _method(function: Callable[Concatenate[Variable, P], Draw]) -> Callable[Concatenate[RandomStreams, P], Tensor]:
    """The method of RandomStreams that calls `function` on a new state."""

    def method(self: RandomStreams, /, *args: P.args, **options: P.kwargs) -> Tensor:
        return as_tensor_variable(self.gen(function, *args, **options))

    method.__name__ = function.__name__
    method.__doc__ = function.__doc__
    return method


class RandomStreams:
    """A source of random variables on the host. Its methods are the functions of `raw_random`, without their state.

    Each variable has its own state, the shared variable `variable.rng`, which advances once for each call of a function
    that uses it.
    """

    def __init__(self, seed: Seed = None) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[Update] = []
        self.seed(seed)

    def seed(self, seed: Seed = None) -> None:
        """Restart every variable as if this object had been made with `seed`."""
        self.gen_seedgen = np.random.RandomState(self.default_instance_seed if seed is None else seed)
        for state, _ in self.state_updates:
            state.set_value(self._new_state(), borrow=True)

    def updates(self) -> list[Update]:
        """Each variable's state and its next value. Functions apply these by default."""
        return list(self.state_updates)

    def __getitem__(self, state: SharedVariable) -> np.random.RandomState:
        value: np.random.RandomState = state.get_value(borrow=True)
        return value

    def __setitem__(self, state: SharedVariable, value: np.random.RandomState) -> None:
        state.set_value(value, borrow=True)

    def _new_state(self) -> np.random.RandomState:
        return np.random.RandomState(int(self.gen_seedgen.randint(2**30)))

    def gen(self, op: Callable[Concatenate[Variable, P], Draw], *args: P.args, **options: P.kwargs) -> Variable:
        """A variable from `op(state, ...)`, which returns the next state and a sample."""
        state = shared(self._new_state(), borrow=True)
        state.tag.is_rng = True
        state.default_update, sample = op(state, *args, **options)
        update = state, state.default_update
        if is_tensor(sample):
            note_state(sample, update)
        self.state_updates.append(update)
        return sample

    uniform = _method(uniform)
    normal = _method(normal)
    binomial = _method(binomial)
    poisson = _method(poisson)
    random_integers = _method(random_integers)
    choice = _method(choice)
    permutation = _method(permutation)
    multinomial = _method(multinomial)

    def shuffle_row_elements(self, input: TensorLike) -> Tensor:
        """`input` with each row, along the last axis, in an order of its own."""
        x = as_tensor_variable(input)
        *leading, length = (Shape_i(k)(x) for k in range(x.ndim))
        rows = [shape_padright(arange(size), x.ndim - 1 - k) for k, size in enumerate(leading)]
        return x[*rows, self.permutation(leading, length)]
