"""Random well-typed programs. Each `step_` method makes a new value from one that is there, or raises Skip."""

import numpy as np
import scipy.special

import symgraph as sg
import symgraph.tensor as T
from tests.fuzz.positions import PositionSteps
from tests.fuzz.values import COMPLEX, CONTINUOUS, DTYPES, FLOATS, Skip, is_coarse, require, wide_dtype


class Program(PositionSteps):
    """A few steps from one or two inputs. The last of `values` is its result."""

    def __init__(self, rng):
        super().__init__(rng)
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

    def step_unary(self, x):
        require(x.array.dtype != bool)
        name = self.rng.choice(
            ["neg", "sqr"] if self.smooth or x.is_complex else ["neg", "sqr", "abs_", "sgn", "floor"]
        )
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

    def step_complex(self, x):
        require(x.is_complex and x.size < 20)
        symbolic, numpy = self.rng.choice(
            [
                (T.conj, np.conj),
                (T.real, np.real),
                (T.imag, np.imag),
                (T.abs_, np.abs),
                (lambda a: T.complex(T.imag(a), T.real(a)), lambda a: a.imag + 1j * a.real),
                (lambda a: a / (a + 64), lambda a: a / (a + 64)),
                (lambda a: T.sqrt(a + 32), lambda a: np.sqrt(a + 32)),
                (lambda a: T.log(a + 32), lambda a: np.log(a + 32)),
                (lambda a: T.exp(a / 32), lambda a: np.exp(a / 32)),
            ]
        )
        require(x.error < 1)
        return self.apply(symbolic, lambda d, a: numpy(a.astype("D")), x, error=x.error + 1e-30, terms=4)

    def step_binary(self, x):
        x, y = self.rng.sample([x, self.partner(x)], 2)
        names = ["add", "add", "sub", "mul", "mul"] + ([] if self.smooth else ["maximum", "minimum", "int_div", "mod"])
        return self.binary(self.rng.choice(names), x, y)

    def binary(self, name, x, y):
        numpy = getattr(np, {"sub": "subtract", "mul": "multiply", "int_div": "floor_divide"}.get(name, name))
        error, terms = x.error + y.error, 1
        require(name in ("add", "mul", "maximum", "minimum") or bool not in (x.array.dtype, y.array.dtype))
        require(name in ("add", "sub", "mul") or not (x.is_complex or y.is_complex))
        if name in ("int_div", "mod"):
            require(not error and is_coarse(x.array) and is_coarse(y.array))
            require(self.special or np.all(y.array != 0) or T.add(x.variable, y.variable).dtype not in FLOATS)
        if name == "mul":
            require(not (error and self.special))  # nearly 0 times infinity could be anything
            error = x.error * y.size + y.error * x.size + x.error * y.error
        return self.apply(
            getattr(T, name), lambda d, a, b: numpy(a.astype(d), b.astype(d)), x, y, error=error, terms=terms
        )

    def step_mirror(self, x):
        """x plus a view of itself, or of its clone, which must not be computed in place."""
        axis, square = self.axis(x), x.array.shape == x.array.shape[::-1] and not any(x.variable.broadcastable)
        key = (slice(None),) * axis + (slice(None, None, -1),)
        view = (lambda a: a.T) if square and self.rng.random() < 0.5 else lambda a: a[key]
        twin = self.clone(x) if x.is_shared and self.rng.random() < 0.7 else x
        return self.apply(lambda a, b: a + view(b), lambda d, a, b: a + view(b), x, twin, terms=1)

    def step_clone(self, x):
        shared = [v for v in self.inputs if v.is_shared and v not in self.positions]
        require(shared)
        return self.clone(self.rng.choice(shared))

    def step_switch(self, x):
        y = self.partner(x)
        require(not (self.smooth or x.error or y.error or x.is_complex or y.is_complex))
        name = self.rng.choice(["less", "greater_equal", "equal"])
        compare = {"less": T.lt, "greater_equal": T.ge, "equal": T.eq}[name]

        def numpy(dtype, a, b):
            return np.where(getattr(np, name)(a.astype(dtype), b.astype(dtype)), a.astype(dtype), b.astype(dtype))

        return self.apply(lambda a, b: T.switch(compare(a, b), a, b), numpy, x, y, terms=1)

    def step_cast(self, x):
        dtype = self.rng.choice(DTYPES)
        require(dtype not in COMPLEX if self.special else dtype in COMPLEX or not x.is_complex)
        if x.array.dtype in FLOATS and dtype not in CONTINUOUS:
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
        require(name in ("sum", "mean") or not x.is_complex)
        axes = (axes and axes[0]) if name == "argmax" else axes

        def numpy(dtype, a):
            a = a.astype(wide_dtype(dtype)) if name in ("sum", "mean") else a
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

    def step_rebroadcast(self, x):
        require(1 in x.array.shape)
        pattern = [size == 1 and self.rng.random() < 0.7 for size in x.array.shape]
        return self.apply(lambda a: T.patternbroadcast(a, pattern), lambda d, a: a, x)

    def step_reshape(self, x):
        shapes = [(x.array.size,), x.array.shape[::-1]] + [(-1, n) for n in x.array.shape if n and x.array.size]
        shape = self.rng.choice(shapes)
        return self.apply(lambda a: a.reshape(shape), lambda d, a: a.reshape(shape), x)

    def step_dot(self, x):
        require(x.array.ndim in (1, 2) and not (self.special and x.error))
        known = [v for v in self.values if v.array.ndim in (1, 2) and v.array.shape[0] == x.array.shape[-1]]
        shape = [x.array.shape[-1], self.rng.choice(self.sizes)][: self.rng.choice([1, 2, 2])]
        y = self.rng.choice(known) if known and self.rng.random() < 0.5 else self.input(shape)
        require(not (self.special and y.error))
        count = shape[0]
        error = count * (x.error * y.size + y.error * x.size + x.error * y.error)

        def numpy(dtype, a, b):
            a, b = (v.astype(wide_dtype(dtype)) for v in (a, b))
            return (
                np.dot(a, b)
                if not self.special
                else np.einsum("ik,k...->i..."[a.ndim == 1 :].replace("i", "i" * (a.ndim == 2)), a, b)
            )

        return self.apply(T.dot, numpy, x, y, error=error, terms=count * max(1, min(x.size, y.size)))

    def step_scaled_dot(self, x):
        """beta * z + alpha * dot(x, y). BLAS would ignore what a scale of 0 multiplies, even a NaN."""
        product = self.step_dot(x)
        dtype = product.array.dtype.name
        require(dtype in CONTINUOUS)
        scales = [0, 0, 1, -0.5] + [np.inf] * self.special
        alpha, beta = (self.number(self.rng.choice(scales), dtype) for _ in range(2))
        scaled = self.binary("mul", alpha, product)
        if self.rng.random() < 0.2:
            return scaled
        z = self.input(product.array.shape, dtype)
        return self.binary(self.rng.choice(["add", "sub"]), self.binary("mul", beta, z), scaled)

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
        require(x.array.ndim and 0 < len(x.array) < 80 and x.array.dtype in CONTINUOUS and not self.special)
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
            states, _ = sg.scan(lambda *given: step(T, *given).astype(a.dtype), a, a[0], w, go_backwards=backwards)
            return states[-1] if only_last else states

        def numpy(dtype, a, w):
            states = [a[0].astype(wide_dtype(dtype))]
            for item in a[:: -1 if backwards else 1]:
                states.append(np.asarray(step(np, item, states[-1], w)))
            return states[-1] if only_last else np.stack(states[1:])

        return self.apply(symbolic, numpy, x, other, error=8 * x.error + 1e-30, terms=8 + count)

    def step_cumsum(self, x):
        axis = self.axis(x)
        require(x.array.dtype != bool)
        count = x.array.shape[axis]

        def numpy(dtype, a):
            return np.cumsum(a, axis, wide_dtype(dtype))

        return self.apply(lambda a: T.cumsum(a, axis), numpy, x, error=count * x.error, terms=count)

    def step_arange(self, x):
        axis = self.axis(x)
        require(not self.smooth)
        return self.apply(
            lambda a: T.arange(1, a.shape[axis] + 1), lambda d, a: np.arange(1, a.shape[axis] + 1), x, error=0
        )
