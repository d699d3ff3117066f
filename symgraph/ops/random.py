"""Random numbers that are computed inside kernels, from a counter."""

from __future__ import annotations

from collections.abc import Sequence
from math import pi
from typing import Any

import numpy as np

from symgraph.config import config
from symgraph.graph.basic import Apply, Variable
from symgraph.graph.shared import shared
from symgraph.kernel.expr import Expr, bits, call, index
from symgraph.kernel.lowering import Lowering
from symgraph.kernel.philox import philox
from symgraph.kernel.view import View, dense_strides
from symgraph.ops import math
from symgraph.ops.elemwise import output
from symgraph.ops.shape import SizedOp, as_size, as_sizes, is_one
from symgraph.ops.type import TensorType, as_tensor_variable, dtype_name, float_dtypes, upcast

STATE = TensorType("uint64", [False])  # the key, then the number of the next draw
BAD_STATE = "a state has 2 elements, not {}."


class PhiloxUniform(SizedOp):
    """`op(state, *shape)`: numbers in (0, 1). Each depends only on the state and on its own position in C order."""

    __props__ = ("dtype",)

    def __init__(self, dtype: Any = None) -> None:
        self.dtype = dtype_name(dtype)
        if self.dtype not in ("float32", "float64"):
            raise TypeError(f"{self}: the dtype must be float32 or float64.")

    def make_node(self, state: Any, *shape: Any) -> Apply:
        state, sizes = STATE.filter_variable(as_tensor_variable(state)), [as_size(size, self) for size in shape]
        return Apply(self, [state, *sizes], [output(self.dtype, list(map(is_one, sizes)))])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        state, result = inputs[0], np.empty(tuple(map(int, inputs[1:])), self.dtype)
        if len(state) != 2:
            raise ValueError(BAD_STATE.format(len(state)))
        precision = np.finfo(self.dtype).nmant
        cells = philox(np.arange(result.size, dtype="uint64"), state[1:], state[:1]) >> (64 - precision)
        result[...] = ((cells + 0.5) / 2**precision).reshape(result.shape)
        output_storage[0][0] = result

    def infer_shape(self, node: Apply, shapes: Any) -> Any:
        return [node.inputs[1:]]

    def do_constant_folding(self, node: Apply) -> bool:
        return False

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        return self.with_sizes([None], inputs)

    def lower(self, ctx: Lowering, node: Apply, state: View, *_: None) -> View:
        ctx.same(state.shape[0], 2, BAD_STATE, state.shape[0])
        shape = [ctx.natural(ctx.size(size)) for size in node.inputs[1:]]
        kind = np.finfo(self.dtype)

        def element(*position: Expr) -> Expr:
            flat = sum((at * stride for at, stride in zip(position, dense_strides(shape), strict=True)), index(0))
            cell = call("philox", flat.cast("uint64"), state[1], state[0]) >> (64 - kind.nmant)
            # As the mantissa of a number in [1, 2) it needs no conversion, and the subtraction is exact.
            number = (cell.cast(f"uint{kind.bits}") | bits(1, self.dtype)).bitcast(self.dtype)
            return number - (1 - float(kind.eps) / 2)

        return ctx.map(shape, element)


def sample_shape(size: Any, ndim: int | None) -> list[Any]:
    """A sample's shape as scalars. `ndim` is needed only when `size` is a vector of unknown length."""
    if ndim is not None and isinstance(size, Variable) and size.type.ndim == 1:
        size = [size[k] for k in range(ndim)]  # type: ignore[index]
    try:
        sizes = as_sizes(size, "random")
    except ValueError:
        raise ValueError(f"random: the length of the size {size} is not known, so pass ndim.") from None
    if ndim not in (None, len(sizes)):
        raise ValueError(f"random: ndim is {ndim}, but the size {size} has {len(sizes)} elements.")
    return sizes


def float_dtype(dtype: Any, *parameters: Any) -> str:
    """`dtype`, which by default holds floatX and the parameters."""
    return dtype_name(dtype or upcast(config.floatX, *(as_tensor_variable(x).dtype for x in parameters)))


class MRG_RandomStreams:
    """A source of random variables that run on any device and fuse into the kernels that use them.

    Each variable has its own state, the shared variable `variable.rng`, which advances once for each call of a function
    that uses it. The generator is Philox; the name is the one that existing programs import.
    `nstreams` and `use_cuda` are accepted and have no effect.
    """

    def __init__(self, seed: Any = 12345, use_cuda: Any = None) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[tuple[Any, Any]] = []
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """Restart every variable as if this object had been made with `seed`: an integer, or a sequence of them."""
        seed = self.default_instance_seed if seed is None else seed
        try:
            self._entropy = np.random.SeedSequence(seed).entropy
        except (TypeError, ValueError):
            raise ValueError(f"A seed must be one or more non-negative integers, not {seed!r}.") from None
        for number, (state, _) in enumerate(self.state_updates):
            state.set_value(self._first_state(number))

    def updates(self) -> list[tuple[Any, Any]]:
        """Each variable's state and its next value. Functions apply these by default."""
        return list(self.state_updates)

    def _first_state(self, number: int) -> np.ndarray:
        [key] = np.random.SeedSequence(self._entropy, spawn_key=[number]).generate_state(1, "uint64")
        return np.array([key, 0], "uint64")

    def _unit(self, shape: Sequence[Any], dtype: str) -> Any:
        """A new uniform variable in (0, 1), and its state."""
        state = shared(self._first_state(len(self.state_updates)))
        state.tag.is_rng = True
        sample = PhiloxUniform("float64" if dtype == "float64" else "float32")(state, *shape)
        state.default_update = state + np.array([0, 1], "uint64")
        self.state_updates.append((state, state.default_update))
        return sample

    def _result(self, sample: Any, dtype: Any, rank: int) -> Any:
        """Finish a variable that was built on the newest state."""
        if sample.ndim != rank:
            raise ValueError(f"random: a parameter has rank {sample.ndim}, but the size only {rank}.")
        sample = math.cast(sample, dtype)
        sample.update = self.state_updates[-1]
        sample.rng = sample.update[0]
        return sample

    def uniform(
        self,
        size: Any,
        low: Any = 0.0,
        high: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: Any = None,
    ) -> Any:
        """Numbers between `low` and `high`, which broadcast against `size`."""
        shape, dtype = sample_shape(size, ndim), _real(float_dtype(dtype, low, high))
        unit = self._unit(shape, dtype)
        low, high = _parameters(unit.dtype, low, high)
        return self._result(unit * (high - low) + low, dtype, len(shape))

    def normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: Any = None,
        truncate: bool = False,
    ) -> Any:
        """Gaussian numbers; with `truncate`, only those within 2 * `std` of `avg`."""
        shape, dtype = sample_shape(size, ndim), _real(float_dtype(dtype, avg, std))
        if truncate:
            raise NotImplementedError("normal: truncate needs erfinv.")
        unit = self._unit([2, *shape], dtype)
        standard = math.sqrt(-2 * math.log(unit[0])) * math.cos(unit[1] * math.like(pi, unit))
        avg, std = _parameters(unit.dtype, avg, std)
        return self._result(avg + std * standard, dtype, len(shape))

    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: Any = None,
    ) -> Any:
        """The successes in `n` trials of probability `p`, whose shape is the default `size`. Time grows with `n`."""
        shape = sample_shape(as_tensor_variable(p).shape if size is None else size, ndim)
        precision = float_dtype(None, p) if dtype_name(dtype) != "float32" or isinstance(p, Variable) else "float32"
        if isinstance(n, int) and n == 1:
            unit = self._unit(shape, precision)
            return self._result(unit < _parameters(unit.dtype, p)[0], dtype, len(shape))
        unit = self._unit([n, *shape], precision)
        return self._result((unit < _parameters(unit.dtype, p)[0]).sum(0), dtype, len(shape))


def _real(dtype: str) -> str:
    if dtype not in float_dtypes:
        raise TypeError(f"random: this distribution needs a float dtype, not {dtype}.")
    return dtype


def _parameters(dtype: str, *values: Any) -> list[Any]:
    return [
        math.cast(x, dtype) if isinstance(x, Variable) else as_tensor_variable(np.asarray(x, dtype)) for x in values
    ]
