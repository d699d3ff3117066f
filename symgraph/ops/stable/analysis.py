"""Asking a question of a variable whose answer is made from those for its operands."""

from __future__ import annotations

from collections.abc import Container, Generator
from typing import Generic, TypeAlias, TypeVar, cast

from symgraph.graph.basic import Apply, Variable
from symgraph.ops import math
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.op import Scan
from symgraph.ops.static import is_single, uniform_value
from symgraph.ops.tensor_op import Node
from symgraph.ops.type import is_tensor

AnswerT = TypeVar("AnswerT")
ResultT = TypeVar("ResultT")

# A rule yields each variable whose answer it needs, is sent that answer, and returns its own. None means "not so".
Steps: TypeAlias = Generator[Tensor, AnswerT | None, AnswerT | None]


def is_real(x: Variable) -> bool:
    """Whether x is a tensor of floats on the host."""
    return is_tensor(x) and x.type.device is None and x.type.element.is_float


class Scope:
    """What the analyses of one graph share. They never look behind the variables in `kept`."""

    def __init__(self, kept: Container[Variable] = ()) -> None:
        self.kept = kept
        self.met: set[Variable] = set()  # those of them that an analysis would have looked behind
        self.expanded: list[Apply] = []  # copies of the graphs inside ops that were looked into
        # For a loop and each of its copies: all of them, in order. Each stacks one more value than the one before.
        self.extensions: dict[Apply[Scan], list[Apply[Scan]]] = {}
        self.stacked_alike: list[tuple[Tensor, Tensor]] = []  # a loop's stack, and one that a copy makes in its shape

    def maker(self, x: Tensor) -> Node | None:
        """The node that computes x, if x is real and may be looked behind."""
        if x.owner is None or not is_real(x):
            return None
        if x in self.kept:
            self.met.add(x)
            return None
        return cast(Node, x.owner)  # the rules read only inputs that they know to be tensors

    def number(self, x: Tensor) -> float | None:
        """The value of x, if it is one known real number."""
        return self.uniform(x) if is_single(x) else None

    def uniform(self, x: Tensor) -> float | None:
        """The real number that every element of x is known to be."""
        if x in self.kept or x.type.element.is_complex:
            return None
        node = x.owner
        is_cast = node is not None and node.op == math.CASTS[x.dtype]
        value = uniform_value(node.inputs[0] if node is not None and is_cast else x)
        return None if value is None else float(value.astype(x.dtype))


class Analysis(Generic[AnswerT]):
    """Runs `rule` once for each variable, on a stack of its own, so that graphs may be of any depth."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.answers: dict[Tensor, AnswerT | None] = {}

    def rule(self, x: Tensor) -> Steps[AnswerT]:
        raise NotImplementedError

    def __call__(self, x: Tensor) -> AnswerT | None:
        if x not in self.answers:
            self.answers[x] = self.run(self.rule(x))
        return self.answers[x]

    def run(self, steps: Generator[Tensor, AnswerT | None, ResultT]) -> ResultT:
        """Answer all that `steps` asks, and give what it returns."""
        waiting: list[tuple[Tensor, Steps[AnswerT]]] = []
        answer = None
        while True:
            try:
                operand = (waiting[-1][1] if waiting else steps).send(answer)
            except StopIteration as finished:
                if not waiting:
                    result: ResultT = finished.value
                    return result
                variable, _ = waiting.pop()
                answer = self.answers[variable] = finished.value
                continue
            answer = self.answers.get(operand)
            if operand not in self.answers:
                waiting.append((operand, self.rule(operand)))
