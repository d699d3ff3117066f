"""Pooling. Maxima, sums and window sizes all separate by axis, so it is a chain of one-dimensional window ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symgraph.graph.basic import Variable
from symgraph.ops import math
from symgraph.ops.alloc import ones
from symgraph.ops.nnet.windows import INVALID, WindowMax, WindowSpread, WindowSum
from symgraph.ops.scalar import floating
from symgraph.ops.shape import Shape_i, as_size, shape_padright
from symgraph.ops.static import static_elements
from symgraph.ops.type import as_tensor_variable

MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")


class Pool:
    """`Pool(...)(x, ws, stride, pad)` pools the last `ndim` axes of `x`; see `pool_2d`."""

    def __init__(self, ignore_border: bool = False, mode: str = "max", ndim: int = 2, openmp: Any = None) -> None:
        if mode not in MODES:
            raise ValueError(f"pool: mode must be one of {', '.join(MODES)}; not {mode!r}.")
        self.ignore_border, self.mode, self.ndim = bool(ignore_border), mode, ndim

    def __call__(self, x: Any, ws: Any, stride: Any = None, pad: Any = None) -> Any:
        x = as_tensor_variable(x)
        if x.ndim < self.ndim:
            raise TypeError(f"pool: {x} needs at least {self.ndim} dimensions, but has {x.ndim}.")
        if self.mode.startswith("average"):
            x = math.cast(x, floating(x.dtype)[1])
        divisor, result = None, x
        for axis, window in enumerate(self.windows(ws, stride, pad), x.ndim - self.ndim):
            result = (WindowMax if self.mode == "max" else WindowSum)(axis, self.ignore_border)(result, *window)
            if self.mode.startswith("average"):
                counts = self._counts(x, axis, window)
                divisor = counts if divisor is None else divisor * counts
        return result if divisor is None else result / divisor

    def windows(self, ws: Any, stride: Any, pad: Any) -> list[tuple[Any, ...]]:
        """The size, stride and padding along each axis, as scalars."""
        given = {"ws": ws, "stride": ws if stride is None else stride, "pad": [0] * self.ndim if pad is None else pad}
        windows = list(zip(*(self._sizes(name, values) for name, values in given.items()), strict=True))
        for window in windows:
            size, step, padding = known = [(static_elements(value) or [None])[0] for value in window]
            if padding and not self.ignore_border:
                raise NotImplementedError(f"pool: padding of {pad} needs ignore_border=True.")
            if None not in known and not (0 <= padding < size and step > 0):  # type: ignore[operator]
                raise ValueError("pool: " + INVALID.format(*known))
        return windows

    def _sizes(self, name: str, values: Any) -> list[Any]:
        known = static_elements(values) if isinstance(values, Variable) else values
        if known is not None and (not hasattr(known, "__len__") or len(known) != self.ndim):
            raise ValueError(f"pool: {name} must have {self.ndim} sizes, not {values}.")
        return [as_size(values[k], "pool") for k in range(self.ndim)]

    def _counts(self, x: Any, axis: int, window: Sequence[Any]) -> Any:
        """How many elements each window along `axis` averages."""
        if self.ignore_border and (self.mode == "average_inc_pad" or static_elements(window[2]) == [0]):
            return math.cast(window[0], x.dtype)
        counts = WindowSum(0, self.ignore_border)(ones([Shape_i(axis)(x)], x.dtype), *window)
        return shape_padright(counts, x.ndim - 1 - axis)

    @staticmethod
    def out_shape(
        imgshape: Any, ws: Any, ignore_border: bool = False, stride: Any = None, pad: Any = None, ndim: int = 2
    ) -> list[Any]:
        """The shape that pooling gives. Sizes may be integers or variables."""
        shape = list(imgshape)
        for k in range(ndim):
            length, size, step = shape[k - ndim], ws[k], (ws if stride is None else stride)[k]
            padding = 0 if pad is None else pad[k]
            symbolic = any(isinstance(value, Variable) for value in (length, size, step, padding))
            larger, smaller = (math.maximum, math.minimum) if symbolic else (max, min)
            if ignore_border:
                shape[k - ndim] = larger((length + 2 * padding - size) // step + 1, 0)
            else:
                shape[k - ndim] = smaller(-(-length // step), -(-larger(length - size, 0) // step) + 1)
        return shape


def _either(name: str, value: Any, old_name: str, old_value: Any) -> Any:
    if value is not None and old_value is not None:
        raise ValueError(f"pool: give {name} or its older name {old_name}, not both.")
    return old_value if value is None else value


def _pooling(ndim: int) -> Any:
    def pool(
        input: Any,
        ws: Any = None,
        ignore_border: bool | None = None,
        stride: Any = None,
        pad: Any = None,
        mode: str = "max",
        ds: Any = None,
        st: Any = None,
        padding: Any = None,
    ) -> Any:
        if (ws := _either("ws", ws, "ds", ds)) is None:
            raise ValueError("pool: give the window size, ws.")
        stride, pad = _either("stride", stride, "st", st), _either("pad", pad, "padding", padding)
        return Pool(bool(ignore_border), mode, ndim)(input, ws, stride, pad)

    pool.__name__ = pool.__qualname__ = f"pool_{ndim}d"
    pool.__doc__ = f"""Pool the last {ndim} axes over windows of shape `ws`, `stride` apart (by default `ws`).

    `mode` is "max", "sum", "average_inc_pad" or "average_exc_pad". Partial windows at the far edges are kept unless
    `ignore_border`, which `pad` requires. `ds`, `st` and `padding` are older names for `ws`, `stride` and `pad`.
    """
    return pool


pool_2d, pool_3d = _pooling(2), _pooling(3)


def max_pool_2d(
    input: Any, ds: Any, ignore_border: bool | None = None, st: Any = None, padding: Any = (0, 0), mode: str = "max"
) -> Any:
    """`pool_2d` under its older name."""
    return pool_2d(input, ds, ignore_border, st, padding, mode)


def max_pool_2d_same_size(input: Any, patch_size: Any) -> Any:
    """`input` with zeros everywhere but at the maximum of each whole, non-overlapping patch."""
    x = as_tensor_variable(input)
    rows, columns = Pool(True).windows(patch_size, None, None)
    down = WindowMax(x.ndim - 2, True)(x, *rows)
    top = WindowMax(x.ndim - 1, True)(down, *columns)
    across = WindowSpread(x.ndim - 1, True)(top, down, top, *columns)
    return WindowSpread(x.ndim - 2, True)(across, x, down, *rows)
