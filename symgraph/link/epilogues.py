"""Let a product do the work that follows it: rounding to halves, a bias and an activation. Each saves a pass."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from symgraph import dim
from symgraph.dim import Dim, Dims, Facts
from symgraph.dtype import FLOAT32
from symgraph.kernel import opcodes
from symgraph.kernel.algorithms.tensor_cores import FinishedGemm, TensorGemm
from symgraph.kernel.expr import Affine, Expr, Index, along, postorder, rebuild
from symgraph.kernel.routines import Call, Gemm
from symgraph.kernel.steps import Kernel, Step
from symgraph.kernel.target import Target
from symgraph.kernel.view import Access, Buffer, Touch, View, dense_strides
from symgraph.link.activations import recognise
from symgraph.link.inline import last_writes


def _passed_on(steps: Sequence[Step], wanted: Sequence[Buffer], depth: int) -> list[tuple[Call, Kernel]]:
    """Each call whose one result is a temporary that no other step touches but one map, with that map."""
    touching: dict[Buffer, list[Step]] = defaultdict(list)
    for step in steps:
        for root in {buffer.root for buffer in (*step.reads, *step.writes)}:
            touching[root].append(step)
    kept = {buffer.root for buffer in wanted}
    pairs = []
    for call in steps:
        if not isinstance(call, Call) or len(call.writes) != 1 or call.fallback:
            continue
        result = call.writes[0].root
        if result.kind != "temporary" or result.depth != depth or result in kept:
            continue
        first, *others = touching[result]
        if first is call and len(others) == 1 and isinstance(others[0], Kernel) and others[0].defines is not None:
            pairs.append((call, others[0]))
    return pairs


def _with_value(kernel: Kernel, value: Expr) -> Kernel:
    store = Touch(opcodes.STORE, kernel.stores[0].access, (None, None, value))
    return Kernel(kernel.extents, [store], kernel.nodes, kernel.defines)


def _temporary(shape: Dims, dtype: str, like: Buffer) -> Buffer:
    buffer = Buffer(dtype, shape)
    buffer.depth = like.depth
    buffer.node = like.node
    return buffer


# Rounding


def round_in_products(steps: list[Step], wanted: Sequence[Buffer], depth: int) -> list[Step]:
    """A product of halves whose result is only ever rounded to those writes halves itself."""
    if not any(isinstance(step, Call) and step.routine.rounds_result for step in steps):
        return steps
    changed: dict[Step, Step] = {}
    for call, reader in _passed_on(steps, wanted, depth):
        [wide] = call.writes
        half = call.reads[0].dtype
        value = reader.stores[0].value
        if not (call.routine.rounds_result and half.is_half and value.op is opcodes.CAST and value.dtype is half):
            continue
        load = value.args[0]
        if not (isinstance(load, Touch) and load.is_direct and load.access.buffer.root is wide):
            continue
        narrow = _temporary(wide.shape, half, wide)
        alias = narrow
        if load.access.buffer is not wide:
            alias = Buffer(half, load.access.buffer.shape, strides=load.access.buffer.strides)
            alias.parent = narrow
        views = {name: View(narrow, x.shape, x.position) if x.buffer is wide else x for name, x in call.views.items()}
        changed[call] = Call(call.routine.with_operands(views), call.nodes[0])
        changed[reader] = _with_value(reader, Touch(opcodes.LOAD, Access(alias, load.access.position), (None, None)))
    return [changed.get(step, step) for step in steps]


# Bias and activation


def finish_in_products(
    steps: list[Step], wanted: Sequence[Buffer], depth: int, facts: Facts, target: Target
) -> list[Step]:
    """Join a product and the map that alone reads it, if that only adds a bias or activates."""
    if not target.supports(FinishedGemm, FLOAT32):
        return steps
    last_write = last_writes(steps)
    positions = {step: position for position, step in enumerate(steps)}
    changed: dict[Step, list[Step]] = {}
    for call, reader in _passed_on(steps, wanted, depth):
        can_wait = all(last_write.get(buffer.root, -1) <= positions[call] for buffer in call.reads)
        if can_wait and reader not in changed and (joined := _joined(call, reader, facts)):
            changed[call] = []
            changed[reader] = joined
    return [new for step in steps for new in changed.get(step, [step])]


def _joined(call: Call, reader: Kernel, facts: Facts) -> list[Step]:
    """The steps that stand for the two; none if they cannot be joined."""
    product = call.routine
    if not isinstance(product, Gemm | TensorGemm) or product.alpha is not None or product.add:
        return []
    raw = call.writes[0].root
    [result] = reader.writes
    batch, m, n = product.out.shape
    x, y = product.x, product.y
    if batch != 1 or 1 in (m, n) or x.dtype.compute is not FLOAT32 or result.dtype not in (x.dtype, raw.dtype):
        return []
    loads = [load for load in reader.loads if load.access.buffer.root is raw]
    walks = [touch.access.flat() for touch in (*loads, *reader.stores)]
    if not (
        all(load.is_direct for load in loads)
        and _is_dense(product.out.access.flat(), product.out.shape, facts)
        and all(_is_dense(walk, reader.extents, facts) for walk in walks)
        and _equal(dim.product(reader.extents), m * n, facts)
    ):
        return []
    epilogue = recognise(reader, loads)
    if epilogue is None:
        return []

    steps: list[Step] = []
    bias = None
    if epilogue.bias is not None:
        last = len(reader.extents) - 1
        stored = _in_dtype(epilogue.bias, result)
        if stored is None or _axes(stored) != {last} or not _equal(reader.extents[last], n, facts):
            return []
        bias = _as_vector(stored, reader, steps)
        loaded = Touch(opcodes.LOAD, bias.reindex(reader.extents, [along(last)]).access, (None, None))
        value = reader.stores[0].value
        reader = _with_value(reader, _replaced(value, epilogue.bias, loaded.cast(FLOAT32)))

    if raw.dtype is result.dtype:  # the fallback then needs no memory of its own
        raw.parent = result
    out = Buffer(result.dtype, (m, n))
    out.parent = result
    tf32 = isinstance(product, Gemm) and product.tf32
    routine = FinishedGemm(x.pick(0, 0), y.pick(0, 0), bias, out.view(), activation=epilogue.activation, tf32=tf32)
    joined = Call(routine, None, fallback=[call, reader])
    joined.nodes = [*call.nodes, *reader.nodes]
    return [*steps, joined]


def _equal(a: Dim, b: Dim, facts: Facts) -> bool:
    return _factors(a, facts) == _factors(b, facts)


def _factors(size: Dim, facts: Facts) -> Counter[Dim]:
    """The simplest form of each, since `find` does not look into a product. Its numbers count as one factor."""
    found: Counter[Dim] = Counter()
    number = 1
    pending = [size]
    opened = set()  # a factor may be known to equal the product that it is in
    while pending:
        factor = facts.find(pending.pop())
        if isinstance(factor, int):
            number *= factor
        elif factor.op == "*" and factor not in opened:
            opened.add(factor)
            pending += factor.args
        else:
            found[factor] += 1
    found[number] += 1
    return found


def _is_dense(walk: Affine, shape: Dims, facts: Facts) -> bool:
    """Whether it goes through an array of `shape` in C order, from the start of its buffer."""
    steps = dict(walk.terms)
    wanted = {axis: stride for axis, stride in enumerate(dense_strides(shape)) if shape[axis] != 1}
    return walk.start == 0 and steps.keys() == wanted.keys() and all(_equal(steps[k], wanted[k], facts) for k in steps)


def _axes(value: Expr) -> set[int]:
    """The kernel's axes along which it may change."""
    found: set[int] = set()
    for expr in postorder([value]):
        if isinstance(expr, Touch):
            found |= expr.access.axes()
        elif isinstance(expr, Index):
            found |= {axis for axis, _ in expr.affine.terms if axis >= 0}
    return found


def _in_dtype(bias: Expr, result: Buffer) -> Expr | None:
    """The float32 bias in the dtype of the result, if that loses nothing."""
    if bias.dtype is result.dtype:
        return bias
    source = bias.args[0] if bias.op is opcodes.CAST else None
    return source if source is not None and source.dtype is result.dtype else None


def _replaced(value: Expr, old: Expr, new: Expr) -> Expr:
    return rebuild(postorder([value]), lambda expr: new if expr is old else None)[value]


def _as_vector(bias: Expr, reader: Kernel, steps: list[Step]) -> View:
    """A value that changes along the reader's last axis, where it lies or as computed by a further one of `steps`."""
    axes = {len(reader.extents) - 1: along(0)}
    shape = reader.extents[-1:]

    def move(expr: Expr) -> Expr | None:
        if isinstance(expr, Touch):
            position = tuple([affine.at(axes) for affine in expr.access.position])
            return Touch(expr.op, Access(expr.access.buffer, position), expr.args)
        return Index(expr.affine.at(axes)) if isinstance(expr, Index) else None

    value = rebuild(postorder([bias]), move)[bias]
    if isinstance(value, Touch) and value.is_direct:
        return View(value.access.buffer, shape, value.access.position)
    vector = _temporary(shape, value.dtype, reader.writes[0]).view()
    store = Touch(opcodes.STORE, vector.access, (None, None, value))
    steps.append(Kernel(shape, [store], reader.nodes, defines=vector.buffer))
    return vector
