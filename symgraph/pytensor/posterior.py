"""A model as nutpie takes it: C functions, of one flat point, for the log density and for what a draw records."""

from __future__ import annotations

import ctypes
import itertools
import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.graph.basic as theirs
import pytensor.tensor as pt
from nutpie import compile_pymc
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import Function, SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from symgraph.compile.c_function import CFunction
from symgraph.errors import DeviceError
from symgraph.forks import renewed_lock
from symgraph.pytensor.linker import MODE
from symgraph.pytensor.performed import FallbackWarning
from symgraph.pytensor.variables import is_dense

# nutpie takes a positive status for a divergence, and a negative one as fatal.
FAILED = 1
NOT_FINITE = 3
FATAL = -2


class NoGradient(Exception):
    """NUTS cannot sample from the model."""


class _Callback:
    """What stands for a `CFunction` if Python has to run some part of `f`. The chains then take turns."""

    def __init__(self, f: Function, counts: int, pointers: int, on_failure: int) -> None:
        [length] = f.maker.fgraph.inputs[0].type.shape
        lock = renewed_lock()

        def call(*arguments: int) -> int:
            point, *targets = arguments[counts:-1]
            try:
                with lock:
                    results = f(np.frombuffer(ctypes.string_at(point, 8 * length)).copy())
            except Exception:
                return on_failure
            for target, result in zip(targets, results, strict=False):
                ctypes.memmove(target, result.tobytes(), result.nbytes)
            return int(results[-1]) if len(results) > len(targets) else 0

        kind = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_uint64] * counts, *[ctypes.c_void_p] * (pointers + 1))
        self._alive = kind(call)
        self.address = ctypes.cast(self._alive, ctypes.c_void_p).value


def _pointer(f: Function, counts: int, arrays: Sequence[str], on_failure: int) -> CFunction | _Callback:
    """`f` as a C function of so many counts, the arrays, and user data, which returns a status."""
    parameters = [*["uint64_t"] * counts, *[f"double *{name}" for name in arrays], "void *"]
    try:
        if f.get_shared():
            raise DeviceError("The graph draws random numbers, or reads data that are not dense arrays.")
        return CFunction(f.vm.jit_fn, f"int64_t ({', '.join(parameters)})", on_failure=on_failure)
    except DeviceError as error:
        warnings.warn(f"The chains take turns in Python for {f.name}. {error}", FallbackWarning, stacklevel=5)
        return _Callback(f, counts, len(arrays), on_failure)


def _flat(values: Sequence[theirs.Variable]) -> theirs.Variable:
    return pt.concatenate([pt.as_tensor(x, allow_xtensor_conversion=True).ravel() for x in values]).astype("float64")


def _with_data_fixed(outputs: Sequence[theirs.Variable], parts: Mapping[theirs.Variable, theirs.Variable]) -> list[Any]:
    """The outputs as functions of the flat point. Data cannot change during a run, so become constants."""
    data = [x for x in graph_inputs(outputs) if isinstance(x, SharedVariable) and is_dense(x)]
    constants = {x: x.type.make_constant(x.get_value(), x.name) for x in data}
    return list(clone_replace(list(outputs), {**parts, **constants}))


def compile_model(
    model: pm.Model,
    var_names: Collection[str] | None,
    seed: int,
    initial_points: Mapping[Any, Any] | None = None,
    jitter_rvs: Collection[theirs.Variable] | None = None,
    default_initialization_strategy: str = "support_point",
) -> compile_pymc.CompiledPyMCModel:
    """The last three arguments are those of `nutpie.compile_pymc_model`."""
    values = [model.rvs_to_values[x] for x in model.free_RVs]
    names = [x.name for x in values]
    recorded = [x for x in model.unobserved_value_vars if x.name not in names]
    if var_names is not None:
        if unknown := set(var_names) - {*names, *(x.name for x in recorded)}:
            raise ValueError(f"sample: the model has no unobserved variable {', '.join(sorted(unknown))}.")
        recorded = [x for x in recorded if x.name in var_names]
    logp = rewrite_pregrad(model.logp())
    try:
        gradient = _flat(pt.grad(logp, values, disconnected_inputs="ignore"))
    except (NotImplementedError, NullTypeGradError) as error:
        raise NoGradient from error

    if jitter_rvs is None and default_initialization_strategy == "support_point":
        jitter_rvs = set(model.free_RVs)
    initial_point = make_initial_point_fn(
        model=model, overrides=initial_points, jitter_rvs=jitter_rvs, default_strategy=default_initialization_strategy
    )
    start = initial_point(0)
    shapes = [start[name].shape for name in names]
    flat_start = compile_pymc._rv_dict_to_flat_array_wrapper(compile_pymc._wrap_with_lock(initial_point), names, shapes)
    spans = _spans(shapes)
    point = pt.tensor("point", dtype="float64", shape=(spans[-1].stop,))
    parts = {}
    for x, span, shape in zip(values, spans, shapes, strict=True):
        parts[x] = x.type.filter_variable(point[span].reshape(shape).astype(x.dtype))

    gradient, logp = _with_data_fixed([gradient, logp.astype("float64")], parts)
    is_finite = (abs(gradient) < np.inf).all() & (abs(logp) < np.inf)
    status = pt.switch(is_finite, 0, NOT_FINITE).astype("int64")
    dense = _with_data_fixed([pt.as_tensor(x, allow_xtensor_conversion=True) for x in recorded], parts)
    with model:  # which says whether to check the parameters' bounds
        density = pm.compile([point], [gradient, logp, status], seed, MODE, name="the log density")
        record = pm.compile([point], [_flat([point, *dense])], seed + 1, MODE, name="the recorded variables")
        shapes = shapes + _shapes(dense, point, flat_start(0))

    names = names + [x.name for x in recorded]
    shape_info = names, _spans(shapes), shapes
    transformed = [model.rvs_to_values[x].name for x in model.free_RVs if model.rvs_to_transforms.get(x) is not None]
    dims, coords = compile_pymc._prepare_dims_and_coords(model, shape_info, transformed)
    return compile_pymc.CompiledPyMCModel(
        compiled_logp_func=_pointer(density, 1, ["point", "gradient", "logp"], FAILED),
        compiled_expand_func=_pointer(record, 2, ["point", "record"], FATAL),
        logp_func=density,
        expand_func=record,
        initial_point_func=flat_start,
        shared_data={},
        shared_var_keys={},
        user_data=np.zeros(1),
        shape_info=shape_info,
        n_expanded=_spans(shapes)[-1].stop,
        reparameterized_names=transformed,
        dims=dims,
        _n_dim=spans[-1].stop,
        _shapes=dict(zip(names, shapes, strict=True)),
        _coords=coords,
    )


def _spans(shapes: Sequence[Sequence[int]]) -> list[slice]:
    ends = itertools.accumulate(map(math.prod, shapes), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def _shapes(variables: Sequence[theirs.Variable], point: theirs.Variable, start: np.ndarray) -> list[tuple[int, ...]]:
    unknown = [x for x in variables if None in x.type.shape]
    found = {}
    if unknown:
        sizes = pm.compile([point], [x.shape for x in unknown], False, MODE, on_unused_input="ignore")(start)
        found = {x: tuple(shape.tolist()) for x, shape in zip(unknown, sizes, strict=True)}
    return [found.get(x, x.type.shape) for x in variables]
