"""The values of a random program, each built twice: as a variable, and as plain NumPy.

Data are small multiples of 1/4, so most arithmetic is exact. Every value carries a bound on its rounding error, and
only exact values reach a comparison or a cast to integers.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import symgraph as sg
import symgraph.tensor as T
from symgraph.compile import SharedVariable
from symgraph.dtype import widened

HALVES = ["float16", "bfloat16"]
FLOATS = ["float32", "float64", *HALVES]
COMPLEX = ["complex64", "complex128"]
CONTINUOUS = FLOATS + COMPLEX
DTYPES = [*FLOATS[:2] * 4, *CONTINUOUS, *HALVES, *COMPLEX]
DTYPES += ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
LARGE = [64, 70, 131, 300]  # enough for threads, chains, partial sums and BLAS


class Skip(Exception):
    """The step does not suit the values that were drawn."""


@dataclass(eq=False)
class Value:
    variable: object
    array: np.ndarray
    error: float = 0.0
    compute: object = None  # its NumPy function, of the arrays of `sources`
    sources: list = field(default_factory=list)
    original: "Value | None" = None  # of a cloned shared variable: the input whose container it has

    @property
    def is_shared(self):
        return isinstance(self.variable, SharedVariable)

    @property
    def is_complex(self):
        return self.array.dtype.kind == "c"

    def replay(self, changed):
        """Its array again, given other arrays for some inputs. What it computes is added to `changed`."""
        if self not in changed and self.compute:
            changed[self] = self.compute(*(source.replay(changed) for source in self.sources))
        return changed.get(self, self.array)

    @property
    def size(self):
        finite = np.abs(self.array if self.is_complex else self.array.astype("float64"))
        return float(finite[np.isfinite(finite)].max(initial=0))


def require(condition):
    if not condition:
        raise Skip


class Builder:
    """Draws inputs, and applies functions to values. A `smooth` program is differentiable: random reals, no kinks."""

    def __init__(self, rng):
        self.rng, self.data = rng, np.random.default_rng(rng.randrange(2**32))
        self.smooth = rng.random() < 0.2
        self.special = not self.smooth and rng.random() < 0.2
        self.sizes = [rng.choice(LARGE if rng.random() < 0.15 else SIZES) for _ in range(2)] + [rng.choice(SIZES[:9])]
        self.dtypes = ["float64"] if self.smooth else [rng.choice(DTYPES) for _ in range(2)]
        self.special &= not set(self.dtypes) & set(COMPLEX)  # libraries differ on which parts become NaN
        if rng.random() < 0.15:
            self.sizes[rng.randrange(2)] = 1
        self.inputs, self.values = [], []
        self.positions = []  # the inputs that are used as indices

    def pick(self):
        return self.values[-1] if self.rng.random() < 0.6 else self.rng.choice(self.values)

    def sample(self, shape, dtype):
        if self.smooth:
            return self.data.uniform(-1, 1, shape)
        if dtype in COMPLEX:
            return np.asarray(self.sample(shape, "float32") + 1j * self.sample(shape, "float32"), dtype)
        is_signed = dtype in FLOATS or dtype[0] == "i"
        array = np.asarray(self.data.integers(-8 * is_signed, 9, shape) / (4 if dtype in FLOATS else 1))
        array = array > 4 if dtype == "bool" else array.astype(dtype)
        if self.special and dtype != "bool":
            odd = [np.nan, np.inf, -np.inf] if dtype in FLOATS else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
            array = np.where(self.data.random(shape) < 0.1, self.data.choice(np.array(odd, dtype), shape), array)
        return np.asarray(array)

    def input(self, shape, dtype=None, array=None, pattern=None):
        rng, dtype = self.rng, dtype or self.rng.choice(self.dtypes)
        twins = [v.array for v in self.inputs if (v.array.shape, v.array.dtype) == (tuple(shape), dtype)]
        if array is None and twins and rng.random() < 0.15:  # an alias of another input
            array = twins[0][::-1] if shape and rng.random() < 0.5 else twins[0]
        elif array is None and shape and rng.random() < 0.3:
            steps = [rng.choice([1, 2, -1]) for _ in shape]
            array = self.sample([n * abs(step) for n, step in zip(shape, steps, strict=True)], dtype)
            array = np.asarray(array, order=rng.choice("CF"))[tuple(slice(None, None, step) for step in steps)]
        elif array is None:
            array = self.sample(shape, dtype)
        pattern = pattern or [n == 1 and rng.random() < 0.5 for n in shape]
        if rng.random() < 0.3:
            variable = sg.shared(array, broadcastable=pattern, borrow=rng.random() < 0.5)
        else:
            variable = T.TensorType(array.dtype, pattern)()
        self.inputs.append(Value(variable, array))
        return self.inputs[-1]

    def clone(self, shared):
        """Another variable with the same container."""
        self.inputs.append(Value(shared.variable.clone(), shared.array, original=shared.original or shared))
        return self.inputs[-1]

    def number(self, value, dtype="int64"):
        """A scalar that is known only when the function runs."""
        return self.input((), dtype, np.array(value, dtype))

    def apply(self, symbolic, numpy, *sources, error=None, terms=0):
        """`error` bounds what the sources' errors cause; `terms` is how many roundings the step adds."""
        variable = symbolic(*(source.variable for source in sources))

        working = "float32" if variable.dtype in HALVES else variable.dtype

        def unrounded(*arrays):
            return np.asarray(numpy(working, *map(widened, arrays))).astype(working)

        def compute(*arrays):
            return unrounded(*arrays).astype(variable.dtype)

        value = Value(variable, compute(*(source.array for source in sources)), 0.0, compute, list(sources))
        require(value.array.size <= 200_000 and value.array.ndim <= 4)
        value.error = sum(source.error for source in sources) if error is None else error
        if variable.dtype in CONTINUOUS:
            size = max(value.size, *(source.size for source in sources))
            require(size < (50 if self.smooth else 1e12))
            exact = not value.error and size * terms < 2**11 and all(is_coarse(v.array) for v in (value, *sources))
            value.error += 0 if exact else 4 * terms * np.finfo(working).eps * max(size, 1)
        if variable.dtype in HALVES:
            wide = unrounded(*(source.array for source in sources))
            require(max(size, np.abs(wide[np.isfinite(wide)]).max(initial=0)) + value.error < 1e4)
            if not (exact and all(fits(array, variable.dtype) for array in (wide, *(v.array for v in sources)))):
                # However many terms there are, they add up in float32. A formula of several nodes may round at each.
                value.error += min(terms, 4) * float(ml_dtypes.finfo(variable.dtype).eps) * max(size, 1)
        return value

    def partner(self, x):
        """A value that broadcasts against x."""
        pattern, shape = x.variable.broadcastable, x.array.shape
        fitting = [
            v
            for v in self.values
            if all(
                a == b or one or other
                for a, b, one, other in zip(
                    shape[::-1], v.array.shape[::-1], pattern[::-1], v.variable.broadcastable[::-1], strict=False
                )
            )
        ]
        if (kind := self.rng.random()) < 0.6:
            return self.rng.choice(fitting)
        if kind < 0.75:
            number = np.asarray(self.rng.choice([0, 1, 1, 2, 3]), x.array.dtype)
            return Value(T.constant(number), number)
        return self.value_for(shape)

    def value_for(self, shape, dtype=None, by_type=True):
        """A new input that broadcasts to `shape`. Unless `by_type`, its axes of size 1 need not be broadcastable."""
        shape = [1 if self.rng.random() < 0.3 else n for n in shape[self.rng.choice([0, 0, 1]) :]]
        return self.input(shape, dtype, pattern=[n == 1 for n in shape] if by_type else None)

    def axis(self, x):
        require(x.array.ndim)
        return self.rng.randrange(x.array.ndim)


def fits(array, dtype):
    """Whether `dtype` holds every element exactly."""
    wide = array.astype("float64")
    return np.array_equal(wide.astype(dtype).astype("float64"), wide, equal_nan=True)


def wide_dtype(dtype):
    """What NumPy adds up values of `dtype` in."""
    if dtype in CONTINUOUS:
        return "D" if dtype in COMPLEX else "d"
    return dtype


def is_coarse(array):
    """Whether every finite element is a small multiple of 1/64, so that products of two are exact."""
    if array.dtype.kind == "c":
        return is_coarse(array.real) and is_coarse(array.imag)
    scaled = array.astype("float64")[np.isfinite(array)] * 64
    return bool(np.all((scaled == np.round(scaled)) & (np.abs(scaled) < 2**17)))
