"""Bodies that are written by hand, and the dispatchers that walk bodies."""

import inspect

import pytest

from symgraph.device.cpu import template as cpu_template
from symgraph.device.gpu import template as gpu_template
from symgraph.dtype import FLOAT32, INT32, INT64
from symgraph.kernel import const, fma, index, opcodes
from symgraph.kernel.body import BodyBuilder, Instr, copy_body
from symgraph.kernel.dispatch import Dispatcher
from symgraph.kernel.expr import argument
from symgraph.kernel.verify import verify_body
from symgraph.link import serial


def test_operands_and_words_are_numbered_as_declared_and_not_as_used():
    k = BodyBuilder()
    out, x = k.operand("int32"), k.operand("int32")
    first, second = k.word("int32"), k.word("int32")
    k.store(out, 0, x[0] * second + first)
    assert k.body().instrs == (
        Instr(opcodes.LOAD, INT32, (None, None), operand=1),
        Instr(opcodes.ARG, INT32, word=1),
        Instr(opcodes.MUL, INT32, (0, 1)),
        Instr(opcodes.ARG, INT32, word=0),
        Instr(opcodes.ADD, INT32, (2, 3)),
        Instr(opcodes.STORE, INT32, (None, None, 4), operand=0),
    )


def test_an_operand_can_be_updated_in_place():
    k = BodyBuilder()
    total, step = k.operand("int64"), k.operand("int64")
    k.store(total, 0, total[0] + step[0])
    body = k.body()
    assert body.dtypes == {0: INT64, 1: INT64} and list(body.writes) == [0] and not body.explicit


def test_a_body_with_a_loop_and_offsets():
    k = BodyBuilder()
    x, y, out = (k.operand("float32") for _ in range(3))
    scale = k.word("float32")
    total = k.local(const(0, "float32"))
    with k.loop(0, 5) as term:
        total.set(fma(x[term * -2], y[term * 3], total.get()) * scale)
    k.store(out, 0, total.get() * scale + k.read(out, 0))
    body = k.body()
    verify_body(body, "a test")
    assert [instr.operand for instr in body.instrs if instr.op.reads] == [0, 1, 2]
    assert body.has_loops and list(body.writes) == [2]
    assert body.words == 1  # although it is fetched both inside the loop and after it


def test_a_copy_may_reduce():
    body = copy_body("float32", "int32", "maximum")
    assert (body.accumulator(1), body.combine(1), body.dtypes[1]) == (FLOAT32, "maximum", INT32)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda k, x: k.operand("int64")[1], "operands"),
        (lambda k, x: index(3), "operands"),
        (lambda k, x: k.operand("int64") and x[0], "operands"),
        (lambda k, x: argument(0, "int64") + k.word("int64"), "words"),
    ],
    ids=["a constant index", "an index operand", "an unused operand", "an undeclared word"],
)
def test_a_body_has_just_what_it_declares(value, message):
    k = BodyBuilder()
    x = k.operand("int64")
    k.store(x, 0, value(k, x))
    with pytest.raises(ValueError, match=f"declared {message}"):
        k.body()


@pytest.mark.parametrize("dispatcher", [cpu_template.Template, gpu_template.Template, serial._Points])
def test_each_opcode_goes_to_the_method_of_its_role(dispatcher):
    assert issubclass(dispatcher, Dispatcher) and not inspect.isabstract(dispatcher)
    for op in opcodes.OPCODES.values():
        assert dispatcher._handlers[op] is vars(dispatcher)[f"on_{op.role.name.lower()}"]


def test_the_contract_describes_each_opcode_that_is_not_a_function():
    described = {line.split()[0] for line in opcodes.__doc__.splitlines() if line.startswith("    ")}
    assert opcodes.OPCODES.keys() - opcodes.FUNCTIONS.keys() <= described
