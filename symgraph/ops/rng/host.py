"""Random variables drawn on the host by NumPy's `RandomState`, whose seeded values never change.

Each function takes a state variable and returns (the next state, the sample). `size` defaults to the shape of the
parameters; `ndim` is needed only when it is a vector of unknown length.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from symgraph.graph.basic import Apply
from symgraph.graph.op import Op
from symgraph.graph.shared import Generic, SharedVariable, shared, shared_constructor
from symgraph.ops import math
from symgraph.ops.alloc import arange
from symgraph.ops.autodiff.markers import disconnected, grad_undefined
from symgraph.ops.elemwise import output
from symgraph.ops.rng.streams import float_dtype, sample_shape
from symgraph.ops.shape import Shape_i, as_size, is_one, shape_padright
from symgraph.ops.type import as_tensor_variable, dtype_name


class RandomStateType(Generic):
    """The type of a `numpy.random.RandomState`."""

    def filter(self, value: Any, strict: bool = False, allow_downcast: bool | None = None) -> Any:
        if not isinstance(value, np.random.RandomState):
            raise TypeError(f"Expected a numpy.random.RandomState, not a {type(value).__name__}.")
        return value


random_state_type = RandomStateType()


class RandomStateSharedVariable(SharedVariable):
    """A `RandomState` that keeps its value between calls."""


@shared_constructor
def randomstate_constructor(
    value: Any, name: str | None = None, strict: bool = False, allow_downcast: bool | None = None, borrow: bool = False
) -> RandomStateSharedVariable:
    if isinstance(value, np.ndarray):  # the usual case, which must not import numpy.random
        raise TypeError("an array is not a RandomState")
    state = random_state_type.filter(value)
    return RandomStateSharedVariable(name, random_state_type, state if borrow else copy.deepcopy(state), strict)


def _permutations(state: Any, n: Any, size: tuple[int, ...]) -> Any:
    return np.reshape([state.permutation(int(n)) for _ in np.ndindex(size[:-1])], size)


def _multinomials(state: Any, n: Any, pvals: Any, size: tuple[int, ...]) -> Any:
    n, pvals = np.broadcast_to(n, size[:-1]), np.broadcast_to(pvals, size).astype("float64")
    # Probabilities that were rounded to float32 may sum to a little over 1, which NumPy would refuse.
    totals = pvals[..., :-1].sum(-1, keepdims=True)
    pvals /= np.where((totals > 1) & (totals < 1 + 1e-5), totals, 1)
    return np.reshape([state.multinomial(n[row], pvals[row]) for row in np.ndindex(size[:-1])], size)


# The draws that are not simply a method of RandomState.
_DRAWS: dict[str, Callable[..., Any]] = {
    "random_integers": lambda state, low, high, size: state.randint(low, high.astype("int64") + 1, size),
    "choice": lambda state, a, replace, p, size: state.choice(a, size, bool(replace), p if p.size else None),
    "permutation": _permutations,
    "multinomial": _multinomials,
}


class RandomFunction(Op):
    """`op(state, *shape, *parameters)`: the next state, and a sample of rank `ndim` from the distribution `name`."""

    __props__ = ("name", "dtype", "ndim")

    def __init__(self, name: str, dtype: Any, ndim: int) -> None:
        self.name, self.dtype, self.ndim = name, dtype_name(dtype), ndim

    def make_node(self, state: Any, *inputs: Any) -> Apply:
        sizes = [as_size(size, self) for size in inputs[: self.ndim]]
        operands = [random_state_type.filter_variable(state), *sizes, *map(as_tensor_variable, inputs[self.ndim :])]
        return Apply(self, operands, [random_state_type(), output(self.dtype, list(map(is_one, sizes)))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        state, size = copy.deepcopy(inputs[0]), tuple(map(int, inputs[1 : 1 + self.ndim]))
        draw = _DRAWS.get(self.name) or getattr(np.random.RandomState, self.name)
        output_storage[1][0] = np.asarray(draw(state, *inputs[1 + self.ndim :], size), self.dtype)
        output_storage[0][0] = state

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [None, node.inputs[1 : 1 + self.ndim]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, k > self.ndim] for k in range(len(node.inputs))]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        reason = "A host draw has none; those of MRG_RandomStreams do."
        return [grad_undefined(self, k, x, reason) if k > self.ndim else disconnected() for k, x in enumerate(inputs)]


def _shape(size: Any, ndim: int | None, *parameters: Any) -> list[Any]:
    """The sizes of a sample. Those that are absent, or -1, come from broadcasting the parameters."""
    model = reduce(math.second, map(as_tensor_variable, parameters), as_tensor_variable(0))
    if size is None:
        size = [1] * ((ndim or 0) - model.ndim) + [-1] * model.ndim
    if isinstance(size, tuple | list):
        size = list(size)
        for k in range(-min(len(size), model.ndim), 0):
            if isinstance(size[k], int) and size[k] == -1:
                size[k] = Shape_i(model.ndim + k)(model)
    return sample_shape(size, ndim)


def _draw(name: str, state: Any, shape: Sequence[Any], dtype: Any, *parameters: Any) -> list[Any]:
    return RandomFunction(name, dtype, len(shape))(state, *shape, *parameters)


def uniform(
    random_state: Any, size: Any = None, low: Any = 0.0, high: Any = 1.0, ndim: int | None = None, dtype: Any = None
) -> list[Any]:
    """Numbers in [low, high)."""
    return _draw("uniform", random_state, _shape(size, ndim, low, high), float_dtype(dtype, low, high), low, high)


def normal(
    random_state: Any, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: int | None = None, dtype: Any = None
) -> list[Any]:
    """Gaussian numbers."""
    return _draw("normal", random_state, _shape(size, ndim, avg, std), float_dtype(dtype, avg, std), avg, std)


def binomial(
    random_state: Any,
    size: Any = None,
    n: Any = 1,
    p: Any = 0.5,
    ndim: int | None = None,
    dtype: Any = "int64",
    prob: Any = None,
) -> list[Any]:
    """The successes in `n` trials of probability `p`, whose older name is `prob`."""
    p = p if prob is None else prob
    return _draw("binomial", random_state, _shape(size, ndim, n, p), dtype, n, p)


def random_integers(
    random_state: Any, size: Any = None, low: Any = 0, high: Any = 1, ndim: int | None = None, dtype: Any = "int64"
) -> list[Any]:
    """Integers from `low` to `high`, both included."""
    return _draw("random_integers", random_state, _shape(size, ndim, low, high), dtype, low, high)


def poisson(
    random_state: Any, size: Any = None, lam: Any = 1.0, ndim: int | None = None, dtype: Any = "int64"
) -> list[Any]:
    """Poisson counts of mean `lam`."""
    return _draw("poisson", random_state, _shape(size, ndim, lam), dtype, lam)


def choice(
    random_state: Any,
    size: Any = None,
    a: Any = 2,
    replace: Any = True,
    p: Any = None,
    ndim: int | None = None,
    dtype: Any = "int64",
) -> list[Any]:
    """Elements of the vector `a`, or integers below the scalar `a`, with probabilities `p`."""
    return _draw("choice", random_state, _shape(size, ndim), dtype, a, replace, np.empty(0) if p is None else p)


def permutation(
    random_state: Any, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: Any = "int64"
) -> list[Any]:
    """Permutations of the integers below `n`, along a new last axis."""
    return _draw("permutation", random_state, [*_shape(size, ndim), n], dtype, n)


def multinomial(
    random_state: Any,
    size: Any = None,
    n: Any = 1,
    pvals: Any = (0.5, 0.5),
    ndim: int | None = None,
    dtype: Any = "int64",
) -> list[Any]:
    """How often each class comes up in `n` trials. Classes lie along the last axis of `pvals`, and of the result."""
    pvals = as_tensor_variable(pvals)
    shape = [*_shape(size, ndim, n, pvals.sum(-1)), Shape_i(pvals.ndim - 1)(pvals)]
    return _draw("multinomial", random_state, shape, dtype, n, pvals)


def _method(function: Any) -> Any:
    def method(self: RandomStreams, *args: Any, **options: Any) -> Any:
        return self.gen(function, *args, **options)

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    return method


class RandomStreams:
    """A source of random variables on the host. Its methods are the functions of `raw_random`, without their state.

    Each variable has its own state, the shared variable `variable.rng`, which advances once for each call of a function
    that uses it.
    """

    def __init__(self, seed: Any = None) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[tuple[Any, Any]] = []
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """Restart every variable as if this object had been made with `seed`."""
        self.gen_seedgen = np.random.RandomState(self.default_instance_seed if seed is None else seed)
        for state, _ in self.state_updates:
            state.set_value(self._new_state(), borrow=True)

    def updates(self) -> list[tuple[Any, Any]]:
        """Each variable's state and its next value. Functions apply these by default."""
        return list(self.state_updates)

    def __getitem__(self, state: Any) -> Any:
        return state.get_value(borrow=True)

    def __setitem__(self, state: Any, value: Any) -> None:
        state.set_value(value, borrow=True)

    def _new_state(self) -> Any:
        return np.random.RandomState(int(self.gen_seedgen.randint(2**30)))

    def gen(self, op: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """A variable from `op(state, ...)`, which returns the next state and a sample."""
        state = shared(self._new_state(), borrow=True)
        state.tag.is_rng = True
        state.default_update, sample = op(state, *args, **options)
        sample.rng, sample.update = state, (state, state.default_update)
        self.state_updates.append(sample.update)
        return sample

    uniform, normal, binomial, poisson = map(_method, (uniform, normal, binomial, poisson))
    random_integers, choice, permutation, multinomial = map(
        _method, (random_integers, choice, permutation, multinomial)
    )

    def shuffle_row_elements(self, input: Any) -> Any:
        """`input` with each row, along the last axis, in an order of its own."""
        x = as_tensor_variable(input)
        *leading, length = (Shape_i(k)(x) for k in range(x.ndim))
        rows = [shape_padright(arange(size), x.ndim - 1 - k) for k, size in enumerate(leading)]
        return x[*rows, self.permutation(leading, length)]
