"""Random well-typed programs, each built twice: as a graph, and as plain NumPy.

Data are small multiples of 1/4, so most arithmetic is exact. Every value carries a bound on its rounding error, and
only exact values reach a comparison or a cast to integers.
"""

import operator
from dataclasses import dataclass, field

import numpy as np
import scipy.special

import symgraph as sg
import symgraph.tensor as T

FLOATS = ["float32", "float64"]
DTYPES = [*FLOATS * 5, "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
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

    @property
    def size(self):
        finite = np.abs(self.array.astype("float64"))
        return float(finite[np.isfinite(finite)].max(initial=0))


def require(condition):
    if not condition:
        raise Skip


class Program:
    """A `smooth` program is differentiable: float64, random reals, and no kinks."""

    def __init__(self, rng):
        self.rng, self.data = rng, np.random.default_rng(rng.randrange(2**32))
        self.smooth = rng.random() < 0.2
        self.special = not self.smooth and rng.random() < 0.2
        self.sizes = [rng.choice(LARGE if rng.random() < 0.15 else SIZES) for _ in range(2)] + [rng.choice(SIZES[:9])]
        self.dtypes = ["float64"] if self.smooth else [rng.choice(DTYPES) for _ in range(2)]
        self.inputs, self.values = [], []
        shape = self.sizes[: rng.choice([1, 2, 2, 2, 3])]
        for _ in range(rng.randint(1, 2)):
            self.values.append(self.input(shape))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_binary] * 3 + [self.step_reduce, self.step_unary]
        target = len(self.values) + rng.randint(1, 9)
        for _ in range(60):
            try:
                with np.errstate(all="ignore"):
                    self.values.append(rng.choice(steps)(self.pick()))
            except Skip:
                continue
            if len(self.values) == target:
                break

    def pick(self):
        return self.values[-1] if self.rng.random() < 0.6 else self.rng.choice(self.values)

    def sample(self, shape, dtype):
        if self.smooth:
            return self.data.uniform(-1, 1, shape)
        array = np.asarray(self.data.integers(-8 * (dtype[0] in "fi"), 9, shape) / (4 if dtype in FLOATS else 1))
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

    def apply(self, symbolic, numpy, *sources, error=None, terms=0):
        """`error` bounds what the sources' errors cause; `terms` is how many roundings the step adds."""
        variable = symbolic(*(source.variable for source in sources))

        def compute(*arrays):
            return np.asarray(numpy(variable.dtype, *arrays)).astype(variable.dtype)

        value = Value(variable, compute(*(source.array for source in sources)), 0.0, compute, list(sources))
        require(value.array.size <= 200_000 and value.array.ndim <= 4)
        value.error = sum(source.error for source in sources) if error is None else error
        if variable.dtype in FLOATS:
            size = max(value.size, *(source.size for source in sources))
            require(size < (50 if self.smooth else 1e12))
            exact = not value.error and size * terms < 2**11 and all(_is_coarse(v.array) for v in (value, *sources))
            value.error += 0 if exact else 4 * terms * np.finfo(variable.dtype).eps * max(size, 1)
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

    def value_for(self, shape, dtype=None):
        """A new input that broadcasts to `shape`."""
        shape = [1 if self.rng.random() < 0.3 else n for n in shape[self.rng.choice([0, 0, 1]) :]]
        return self.input(shape, dtype, pattern=[n == 1 for n in shape])

    def axis(self, x):
        require(x.array.ndim)
        return self.rng.randrange(x.array.ndim)

    def step_unary(self, x):
        require(x.array.dtype != bool)
        name = self.rng.choice(["neg", "sqr"] if self.smooth else ["neg", "sqr", "abs_", "sgn", "floor"])
        require(not x.error or name not in ("sgn", "floor"))
        numpy = {"neg": np.negative, "sqr": np.square, "abs_": np.abs, "sgn": np.sign, "floor": np.floor}[name]
        error, terms = x.error * (1 + 2 * x.size + x.error), 1 + x.size * (name == "sqr")
        return self.apply(getattr(T, name), lambda d, a: numpy(a.astype(d)), x, error=error, terms=terms)

    def step_function(self, x):
        require(x.array.dtype in FLOATS and x.size < 20)
        symbolic, numpy = self.rng.choice(
            [
                (T.tanh, np.tanh),
                (T.nnet.sigmoid, scipy.special.expit),
                (T.nnet.softplus, lambda a: np.logaddexp(a, 0)),
                (T.sin, np.sin),
                (lambda a: T.exp(-(a**2)), lambda a: np.exp(-(a**2))),
                (lambda a: T.log(1 + a * a), lambda a: np.log(1 + a * a)),
                (lambda a: 1 / T.sqrt(2 + a * a), lambda a: 1 / np.sqrt(2 + a * a)),
            ]
        )
        return self.apply(symbolic, lambda d, a: numpy(a.astype("d")), x, error=x.error + 1e-30, terms=4)

    def step_binary(self, x):
        x, y = self.rng.sample([x, self.partner(x)], 2)
        names = ["add", "add", "sub", "mul", "mul"] + ([] if self.smooth else ["maximum", "minimum", "int_div", "mod"])
        name = self.rng.choice(names)
        numpy = getattr(np, {"sub": "subtract", "mul": "multiply", "int_div": "floor_divide"}.get(name, name))
        error, terms = x.error + y.error, 1
        require(name in ("add", "mul", "maximum", "minimum") or bool not in (x.array.dtype, y.array.dtype))
        if name in ("int_div", "mod"):
            require(not error and _is_coarse(x.array) and _is_coarse(y.array))
            require(self.special or np.all(y.array != 0) or np.result_type(x.array, y.array).kind != "f")
        if name == "mul":
            require(not (error and self.special))  # nearly 0 times infinity could be anything
            error = x.error * y.size + y.error * x.size + x.error * y.error
        return self.apply(
            getattr(T, name), lambda d, a, b: numpy(a.astype(d), b.astype(d)), x, y, error=error, terms=terms
        )

    def step_mirror(self, x):
        """x plus a view of itself, which must not be computed in place."""
        axis, square = self.axis(x), x.array.shape == x.array.shape[::-1] and not any(x.variable.broadcastable)
        key = (slice(None),) * axis + (slice(None, None, -1),)
        view = (lambda a: a.T) if square and self.rng.random() < 0.5 else lambda a: a[key]
        return self.apply(lambda a: a + view(a), lambda d, a: a + view(a), x, error=2 * x.error, terms=1)

    def step_switch(self, x):
        y = self.partner(x)
        require(not (self.smooth or x.error or y.error))
        name = self.rng.choice(["less", "greater_equal", "equal"])
        compare = {"less": T.lt, "greater_equal": T.ge, "equal": T.eq}[name]

        def numpy(dtype, a, b):
            return np.where(getattr(np, name)(a.astype(dtype), b.astype(dtype)), a.astype(dtype), b.astype(dtype))

        return self.apply(lambda a, b: T.switch(compare(a, b), a, b), numpy, x, y, terms=1)

    def step_cast(self, x):
        dtype = self.rng.choice(DTYPES)
        if x.array.dtype in FLOATS and dtype not in FLOATS:
            require(
                not x.error
                and np.isfinite(x.array).all()
                and x.size < 100
                and (dtype[0] != "u" or np.all(x.array >= 0))
            )
        require(not self.smooth)
        return self.apply(lambda a: a.astype(dtype), lambda d, a: a, x, terms=1)

    def step_reduce(self, x):
        axes = tuple(k for k in range(x.array.ndim) if self.rng.random() < 0.5) or None
        keep, count = (
            self.rng.random() < 0.6,
            x.array.size if axes is None else np.prod([x.array.shape[k] for k in axes]),
        )
        name = self.rng.choice(["sum", "sum", "mean"] + ([] if self.smooth else ["max", "min", "any", "all", "argmax"]))
        require((count or name in ("sum", "any", "all")) and not (x.error and name in ("any", "all", "argmax")))
        axes = (axes and axes[0]) if name == "argmax" else axes

        def numpy(dtype, a):
            a = a.astype("d" if dtype in FLOATS else dtype) if name in ("sum", "mean") else a
            return getattr(np, name)(a, axes, keepdims=keep)

        error = x.error * (count if name == "sum" else 1) + 1e-30 * (name == "mean")
        terms = {"sum": count, "mean": 2}.get(name, 0)
        return self.apply(lambda a: getattr(a, name)(axes, keepdims=keep), numpy, x, error=error, terms=terms)

    def step_softmax(self, x):
        axis = self.axis(x)
        require(x.array.dtype in FLOATS and x.array.size and x.size < 20 and not self.special)
        symbolic, numpy = self.rng.choice(
            [(T.nnet.softmax, scipy.special.softmax), (T.nnet.logsoftmax, scipy.special.log_softmax)]
        )
        return self.apply(
            lambda a: symbolic(a, axis), lambda d, a: numpy(a.astype("d"), axis), x, error=2 * x.error + 1e-30, terms=8
        )

    def step_shuffle(self, x):
        order = self.rng.sample(range(x.array.ndim), x.array.ndim)
        new = (self.rng.randint(0, len(order)),) if self.rng.random() < 0.4 else ()
        pattern = [*order[: new[0]], "x", *order[new[0] :]] if new else order
        return self.apply(lambda a: a.dimshuffle(pattern), lambda d, a: np.expand_dims(a.transpose(order), new), x)

    def step_reshape(self, x):
        shapes = [(x.array.size,), x.array.shape[::-1]] + [(-1, n) for n in x.array.shape if n and x.array.size]
        shape = self.rng.choice(shapes)
        return self.apply(lambda a: a.reshape(shape), lambda d, a: a.reshape(shape), x)

    def key(self, x):
        """A random index, as a function of the values that it is made of."""
        rng, sources, makers, length = self.rng, [], [], self.rng.choice(self.sizes)

        def held(array):
            sources.append(self.input(array.shape, array.dtype.name, array))
            return operator.itemgetter(len(sources) - 1)

        def number(value):
            return held(np.array(value)) if value is not None and rng.random() < 0.3 else lambda given: value

        for size in x.array.shape[: rng.randint(1, 3)]:
            kind = rng.random()
            if kind < 0.6 or not size:
                ends = [number(rng.choice([None, None, rng.randint(-size - 1, size + 1)])) for _ in range(2)]
                ends.append(number(rng.choice([None, None, 2, -1, -3])))
                makers.append(lambda given, ends=ends: slice(*(end(given) for end in ends)))
            elif kind < 0.75:
                makers.append(number(rng.randrange(-size, size)))
            else:
                dtype = rng.choice(["int32", "int64"])
                makers.append(held(self.data.integers(-size, size, length).astype(dtype)))
        return sources, lambda *given: tuple(make(given) for make in makers)

    def step_index(self, x):
        sources, key = self.key(x)
        return self.apply(lambda a, *i: a[key(*i)], lambda d, a, *i: a[key(*i)], x, *sources)

    def step_write(self, x):
        sources, key = self.key(x)
        at = key(*(source.array for source in sources))
        shape, add = x.array[at].shape, self.rng.random() < 0.6
        hits = np.zeros(x.array.shape)
        np.add.at(hits, at, 1)
        require(add or hits.max(initial=0) <= 1)  # which of several values is set is not defined
        known = [v for v in self.values if (v.array.shape, v.array.dtype) == (shape, x.array.dtype)]
        y = self.rng.choice(known) if known else self.value_for(shape, x.array.dtype.name)

        def numpy(dtype, a, b, *i):
            a = a.copy()
            if add:
                np.add.at(a, (*key(*i), ...), np.broadcast_to(b, shape))
            else:
                a[key(*i)] = b
            return a

        write, terms = T.inc_subtensor if add else T.set_subtensor, 1 + hits.max(initial=0)
        return self.apply(
            lambda a, b, *i: write(a[key(*i)], b), numpy, x, y, *sources, error=x.error + terms * y.error, terms=terms
        )

    def step_join(self, x):
        axis = self.axis(x)

        def others(v):
            return v.array.ndim, np.delete(v.array.shape, axis).tolist() if v.array.ndim > axis else None

        y = self.rng.choice([v for v in self.values if others(v) == others(x)])
        return self.apply(
            lambda *a: T.concatenate(a, axis), lambda d, *a: np.concatenate(a, axis, dtype=d), x, y, terms=1
        )

    def step_dot(self, x):
        require(x.array.ndim in (1, 2) and not (self.special and x.error))
        known = [v for v in self.values if v.array.ndim in (1, 2) and v.array.shape[0] == x.array.shape[-1]]
        shape = [x.array.shape[-1], self.rng.choice(self.sizes)][: self.rng.choice([1, 2, 2])]
        y = self.rng.choice(known) if known and self.rng.random() < 0.5 else self.input(shape)
        require(not (self.special and y.error))
        count = shape[0]
        error = count * (x.error * y.size + y.error * x.size + x.error * y.error)

        def numpy(dtype, a, b):
            a, b = (v.astype("d" if dtype in FLOATS else dtype) for v in (a, b))
            return (
                np.dot(a, b)
                if not self.special
                else np.einsum("ik,k...->i..."[a.ndim == 1 :].replace("i", "i" * (a.ndim == 2)), a, b)
            )

        return self.apply(T.dot, numpy, x, y, error=error, terms=count * max(1, min(x.size, y.size)))

    def step_diagonal(self, x):
        offset = self.rng.randint(-2, 2)
        if x.array.ndim == 1:
            require(x.array.size < 400)
            return self.apply(lambda a: T.diag(a, offset), lambda d, a: np.diag(a, offset), x)
        require(x.array.ndim)
        axes = self.rng.sample(range(x.array.ndim), 2)
        return self.apply(lambda a: a.diagonal(offset, *axes), lambda d, a: a.diagonal(offset, *axes), x)

    def step_scan(self, x):
        """A recurrence down the first axis, whose step reads a value from outside the loop."""
        require(x.array.ndim and 0 < len(x.array) < 80 and x.array.dtype in FLOATS and not self.special)
        other, rng = self.value_for(x.array.shape[1:], x.array.dtype.name), self.rng
        backwards, only_last, count = rng.random() < 0.3, rng.random() < 0.4, len(x.array)
        step = rng.choice(
            [
                lambda xp, item, state, w: state * 0.5 + item * w,
                lambda xp, item, state, w: xp.tanh(state * 0.5 + item) * 0.5 + w,
                lambda xp, item, state, w: (state[::-1] if state.ndim else state) * 0.5 - item,
                lambda xp, item, state, w: item + w + xp.sum(state) * 2.0**-20,
            ]
        )

        def symbolic(a, w):
            states, _ = sg.scan(lambda *given: step(T, *given), a, a[0], w, go_backwards=backwards)
            return states[-1] if only_last else states

        def numpy(dtype, a, w):
            states = [a[0].astype("d")]
            for item in a[:: -1 if backwards else 1]:
                states.append(np.asarray(step(np, item, states[-1], w)))
            return states[-1] if only_last else np.stack(states[1:])

        return self.apply(symbolic, numpy, x, other, error=8 * x.error + 1e-30, terms=8 + count)

    def step_cumsum(self, x):
        axis = self.axis(x)
        require(x.array.dtype != bool)
        count = x.array.shape[axis]

        def numpy(dtype, a):
            return np.cumsum(a, axis, "d" if dtype in FLOATS else dtype)

        return self.apply(lambda a: T.cumsum(a, axis), numpy, x, error=count * x.error, terms=count)

    def step_alloc(self, x):
        count = self.rng.choice(self.sizes)
        require(count * x.array.size <= 200_000)
        return self.apply(
            lambda a: T.alloc(a, count, *(a.shape[k] for k in range(a.ndim))),
            lambda d, a: np.broadcast_to(a, (count, *a.shape)),
            x,
        )

    def step_arange(self, x):
        axis = self.axis(x)
        require(not self.smooth)
        return self.apply(
            lambda a: T.arange(1, a.shape[axis] + 1), lambda d, a: np.arange(1, a.shape[axis] + 1), x, error=0
        )

    def replay(self, changed):
        """Every value again, with other arrays for some inputs."""
        arrays = dict(changed)
        for value in self.values:
            if value.compute:
                arrays[value] = value.compute(*(arrays.get(source, source.array) for source in value.sources))
        return lambda value: arrays.get(value, value.array)


def _is_coarse(array):
    """Whether every finite element is a small multiple of 1/64, so that products of two are exact."""
    scaled = array.astype("float64")[np.isfinite(array)] * 64
    return bool(np.all((scaled == np.round(scaled)) & (np.abs(scaled) < 2**17)))
