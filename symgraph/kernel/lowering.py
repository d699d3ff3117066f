"""The context that an op's `lower_to` method describes itself to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, cast

import numpy as np
from typing_extensions import TypeVar

from symgraph import dim
from symgraph.dim import Check, Dim, Dims, Facts, Require
from symgraph.dtype import INT64, as_dtype
from symgraph.errors import Blamed
from symgraph.kernel import opcodes
from symgraph.kernel.builder import Builder
from symgraph.kernel.expr import Affine, Expr, along, argument, expression, index, lift, where
from symgraph.kernel.routines import ROUTINES, Call, Routine
from symgraph.kernel.steps import Kernel, Loop, Step, leaves
from symgraph.kernel.target import Target
from symgraph.kernel.view import Buffer, Touch, View, dense_strides, domain, own_axes, reduction

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["Lowering"]

Variable = TypeVar("Variable", default=Any)  # the default lets an op write plain `Lowering`
T = TypeVar("T")
Element = Callable[..., Expr]  # given an int64 expression for each axis, the element at that position


class Lowering(Generic[Variable]):
    """Collects the steps of a program. `target`, also called `device`, is the Target that they are for.

    An op emits the plainest steps that compute it, each into a new buffer, and never writes to its inputs.
    Fusing them and removing needless copies is the linker's work. Sizes are `Dim`s: ints, or expressions that are
    evaluated at each call. The graph's variables are only passed through, to the linker's subclass.

    For an op with a shape rule, `shapes` holds what the rule gave, and `rule` is the `Require` that it was given.
    """

    def __init__(self, device: Target) -> None:
        self.target = self.device = device
        self.facts = Facts()
        self.steps: list[Step] = []
        self.node: Blamed | None = None  # the node being lowered
        self.rule = Require()
        self.shapes: list[Dims] = []
        self.depth = 0  # how many loops are open
        self._made: dict[Hashable, object] = {}

    # Sizes

    def sizes(self, variable: Variable, count: int) -> tuple[Dim, ...]:
        """The `count` elements of one of the node's `size_inputs`."""
        raise NotImplementedError

    def size(self, variable: Variable) -> Dim:
        """The only element of one of the node's `size_inputs`."""
        return self.sizes(variable, 1)[0]

    def inline(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], views: Sequence[View | Variable]
    ) -> list[View]:
        """Lower an op's inner graph, with `views` for its `inputs`. For a size, give the outer variable."""
        raise NotImplementedError

    def require(self, holds: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> None:
        """Refuse any call for which `holds` is 0. `message` has a `{}` for each Dim or shape in `values`."""
        self.facts.require(Check(holds, kind, message, values, self.node))

    def same(self, a: Dim, b: Dim, message: str, *values: Dim | Dims, kind: type[Exception] = ValueError) -> Dim:
        """Require two sizes to be equal, and return the simpler."""
        if self.facts.find(a) != self.facts.find(b):
            self.require(dim.equal(a, b), message, *values, kind=kind)
        return self.facts.unite(a, b)

    def natural(self, size: Dim) -> Dim:
        """Require a size that the user gave not to be negative."""
        self.require(dim.at_most(0, size), dim.NEGATIVE, size)
        return dim.maximum(size, 0)

    # Arrays

    def empty(self, shape: Sequence[Dim], dtype: str) -> View:
        """A new dense array, of which the op must write every element that is read."""
        buffer = Buffer(dtype, [self.facts.find(size) for size in shape])
        buffer.depth = self.depth
        buffer.node = self.node
        return buffer.view()

    def constant(self, value: ArrayLike) -> View:
        """An array whose value is known already. It must not be written to."""
        array = np.asarray(value)
        dtype = as_dtype(array.dtype)
        if array.size == 1:
            return self.map(array.shape, lambda *_: argument(array.reshape(()), dtype))
        buffer = Buffer(dtype, array.shape, "constant")
        buffer.data = np.require(array, requirements=["C", "A"])
        return buffer.view()

    def map(self, shape: Sequence[Dim], element: Element) -> View:
        """A new array whose element at (i, j, ...) is `element(i, j, ...)`."""
        shape = [self.facts.find(size) for size in shape]
        extents, axes = domain(shape)
        position = [index(axis) for axis in axes]
        value = expression(element(*position), "What `ctx.map`'s function returns")
        out = self.empty(shape, value.dtype)
        store = Touch(opcodes.STORE, out.locate(position)[0], (None, None, value))
        self.steps.append(Kernel(extents, [store], [self.node], defines=out.buffer))
        return out

    def full(self, shape: Sequence[Dim], value: float | Dim | Expr, dtype: str) -> View:
        """A new array with `value` in every element."""
        return self.map(shape, lambda *_: lift(value, dtype))

    def copy(self, x: View, dtype: str | None = None) -> View:
        """A new dense array, which the op may then write to."""
        return self.map(x.shape, lambda *i: x[i].cast(dtype or x.dtype))

    def cast(self, x: View, dtype: str) -> View:
        """`x` itself if it has this dtype, and otherwise a copy that does."""
        return x if x.dtype == dtype else self.copy(x, dtype)

    def assign(self, target: View, source: View) -> None:
        """Copy `source` into `target`, a view of the same shape on an array that the op has made."""
        with self.kernel(target.shape) as k:
            k.store(target, k.index, source[k.index].cast(target.dtype))

    def reduce(
        self,
        shape: Sequence[Dim],
        axes: Sequence[int],
        combine: str,
        element: Element,
        dtype: str | None = None,
        keepdims: bool = False,
    ) -> View:
        """Combine `element(i, j, ...)` along `axes` of `shape`, in the element's dtype, then cast to `dtype`."""
        shape = [self.facts.find(size) for size in shape]
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        extents, walk = domain(shape)
        position = [index(axis) for axis in walk]
        value = expression(element(*position), "What `ctx.reduce`'s function returns")
        if kept == shape:
            out = self.map(kept, lambda *_: value.cast(dtype or value.dtype))
        else:
            out = self.empty(kept, dtype or value.dtype)
            effect = reduction(out.locate(position)[0], combine, value)
            self.steps.append(Kernel(extents, [effect], [self.node]))
        return out if keepdims else out.shuffle([axis for axis in range(len(shape)) if axis not in axes])

    @contextmanager
    def kernel(self, shape: Sequence[Dim]) -> Iterator[Builder]:
        """A kernel of the op's own statements, run at each point of `shape`."""
        builder = Builder([self.facts.find(size) for size in shape], self.node)
        yield builder
        self.steps.append(builder.finish())

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returns. Ops that give the same `key` share its steps, which are emitted for the first."""
        key = key, id(self.steps)
        if key not in self._made:
            self._made[key] = make()
        return cast("T", self._made[key])

    def indices(self, x: View, size: Dim, axis: int, unless: Dim = 0) -> View:
        """`x` as int64 positions in [0, size): negative ones wrap, and others make the call raise IndexError.

        Nothing is raised if the condition `unless` holds, and the op must then use none of the positions.
        """
        key = "indices", x.access, x.shape, self.facts.find(size), unless
        return self.once(key, lambda: self._indices(x, size, axis, unless))

    def _indices(self, x: View, size: Dim, axis: int, unless: Dim) -> View:
        message = f"cannot take elements from axis {axis}, which is empty."
        self.require(dim.less(0, size) + dim.equal(dim.product(x.shape), 0) + unless, message, kind=IndexError)
        out = self.empty(x.shape, INT64)
        with self.kernel(x.shape) as k:
            given = x[k.index].cast(INT64)
            wrapped = given if x.dtype.is_unsigned else where(given < 0, given + index(size), given)
            inside = (wrapped >= 0) & (wrapped < index(size))
            allowed = inside if unless == 0 else inside | index(unless).ne(0)
            k.check(allowed, IndexError, f"index {{}} is out of bounds for axis {axis} with size {{}}.", given, size)
            k.store(out, k.index, where(inside, wrapped, 0))
        return out

    def reshape(self, x: View, shape: Sequence[Dim]) -> View:
        """`x` with another shape of the same size: a view if its elements lie in order, else a copy."""
        if x.buffer.kind == "input" and not x.buffer.dense and self._in_order(x, dense_strides(x.buffer.shape)):
            x.buffer.make_dense()
        if not self._in_order(x, x.buffer.strides):
            x = self.copy(x)
        alias = Buffer(x.dtype, (1, *shape), strides=(1, *dense_strides(shape)))
        alias.parent = x.buffer
        origin = x.access.flat().at(dict.fromkeys(range(x.ndim), Affine()))
        return View(alias, shape, (origin, *own_axes(shape)))

    def _in_order(self, x: View, buffer_strides: Sequence[Dim]) -> bool:
        flat = Affine()
        for affine, stride in zip(x.position, buffer_strides, strict=True):
            flat = flat.plus(affine.times(stride))
        steps = dict(flat.terms)
        wanted = dense_strides(x.shape)
        find = self.facts.find
        return all(n == 1 or find(steps.get(k, 0)) == find(wanted[k]) for k, n in enumerate(x.shape))

    # Library calls and loops

    @contextmanager
    def aside(self) -> Iterator[list[Step]]:
        """Collect the block's steps in a list of their own, to be the fallback of a routine."""
        outer = self.steps
        self.steps = []
        made = dict(self._made)
        yield self.steps
        self.steps = outer
        self._made = made

    def invoke(self, routine: Routine[View], fallback: Sequence[Step] = ()) -> None:
        """Run a library routine (see kernel/routines.py), or `fallback` where the device lacks or declines it."""
        dtype = routine.written()[0].dtype
        if self.target.supports(type(routine), dtype):
            self.steps.append(Call(routine, self.node, fallback))
        else:
            self._instead_of(f"{routine.name!r} for {dtype}", fallback)

    def call(
        self,
        name: str,
        inputs: Sequence[View | None],
        outputs: Sequence[View],
        fallback: Sequence[Step] = (),
        **options: Any,
    ) -> None:
        """`invoke` the routine called `name`. Its operands are given in order, with None for an absent input."""
        if name not in ROUTINES:
            self._instead_of(repr(name), fallback)
            return
        kind = ROUTINES[name]
        if (len(inputs), len(outputs)) != (len(kind.reads), len(kind.writes)):
            expected = f"{name} reads {list(kind.reads)} and writes {list(kind.writes)}"
            raise TypeError(f"{expected}, but was given {len(inputs)} inputs and {len(outputs)} outputs.")
        self.invoke(kind(*inputs, *outputs, **options), fallback)

    def _instead_of(self, routine: str, fallback: Sequence[Step]) -> None:
        if not fallback:
            raise NotImplementedError(f"{self.target.name} has no routine {routine}; the op's `lowers` must say so.")
        self.steps += fallback

    @contextmanager
    def loop(self, count: Dim, stop: View | None = None, carried: Sequence[tuple[View, View]] = ()) -> Iterator[Affine]:
        """Repeat the block's steps. It yields the counter, for `View.pick` and `index`.

        The block may add (state, new value) pairs to `carried`. Each state, a whole new array, changes as a step ends.
        """
        node = self.node
        self.depth += 1
        with self.aside() as body:
            yield along(-self.depth)
            # One state's new value may be a view of another state, so all are copied before any is assigned.
            copies = [(state, self.copy(value)) for state, value in carried]
            for state, value in copies:
                self.assign(state, value)
        self.steps.append(Loop(count, body, self.depth, stop, node, len(carried)))
        self.depth -= 1

    @contextmanager
    def only_if(self, condition: Dim) -> Iterator[None]:
        """Run the block's steps for the sizes that make `condition` 1, and not for those that make it 0.

        They pass on their results by writing to arrays that were made before the block.
        """
        if isinstance(condition, int) and condition:
            yield
            return
        node = self.node
        self.depth += 1
        with self.aside() as body:
            yield
        if condition != 0:
            self.steps.append(Loop(condition, body, self.depth, None, node, at_most_once=True))
        self.depth -= 1

    @contextmanager
    def unless(self, flag: View) -> Iterator[None]:
        """Like `only_if`, but the steps are skipped if the single bool `flag`, a whole new array, is true."""
        node = self.node
        self.depth += 1
        with self.aside() as body:
            yield
        self.steps.append(Loop(1, body, self.depth, flag, node, at_most_once=True))
        self.depth -= 1

    @contextmanager
    def parallel(self, count: Dim) -> Iterator[Affine]:
        """A `loop` whose runs write different elements, so that a CPU may give each to a thread.

        It does so only if the block makes no arrays of its own, and has no reductions, checks or workspaces.
        """
        with self.loop(count) as counter:
            yield counter
        loop = self.steps[-1]
        assert isinstance(loop, Loop)
        loop.parallel = all(map(self._shares_nothing, leaves(loop.body)))

    def _shares_nothing(self, step: Step) -> bool:
        """Whether threads can each run a step of the loop that has just closed."""
        if step.can_fail or any(buffer.root.depth > self.depth for buffer in step.writes):
            return False
        if isinstance(step, Call):
            return not step.routine.needs_workspace()
        return not (isinstance(step, Kernel) and any(store.op is opcodes.REDUCE for store in step.stores))
