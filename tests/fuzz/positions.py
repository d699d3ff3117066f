"""The steps of a random program whose indices, sizes or axes may be known only when it runs."""

import operator

import numpy as np

import symgraph.tensor as T
from tests.fuzz.values import Builder, require

INTEGERS = ["int32", "int32", "int64", "int64", "int8", "uint8", "uint32", "uint64"]


def _scrambled(k):
    """A number from 0 to 6, by arithmetic that overflows. `k` is an integer array or variable."""
    own = np.dtype(k.dtype).type
    return ((k * own(np.iinfo(k.dtype).max // 3 * 2 + 1) + own(77)) // own(3) % own(7)).astype("int64")


def _size(x, dtype):
    """The length of an array or variable, as one of those."""
    length = x.shape[0]
    return np.array(length).astype(dtype) if isinstance(length, int) else length.astype(dtype)


class Integers:
    """The integers of one step. Each is a function of the arrays, or else the variables, of `sources`."""

    def __init__(self, builder):
        self.builder = builder
        self.sources = []

    def held(self, value):
        self.sources.append(value)
        return operator.itemgetter(len(self.sources) - 1)

    def number(self, value, is_index=False):
        """`value` as a constant, as an input, or as the result of arithmetic on an input or a size."""
        builder, rng = self.builder, self.builder.rng
        kind = rng.random()
        if value is None or kind < 0.55:
            return lambda given: value
        if kind < 0.8:
            source = builder.number(value)
            if is_index:
                builder.positions.append(source)
            return self.held(source)
        dtype = rng.choice(INTEGERS)
        sized = [v for v in builder.inputs if v.array.ndim]
        if sized and kind < 0.87:
            whole = self.held(rng.choice(sized))

            def seed(given):
                return _size(whole(given), dtype)
        else:
            seed = self.held(builder.number(rng.randint(2, 100), dtype))
        offset = np.int64(value) - _scrambled(seed([source.array for source in self.sources]))
        return lambda given: _scrambled(seed(given)) + offset

    def array(self, size, shape):
        """Positions along an axis of this size."""
        builder = self.builder
        dtype = builder.rng.choice(INTEGERS if size < 100 else ["int32", "int64"])
        low = 0 if np.dtype(dtype).kind == "u" else -size
        source = builder.input(shape, dtype, builder.data.integers(low, size, shape).astype(dtype))
        if dtype != "uint64":  # NumPy takes the largest of those for -1
            builder.positions.append(source)
        return self.held(source)


class PositionSteps(Builder):
    def key(self, x):
        """A random index, as a function of the values that it is made of."""
        rng, integers, makers, length = self.rng, Integers(self), [], self.rng.choice(self.sizes)
        for size in x.array.shape[: rng.randint(1, 3)]:
            kind = rng.random()
            if kind < (0.2 if size == 1 else 0.6) or not size:
                ends = [rng.choice([None, None, rng.randint(-size - 1, size + 1)]) for _ in range(2)]
                ends = [integers.number(end) for end in (*ends, rng.choice([None, None, 2, -1, -3]))]
                makers.append(lambda given, ends=ends: slice(*(end(given) for end in ends)))
            elif kind < 0.7:
                makers.append(integers.number(rng.randrange(-size, size), is_index=True))
            else:
                makers.append(integers.array(size, rng.choice([(length,)] * 4 + [(1,), (2, 1)])))
        return integers.sources, lambda *given: tuple(make(given) for make in makers)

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
        if known and self.rng.random() < 0.7:
            y = self.rng.choice(known)
        else:
            y = self.value_for(shape, x.array.dtype.name, by_type=False)

        def numpy(dtype, a, b, *i):
            a = a.copy()
            if add:
                np.add.at(a, (*key(*i), ...), np.broadcast_to(b, a[key(*i)].shape))
            else:
                a[key(*i)] = b
            return a

        write, terms = T.inc_subtensor if add else T.set_subtensor, 1 + hits.max(initial=0)
        return self.apply(
            lambda a, b, *i: write(a[key(*i)], b), numpy, x, y, *sources, error=x.error + terms * y.error, terms=terms
        )

    def step_alloc(self, x):
        """A new first axis, which may be empty, and longer ones in place of some of size 1."""
        stretched = {k: self.rng.choice([0, 2, 3]) for k, size in enumerate(x.array.shape) if size == 1}
        count = self.rng.choice([0, *self.sizes * 2])
        require(count * x.array.size * 3 ** len(stretched) <= 200_000)
        integers = Integers(self)
        first = integers.number(count)

        def shape(a, given):
            return [first(given), *(stretched.get(k, a.shape[k]) for k in range(a.ndim))]

        return self.apply(
            lambda a, *i: T.alloc(a, *shape(a, i)),
            lambda d, a, *i: np.broadcast_to(a, shape(a, i)),
            x,
            *integers.sources,
        )

    def step_repeat(self, x):
        axis, integers = self.axis(x), Integers(self)
        count = integers.number(self.rng.choice([0, 1, 2, 3]))
        return self.apply(
            lambda a, *i: T.repeat(a, count(i), axis),
            lambda d, a, *i: np.repeat(a, count(i), axis),
            x,
            *integers.sources,
        )

    def step_join(self, x):
        axis, integers = self.axis(x), Integers(self)
        along = integers.number(self.rng.choice([axis, axis - x.array.ndim]))

        def others(v):
            return v.array.ndim, np.delete(v.array.shape, axis).tolist() if v.array.ndim > axis else None

        y = self.rng.choice([v for v in self.values if others(v) == others(x)])
        return self.apply(
            lambda a, b, *i: T.concatenate([a, b], along(i)),
            lambda d, a, b, *i: np.concatenate([a, b], axis, dtype=d),
            x,
            y,
            *integers.sources,
            terms=1,
        )

    def step_along(self, x):
        """Sort, roll or split along an axis."""
        axis, integers = self.axis(x), Integers(self)
        along = integers.number(self.rng.choice([axis, axis - x.array.ndim]))
        length = x.array.shape[axis]
        cut = self.rng.randint(0, length)
        choices = [
            (lambda a, k: T.roll(a, cut - 2, k), lambda a: np.roll(a, cut - 2, axis)),
            (lambda a, k: T.split(a, [cut, length - cut], 2, k)[1], lambda a: np.split(a, [cut], axis)[1]),
        ]
        if not self.smooth:
            choices.append((T.sort, lambda a: np.sort(a, axis)))
        symbolic, numpy = self.rng.choice(choices)
        return self.apply(lambda a, *i: symbolic(a, along(i)), lambda d, a, *i: numpy(a), x, *integers.sources)
