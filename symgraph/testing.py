"""`check_op`: the checks that every op of the library passes, for your own ops too."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from symgraph.compile.function import Function, function
from symgraph.compile.mode import Mode
from symgraph.compile.verify import Builder, built_outputs
from symgraph.config import config
from symgraph.device.gpu.array import GpuArray
from symgraph.device.registry import get_context
from symgraph.dtype import BFLOAT16, as_dtype, real_bits, widened
from symgraph.gpu.type import GpuArrayType
from symgraph.graph.basic import Type
from symgraph.ops.autodiff.grad import Terms, grad
from symgraph.ops.methods import Tensor, Tensors
from symgraph.ops.tensor_op import Arrays
from symgraph.ops.type import TensorType, as_tensor_variable, can_hold

__all__ = ["check_op"]

Oracle: TypeAlias = Callable[..., ArrayLike | Sequence[ArrayLike]]  # a list or tuple means several outputs

# The names of trials, as errors give them.
SAMPLE = "the sample"
REVERSED = "reversed strides"
EMPTY = "empty inputs"

DIRECTIONS = 3  # along which each gradient is checked


class _Precision(NamedTuple):
    rtol: float  # for values
    step: float  # for finite differences
    slope_rtol: float


# By the bits of the narrowest real number involved.
_PRECISION = {
    16: _Precision(rtol=5e-3, step=1e-1, slope_rtol=1e-1),
    32: _Precision(rtol=1e-4, step=3e-3, slope_rtol=2e-2),
    64: _Precision(rtol=1e-9, step=1e-6, slope_rtol=1e-5),
}
_BFLOAT16_PRECISION = _Precision(rtol=4e-2, step=2e-1, slope_rtol=2e-1)


def check_op(
    build: Builder,
    reference: Oracle,
    inputs: Sequence[ArrayLike],
    gradients: int = 2,
    empty: Sequence[ArrayLike] | None = None,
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
    name = getattr(build, "__name__", str(build))
    case = Case(name, build, reference, inputs, gradients, empty, special_values, rtol)
    check_reference(case)
    check_compiled([case])


class Trial(NamedTuple):
    """Arguments, and the results that they should give. `wanted` may stop short of the gradients."""

    arrays: list[np.ndarray]
    wanted: list[np.ndarray]


class Case:
    """An op's graph. It takes the op's inputs and then weights; it gives the outputs and then each order's gradients.

    `orders[0]` holds the outputs. The gradients in `orders[n + 1]`, one for each of the inputs `floats`, are those of
    `orders[n]` summed with `weights[n]`, which has a variable for the position of each float among them.
    """

    def __init__(
        self,
        name: str,
        build: Builder,
        reference: Oracle,
        inputs: Sequence[ArrayLike],
        gradients: int,
        empty: Sequence[ArrayLike] | None,
        special_values: bool,
        rtol: float | None,
        repeated_rows: bool = True,
    ) -> None:
        self.name = name
        self.repeated_rows = repeated_rows
        self.reference = reference
        self.special_values = special_values
        self.sample = [np.array(value) for value in inputs]
        self.empty = None
        if empty is not None:
            self.empty = [np.array(value, x.dtype) for value, x in zip(empty, self.sample, strict=True)]
        pairs = zip(self.sample, self.empty or self.sample, strict=True)
        self.inputs = [_type_of_both(x, other)(f"input {k}") for k, (x, other) in enumerate(pairs)]
        self.floats = [k for k, x in enumerate(self.inputs) if x.type.element.is_float]
        self.outputs = built_outputs(build, self.inputs)

        self.orders = [self.outputs]
        self.weights: list[dict[int, Tensor]] = []
        for _ in range(gradients):
            self._differentiate()
        self.arguments = [*self.inputs, *(weight for weights in self.weights for weight in weights.values())]
        self.results = [result for order in self.orders for result in order]
        self.labels = [f"output {k}" for k in range(len(self.outputs))]
        self.labels += [f"gradient {n} of input {k}" for n in range(1, len(self.orders)) for k in self.floats]

        continuous = [x.type.numpy_dtype for x in (*self.inputs, *self.outputs) if x.type.element.is_continuous]
        self.precision = _PRECISION[min(map(real_bits, continuous), default=64)]
        if any(dtype.name == BFLOAT16 for dtype in continuous):
            self.precision = _BFLOAT16_PRECISION
        self.rtol = rtol or self.precision.rtol
        self.plain = self.compile(Mode("py", None))

    def _differentiate(self) -> None:
        """Add an order, if there is anything to differentiate."""
        latest = self.orders[-1]
        weights = {k: out.type() for k, out in enumerate(latest) if out.type.element.is_float}
        if not weights or not self.floats:
            return
        known = Terms()
        for k, weight in weights.items():
            out = latest[k]
            known[out] = known[out] + weight if out in known else weight
        wrt = [self.inputs[k] for k in self.floats]
        self.orders.append(grad(None, wrt, known_grads=known, disconnected_inputs="ignore"))
        self.weights.append(weights)

    def compile(self, mode: Mode, results: Tensors | None = None) -> Function:
        return function(
            self.arguments, results or self.results, mode, no_default_updates=True, on_unused_input="ignore"
        )

    def trial(self, inputs: Arrays, gradients: bool = False) -> Trial:
        """The outputs come from the reference, and the gradients from the graph as it was built."""
        with np.errstate(all="ignore"):
            results = self.reference(*[x.copy() for x in inputs])
        listed = results if isinstance(results, list | tuple) else [results]
        wanted = [np.asarray(value) for value in listed]
        if len(wanted) != len(self.outputs):
            raise AssertionError(f"{self.name}: it has {len(self.outputs)} outputs, the reference {len(wanted)}.")
        rng = np.random.default_rng(0)
        arrays = list(inputs)
        for order, weights in enumerate(self.weights):
            for k, weight in weights.items():
                weighted = wanted[k] if order == 0 else inputs[self.floats[k]]
                arrays.append(np.asarray(rng.uniform(0.5, 1.5, weighted.shape), weight.dtype))
        if gradients:
            wanted += self.plain(*arrays)[len(self.outputs) :]
        return Trial(arrays, wanted)

    def trials(self) -> dict[str, Trial]:
        sample = self.trial(self.sample, gradients=True)
        trials = {SAMPLE: sample, REVERSED: sample}
        if self.empty is not None:
            trials[EMPTY] = self.trial(self.empty, gradients=True)
        if self.special_values:
            trials.update(self._special_trials())
        if self.repeated_rows and (repeated := self._repeated()):
            trials["zero strides"] = repeated
        return trials

    def _special_trials(self) -> Iterator[tuple[str, Trial]]:
        for k in self.floats:
            size = self.sample[k].size
            if size == 0:
                continue
            for value in (np.nan, np.inf, -np.inf):
                inputs = [x.copy() for x in self.sample]
                inputs[k].flat[size // 2] = value
                yield f"{value} in input {k}", self.trial(inputs)

    def _repeated(self) -> Trial | None:
        """A trial whose float inputs repeat their first row, unless that leaves the op's domain."""
        inputs = [
            np.broadcast_to(x[:1], x.shape) if k in self.floats and x.ndim else x for k, x in enumerate(self.sample)
        ]
        try:
            trial = self.trial(inputs)
            self.compare(self.plain(*[x.copy() for x in trial.arrays]), trial, "")
        except (ArithmeticError, AssertionError, ValueError):  # a singular matrix, or ties that may go either way
            return None
        is_moderate = all(np.all(np.abs(widened(value)) < np.float64(1e6)) for value in trial.wanted)
        return trial if is_moderate else None

    def compare(self, got: Sequence[ArrayLike], trial: Trial, where: str) -> None:
        for k, (result, want, variable) in enumerate(zip(got, trial.wanted, self.results, strict=False)):
            about = f"{self.name}, {self.labels[k]}, {where}"
            value = np.asarray(result)
            if value.dtype != variable.dtype or value.shape != want.shape:
                raise AssertionError(f"{about}: got {value.dtype} {value.shape}, not {variable.dtype} {want.shape}.")
            if variable.type.element.is_discrete:
                np.testing.assert_array_equal(value, want, err_msg=about)
                continue
            value = widened(value)
            want = widened(want)
            is_gradient = k >= len(self.outputs)
            scale = np.abs(want[np.isfinite(want)]).max(initial=1) if is_gradient else 1
            np.testing.assert_allclose(value, want, self.rtol, self.rtol * scale, err_msg=about)


def _type_of_both(a: np.ndarray, b: np.ndarray) -> TensorType:
    return TensorType(a.dtype, [m == n == 1 for m, n in zip(a.shape, b.shape, strict=True)])


def check_reference(case: Case) -> None:
    """Everything that needs no kernel."""
    trials = case.trials()
    sample = trials[SAMPLE]
    _check_dtypes(case, sample)
    _run([case], [trials], case.plain, "the reference linker")
    _run([case], [trials], case.compile(Mode("py", "fast_run")), "the reference linker with rewrites")
    unpickled = pickle.loads(pickle.dumps(case.plain))
    case.compare(unpickled(*sample.arrays), sample, "after pickling")
    _check_shapes(case, [trials[label] for label in (SAMPLE, EMPTY) if label in trials])
    _check_gradients(case, sample)


def _check_dtypes(case: Case, sample: Trial) -> None:
    """The reference may work in a wider dtype than the inputs', where the op keeps theirs."""
    for k, (out, want) in enumerate(zip(case.outputs, sample.wanted, strict=False)):
        if out.dtype == want.dtype:
            continue
        is_an_inputs = any(x.dtype == out.dtype for x in case.inputs)
        is_wider = (
            can_hold(want.dtype.name, out.type.numpy_dtype) and out.type.element.kind is as_dtype(want.dtype).kind
        )
        if not (is_an_inputs and is_wider):
            raise AssertionError(f"{case.name}, output {k}: its dtype is {out.dtype}, the reference's {want.dtype}.")


def _check_shapes(case: Case, trials: Sequence[Trial]) -> None:
    shapes = case.compile(Mode("py", "fast_run"), [result.shape for result in case.results])
    for trial in trials:
        for shape, want, label in zip(shapes(*trial.arrays), trial.wanted, case.labels, strict=True):
            if tuple(shape) != want.shape:
                raise AssertionError(f"{case.name}, {label}: the inferred shape is {shape}, not {want.shape}.")


def _check_gradients(case: Case, sample: Trial) -> None:
    rng = np.random.default_rng(1)
    for _ in range(DIRECTIONS):
        for number in range(len(case.floats)):
            _check_slopes(case, sample, number, rng)


def _check_slopes(case: Case, sample: Trial, number: int, rng: np.random.Generator) -> None:
    """Move a float input in a random direction, and compare each order with central differences of the one before."""
    k = case.floats[number]
    x = case.sample[k]
    step = case.precision.step
    move = step * rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
    high = np.asarray(x + move, x.dtype)
    low = np.asarray(x - move, x.dtype)
    above = case.plain(*sample.arrays[:k], high, *sample.arrays[k + 1 :])
    below = case.plain(*sample.arrays[:k], low, *sample.arrays[k + 1 :])

    given = dict(zip(case.arguments, sample.arrays, strict=True))
    starts = list(accumulate(map(len, case.orders), initial=0))  # of each order among the results
    rtol = max(case.precision.slope_rtol, case.rtol)
    for order, weights in enumerate(case.weights):
        position = starts[order + 1] + number
        about = f"{case.name}, {case.labels[position]}"
        gradient = sample.wanted[position]
        if gradient.shape != x.shape:
            raise AssertionError(f"{about}: its shape is {gradient.shape}, not {x.shape}.")
        terms = widened(gradient) * np.subtract(widened(high), widened(low), dtype="float64")
        change = 0.0
        for j, weight in weights.items():
            at = starts[order] + j
            difference = np.subtract(widened(above[at]), widened(below[at]), dtype="float64")
            change += np.vdot(widened(given[weight]), difference)
        if not abs(terms.sum() - change) <= rtol * (np.abs(terms).sum() + step):  # so that NaN fails
            slopes = f"{terms.sum() / step:.8g}, but finite differences give {change / step:.8g}"
            raise AssertionError(f"{about}: along a random direction the slope is {slopes}.")


def check_compiled(cases: Sequence[Case]) -> None:
    """Run kernels on `config.device`. The cases share functions, since a GPU's compiler is slow to start."""
    trials = [case.trials() for case in cases]
    arguments = [x for case in cases for x in case.arguments]
    results = [result for case in cases for result in case.results]
    # Arrays are passed as they lie on the device, because an upload would hide their strides.
    held = () if config.device == "cpu" else get_context(None).dtypes
    resident = {
        x: GpuArrayType.like(x.type, None)(x.name)
        for x in arguments
        if x.dtype in held and x.ndim and x.type.element.is_float
    }
    for optimizer, manner in (("fast_run", "with rewrites"), (None, "without rewrites")):
        compiled = function(
            [resident.get(x, x) for x in arguments],
            results,
            Mode("cvm", optimizer),
            givens=[(x, as_tensor_variable(twin)) for x, twin in resident.items()],
            no_default_updates=True,
            on_unused_input="ignore",
        )
        _run(cases, trials, compiled, f"{config.device} {manner}")


def _run(cases: Sequence[Case], trials: Sequence[dict[str, Trial]], compiled: Function, where: str) -> None:
    """Call a function of all the cases once for each name of a trial. A case that lacks that one has its sample."""
    kinds = [entry.variable.type for entry in compiled.maker.inputs]
    for label in dict.fromkeys(label for own in trials for label in own):
        chosen = [own.get(label, own[SAMPLE]) for own in trials]
        before = [array for trial in chosen for array in trial.arrays]
        passed = [_lay_out(array, kind, label) for array, kind in zip(before, kinds, strict=True)]
        try:
            results = compiled(*passed)
        except Exception as error:
            error.add_note(f"While checking {', '.join(case.name for case in cases)} on {label}, {where}.")
            raise
        for case, trial in zip(cases, chosen, strict=True):  # each takes its own from the front of both lists
            for variable, array, after in zip(case.arguments, trial.arrays, passed, strict=False):
                if np.asarray(after).tobytes() != array.tobytes():
                    raise AssertionError(f"{case.name}: {variable} was written to, on {label}, {where}.")
            case.compare(results, trial, f"on {label}, {where}")
            del results[: len(case.results)]
            del passed[: len(case.arguments)]


def _lay_out(array: np.ndarray, kind: Type, label: str) -> np.ndarray | GpuArray:
    """A copy of `array` where `kind` lives, with the strides that the trial is about."""
    has_strides = array.ndim > 0 and array.size > 0
    copy: np.ndarray | GpuArray
    if has_strides and label == REVERSED:
        backwards = (slice(None, None, -1),) * array.ndim
        copy = kind.filter(array[backwards].copy())[backwards]
    elif has_strides and array.strides[0] == 0 and kind.device is None:
        copy = np.broadcast_to(array[:1].copy(), array.shape)
    else:
        copy = kind.filter(array.copy())
    return copy
