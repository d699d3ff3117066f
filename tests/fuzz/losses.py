"""Random losses at saturated and extreme inputs, written as people write them, beside their true values.

Scores become positive numbers, such as probabilities; those pass through views and loops to a logarithm; and the loss
passes through masks to the cost. The oracle holds a positive number as its logarithm, which never saturates.
"""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.fuzz import jets
from tests.fuzz.jets import Jet, Skip
from tests.fuzz.source import Source, Term, each, objects

SHAPES = [(2,), (3,), (4,), (1, 2), (2, 1), (2, 2), (2, 2), (2, 3), (3, 2), (2, 1, 2), (1, 2, 3), (2, 2, 2)]
SATURATED = [17, 20, 30, 40, 60, 90, 104, 120, 200, 400, 720, 800, 900, 1e4]  # where 1 + e, e * e and e give out


@dataclass
class Positive:
    log: Jet
    log_of_rest: object = None  # gives log(1 - it)

    @property
    def value(self):
        return jets.exp(self.log)


def sigmoid(x):
    return Positive(-jets.softplus(-x), lambda: -jets.softplus(x))


def softmax(x, axis):
    return each(Positive)(np.apply_along_axis(lambda row: objects(jets.logsoftmax(row)), axis, x))


def logsumexp(x, axis, keepdims=False):
    if axis is None:
        return np.full((1,) * x.ndim if keepdims else (), jets.logsumexp(x.ravel()))
    total = np.apply_along_axis(lambda row: objects([jets.logsumexp(row)]), axis, x)
    return total if keepdims else total.squeeze(axis)


def clip(x, low=None, high=None):
    if low is not None and x < low:
        return x.lift(low)
    if high is not None and x > high:
        return x.lift(high)
    return x


class Loss(Source):
    """`loss` is an array and `cost` its total. With `mild` inputs, no formula needs stabilising."""

    def __init__(self, rng, mild=False):
        super().__init__(rng, rng.choice(["float32", "float64"]))
        self.mild = mild
        self.dtype = "float64" if self.chance(0.1) else self.precision
        self.infinite = not mild and self.chance(0.15)
        self.scores_made = []
        self.argument = None  # scores that a loop's step has yet to use
        self.may_loop = self.chance(0.15)

        loss = self.any_loss(rng.choice(SHAPES))
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            loss = self.pick("mask")(loss)
        self.loss = self.usable_part(loss)
        if self.chance(0.7):
            self.cost = self.let(f"{self.loss}.sum()", np.sum, self.loss)
        else:
            self.cost = self.let(f"{self.loss}.mean()", lambda x: x.sum() / x.size, self.loss)

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, family):
        return getattr(self, self.rng.choice([name for name in vars(Loss) if name.startswith(family + "_")]))

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))

    # Inputs

    def sign(self):
        return self.rng.choice([-1, 1])

    def moderate(self):
        return self.sign() * self.rng.randint(1, 300) / 100

    def magnitude(self):
        """Anywhere in the dtype's range, and often where its square is not."""
        if self.mild or self.chance(0.25):
            return abs(self.moderate())
        exponents = [3, 6, 10, 15, 20, 25, 30] if self.precision == "float32" else [3, 10, 20, 100, 160, 200, 300]
        return self.rng.choice([1, 2.5]) * 10.0 ** (self.sign() * self.rng.choice(exponents))

    def wide(self):
        return self.sign() * self.magnitude()

    def score(self):
        if self.mild or self.chance(0.3):
            return self.moderate()
        if self.chance(0.15):
            return self.rng.choice([0, self.wide()])
        return self.sign() * self.rng.choice(SATURATED)

    def deviation(self):
        """An argument for the error functions."""
        if self.mild or self.chance(0.3):
            return self.moderate() / 2
        return self.sign() * self.rng.choice([0, 1e-10, 4, 6, 9, 11, 15, 27, 30, 40, 100, 1e4])

    def gap(self):
        """A distance from 1 that the dtype can hold."""
        return 2.0 ** -self.rng.randint(1, 2 if self.mild else np.finfo(self.precision).nmant) * 1.1

    def floats(self, shape, element):
        return self.parameter(self.draw(shape, element, self.dtype))

    def conditions(self, shape, dtypes=("bool", "int8", "int32")):
        return self.draw(shape, lambda: self.chance(0.6), self.rng.choice(dtypes))

    def weights(self, shape):
        dtype = self.rng.choice([self.dtype, "float64"])
        data = self.draw(shape, lambda: abs(self.moderate()), dtype)
        return self.parameter(data) if self.chance(0.3) and not self.infinite else self.data(data)

    def fresh_scores(self, shape):
        data = self.draw(shape, self.score, self.dtype)
        if self.chance(0.15):  # close to each other, and far from 0
            data = self.draw(shape, self.moderate, self.dtype) + data.flat[0]
        if self.infinite and shape:
            data[self.rng.randrange(shape[0])] = -np.inf
        return self.parameter(data)

    def scores(self, shape):
        if self.argument and self.argument.shape == shape:
            x = self.argument
            self.argument = None
            return x
        earlier = [x for x in self.scores_made if x.shape == shape]
        if earlier and self.chance(0.3):
            return self.rng.choice(earlier)
        x = self.fresh_scores(shape)
        if shape and self.chance(0.3):
            x = self.pick("scores")(x)
        if not self.body:
            self.scores_made.append(x)
        return x

    def scores_scaled(self, x):
        factor = self.rng.choice([-1, 2, 0.5, 0.3])
        return self.map(f"{factor} * {x}", lambda x: x * factor, x)

    def scores_biased(self, x):
        bias = self.floats(x.shape[-1:], self.moderate)
        return self.let(f"{x} + {bias}", operator.add, x, bias)

    def scores_of_a_layer(self, x):
        if self.infinite:  # a matrix product has no way to leave out a row
            return x
        w = self.floats((x.shape[-1],) * 2, self.moderate)
        return self.let(f"T.dot({x}, {w})", np.dot, x, w)

    def scores_hidden(self, x):
        if self.mild:
            return x
        self.infinite = True
        keep = self.plain(self.conditions(x.shape))
        low = self.rng.choice([-np.inf, -1e9])
        return self.map(f"T.switch({keep}, {x}, {low})", lambda keep, x: x if keep else x.lift(low), keep, x)

    # Positive numbers

    def sigmoid(self, shape):
        x = self.scores(shape)
        if self.chance(0.6):
            return self.map(f"nnet.sigmoid({x})", sigmoid, x)
        forms = [
            f"1 / (1 + T.exp(-{x}))",
            f"1.0 / (T.exp(-{x}) + 1.0)",
            f"T.inv(1 + T.exp(-{x}))",
            f"T.exp({x}) / (1 + T.exp({x}))",
        ]
        if self.chance(0.85):
            return self.map(self.rng.choice(forms), sigmoid, x)
        y = self.scores(shape)
        return self.map(f"T.exp({x}) / (T.exp({x}) + T.exp({y}))", lambda x, y: sigmoid(x - y), x, y)

    def exponentials(self, x, axis):
        """Text for exp(x), and for its sum along `axis` with that axis kept."""
        e = f"T.exp({x})"
        if self.chance(0.3):
            e = self.let(f"T.exp({x} - {x}.max({axis}, keepdims=True))", lambda x: x, x)
        elif self.chance(0.5):
            e = self.let(e, lambda x: x, x)
        if self.chance(0.7):
            return e, f"{e}.sum({axis}, keepdims=True)"
        order = list(range(len(x.shape) - 1))
        order.insert(axis % len(x.shape), "x")
        return e, f"{e}.sum({axis}).dimshuffle({order})"

    def softmax(self, shape, axis=None):
        x = self.scores(shape)
        axis = self.axis(shape) if axis is None else axis
        if self.chance(0.4):
            e, total = self.exponentials(x, axis)
            text = self.rng.choice([f"{e} / {total}"] * 3 + [f"{e} * (1 / {total})"])
        elif axis != -1 or len(shape) > 2:
            text = f"nnet.softmax({x}, axis={axis})"
        else:
            text = f"nnet.softmax({x})" if len(shape) == 2 else f"nnet.softmax({x})[0]"
        return self.let(text, partial(softmax, axis=axis), x)

    def decay(self, shape):
        x = self.floats(shape, lambda: -(self.magnitude() if self.chance(0.5) else abs(self.score()) or 1))
        return self.map(f"T.exp({x})", lambda x: Positive(x, lambda: jets.log1mexp(x)), x)

    def probability(self, shape):
        """One whose complement has a stable logarithm too."""
        return self.sigmoid(shape) if self.chance(0.85) else self.decay(shape)

    def bounded_sigmoid(self, shape):
        return self.sigmoid(shape)

    def bounded_softmax(self, shape):
        return self.softmax(shape) if shape else self.sigmoid(shape)

    def bounded_quotient_with_a_factor(self, shape):
        x = self.scores(shape)
        w = self.weights(shape) if self.chance(0.6) else self.number(self.rng.choice([2, 0.5, 0.9]))
        if shape and self.chance(0.6):
            axis = self.axis(shape)
            e, total = self.exponentials(x, axis)
            quotient = partial(softmax, axis=axis)
        else:
            e = f"T.exp({x})"
            total = f"(1 + {e})"
            quotient = each(sigmoid)
        text, exponent = self.rng.choice(
            [(f"{w} * {e} / {total}", 1), (f"{e} / {total} * {w}", 1), (f"{e} / ({w} * {total})", -1)]
        )
        scale = each(lambda p, w: Positive(p.log + jets.log(w) * exponent))
        return self.let(text, lambda x, w: scale(quotient(x), w), x, w)

    def bounded_weighted_softmax(self, shape):
        """The same factor, perhaps a mask, is above and below."""
        if not shape:
            return self.sigmoid(shape)
        x = self.scores(shape)
        w = self.weights(shape) if self.mild or self.chance(0.5) else self.data(self.conditions(shape, [self.dtype]))
        axis = self.axis(shape)
        e = self.map(f"T.exp({x}) * {w}", lambda x, w: x + jets.log(w), x, w)
        return self.let(f"{e} / {e}.sum({axis}, keepdims=True)", partial(softmax, axis=axis), e)

    def bounded_softmax_of_everything(self, shape):
        x = self.scores(shape or (2,))
        total = self.rng.choice([f"T.exp({x}).sum()", f"T.exp({x}).sum({tuple(range(len(x.shape)))}, keepdims=True)"])
        p = self.let(f"T.exp({x}) / {total}", lambda x: softmax(x.ravel(), 0).reshape(x.shape), x)
        return p if shape else self.let(f"{p}[0]", lambda p: p[0], p)

    def bounded_softmax_of_one_class(self, shape):
        x = self.scores((*shape, 2))
        above = self.rng.choice([f"T.exp({x}[..., 0])", f"T.exp({x})[..., 0]"])
        log = each(Positive)
        return self.let(f"{above} / T.exp({x}).sum(-1)", lambda x: log(x[..., 0] - logsumexp(x, -1)), x)

    def bounded_tail(self, shape):
        x = self.floats(shape, self.deviation)
        text, scale, factor = self.rng.choice(
            [
                (f"T.erfc({x})", 1, 1),
                (f"1 - T.erf({x})", 1, 1),
                (f"1 + T.erf({x})", -1, 1),
                (f"0.5 * T.erfc(-{x} / np.sqrt(2))", -(0.5**0.5), 0.5),
                (f"0.5 * (1 + T.erf({x} / np.sqrt(2)))", -(0.5**0.5), 0.5),
                (f"(T.erf({x} * 0.5**0.5) + 1.0) / 2", -(0.5**0.5), 0.5),
                (f"0.5 + 0.5 * T.erf({x} / np.sqrt(2))", -(0.5**0.5), 0.5),
            ]
        )
        return self.map(text, lambda x: Positive(jets.log_erfc(x * scale) + jets.log(x.lift(factor))), x)

    def number(self, value):
        return Term(str(value), objects(self.constant(value)))

    def positive_bounded(self, shape):
        return self.pick("bounded")(shape)

    def positive_complement(self, shape):
        p = self.viewed(self.probability, shape, keep_shape=True)
        return self.map(f"1 - {p}", lambda p: Positive(p.log_of_rest()), p)

    def positive_one_and_exp(self, shape):
        x = self.scores(shape)
        return self.map(
            self.rng.choice([f"1 + T.exp({x})", f"T.exp({x}) + 1.0"]), lambda x: Positive(jets.softplus(x)), x
        )

    def positive_added_exps(self, shape):
        terms = [self.scores(shape) for _ in range(self.rng.choice([1, 2, 2, 2, 3, 4]))]
        texts = [f"T.exp({x})" for x in terms]
        if len(terms) > 1 and self.chance(0.2):
            terms.append(self.number(0))
            texts.insert(self.rng.randint(0, len(texts)), "1")
        return self.map(" + ".join(texts), lambda *row: Positive(jets.logsumexp(row)), *terms)

    def positive_summed_exps(self, shape):
        axis = self.rng.randint(0, len(shape))
        length = self.rng.choice([2, 3]) if np.prod(shape) < 5 else 2
        x = self.scores((*shape[:axis], length, *shape[axis:]))
        method, count = self.rng.choice([("sum", 1)] * 3 + [("mean", length)])
        average = each(lambda total: Positive(total - jets.log(total.lift(count))))
        return self.let(f"T.exp({x}).{method}({axis})", lambda x: average(logsumexp(x, axis)), x)

    def positive_mixture(self, shape):
        x = self.scores((*shape, 2))
        w = self.weights((2,))
        logs = each(jets.log)
        return self.let(f"({w} * T.exp({x})).sum(-1)", lambda w, x: each(Positive)(logsumexp(x + logs(w), -1)), w, x)

    def positive_product_along_an_axis(self, shape):
        p = self.sigmoid((2, *shape))
        return self.let(f"{p}.prod(0)", lambda p: each(lambda a, b: Positive(a.log + b.log))(*map(objects, p)), p)

    def positive(self, shape):
        """Perhaps a product, a quotient or a power."""
        p = self.pick("bounded" if self.chance(0.3) else "positive")(shape)
        if self.chance(0.75):
            return p
        if self.chance(0.4):
            forms = [
                (f"{p} ** 2", 2),
                (f"T.sqr({p})", 2),
                (f"T.sqrt({p})", 0.5),
                (f"{p} ** 0.3", 0.3),
                (f"1 / {p}", -1),
            ]
            text, exponent = self.rng.choice(forms)
            return self.map(text, lambda p: Positive(p.log * exponent), p)
        if self.chance(0.3):
            w = self.weights(shape)
            return self.map(f"{w} * {p}", lambda w, p: Positive(jets.log(w) + p.log), w, p)
        q = self.pick("positive")(shape)
        sign, combine = self.rng.choice([("*", operator.add), ("/", operator.sub)])
        return self.map(f"{p} {sign} {q}", lambda p, q: Positive(combine(p.log, q.log)), p, q)

    # Views

    def viewed(self, make, shape, keep_shape=False):
        """What `make` gives, perhaps in a loop, after a few views."""
        p = self.looped(make, shape) if self.wants_loop(shape) else make(shape)
        if keep_shape:
            if self.chance(0.3):
                p = self.let(f"{p}.flatten().reshape({shape})", lambda p: p, p)
            return self.view_cast(p) if self.chance(0.15) else p
        if p.shape and not self.body and self.chance(0.08):
            axis = self.axis(p.shape)
            q = make(p.shape)
            text, join = self.rng.choice([("T.concatenate", np.concatenate), ("T.stack", np.stack)])
            p = self.let(f"{text}([{p}, {q}], axis={axis})", lambda *both: join(both, axis), p, q)
        for _ in range(self.rng.choice([0, 0, 1, 1, 2, 3])):
            p = self.pick("view")(p) if p.shape else self.view_cast(p)
        return p

    def view_cast(self, x):
        return self.let(f'{x}.astype("{self.rng.choice([self.precision, "float64"])}")', lambda x: x, x)

    def view_flatten(self, x):
        return self.let(f"{x}.flatten()", np.ravel, x)

    def view_reshape(self, x):
        shape = self.rng.choice([(-1, 1), (1, -1), (-1, x.shape[0]), x.shape[::-1]])
        return self.let(f"{x}.reshape({shape})", lambda x: x.reshape(shape), x)

    def view_transpose(self, x):
        return self.let(f"{x}.T", np.transpose, x)

    def view_dimshuffle(self, x):
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        new = self.rng.randint(0, len(order))
        pattern = [*order[:new], "x", *order[new:]]
        return self.let(f"{x}.dimshuffle({pattern})", lambda x: np.expand_dims(x.transpose(order), new), x)

    def view_slice(self, x):
        axis = self.rng.randrange(len(x.shape))
        parts = {"0": 0, "-1": -1, "::-1": np.s_[::-1], "::2": np.s_[::2], ":2": np.s_[:2], "-1:": np.s_[-1:]}
        part = self.rng.choice(list(parts))
        return self.let(f"{x}[{':, ' * axis}{part}]", lambda x: x[(*[slice(None)] * axis, parts[part])], x)

    def view_rearranged(self, x):
        axis = self.rng.randrange(len(x.shape))
        forms = [
            (f"{x}.repeat(2, axis={axis})", lambda x: x.repeat(2, axis)),
            (f"{x}.swapaxes({axis}, 0)", lambda x: x.swapaxes(axis, 0)),
            (f"T.roll({x}, 1, axis={axis})", lambda x: np.roll(x, 1, axis)),
            (f"T.tile({x}, 2)", lambda x: np.tile(x, 2)),
            (f"{x}.copy()", np.copy),
        ]
        if len(x.shape) == 2:
            forms.append((f"{x}.diagonal()", np.diagonal))
        return self.let(*self.rng.choice(forms), x)

    def view_by_a_mask(self, x):
        keep = self.conditions(x.shape, ["bool"])
        keep.flat[self.rng.randrange(keep.size)] = True
        keep = self.plain(keep)
        return self.let(f"{x}[{self.rng.choice([keep, f'{keep}.nonzero()'])}]", operator.getitem, x, keep)

    def indices(self, shape, length):
        return self.plain(self.draw(shape, lambda: self.rng.randrange(length), self.rng.choice(["int32", "int64"])))

    def view_gather(self, x):
        axis = self.rng.randrange(len(x.shape))
        i = self.indices((self.rng.randint(1, 3),), x.shape[axis])
        text = self.rng.choice([f"{x}[{':, ' * axis}{i}]", f"{x}.take({i}, axis={axis})"])
        return self.let(text, lambda x, i: x.take(i, axis), x, i)

    def view_labels(self, x):
        if len(x.shape) < 2:
            return self.view_gather(x)
        i = self.indices(x.shape[:1], x.shape[1])
        return self.let(f"{x}[T.arange({i}.shape[0]), {i}]", lambda x, i: x[np.arange(len(i)), i], x, i)

    # Losses

    def any_loss(self, shape):
        if self.wants_loop(shape) and self.chance(0.4):
            return self.looped(self.any_loss, shape)
        family = self.rng.choice(["logarithm"] * 3 + ["loss"] * 5 + ["function"] * 2)
        return self.logarithm(shape) if family == "logarithm" else self.pick(family)(shape)

    def logarithm(self, shape):
        p = self.viewed(self.positive, shape)
        if self.chance(0.9):
            return self.map(f"T.log({p})", lambda p: p.log, p)
        base = self.rng.choice([2, 10])
        return self.map(f"T.log{base}({p})", lambda p: p.log / jets.log(p.log.lift(base)), p)

    def targets(self, shape):
        if self.chance(0.5):
            return self.data(self.conditions(shape, [self.dtype, self.dtype, "int8", "int32", "int64"]))
        return self.data(self.draw(shape, lambda: self.rng.choice([0, 0.125, 0.5, 1]), self.dtype))

    def loss_binary(self, shape):
        p = self.viewed(self.probability, shape)
        y = self.targets(p.shape)
        forms = [f"nnet.binary_crossentropy({p}, {y})"] * 3
        forms += [f"-{y} * T.log({p}) - (1 - {y}) * T.log(1 - {p})", f"-({y} * T.log({p}) + (1 - {y}) * T.log1p(-{p}))"]
        return self.map(self.rng.choice(forms), lambda p, y: -(y * p.log + (1 - y) * p.log_of_rest()), p, y)

    def loss_categorical(self, shape):
        p = self.viewed(lambda shape: self.softmax(shape, -1) if shape else self.sigmoid(shape), shape)
        if not p.shape:
            raise Skip
        logs = each(lambda p: p.log)
        if self.chance(0.4):
            y = self.targets(p.shape)
            return self.let(f"nnet.categorical_crossentropy({p}, {y})", lambda p, y: -(y * logs(p)).sum(-1), p, y)
        y = self.indices(p.shape[:-1], p.shape[-1])
        return self.let(
            f"nnet.categorical_crossentropy({p}, {y})",
            lambda p, y: -np.take_along_axis(logs(p), y[..., None], -1)[..., 0],
            p,
            y,
        )

    def loss_of_the_probability_itself(self, shape):
        p = self.viewed(self.pick("bounded"), shape)
        text, function = self.rng.choice(
            [
                (f"{p}", lambda p: p.value),
                (f"{p}", lambda p: p.value),
                (f"({p} - 0.25) ** 2", lambda p: (p.value - 0.25) * (p.value - 0.25)),
                (f"-{p} * T.log({p})", lambda p: -p.value * p.log),
                (f"(1 - {p}) ** 2 * T.log({p})", lambda p: (1 - p.value) * (1 - p.value) * p.log),
                (f"T.log({p} + 1e-8)", lambda p: jets.log(p.value + 1e-8)),
                (f"T.log(T.clip({p}, 1e-7, 0.999))", lambda p: jets.log(clip(p.value, 1e-7, 0.999))),
                (f"T.log(T.maximum({p}, 1e-12))", lambda p: jets.log(clip(p.value, 1e-12))),
            ]
        )
        return self.map(text, function, p)

    def loss_by_name(self, shape):
        """What the library offers as stable already, and sums that people stabilise themselves."""
        x = self.scores(shape)
        if not shape or self.chance(0.4):
            text = self.rng.choice([f"nnet.softplus({x})", f"T.log1p(T.exp({x}))"])
            return self.map(text, jets.softplus, x)
        axis = self.axis(shape)
        if self.chance(0.5):
            forms = [f"nnet.logsoftmax({x}, axis={axis})", f"{x} - T.logsumexp({x}, {axis}, keepdims=True)"]
            if self.chance(0.5):
                return self.let(forms[0], lambda x: each(lambda p: p.log)(softmax(x, axis)), x)
            return self.let(forms[1], lambda x: x - logsumexp(x, axis, True), x)
        axis = self.rng.choice([axis, axis, None])
        forms = [
            f"T.logsumexp({x}, {axis})",
            f"T.log(T.exp({x}).sum({axis}))",
            f"T.log(T.exp({x} - {x}.max({axis}, keepdims=True)).sum({axis})) + {x}.max({axis})",
        ]
        if self.infinite:  # the last is NaN for a row of -inf
            forms.pop()
        return self.let(self.rng.choice(forms), partial(logsumexp, axis=axis), x)

    def function_far_out(self, shape):
        text, function, element = self.rng.choice(
            [
                ("T.tanh({})", jets.tanh, self.score),
                ("T.tanh({})", jets.tanh, self.deviation),
                ("nnet.softsign({})", jets.softsign, self.wide),
                ("T.arcsinh({})", jets.arcsinh, self.wide),
                ("T.arcsinh(T.exp({}))", lambda x: jets.arcsinh(jets.exp(x)), self.score),
                ("T.arccosh({})", jets.arccosh, lambda: 1 + max(self.magnitude(), self.gap())),
                ("T.arctan({})", jets.arctan, self.wide),
                ("T.arcsin({})", jets.arcsin, lambda: self.sign() * (1 - self.gap())),
                ("T.arccos({})", jets.arccos, lambda: self.sign() * (1 - self.gap())),
                ("T.arctanh({})", jets.arctanh, lambda: self.sign() * (1 - self.gap())),
                ("T.erfcx({})", jets.erfcx, self.deviation),
                ("T.exp({}) - 1", jets.expm1, lambda: -self.magnitude()),
                ("T.log(-T.expm1({}))", jets.log1mexp, lambda: -self.magnitude()),
                ("T.log({})", jets.log, self.magnitude),
                ("T.sqrt({})", jets.sqrt, self.magnitude),
                ("1 / {}", jets.reciprocal, self.wide),
            ]
        )
        x = self.floats(shape, element)
        return self.map(text.format(x), function, x)

    def function_of_two(self, shape):
        if self.chance(0.4):
            y = self.floats(shape, self.wide)
            x = self.floats(shape, self.wide)
            return self.map(f"T.arctan2({y}, {x})", jets.arctan2, y, x)
        if self.chance(0.5):
            x = self.floats(shape, self.magnitude)
            y = self.floats(shape, lambda: self.rng.choice([0, 0, 0, 1, 2, 0.5, -1]))
        else:
            x = self.floats(shape, lambda: self.rng.choice([0, self.moderate()]) if not self.mild else self.moderate())
            y = self.data(self.draw(shape, lambda: self.rng.randint(0, 3), self.rng.choice([self.dtype, "int8"])))
        return self.map(f"{x} ** {y}", jets.power, x, y)

    def function_guarded(self, shape):
        """The side that is not chosen is infinite, NaN or infinitely steep."""

        def where_positive(function):
            return lambda x: function(x) if x.value > 0 else x.lift(0)

        def size():
            return self.magnitude() if self.mild or self.chance(0.5) else 0

        def signed():
            return size() if self.mild else self.sign() * size()

        text, function, element = self.rng.choice(
            [
                ("T.switch({0} > 0, T.log({0}), 0)", where_positive(jets.log), signed),
                ("T.switch({0} > 0, T.sqrt({0}), 0)", where_positive(jets.sqrt), signed),
                ("T.switch({0} <= 0, 0, 1 / {0})", where_positive(jets.reciprocal), signed),
                ("T.switch(T.eq({0}, 0), 0, {0} * T.log({0}))", where_positive(lambda x: x * jets.log(x)), size),
                ("T.switch({0} > 0, {0}, T.exp({0}) - 1)", lambda x: x if x.value > 0 else jets.expm1(x), self.score),
                ("T.minimum(T.exp({0}), 10)", lambda x: clip(jets.exp(x), high=10), self.score),
                ("T.clip(T.exp({0}), 0.5, 10)", lambda x: clip(jets.exp(x), 0.5, 10), self.score),
                ("T.maximum(T.log({0}), -20)", lambda x: clip(jets.log(x), -20), size),
                ("T.maximum(0.001, T.sqrt({0}))", lambda x: clip(jets.sqrt(x), 0.001), size),
                ("T.minimum(100, 1 / {0})", lambda x: clip(jets.reciprocal(x), high=100), size),
            ]
        )
        x = self.floats(shape, element)
        return self.map(text.format(x), function, x)

    def function_of_a_norm(self, shape):
        data = self.draw((*shape[:1], 2), self.moderate, self.dtype)
        if not self.mild:
            data[self.rng.randrange(len(data)) if shape else ...] = 0
        x = self.parameter(data)
        length = self.rng.choice([f"T.sqrt(({x} ** 2).sum(-1))", f"T.sqrt(({x} * {x}).sum(-1))", f"{x}.norm(2, -1)"])
        if self.chance(0.3):
            return self.let(f"{length} ** 2", lambda x: (x * x).sum(-1), x)
        floor = each(lambda length: clip(length, 1e-6))
        clamped = self.let(f"T.maximum({length}, 1e-6)", lambda x: floor(each(jets.sqrt)((x * x).sum(-1))), x)
        if self.chance(0.5):
            return clamped
        return self.let(f"{x} / T.shape_padright({clamped})", lambda x, length: x / length[..., None], x, clamped)

    # Loops

    def wants_loop(self, shape):
        return self.may_loop and shape and not self.body

    def looped(self, make, shape):
        """What `make` gives for each row, whose scores may depend on the rows before."""
        self.may_loop = False
        rows = self.fresh_scores(shape)
        has_state = not self.infinite and self.chance(0.6)
        row = Term("row", objects(rows.array[0]))
        state = Term("state", objects(each(self.constant)(np.zeros(shape[1:]))))
        with self.define("step", *([row, state] if has_state else [row])) as body:
            scores = self.let(f"{row} + {state} / 2", lambda x, h: x + h * 0.5, row, state) if has_state else row
            self.argument = scores
            result = make(shape[1:])
            self.argument = None
            self.write(f"return {scores}, {result}" if has_state else f"return {result}")
        backwards = self.chance(0.2)

        def run(rows):
            results = []
            arrays = {scores: state.array}
            for values in rows[::-1] if backwards else rows:
                arrays = body.replay({row: objects(values), state: arrays[scores]})
                results.append(arrays[result])
            return np.stack(results)

        options = ", go_backwards=True" if backwards else ""
        if has_state:
            return self.let(f"sg.scan(step, {rows}, [T.zeros_like({rows}[0]), None]{options})[0][1]", run, rows)
        return self.let(f"sg.scan(step, {rows}{options})[0]", run, rows)

    def loss_of_a_recurrent_probability(self, shape):
        """The probability is the loop's state."""
        if not self.wants_loop(shape) or self.infinite:
            return self.loss_binary(shape)
        self.may_loop = False
        x = self.fresh_scores(shape)
        text, squash = "nnet.sigmoid(row - p)", each(sigmoid)
        if len(shape) > 1 and self.chance(0.5):
            text, squash = "nnet.softmax(row - p, axis=-1)", partial(softmax, axis=-1)

        def run(rows):
            steps = [objects(squash(rows[0]))]
            for row in rows[1:]:
                steps.append(objects(squash(objects(row) - each(lambda p: p.value)(steps[-1]))))
            return np.stack(steps)

        p = self.let(f"sg.scan(lambda row, p: {text}, {x}, T.zeros_like({x}[0]))[0]", run, x)
        if self.chance(0.5):
            p = self.pick("view")(p)
        return self.map(f"T.log({p})", lambda p: p.log, p)

    # Masks

    def chosen(self, loss, keep):
        keep = self.plain(keep)
        text = self.rng.choice([f"T.switch({keep}, {loss}, 0)", f"T.switch(T.eq({keep}, 0), 0.0, {loss})"])
        return self.map(text, lambda keep, x: x if keep else x.lift(0), keep, loss)

    def mask_switch(self, loss):
        return self.chosen(loss, self.conditions(loss.shape))

    def mask_bounds(self, loss):
        bound = self.rng.choice([0.75, 5, 50, 500])
        text, low, high = self.rng.choice(
            [
                (f"T.maximum({loss}, {-bound})", -bound, None),
                (f"T.minimum({bound}, {loss})", None, bound),
                (f"T.clip({loss}, {-bound}, {bound})", -bound, bound),
            ]
        )
        return self.map(text, partial(clip, low=low, high=high), loss)

    def mask_weights(self, loss):
        w = self.weights(loss.shape[self.rng.randint(0, 1) :])
        return self.let(f"{w} * {loss}", operator.mul, w, loss)

    def mask_integers(self, loss):
        keep = self.data(self.conditions(loss.shape, ["bool", "int8", "uint8", "int32", "int64"]))
        return self.let(f"{loss} * {keep}", operator.mul, loss, keep)

    def mask_view(self, loss):
        return self.pick("view")(loss) if loss.shape else self.view_cast(loss)

    def mask_arithmetic(self, loss):
        if self.chance(0.4):
            return self.map(f"{loss} ** 2", lambda x: x * x, loss)
        other = self.usable_part(self.any_loss(self.rng.choice(SHAPES[:6])))
        return self.let(f"{loss} - {other}.sum()", lambda x, other: x - objects(other.sum()), loss, other)

    def usable_part(self, loss):
        """Without the elements that are not finite, or overflow."""
        usable = np.array(each(lambda x: x.is_usable)(loss.array), bool)
        if usable.all():
            return loss
        if not usable.any():
            raise Skip
        rows = [k for k in range(len(usable)) if usable[k].all()]
        if rows and self.chance(0.5):
            index = self.rng.choice([rows, rows[0]])
            return self.let(f"{loss}[{index}]", lambda x: x[index], loss)
        return self.chosen(loss, usable)
