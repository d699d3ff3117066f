"""A program as lines of Python that build a graph, with what each line should come to."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tests.fuzz import jets

PRELUDE = """\
import numpy as np
from numpy import inf

import symgraph as sg
import symgraph.tensor as T
from symgraph.tensor import nnet

values = {}


def given(data, dtype):
    variable = T.TensorType(dtype, [False] * np.ndim(data))()
    values[variable] = np.array(data, dtype)
    return variable

"""


@dataclass(eq=False)
class Term:
    """A variable of the program. In an f-string it is its name."""

    name: str
    array: np.ndarray
    compute: object = None  # gives `array` from the arrays of `sources`
    sources: tuple = ()

    def __str__(self):
        return self.name

    @property
    def shape(self):
        return self.array.shape


@dataclass(eq=False)
class Parameter:
    """An input that is differentiated, and its part of the direction that the Hessian multiplies."""

    term: Term
    direction: np.ndarray


@dataclass
class Body:
    """The terms that one step of a loop makes."""

    terms: list = field(default_factory=list)

    def replay(self, arrays):
        """`arrays`, which stand in for the step's arguments, and those of all the terms that follow from them."""
        arrays = dict(arrays)
        for term in self.terms:
            arrays[term] = objects(term.compute(*(arrays.get(source, source.array) for source in term.sources)))
        return arrays


def objects(value):
    return np.asarray(value, object)


def each(function):
    """`function` of elements, as one of arrays."""
    return lambda *arrays: np.frompyfunc(function, len(arrays), 1)(*arrays)


class Source:
    """`precision` is the narrowest float dtype that the program may use."""

    def __init__(self, rng, precision):
        self.rng = rng
        self.precision = precision
        self.limits = jets.Precision(precision)
        self.inputs = []
        self.lines = []
        self.parameters = []
        self.body = None
        self.count = 0

    def __str__(self):
        return "\n".join([*self.inputs, *self.lines])

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def write(self, line):
        self.lines.append("    " + line if self.body else line)

    def declare(self, letter, data):
        name = self.name(letter)
        self.inputs.append(f'{name} = given({data.tolist()}, "{data.dtype}")')
        return name

    def draw(self, shape, element, dtype):
        return np.array([element() for _ in range(math.prod(shape))], dtype).reshape(shape)

    def plain(self, data):
        """An input of indices or conditions."""
        return Term(self.declare("i", data), data)

    def data(self, data):
        """An input that is not differentiated."""
        return Term(self.declare("c", data), objects(each(self.constant)(data)))

    def constant(self, value):
        return jets.constant(float(value), self.limits)

    def parameter(self, data):
        name = self.declare("x", data)
        direction = self.draw(data.shape, lambda: self.rng.choice([-1.5, -1, -0.25, 0.5, 1, 2]), data.dtype)
        array = np.empty(data.shape, object)
        for index in np.ndindex(data.shape):
            array[index] = jets.variable(float(data[index]), self.limits, (name, index), float(direction[index]))
        term = Term(name, array)
        self.parameters.append(Parameter(term, direction))
        return term

    def let(self, text, compute, *sources):
        """A new line. `compute` is given the arrays of `sources`."""
        term = Term(self.name("v"), objects(compute(*(source.array for source in sources))), compute, sources)
        self.write(f"{term} = {text}")
        if self.body:
            self.body.terms.append(term)
        return term

    def map(self, text, function, *sources):
        """`let`, for a function of elements."""
        return self.let(text, each(function), *sources)

    @contextmanager
    def define(self, name, *arguments):
        """Lines go into a function."""
        self.write(f"def {name}({', '.join(map(str, arguments))}):")
        self.body = Body()
        yield self.body
        self.body = None
