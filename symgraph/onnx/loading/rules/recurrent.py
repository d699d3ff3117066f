"""RNN, GRU and LSTM. The inputs of all steps meet their weights in one product, before the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import symgraph.tensor as T
from symgraph.onnx.loading.call import RULES, Call, rule
from symgraph.onnx.loading.loops import Step, repeat
from symgraph.onnx.pieces import Size, like
from symgraph.ops.methods import Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor]

DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
WITH_ALPHA = ("Affine", "Elu", "HardSigmoid", "LeakyRelu", "ScaledTanh", "ThresholdedRelu")
WITH_BETA = ("Affine", "HardSigmoid", "ScaledTanh")
OWN: dict[str, Callable[..., Tensor]] = {
    "Affine": lambda c, x, alpha=1.0, beta=0.0: x * like(alpha, x) + like(beta, x),
    "ScaledTanh": lambda c, x, alpha=1.0, beta=1.0: like(alpha, x) * T.tanh(x * like(beta, x)),
}
NAMES = {name.lower(): name for name in (*WITH_ALPHA, "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")}


class Cell(NamedTuple):
    """One direction of a layer."""

    hidden: Size
    weights: Tensor  # from the state to the gates
    bias: Tensor  # of that product
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float | None
    variant: bool  # an LSTM's input_forget, or a GRU's linear_before_reset

    def gate(self, x: Tensor, number: int) -> Tensor:
        return x[..., number * self.hidden : (number + 1) * self.hidden]

    def activated(self, number: int, x: Tensor) -> Tensor:
        if self.clip is not None:
            x = T.clip(x, like(-self.clip, x), like(self.clip, x))
        return self.activations[number](x)

    def peeping(self, x: Tensor, number: int, memory: Tensor) -> Tensor:
        gate = self.gate(x, number)
        return self.activated(0, gate if self.peepholes is None else gate + self.gate(self.peepholes, number) * memory)


def _rnn(cell: Cell, driven: Tensor, h: Tensor) -> list[Tensor]:
    return [cell.activated(0, driven + T.dot(h, cell.weights) + cell.bias)]


def _gru(cell: Cell, driven: Tensor, h: Tensor) -> list[Tensor]:
    used = slice(None if cell.variant else 2 * cell.hidden)
    fed_back = T.dot(h, cell.weights[:, used]) + cell.bias[used]
    update, reset = [cell.activated(0, cell.gate(driven, k) + cell.gate(fed_back, k)) for k in range(2)]
    if cell.variant:
        recalled = reset * cell.gate(fed_back, 2)
    else:
        recalled = T.dot(reset * h, cell.gate(cell.weights, 2)) + cell.gate(cell.bias, 2)
    return [(1 - update) * cell.activated(1, cell.gate(driven, 2) + recalled) + update * h]


def _lstm(cell: Cell, driven: Tensor, h: Tensor, memory: Tensor) -> list[Tensor]:
    """The gates are in the order input, output, forget, cell."""
    gates = driven + T.dot(h, cell.weights) + cell.bias
    admitted = cell.peeping(gates, 0, memory)
    kept = 1 - admitted if cell.variant else cell.peeping(gates, 2, memory)
    memory = kept * memory + admitted * cell.activated(1, cell.gate(gates, 3))
    return [cell.peeping(gates, 1, memory) * cell.activations[2](memory), memory]


STEPS: dict[str, Callable[..., list[Tensor]]] = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}


def _activations(c: Call, names: Sequence[str], alphas: list[float], betas: list[float]) -> list[Activation]:
    """Each takes its coefficients from the front of the lists."""
    found: list[Activation] = []
    for name in [NAMES[name.lower()] for name in names]:
        options = {}
        if name in WITH_ALPHA and alphas:
            options["alpha"] = alphas.pop(0)
        if name in WITH_BETA and betas:
            options["beta"] = betas.pop(0)
        found.append(partial(OWN.get(name) or RULES[name], c, **options))  # type: ignore[arg-type]
    return found


def _direction(
    c: Call, cell: Cell, driven: Tensor, starts: list[Tensor], lengths: Tensor | None, reverse: bool
) -> list[Tensor]:
    """The outputs, then each final state. Past its length, a sequence keeps its states and gives zeros."""
    steps = c.size(driven, 0)
    masks = [] if lengths is None else [T.arange(steps).dimshuffle(0, "x", "x") < lengths.dimshuffle("x", 0, "x")]

    def step(_: Tensor, states: list[Tensor], elements: list[Tensor]) -> Step:
        new = STEPS[c.op](cell, elements[0], *states)
        if masks:
            new = [T.switch(elements[1], a, b) for a, b in zip(new, states, strict=True)]
        return Step(new, new[:1])

    finals, [outputs] = repeat(c, step, steps, starts, [driven, *masks], reverse)
    return [T.switch(masks[0], outputs, like(0, outputs)) if masks else outputs, *finals]


@rule("RNN", "GRU", "LSTM")
def recurrent(
    c: Call,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    reverses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    each = len(DEFAULTS[c.op])
    names = activations or DEFAULTS[c.op] * len(reverses)
    functions = _activations(c, names, list(activation_alpha), list(activation_beta))
    firsts = [first_h, first_memory] if c.op == "LSTM" else [first_h]
    if layout:
        x = T.swapaxes(x, 0, 1)
        firsts = [None if first is None else T.swapaxes(first, 0, 1) for first in firsts]
    hidden = hidden_size or c.size(r, 2)
    width = c.size(r, 1)
    variant = bool(input_forget or linear_before_reset)
    found = []
    for k, reverse in enumerate(reverses):
        bias = T.zeros([2 * width], x.dtype) if b is None else b[k]
        own = None if peepholes is None else peepholes[k]
        cell = Cell(hidden, r[k].T, bias[width:], own, functions[k * each :], clip, variant)
        zeros = T.zeros([c.size(x, 1), hidden], x.dtype)
        starts = [zeros if first is None else first[k] for first in firsts]
        found.append(_direction(c, cell, T.dot(x, w[k].T) + bias[:width], starts, lengths, reverse))
    outputs, *finals = zip(*found, strict=True)
    stacked = T.stack(list(outputs), 1)
    return [stacked.transpose(2, 0, 1, 3) if layout else stacked, *[T.stack(list(parts), layout) for parts in finals]]
