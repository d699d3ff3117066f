"""`check_op`: the checks that every op of the library passes, for your own ops too."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgraph.compile.function import function
from symgraph.compile.mode import Mode
from symgraph.config import config
from symgraph.gpu.type import GpuArrayType
from symgraph.ops.autodiff.grad import Terms, grad
from symgraph.ops.type import TensorType, as_tensor_variable, float_dtypes

__all__ = ["check_op"]

# By the bytes in the narrowest float involved: the tolerance for values, and the step and tolerance for differences.
_PRECISION = {2: (5e-3, 1e-1, 1e-1), 4: (1e-4, 3e-3, 2e-2), 8: (1e-9, 1e-6, 1e-5)}


def check_op(
    build: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Sequence[Any],
    gradients: int = 2,
    empty: Sequence[Any] | None = None,
    special_values: bool = True,
    rtol: float | None = None,
) -> None:
    """Raise AssertionError unless the op `build` does what the NumPy function `reference` does.

    `build` takes a variable for each array of `inputs`, whose axes of size 1 are broadcastable, and returns a variable
    or a list of them. It is compiled with and without rewrites, for the reference linker and for `config.device`.

    The checks cover values, dtypes, inferred shapes and pickling; the gradient of every float input, up to the order
    `gradients`, against finite differences; negative strides, and on the host zero ones; the arrays `empty`, which have
    an axis of size 0; with `special_values`, NaN and infinity in each float input; and that no input is written to.
    """
    case = Case(
        getattr(build, "__name__", str(build)), build, reference, inputs, gradients, empty, special_values, rtol
    )
    check_reference(case)
    check_compiled([case])


class Trial(NamedTuple):
    """Arguments, and the results that they should give. `wanted` may stop short of the gradients."""

    arrays: list[Any]
    wanted: list[Any]


class Case:
    """An op's graph. It takes the op's inputs and then weights; it gives the outputs and then each order's gradients.

    The gradients of one order are those of the order before, summed with `weights[order]`.
    """

    def __init__(
        self,
        name: str,
        build: Callable[..., Any],
        reference: Callable[..., Any],
        inputs: Sequence[Any],
        gradients: int,
        empty: Sequence[Any] | None,
        special_values: bool,
        rtol: float | None,
    ) -> None:
        self.name, self.reference, self.special_values = name, reference, special_values
        self.sample = [np.array(value) for value in inputs]
        self.empty = None
        if empty is not None:
            self.empty = [np.array(value, x.dtype) for value, x in zip(empty, self.sample, strict=True)]
        self.inputs = [
            TensorType(x.dtype, [m == n == 1 for m, n in zip(x.shape, other.shape, strict=True)])(f"input {k}")
            for k, (x, other) in enumerate(zip(self.sample, self.empty or self.sample, strict=True))
        ]
        self.floats = [k for k, x in enumerate(self.inputs) if x.dtype in float_dtypes]
        self.orders = [[as_tensor_variable(out) for out in _as_list(build(*self.inputs))]]
        self.weights: list[dict[int, Any]] = []
        for _ in range(gradients):
            self._differentiate()
        self.arguments = [*self.inputs, *(weight for weights in self.weights for weight in weights.values())]
        self.results = [result for order in self.orders for result in order]
        self.labels = [f"output {k}" for k in range(len(self.orders[0]))]
        self.labels += [f"gradient {n} of input {k}" for n in range(1, len(self.orders)) for k in self.floats]
        kinds = [x.type.numpy_dtype for x in (*self.inputs, *self.orders[0])]
        narrowest = min((np.finfo(kind).bits // 8 for kind in kinds if kind.kind in "fc"), default=8)
        default, self.step, self.slope_rtol = _PRECISION[narrowest]
        self.rtol = rtol or default
        self.plain = self.compile(Mode("py", None))

    def _differentiate(self) -> None:
        weights = {k: out.type() for k, out in enumerate(self.orders[-1]) if out.dtype in float_dtypes}
        if weights and self.floats:
            known = Terms()
            for k, weight in weights.items():
                out = self.orders[-1][k]
                known[out] = known[out] + weight if out in known else weight
            wrt = [self.inputs[k] for k in self.floats]
            self.orders.append(grad(None, wrt, known_grads=known, disconnected_inputs="ignore"))
            self.weights.append(weights)

    def compile(self, mode: Mode, results: Any = None) -> Any:
        return function(
            self.arguments, results or self.results, mode, no_default_updates=True, on_unused_input="ignore"
        )

    def trial(self, inputs: Sequence[Any], gradients: bool = False) -> Trial:
        """The outputs come from the reference, and the gradients from the graph as it was built."""
        with np.errstate(all="ignore"):
            wanted = [np.asarray(value) for value in _as_list(self.reference(*(x.copy() for x in inputs)))]
        if len(wanted) != len(self.orders[0]):
            raise AssertionError(f"{self.name}: it has {len(self.orders[0])} outputs, the reference {len(wanted)}.")
        rng, arrays = np.random.default_rng(0), list(inputs)
        for order, weights in enumerate(self.weights):
            for k, weight in weights.items():
                shape = inputs[self.floats[k]].shape if order else wanted[k].shape
                arrays.append(np.asarray(rng.uniform(0.5, 1.5, shape), weight.dtype))
        return Trial(arrays, wanted + self.plain(*arrays)[len(wanted) :] if gradients else wanted)

    def trials(self) -> dict[str, Trial]:
        trials = {"the sample": self.trial(self.sample, gradients=True)}
        trials["reversed strides"] = trials["the sample"]
        if self.empty is not None:
            trials["empty inputs"] = self.trial(self.empty, gradients=True)
        for k in self.floats if self.special_values else ():
            for value in (np.nan, np.inf, -np.inf) if self.sample[k].size else ():
                inputs = [x.copy() for x in self.sample]
                inputs[k].flat[inputs[k].size // 2] = value
                trials[f"{value} in input {k}"] = self.trial(inputs)
        if repeated := self._repeated():
            trials["zero strides"] = repeated
        return trials

    def _repeated(self) -> Trial | None:
        """A trial whose float inputs repeat their first row, unless that leaves the op's domain."""
        inputs = [
            np.broadcast_to(x[:1], x.shape) if k in self.floats and x.ndim else x for k, x in enumerate(self.sample)
        ]
        try:
            trial = self.trial(inputs)
            self.compare(self.plain(*(x.copy() for x in trial.arrays)), trial, "")
        except (ArithmeticError, AssertionError, ValueError):  # a singular matrix, or ties that may go either way
            return None
        return trial if all(np.all(np.abs(value) < np.float64(1e6)) for value in trial.wanted) else None

    def compare(self, got: Sequence[Any], trial: Trial, where: str) -> None:
        for value, want, variable, label in zip(got, trial.wanted, self.results, self.labels, strict=False):
            about, value = f"{self.name}, {label}, {where}", np.asarray(value)
            if (value.dtype, value.shape) != (variable.dtype, want.shape):
                raise AssertionError(f"{about}: got {value.dtype} {value.shape}, not {variable.dtype} {want.shape}.")
            if value.dtype.kind in "fc":
                scale = np.abs(want[np.isfinite(want)]).max(initial=1) if "gradient" in label else 1
                np.testing.assert_allclose(value, want, self.rtol, self.rtol * scale, err_msg=about)
            else:
                np.testing.assert_array_equal(value, want, err_msg=about)


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def check_reference(case: Case) -> None:
    """Everything that needs no kernel."""
    trials = case.trials()
    sample = trials["the sample"]
    _check_dtypes(case, sample)
    _run([case], [trials], case.plain, "the reference linker")
    _run([case], [trials], case.compile(Mode("py", "fast_run")), "the reference linker with rewrites")
    case.compare(pickle.loads(pickle.dumps(case.plain))(*sample.arrays), sample, "after pickling")
    shapes = case.compile(Mode("py", "fast_run"), [result.shape for result in case.results])
    for trial in (sample, trials.get("empty inputs", sample)):
        for shape, want, label in zip(shapes(*trial.arrays), trial.wanted, case.labels, strict=True):
            if tuple(shape) != want.shape:
                raise AssertionError(f"{case.name}, {label}: the inferred shape is {shape}, not {want.shape}.")
    _check_gradients(case, sample)


def _check_dtypes(case: Case, sample: Trial) -> None:
    """The reference may work in a wider dtype than the inputs', where the op keeps theirs."""
    for k, (out, want) in enumerate(zip(case.orders[0], sample.wanted, strict=False)):
        kept = any(x.dtype == out.dtype for x in case.inputs) and np.can_cast(out.dtype, want.dtype)
        if out.dtype != want.dtype and not (kept and out.type.numpy_dtype.kind == want.dtype.kind):
            raise AssertionError(f"{case.name}, output {k}: its dtype is {out.dtype}, the reference's {want.dtype}.")


def _check_gradients(case: Case, sample: Trial) -> None:
    """Along random directions, compare each order with central differences of the order before."""
    rng, given = np.random.default_rng(1), dict(zip(case.arguments, sample.arrays, strict=True))
    starts = np.cumsum([0, *map(len, case.orders)])
    for number, k in [*enumerate(case.floats)] * 3:
        x, arrays = case.sample[k], list(sample.arrays)
        step = case.step * rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
        high, low = np.asarray(x + step, x.dtype), np.asarray(x - step, x.dtype)
        above, below = (case.plain(*arrays[:k], end, *arrays[k + 1 :]) for end in (high, low))
        for order, weights in enumerate(case.weights):
            position = starts[order + 1] + number
            about, gradient = f"{case.name}, {case.labels[position]}", sample.wanted[position]
            if gradient.shape != x.shape:
                raise AssertionError(f"{about}: its shape is {gradient.shape}, not {x.shape}.")
            terms = gradient * np.subtract(high, low, dtype="float64")
            change = sum(
                np.vdot(given[weight], np.subtract(above[starts[order] + j], below[starts[order] + j], dtype="float64"))
                for j, weight in weights.items()
            )
            if not abs(terms.sum() - change) <= max(case.slope_rtol, case.rtol) * (np.abs(terms).sum() + case.step):
                slopes = f"{terms.sum() / case.step:.8g}, but finite differences give {change / case.step:.8g}"
                raise AssertionError(f"{about}: along a random direction the slope is {slopes}.")


def check_compiled(cases: Sequence[Case]) -> None:
    """Run kernels on `config.device`. The cases share functions, since a GPU's compiler is slow to start."""
    trials = [case.trials() for case in cases]
    arguments = [x for case in cases for x in case.arguments]
    results = [result for case in cases for result in case.results]
    # Arrays are passed as they lie on the device, because an upload would hide their strides.
    resident = {
        x: GpuArrayType(x.dtype, x.broadcastable)(x.name)
        for x in arguments
        if config.device != "cpu" and x.ndim and x.dtype in ("float32", "float64")
    }
    for optimizer in ("fast_run", None):
        compiled = function(
            [resident.get(x, x) for x in arguments],
            results,
            Mode("cvm", optimizer),
            givens={x: as_tensor_variable(twin) for x, twin in resident.items()},
            no_default_updates=True,
            on_unused_input="ignore",
        )
        _run(cases, trials, compiled, f"{config.device} {'with' if optimizer else 'without'} rewrites")


def _run(cases: Sequence[Case], trials: Sequence[dict[str, Trial]], compiled: Any, where: str) -> None:
    kinds = [entry.variable.type for entry in compiled.maker.inputs]
    for label in dict.fromkeys(label for own in trials for label in own):
        chosen = [own.get(label, own["the sample"]) for own in trials]
        before = [array for trial in chosen for array in trial.arrays]
        passed = [_lay_out(array, kind, label) for array, kind in zip(before, kinds, strict=True)]
        try:
            results = compiled(*passed)
        except Exception as error:
            error.add_note(f"While checking {', '.join(case.name for case in cases)} on {label}, {where}.")
            raise
        for case, trial in zip(cases, chosen, strict=True):
            for variable, array, after in zip(case.arguments, trial.arrays, passed, strict=False):
                if np.asarray(after).tobytes() != array.tobytes():
                    raise AssertionError(f"{case.name}: {variable} was written to, on {label}, {where}.")
            case.compare(results, trial, f"on {label}, {where}")
            del results[: len(case.results)], passed[: len(case.arguments)]


def _lay_out(array: Any, kind: Any, label: str) -> Any:
    """A copy of `array` where `kind` lives, with the strides that the trial is about."""
    if not array.ndim or not array.size:
        return kind.filter(array.copy())
    if label == "reversed strides":
        backwards = (slice(None, None, -1),) * array.ndim
        return kind.filter(array[backwards].copy())[backwards]
    if not array.strides[0] and kind.device is None:
        return np.broadcast_to(array[:1].copy(), array.shape)
    return kind.filter(array.copy())
