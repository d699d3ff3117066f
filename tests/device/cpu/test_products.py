"""Each of the CPU's ways to multiply matrices, against NumPy."""

import llvmlite.binding as llvm
import numpy as np
import pytest

import symgraph as sg
import symgraph.tensor as T
from symgraph.device.cpu import products
from symgraph.device.cpu.contraction import binder, tiles
from tests.helpers import rand, run, same, variables

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: np.ascontiguousarray(x.mT).mT,
    "every other": lambda x: x.repeat(2, -1)[..., ::2],
    "backwards": lambda x: np.ascontiguousarray(x[..., ::-1, ::-1])[..., ::-1, ::-1],
}


def check(f, x, y, *others, formula=np.matmul):
    want = formula(*[np.asarray(a, "float64") for a in (x, y, *others)])
    error = 1e-13 if x.dtype == "float64" else 3e-6
    np.testing.assert_allclose(f(x, y, *others), want, rtol=0, atol=error * np.abs(want).max())


@pytest.fixture(params=[(256, 16), (512, 32), (128, 32)], ids=["avx2", "avx512", "neon"])
def own_tiles(request, monkeypatch):
    """Every product takes our own tiles, in the shapes for some processor. LLVM splits vectors that are too wide."""
    bits, registers = request.param
    monkeypatch.setattr(tiles, "lanes_of", lambda dtype: bits // dtype.bits)
    monkeypatch.setattr(tiles, "choices", lambda: tiles.FOR_32_REGISTERS if registers == 32 else tiles.FOR_16_REGISTERS)
    monkeypatch.setattr(products, "_streamed", lambda *_: None)
    monkeypatch.setattr(products, "_suits_tiles", lambda routine: True)
    binder._blocking.cache_clear()
    yield
    binder._blocking.cache_clear()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiles_at_any_sizes_and_strides(own_tiles, dtype):
    rng = np.random.default_rng(0)
    x, y = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    f = sg.function([x, y], x @ y)
    sizes = [*rng.integers(2, 70, (24, 3)).tolist(), (9, 5000, 20), (300, 256, 1100), (4200, 3, 17), (30, 2500, 400)]
    for m, k, n in sizes:
        left, right = (LAYOUTS[name] for name in rng.choice(list(LAYOUTS), 2))
        check(f, left(rand(m, k, dtype=dtype)), right(rand(k, n, seed=1, dtype=dtype)))


@pytest.mark.parametrize(("m", "k", "n"), [(33, 40, 50), (20, 9000, 30), (64, 256, 256)])
def test_tiles_scale_and_add(own_tiles, m, k, n):
    values = LAYOUTS["columns"](rand(m, k)), rand(k, n, seed=1), rand(m, n, seed=2), np.array(-1.5)
    inputs = variables(*values)

    def formula(x, y, z, alpha):
        return z + alpha * (x @ y)

    check(sg.function(inputs, formula(*inputs)), *values, formula=formula)


@pytest.mark.parametrize(("dtype", "stored"), [("float32",) * 2, ("float64",) * 2, ("float32", "float16")])
def test_reading_ahead(own_tiles, dtype, stored, monkeypatch):
    paces = []
    real_pace = binder._pace
    monkeypatch.setattr(binder, "_pace", lambda *arguments: paces.append(real_pace(*arguments)) or paces[-1])

    def formula(x, y, z):
        return z + x @ y

    x, y, z = T.matrix(dtype=dtype), T.matrix(dtype=stored), T.matrix(dtype=dtype)
    with sg.change_flags(threads=2):
        f = sg.function([x, y, z], formula(x, y.astype(dtype), z))
        sizes = [(13, 384, 384), (48, 129, 2111), (17, 1027, 257), (31, 515, 777), (47, 514, 770), (101, 513, 769)]
        for m, k, n in sizes:  # the last few share a size class
            matrix = rand(k, n + 3, seed=1, dtype=stored)[:: (-1) ** k, 3:]
            check(f, rand(m, k, dtype=dtype), matrix, rand(m, n, seed=2, dtype=dtype), formula=formula)
    assert len(paces) >= (4 if stored == dtype else 2)  # with fewer rows, halves are streamed instead


@pytest.mark.parametrize(
    ("triple", "processor", "lanes", "instruction"),
    [("x86_64-linux-gnu", "skylake-avx512", 16, "vfmadd"), ("aarch64-linux-gnu", "neoverse-n1", 4, "fmla")],
)
@pytest.mark.parametrize("reads_ahead", [False, True])
def test_the_sums_of_a_tile_stay_in_32_registers(triple, processor, lanes, instruction, reads_ahead):
    best = tiles.FOR_32_REGISTERS[0]
    source = tiles.multiply(sg.dtype.FLOAT32, lanes, best.rows, best.vectors, reads_ahead).source
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, opt=1)
    code = machine.emit_assembly(llvm.parse_assembly(source.replace('="256"', '="512"')))
    loop = max(code.split("\n.LBB"), key=lambda block: block.count(instruction))
    assert loop.count(instruction) == tiles.UNROLL * best.rows * best.vectors
    assert not [line for line in loop.splitlines() if "sp" in line and ("zmm" in line or "\tq" in line)]


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("rows", [1, 3, 6, 11])
def test_few_rows(rows, layout):
    x, y = rand(rows, 517, dtype="float32"), LAYOUTS[layout](rand(517, 531, seed=1, dtype="float32"))
    a, b = T.fmatrices(2)
    check(sg.function([a, b], a @ b), x, y)
    check(sg.function([a, b], (b.T @ a.T).T), x, y)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_halves_are_widened_as_they_are_packed(half, layout):
    x, y = rand(41, 70, dtype="float32"), LAYOUTS[layout](rand(70, 93, seed=1).astype(sg.dtype.as_dtype(half).numpy))
    a, b = variables(x, y)
    check(sg.function([a, b], a @ b.astype("float32")), x, y)


@pytest.mark.parametrize(("m", "k", "n"), [(4, 4, 4), (3, 5, 3), (1, 7, 2), (8, 8, 8)])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_many_tiny_matrices(m, k, n, layout):
    x, y = LAYOUTS[layout](rand(301, m, k)), LAYOUTS[layout](rand(301, k, n, seed=1))
    same(run(T.batched_dot, x, y), x @ y)


@pytest.mark.parametrize(
    "shapes", [[(3, 5, 20, 17), (3, 5, 17, 30)], [(3, 1, 2, 4), (1, 5, 4, 3)], [(3, 5, 1, 9), (3, 5, 9, 40)]]
)
def test_stacks_are_read_where_they_lie(shapes, device):
    x, y = (rand(*shape, seed=seed).swapaxes(1, 2).copy().swapaxes(1, 2) for seed, shape in enumerate(shapes))
    a, b = (T.tensor("float64", [size == 1 for size in shape]) for shape in shapes)
    same(sg.function([a, b], a @ b)(x, y), x @ y)


@pytest.fixture
def packings(monkeypatch):
    """What each attempt to pack a matrix before its loop gave."""
    found = []

    def record(*arguments):
        found.append(binder.packed_before_loop(*arguments))
        return found[-1]

    monkeypatch.setattr(products, "packed_before_loop", record)
    return found


@pytest.mark.parametrize("layout", list(LAYOUTS))
def test_a_loop_packs_its_matrices_once_for_each_call(layout, packings):
    h, u, v = T.dmatrices(3)
    states, _ = sg.scan(lambda h: T.tanh(T.tanh(h @ u) @ v) + h, outputs_info=h, n_steps=5)
    f = sg.function([h, u, v], states[-1])

    def formula(h, u, v):
        for _ in range(5):
            h = np.tanh(np.tanh(h @ u) @ v) + h
        return h

    sizes = [(9, 70, 131), (9, 70, 131), (13, 1100, 67), (10, 75, 90), (11, 77, 91), (12, 80, 99), (14, 83, 97)]
    for seed, (m, k, n) in enumerate(sizes):  # the last few share a size class
        matrices = [LAYOUTS[layout](rand(*shape, seed=seed) / 30) for shape in [(k, n), (n, k)]]
        check(f, rand(m, k), *matrices, formula=formula)
    assert packings
    assert None not in packings


def test_a_loop_packs_again_whatever_it_changes(packings):
    h, w, ws = T.dmatrix(), T.dmatrix(), T.dtensor3()

    def outer(each, h, w):
        inner, _ = sg.scan(lambda h: T.tanh(h @ w), outputs_info=h, n_steps=4)
        return T.tanh(inner[-1] @ each) @ w, w * 0.5 + each

    f = sg.function([h, w, ws], sg.scan(outer, ws, [h, w])[0][0][-1])

    def formula(h, w, ws):
        for each in ws:
            for _ in range(4):
                h = np.tanh(h @ w)
            h, w = np.tanh(h @ each) @ w, w * 0.5 + each
        return h

    check(f, rand(12, 80), rand(80, 80, seed=1) / 12, rand(5, 80, 80, seed=2) / 12, formula=formula)
    assert len(packings) == 1  # only for the inner loop


@pytest.mark.parametrize("depth", [1, 2, 8])
def test_shallow_products(depth):
    a, b = T.dmatrices(2)
    check(sg.function([a, b], a @ b), rand(301, depth), rand(depth, 257, seed=1))
