"""Batching a graph: each node is given to its op's rule, or else to a loop over the examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symgraph.errors import node_error
from symgraph.graph.basic import Apply, Constant, Variable, on_behalf_of, toposort
from symgraph.graph.batch import Batch
from symgraph.graph.op import has_batch_rule
from symgraph.ops.alloc import Alloc
from symgraph.ops.mention import is_mention
from symgraph.ops.methods import Tensor
from symgraph.ops.rng.host import RandomFunction
from symgraph.ops.shape import Shape_i, patternbroadcast, shape_padleft
from symgraph.ops.static_shapes import pattern_of
from symgraph.ops.type import as_tensor_variable, is_tensor
from symgraph.ops.vmap.branches import may_fail, under_mapped_conditions
from symgraph.ops.vmap.examples import ExampleLoops, Flags, Padded, Unstacked, varying_axes
from symgraph.ops.vmap.padding import read_padded


def is_stackable(x: Variable) -> bool:
    return is_tensor(x) and x.type.device is None


class Batcher:
    """Rebuilds a graph for `size` examples, given the `stacks` of some variables and the values of `shared` ones.

    A variable that differs by example is `mapped`. It has a stack, unless its shape may differ too or it lies in a
    branch that some examples must not take. It is then `unstacked`, as is all that follows from it, up to the first
    values that can be stacked again. One loop computes those.
    """

    def __init__(
        self, size: Tensor, stacks: Mapping[Variable, Variable], shared: Mapping[Variable, Variable] | None = None
    ) -> None:
        self.size = size
        self.mapped = set(stacks)
        self.unstacked: dict[Variable, Unstacked] = {}
        self.padded: dict[Variable, Padded] = {}  # a rule lists here each of its results that has spare rows
        self.mentioned: list[Variable] = []  # by the mentions that were dropped
        self._new = {**(shared or {}), **stacks}
        self._seen = set(self._new)
        self._loops = ExampleLoops(size)
        self._stand_ins: dict[Variable, Variable] = {}

    def visit(self, outputs: Sequence[Variable]) -> None:
        """Work out what becomes of every variable under `outputs`."""
        nodes = toposort(outputs, self._seen)
        guarded = under_mapped_conditions(nodes, outputs, self.mapped)
        for node in nodes:
            if any(x in self._new or x in self.unstacked for x in node.inputs):
                with on_behalf_of(node.line, rewriting=True):
                    self._rebuild(node, node in guarded)
            self._seen.update(node.outputs)

    def value(self, x: Variable) -> Variable:
        """The stack of a mapped variable, or the one value of another."""
        if x not in self._seen:
            self.visit([x])
        if x in self.unstacked and x not in self._new:
            [stack] = self._loops.stacks([self.unstacked[x].variable], x.owner.op if x.owner else x)
            self._new[x] = stack
        return self._new.get(x, x)

    def stack(self, x: Variable) -> Tensor:
        """The stack of a tensor, which repeats it if it is not mapped."""
        value = as_tensor_variable(self.value(x))
        return value if x in self.mapped else self.repeated(value)

    def repeated(self, value: Tensor) -> Tensor:
        """A stack in which every example has this value."""
        repeated = Alloc(exact=True)(value, self.size, *[Shape_i(axis)(value) for axis in range(value.ndim)])
        return patternbroadcast(repeated, (False, *value.broadcastable))

    def is_ragged(self, x: Variable) -> bool:
        """Whether the shape of a visited variable may differ by example."""
        return any(self._varies(x))

    def _varies(self, x: Variable) -> Flags:
        return self.unstacked[x].varies if x in self.unstacked else (False,) * len(pattern_of(x))

    def _rebuild(self, node: Apply, is_guarded: bool) -> None:
        mapped = [x in self.mapped for x in node.inputs]
        if not any(mapped):
            copy = node.clone_with_new_inputs([self.value(x) for x in node.inputs])
            self._new.update(zip(node.outputs, copy.outputs, strict=True))
        elif is_mention(node):
            self._alias(node.out, node.inputs[0])
            self.mentioned += node.inputs[1:]
        elif is_guarded and may_fail(node, mapped):
            self._leave_to_loop(node, mapped, is_guarded)
        elif (results := self._by_rule(node, mapped)) is None:
            self._leave_to_loop(node, mapped, is_guarded)
        else:
            for out, result in zip(node.outputs, results, strict=True):
                self._record(out, result)

    def _alias(self, x: Variable, source: Variable) -> None:
        if source in self.mapped:
            self.mapped.add(x)
        if source in self.unstacked:
            self.unstacked[x] = self.unstacked[source]
        else:
            self._new[x] = self.value(source)

    def _by_rule(self, node: Apply, mapped: Sequence[bool]) -> Sequence[Variable | Padded] | None:
        op = node.op
        if any(x in self.unstacked for x in node.inputs):
            padded = self.unstacked[node.inputs[0]].padded if node.inputs[0] in self.unstacked else None
            result = None if padded is None or node.nin > 1 else read_padded(node, padded)
            return None if result is None else [result]
        if not has_batch_rule(op):
            return None
        if not op.batches_size_inputs and any(mapped[k] for k in op.size_inputs(node)):
            return None
        stacked = [x for x in node.inputs if x in self.mapped]
        if not (all(map(is_stackable, stacked)) or isinstance(op, RandomFunction)):
            return None
        results = op.batch_node(node, NodeBatch(self, node))
        if results is None:
            return None
        if not isinstance(results, list | tuple) or len(results) != node.nout:
            raise node_error(ValueError, node, f"batch_node must give a list of {node.nout} stacks, not {results}.")
        found: list[Variable | Padded] = [self.padded.get(result) or result for result in results]
        return found

    def _record(self, out: Variable, result: Variable | Padded) -> None:
        """Keep what a rule gave for an output."""
        if isinstance(result, Padded):
            self.mapped.add(out)
            self.unstacked[out] = self._cut_to_length(as_tensor_variable(out), result)
            return
        if not (is_tensor(out) and is_tensor(result)):
            if result.type != out.type:
                self.mapped.add(out)
            self._new[out] = result
            return
        if result.dtype != out.dtype or result.ndim not in (out.ndim, out.ndim + 1):
            raise node_error(ValueError, out.owner, f"batch_node gave a {result.type} for the stack of a {out.type}.")
        if result.ndim > out.ndim:
            self.mapped.add(out)
        self._new[out] = patternbroadcast(result, (False,) * (result.ndim - out.ndim) + out.broadcastable)

    def _cut_to_length(self, out: Tensor, padded: Padded) -> Unstacked:
        rows = as_tensor_variable(self._loops.stand_in(out, padded.stack, is_stack=True))
        length = as_tensor_variable(self._loops.stand_in(Shape_i(0)(out), padded.lengths, is_stack=True))
        return Unstacked(rows[:length], (True, *[False] * (out.ndim - 1)), padded)

    def _leave_to_loop(self, node: Apply, mapped: Sequence[bool], is_guarded: bool) -> None:
        copy = node.clone_with_new_inputs([self._of_one_example(x) for x in node.inputs])
        flags = varying_axes(node, mapped, [self._varies(x) for x in node.inputs])
        self.mapped.update(node.outputs)
        ready = {}
        for out, own, varies in zip(node.outputs, copy.outputs, flags, strict=True):
            if is_guarded or any(varies) or not is_stackable(out):
                self.unstacked[out] = Unstacked(own, varies)
            else:
                ready[out] = own
        if ready:
            self._new.update(zip(ready, self._loops.stacks(list(ready.values()), node.op), strict=True))

    def _of_one_example(self, x: Variable) -> Variable:
        if x in self.unstacked:
            return self.unstacked[x].variable
        if isinstance(x, Constant):
            return x
        if x not in self._stand_ins:
            self._stand_ins[x] = self._loops.stand_in(x, self.value(x), is_stack=x in self.mapped)
        return self._stand_ins[x]


def whole_graph(batch: Batch) -> Batcher:
    """The rules in this package need more than their own node."""
    assert isinstance(batch, NodeBatch)
    return batch.graph


class NodeBatch:
    """The `Batch` that a rule is given."""

    def __init__(self, graph: Batcher, node: Apply) -> None:
        self.graph = graph
        self.node = node
        self.size = graph.size
        self.inputs = [graph.value(x) for x in node.inputs]
        self.mapped = [x in graph.mapped for x in node.inputs]

    def stacked(self, position: int) -> Tensor:
        return self.graph.stack(self.node.inputs[position])

    def aligned(self, position: int) -> Tensor:
        x = as_tensor_variable(self.inputs[position])
        return x if self.mapped[position] else shape_padleft(x)

    def of(self, *variables: Variable) -> list[Variable]:
        self.graph.visit(variables)
        return [self.graph.stack(x) for x in variables]
