"""The opcode table, which is the contract of the kernel IR.

A kernel is a list of statements that runs at each point of an index space. Their operands are expressions. Flattened,
statements and expressions alike are the instructions of a `Body`. Each has an opcode, a dtype, operands and a payload.

**Types.** A row lists the `Slot` of each operand, which gives its arity, and that of the instruction's own dtype. All
the slots marked T have one dtype, which is among the row's `dtypes`. Nothing is promoted.

**Order.** A *pure* instruction depends only on its operands and payload. It may be moved, shared or dropped, and never
traps: `where` computes both sides. A `load` may be moved too, so it sees no write of its own kernel. All the rest are
*statements*, which run once each and in order. A kernel with a *control* statement is never fused.

**Blocks.** `for` and `if` open a block that `end` closes. What a block defines cannot be used after it.

    opcode     operands             payload   meaning
    const                           bits      a number that is compiled in
    arg                             bits      a number that is passed at launch, so that kernels can be shared
    index                           affine    an int64 that is affine in the point and in enclosing loops' counters
    cast       any                            converts as C does, but anything other than 0 is a true bool
    bitcast    any                            the same bits; the sizes are equal, and neither dtype is bool
    select     bool T T                       the second operand if the first holds, else the third
    pair       any any                        the complex number with these parts
    real       any                            the real part of a complex number
    imag       any                            and its imaginary part
    (maths)    T ...                          see the table; `call` takes these by name
    load       offset mask          access    an element, or 0 where the mask is false
    read       offset mask          access    the same as a statement, which sees earlier writes
    store      offset mask T        access    sets an element that no other point touches
    scatter    offset mask T        access    sets, or with `combine` updates, an element that points may share
    reduce     - - any              access    combines, in the operand's dtype, all the points that share the element
    check      bool int64 int64     failure   makes the call raise unless the first holds; the kernel runs on
    local      T                              declares a variable with this first value
    get        local                          its value here
    set        local T                        changes it
    for        int64 int64                    runs its block for each int64 from the first up to the second
    if         bool                           runs its block if the operand holds
    break      bool                           leaves the innermost `for` if the operand holds
    settle     bool                           a `break` that a point may put off until its neighbours can leave too
    end                                       closes a block

An offset is an int64 count of elements, added to the access. Offsets and masks may be None.

**Payloads** are fields of a subclass of `Expr`, and after flattening fields of `Instr`:

    payload    in an expression                    in an instruction
    bits       Numeral.bits                        `bits` for const; `word`, a position in the launch's words, for arg
    affine     Index.affine                        `operand`, a position in the launch's operands
    access     Touch.access, Touch.combine         `operand`, `combine`
    failure    Assertion.failure                   `word`

**Complex** operands are taken by the functions that kernel/functions/complex.py defines, which no printer sees.

**Cost** is roughly how many additions an instruction is worth.

A new function is a row here, and either one in kernel/functions/table.py or a name in every device's C library.
A new `Role` is also a method of `Dispatcher`.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto

from symgraph.dtype import HALVES, IN_KERNELS, DType


class Slot(Enum):
    """What may stand as an operand, or as an instruction's own dtype."""

    T = auto()  # the one dtype that the instruction is generic in
    ANY = auto()
    BOOL = auto()
    INT64 = auto()
    OFFSET = auto()  # an int64, or None
    MASK = auto()  # a bool, or None
    ABSENT = auto()  # None
    LOCAL = auto()  # a `local` statement of dtype T


class Payload(Enum):
    """What an instruction carries besides its operands."""

    NONE = auto()
    BITS = auto()
    AFFINE = auto()
    ACCESS = auto()
    FAILURE = auto()


class Role(Enum):
    """Opcodes of one role are handled by one method of a `Dispatcher`."""

    CONST = auto()
    ARG = auto()
    INDEX = auto()
    COMPUTE = auto()
    READ = auto()
    WRITE = auto()
    REDUCE = auto()
    CHECK = auto()
    LOCAL = auto()
    GET = auto()
    SET = auto()
    FOR = auto()
    IF = auto()
    BREAK = auto()
    END = auto()


class Order(Enum):
    """How freely an instruction may be moved."""

    PURE = auto()
    LOAD = auto()
    EFFECT = auto()  # a statement that a fused kernel may have
    CONTROL = auto()  # any other statement


COMPUTED = IN_KERNELS - HALVES  # a half can only be moved, selected and cast
FLOATS = frozenset(row for row in COMPUTED if row.is_float)
INTEGERS = frozenset(row for row in IN_KERNELS if row.is_integer)
NUMBERS = FLOATS | INTEGERS
COMPLEX = frozenset(row for row in IN_KERNELS if row.is_complex)
DISCRETE = COMPUTED - FLOATS - COMPLEX

OPCODES: dict[str, Opcode] = {}
FUNCTIONS: dict[str, Opcode] = {}  # the opcodes that `call` takes


class Opcode(str):
    """A row of the table, which is also its own name. There is one of each, so compare them with `is`.

    The flags repeat what the enums say, since they are read for every expression and enums are slow.
    """

    __slots__ = (
        "advice", "compares", "cost", "dtypes", "has_value", "is_control", "is_pure", "is_statement", "opens_block",
        "operands", "payload", "reads", "result", "role", "writes",
    )  # fmt: skip

    role: Role
    operands: tuple[Slot, ...]
    result: Slot
    dtypes: frozenset[DType]
    payload: Payload
    cost: int
    advice: str  # for whoever gives it another dtype
    has_value: bool
    is_pure: bool
    is_statement: bool
    is_control: bool
    compares: bool
    opens_block: bool
    reads: bool
    writes: bool

    def __new__(
        cls,
        name: str,
        role: Role,
        operands: tuple[Slot, ...] = (),
        *,
        result: Slot = Slot.T,
        dtypes: frozenset[DType] = IN_KERNELS,
        order: Order = Order.PURE,
        payload: Payload = Payload.NONE,
        cost: int = 1,
        advice: str = "",
    ) -> Opcode:
        row = OPCODES[name] = super().__new__(cls, name)
        row.role = role
        row.operands = operands
        row.result = result
        row.dtypes = dtypes
        row.payload = payload
        row.cost = cost
        row.advice = advice
        row.is_pure = order is Order.PURE
        row.is_statement = order in (Order.EFFECT, Order.CONTROL)
        row.is_control = order is Order.CONTROL
        row.has_value = not row.is_statement or role in (Role.READ, Role.GET, Role.FOR)
        row.compares = role is Role.COMPUTE and result is Slot.BOOL
        row.opens_block = role in (Role.FOR, Role.IF)
        row.reads = role is Role.READ
        row.writes = role in (Role.WRITE, Role.REDUCE)
        return row

    def __reduce__(self) -> tuple[Callable[[str], Opcode], tuple[str]]:
        return _named, (str(self),)


def _named(name: str) -> Opcode:
    return OPCODES[name]


_LIBRARY_COST = 40  # of a function that has not been measured


def _function(
    name: str,
    arity: int,
    dtypes: frozenset[DType] = FLOATS,
    *,
    result: Slot = Slot.T,
    cost: int = _LIBRARY_COST,
    advice: str = "cast the operands",
) -> Opcode:
    row = Opcode(name, Role.COMPUTE, (Slot.T,) * arity, result=result, dtypes=dtypes, cost=cost, advice=advice)
    FUNCTIONS[name] = row
    return row


# Leaves and conversions
CONST = Opcode("const", Role.CONST, payload=Payload.BITS, cost=0)
ARG = Opcode("arg", Role.ARG, payload=Payload.BITS, cost=0)
INDEX = Opcode("index", Role.INDEX, result=Slot.INT64, payload=Payload.AFFINE)
CAST = Opcode("cast", Role.COMPUTE, (Slot.ANY,))
BITCAST = Opcode("bitcast", Role.COMPUTE, (Slot.ANY,))
SELECT = Opcode("select", Role.COMPUTE, (Slot.BOOL, Slot.T, Slot.T))
PAIR = Opcode("pair", Role.COMPUTE, (Slot.ANY, Slot.ANY), dtypes=COMPLEX)
REAL = Opcode("real", Role.COMPUTE, (Slot.ANY,), dtypes=FLOATS)
IMAG = Opcode("imag", Role.COMPUTE, (Slot.ANY,), dtypes=FLOATS)

# Arithmetic. Integers wrap.
ADD = _function("add", 2, COMPUTED, cost=1)
SUB = _function("sub", 2, COMPUTED, cost=1)
MUL = _function("mul", 2, COMPUTED, cost=1)
NEG = _function("neg", 1, COMPUTED, cost=1)
DIV = _function("div", 2, cost=4, advice="use // in place of /, or cast the operands")
FMA = _function("fma", 3, cost=1, advice="write a * b + c, or cast the operands")
FUSED = _function("fused", 3, cost=1)  # like fma, but rounded once even where that is slow
FLOORDIV = _function("floordiv", 2, NUMBERS, cost=20)  # as in NumPy: rounds down, and an integer over 0 is 0
MOD = _function("mod", 2, NUMBERS, cost=20)
QUOT = _function("quot", 2, INTEGERS)  # as in C, so the caller must keep the divisor from being 0 or -1
REM = _function("rem", 2, INTEGERS)
IPOW = _function("ipow", 2, INTEGERS, advice='call "pow" for floats')
PHILOX = _function("philox", 3, INTEGERS)

_ON_BITS = "compare, cast or bitcast the operands first"
AND = _function("and", 2, DISCRETE, cost=1, advice=_ON_BITS)
OR = _function("or", 2, DISCRETE, cost=1, advice=_ON_BITS)
XOR = _function("xor", 2, DISCRETE, cost=1, advice=_ON_BITS)
SHL = _function("shl", 2, INTEGERS, cost=1, advice="cast or bitcast the operands first")
SHR = _function("shr", 2, INTEGERS, cost=1, advice="cast or bitcast the operands first")

# Only `ne` holds for a NaN.
LT = _function("lt", 2, COMPUTED, result=Slot.BOOL, cost=1)
LE = _function("le", 2, COMPUTED, result=Slot.BOOL, cost=1)
EQ = _function("eq", 2, COMPUTED, result=Slot.BOOL, cost=1)
NE = _function("ne", 2, COMPUTED, result=Slot.BOOL, cost=1)

# Maths that is one instruction
FABS = _function("fabs", 1, cost=1, advice="use abs(x)")
FLOOR = _function("floor", 1, cost=1)
CEIL = _function("ceil", 1, cost=1)
TRUNC = _function("trunc", 1, cost=1)
RINT = _function("rint", 1, cost=1)
COPYSIGN = _function("copysign", 2, cost=1)
SQRT = _function("sqrt", 1, cost=4)

# Maths that kernel/functions/ defines, for some devices or for all: its cost, by arity
EXP = _function("exp", 1, cost=14)
_COSTS = {
    1: {
        "decay": 12,  # exp(x) for x <= 0
        "log": 22, "tanh": 22, "round": 2, "erf": 40, "erfc": 44, "erfcx": 44, "erfinv": 60, "erfcinv": 120,
        "ndtr": 46, "log_ndtr": 90, "normal_density": 18, "log_ndtr_slope": 50,
        "gamma": 200, "gammaln": 140, "psi": 60, "tri_gamma": 60,
        "i0": 60, "i1": 60, "i0e": 60, "i1e": 60, "bessel_gap": 60, "j0": 120, "j1": 120,
    },
    2: {
        "pow": 70, "betaln": 200, "psi_gap": 200, "polygamma": 800, "iv": 1000, "jv": 2000,
        "gammainc": 800, "gammaincc": 800, "gamma_density": 200,
        "gammainc_a": 1600, "gammainc_aa": 3200,  # the letters say what it is differentiated by
    },
    3: {
        "betainc": 1000, "betaincc": 1000, "beta_density": 400,
        "betainc_a": 2000, "betainc_b": 2000, "betainc_aa": 4000, "betainc_ab": 4000, "betainc_bb": 4000,
    },
}  # fmt: skip
for _arity, _costs in _COSTS.items():
    for _name, _cost in _costs.items():
        _function(_name, _arity, cost=_cost)

# Maths that is called by name in the device's C library, by arity, unless kernel/functions/table.py has it for that
# device. Not every library has those of `_EXTENSIONS`.
_STANDARD = {
    1: "acos acosh asin asinh atan atanh cbrt cos cosh exp2 expm1 lgamma log10 log1p log2 logb sin sinh tan tgamma",
    2: "atan2 fdim fmax fmin fmod hypot nextafter remainder",
}
_EXTENSIONS = {
    1: "cospi exp10 nearbyint nextdown nextup roundeven rsqrt significand sinpi y0 y1",
    2: "drem fmaxmag fminmag",
}
for _arity, _names in (*_STANDARD.items(), *_EXTENSIONS.items()):
    for _name in _names.split():
        _function(_name, _arity)

_ALSO_COMPLEX = """
    div fma rint sqrt exp exp2 expm1 log log2 log10 log1p pow
    sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh
"""
for _name in _ALSO_COMPLEX.split():
    FUNCTIONS[_name].dtypes |= COMPLEX

# Memory
_PLACE = (Slot.OFFSET, Slot.MASK)
LOAD = Opcode("load", Role.READ, _PLACE, order=Order.LOAD, payload=Payload.ACCESS)
READ = Opcode("read", Role.READ, _PLACE, order=Order.CONTROL, payload=Payload.ACCESS)
STORE = Opcode("store", Role.WRITE, (*_PLACE, Slot.T), order=Order.EFFECT, payload=Payload.ACCESS)
SCATTER = Opcode("scatter", Role.WRITE, (*_PLACE, Slot.T), order=Order.EFFECT, payload=Payload.ACCESS)
REDUCE = Opcode("reduce", Role.REDUCE, (Slot.ABSENT, Slot.ABSENT, Slot.ANY), order=Order.EFFECT, payload=Payload.ACCESS)

# Checks, variables and blocks
CHECK = Opcode(
    "check", Role.CHECK, (Slot.BOOL, Slot.INT64, Slot.INT64),
    result=Slot.BOOL, order=Order.EFFECT, payload=Payload.FAILURE,
)  # fmt: skip
LOCAL = Opcode("local", Role.LOCAL, (Slot.T,), order=Order.CONTROL)
GET = Opcode("get", Role.GET, (Slot.LOCAL,), order=Order.CONTROL)
SET = Opcode("set", Role.SET, (Slot.LOCAL, Slot.T), order=Order.CONTROL)
FOR = Opcode("for", Role.FOR, (Slot.INT64, Slot.INT64), result=Slot.INT64, order=Order.CONTROL)
IF = Opcode("if", Role.IF, (Slot.BOOL,), result=Slot.BOOL, order=Order.CONTROL)
BREAK = Opcode("break", Role.BREAK, (Slot.BOOL,), result=Slot.BOOL, order=Order.CONTROL)
SETTLE = Opcode("settle", Role.BREAK, (Slot.BOOL,), result=Slot.BOOL, order=Order.CONTROL)
END = Opcode("end", Role.END, result=Slot.BOOL, order=Order.CONTROL)
