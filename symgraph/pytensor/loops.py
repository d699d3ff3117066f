"""The rule for `Scan`, which becomes a loop in symgraph's normal form."""

from __future__ import annotations

from collections.abc import Sequence

import pytensor.graph.basic as theirs
from pytensor.scan.op import Scan as TheirScan

import symgraph.tensor as T
from symgraph.graph.basic import Constant, Variable
from symgraph.ops.methods import Tensor
from symgraph.ops.scan.body import Body, is_number
from symgraph.ops.scan.op import Scan
from symgraph.ops.type import is_tensor
from symgraph.pytensor.translation import rule, translate
from symgraph.pytensor.variables import conformed, stand_in


class Loop:
    """A loop that is being built. `carry`, `element` and `constant` take an outer variable and give an inner one."""

    def __init__(self, steps: Tensor, may_stop: bool) -> None:
        self.steps = steps
        self._starts: dict[Variable, Variable] = {}
        self._sequences: dict[Variable, Variable] = {}
        self._constants: dict[Variable, Variable] = {}
        self.updates: dict[Variable, Variable] = {}  # by carry
        self._stacked: list[Variable] = []
        self.finals: dict[Variable, Variable] = {}  # once it has run, by carry
        self.stacks: dict[Variable, Variable] = {}  # and by what was stacked
        if may_stop:
            count = T.as_tensor_variable(self.carry(T.constant(0, dtype="int64")))
            self.updates[count] = count + 1

    def carry(self, start: Variable, like: theirs.Variable | None = None) -> Variable:
        inner = start.type.make_variable() if like is None else stand_in(like)
        self._starts[inner] = start if like is None else conformed(start, like)
        return inner

    def element(self, sequence: Tensor) -> Variable:
        inner = T.TensorType(sequence.dtype, sequence.broadcastable[1:], shape=sequence.type.shape[1:]).make_variable()
        self._sequences[inner] = sequence[: self.steps]
        return inner

    def constant(self, value: Variable) -> Variable:
        if is_number(value):
            return value
        inner = value.type.make_variable()
        self._constants[inner] = value
        return inner

    def stack(self, value: Variable) -> None:
        if value not in self._stacked:
            self._stacked.append(value)

    def run(self, stop: Variable | None) -> None:
        updates = [_like(self.updates[carry], carry) for carry in self._starts]
        inputs = self._starts, self._sequences, self._constants
        body = Body(*map(tuple, inputs), tuple(updates), tuple(self._stacked), stop)  # type: ignore[call-arg, arg-type]
        outer = [value for group in inputs for value in group.values()]
        finals, stacks, _ = body.split_outputs(Scan(body, trimmed=stop is not None).results(self.steps, *outer))
        self.finals = dict(zip(self._starts, finals, strict=True))
        self.stacks = dict(zip(self._stacked, stacks, strict=True))


def _like(value: Variable, carry: Variable) -> Variable:
    if not is_tensor(carry):
        return value
    return T.patternbroadcast(T.cast(value, carry.dtype), carry.broadcastable)


def _rows(values: Sequence[Variable]) -> list[Tensor]:
    return [T.shape_padleft(x) for x in values]


@rule(TheirScan, takes_opaque=True)
def scan(node: theirs.Apply, *inputs: Tensor) -> list[Variable]:
    """PyTensor's states lie in buffers, of which a step touches a window. Each row of that window becomes a carry."""
    op = node.op
    info = op.info
    outer = list(inputs)
    inner = list(op.fgraph.inputs)
    loop = Loop(T.cast(outer[0], "int64"), info.as_while)
    arguments = [loop.element(x) for x in op.outer_seqs(outer)]

    # A gradient's buffer is read and written at several taps. Its newest row is as yet untouched, so is a sequence.
    rewritten = []
    taps = zip(info.normalized_mit_mot_in_slices, info.normalized_mit_mot_out_slices, strict=True)
    for buffer, (read, written) in zip(op.outer_mitmot(outer), taps, strict=True):
        reach = max(*read, *written)
        like = inner[len(arguments)]
        window = [*[loop.carry(buffer[k], like) for k in range(reach)], loop.element(buffer[reach:])]
        arguments += [window[tap] for tap in read]
        rewritten.append((buffer, window, written))

    traced = []
    buffers = op.outer_mitsot(outer) + op.outer_sitsot(outer)
    for buffer, read in zip(buffers, info.mit_sot_in_slices + info.sit_sot_in_slices, strict=True):
        like = inner[len(arguments)]
        window = [loop.carry(buffer[k], like) for k in range(-min(read))]
        arguments += [window[tap] for tap in read]
        traced.append((buffer, window))

    pairs = zip(op.outer_untraced_sit_sot(outer), op.inner_untraced_sit_sot(inner), strict=True)
    untraced = [loop.carry(start, like) for start, like in pairs]
    arguments += untraced + [loop.constant(x) for x in op.outer_non_seqs(outer)]

    results = iter(translate(op.fgraph, arguments))
    oldest = []
    for _, window, written in rewritten:
        after = dict(enumerate(window)) | {tap: _like(next(results), window[0]) for tap in written}
        loop.updates |= {carry: after[k + 1] for k, carry in enumerate(window[:-1])}
        oldest.append(after[0])
    newest = [_like(next(results), window[0]) for _, window in traced]
    for (_, window), value in zip(traced, newest, strict=True):
        loop.updates |= zip(window, [*window[1:], value], strict=True)
    mapped = [next(results) for _ in range(info.n_nit_sot)]
    loop.updates |= {carry: next(results) for carry in untraced}
    for value in (*oldest, *newest, *mapped):
        loop.stack(value)
    loop.run(T.neq(next(results), 0) if info.as_while else None)

    outputs: list[Variable] = []
    for (buffer, window, _), value in zip(rewritten, oldest, strict=True):
        finals = _rows([loop.finals[carry] for carry in window[:-1]])
        outputs.append(T.join(0, loop.stacks[value], *finals, buffer[loop.steps + len(finals) :]))
    for (buffer, window), value in zip(traced, newest, strict=True):
        trace = T.join(0, buffer[: len(window)], loop.stacks[value])
        outputs.append(_fitted(trace, _length(buffer), len(window), loop, info.as_while))
    for length, value in zip(op.outer_nitsot(outer), mapped, strict=True):
        outputs.append(_fitted(T.as_tensor_variable(loop.stacks[value]), length, 0, loop, info.as_while))
    return outputs + [loop.finals[carry] for carry in untraced]


def _length(x: Tensor) -> Tensor:
    known = x.type.shape[0]
    return x.shape[0] if known is None else T.constant(known, dtype="int64")


def _fitted(trace: Tensor, room: Tensor, head: int, loop: Loop, may_stop: bool) -> Tensor:
    """A buffer keeps the last rows that it has room for. Any room to spare is zeros, unless the loop may stop early."""
    if may_stop:
        return trace[T.maximum(trace.shape[0] - room, 0) :]
    if isinstance(room, Constant) and isinstance(loop.steps, Constant):
        surplus = int(loop.steps.data) + head - int(room.data)
        if surplus >= 0:
            return trace[surplus:] if surplus else trace
    excess = loop.steps + head - room
    spare = T.zeros([T.maximum(-excess, 0), *[trace.shape[k] for k in range(1, trace.ndim)]], trace.dtype)
    return T.join(0, trace[T.maximum(excess, 0) :], spare)
