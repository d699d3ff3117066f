"""float64 in integer arithmetic, for an OpenCL device that has none.

Such a device has no float64 arrays. But float32 programs pass through float64 here and there: in a quotient of sizes,
inside a fused op, and in some special functions. Its kernels hold those values as their bits. Arithmetic is rounded as
IEEE 754 says, subnormals included, and the maths functions are the CPU's: see interpreted.py.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from symgraph.dtype import BOOL, FLOAT32, FLOAT64, UINT64, DType
from symgraph.errors import DeviceError
from symgraph.kernel import opcodes
from symgraph.kernel.body import expansion
from symgraph.kernel.expr import bits, call, where
from symgraph.kernel.functions.stepwise import Function
from symgraph.kernel.functions.table import ON_CPUS, ON_GPUS
from symgraph.kernel.opcodes import Opcode

PREFIX = "sg_double_"  # of the C functions
PRIMITIVES = frozenset(
    "add sub mul neg div fma fused sqrt lt le eq ne fabs copysign floor ceil trunc rint nextafter".split()
)
_ON_BITS = (opcodes.CAST, opcodes.BITCAST, opcodes.SELECT, opcodes.PAIR, opcodes.REAL, opcodes.IMAG)
PERIODIC = ("sin", "cos", "tan")  # The CPU leaves huge arguments to its C library. Here `within_turn` reduces them.
TURN_WORDS = 19  # of 1 / (2 pi): one before the point, and 128 bits beyond the largest exponent

_COMPOSED: dict[str, Function] = {
    **ON_CPUS,
    "tgamma": ON_CPUS["gamma"],
    "lgamma": ON_CPUS["gammaln"],
    "fmax": lambda a, b: where((a < b) | a.ne(a), b, a),
    "fmin": lambda a, b: where((b < a) | a.ne(a), b, a),
    "fdim": lambda a, b: where(a <= b, 0, a - b),
    "rsqrt": lambda x: 1 / call("sqrt", x),
}

# A finite number is its sign, and digits * 2**scale. A bit that is shifted out leaves a 1 in the lowest place.
_SOURCE = """\
#define SG_SIGN 0x8000000000000000UL
#define SG_INF 0x7ff0000000000000UL
#define SG_NAN 0x7ff8000000000000UL
#define SG_ONE 0x3ff0000000000000UL
#define SG_WHOLE 0x4330000000000000UL
ulong @fabs(ulong x) { return x & ~SG_SIGN; }
ulong @neg(ulong x) { return x ^ SG_SIGN; }
ulong @copysign(ulong x, ulong y) { return @fabs(x) | (y & SG_SIGN); }
bool @ordered(ulong a, ulong b) { return max(@fabs(a), @fabs(b)) <= SG_INF; }
long @rank(ulong x) { return x >> 63 ? -(long)@fabs(x) : (long)x; }
bool @lt(ulong a, ulong b) { return @ordered(a, b) & (@rank(a) < @rank(b)); }
bool @le(ulong a, ulong b) { return @ordered(a, b) & (@rank(a) <= @rank(b)); }
bool @eq(ulong a, ulong b) { return @ordered(a, b) & (@rank(a) == @rank(b)); }
bool @ne(ulong a, ulong b) { return !@eq(a, b); }
bool @is_special(ulong x) { return @fabs(x) - 1 >= SG_INF - 1; }
int @scale(ulong x) { return max((int)(x >> 52) & 0x7ff, 1) - 1075; }
ulong @digits(ulong x) { return @fabs(x) - ((ulong)(@scale(x) + 1074) << 52); }
int @lead(ulong x) { return (int)clz(@digits(x)) - 11; }
ulong @shift(ulong m, int n) { n = min(n, 63); return m >> n | (ulong)(m >> n << n != m); }
ulong @round(ulong m, int scale, int places, int bias) {
  const int zeros = (int)clz(m), exponent = scale + 63 - zeros + bias, spare = 62 - places;
  const ulong placed = @shift(m << (zeros & 63), 1 + max(1 - exponent, 0));
  const ulong kept = (placed + (1UL << (spare - 1)) - 1 + (placed >> spare & 1)) >> spare;
  const ulong bits = ((ulong)(clamp(exponent, 1, 2 * bias + 1) - 1) << places) + kept;
  return m ? min(bits, (ulong)(2 * bias + 1) << places) : 0;
}
ulong @make(ulong sign, ulong m, int scale) { return (sign & SG_SIGN) | @round(m, scale, 52, 1023); }
ulong @add(ulong x, ulong y) {
  const ulong a = @fabs(x) < @fabs(y) ? y : x, b = a ^ x ^ y;
  const ulong large = @digits(a) << 9, small = @shift(@digits(b) << 9, @scale(a) - @scale(b));
  const ulong m = (a ^ b) >> 63 ? large - small : large + small;
  const ulong sum = @make(m ? a : a & b, m, @scale(a) - 9);
  return @fabs(a) < SG_INF ? sum : (a ^ b) == SG_SIGN ? SG_NAN : a;
}
ulong @sub(ulong a, ulong b) { return @add(a, @neg(b)); }
ulong @special_product(ulong a, ulong b) {
  const ulong large = max(@fabs(a), @fabs(b)), small = min(@fabs(a), @fabs(b));
  return ((a ^ b) & SG_SIGN) | (large < SG_INF ? 0 : small ? large : SG_NAN);
}
ulong @mul(ulong a, ulong b) {
  const ulong p = @digits(a) << (@lead(a) + 11), q = @digits(b) << (@lead(b) + 11);
  const int scale = @scale(a) - @lead(a) + @scale(b) - @lead(b) + 42;
  const ulong product = @make(a ^ b, mul_hi(p, q) | (ulong)(p * q != 0), scale);
  return @is_special(a) | @is_special(b) ? @special_product(a, b) : product;
}
ulong @fma(ulong a, ulong b, ulong c) {
  const ulong p = @digits(a) << (@lead(a) + 10), q = @digits(b) << (@lead(b) + 10), r = @digits(c) << (@lead(c) + 8);
  const int of_product = @scale(a) - @lead(a) + @scale(b) - @lead(b) - 20;
  const int of_addend = r ? @scale(c) - @lead(c) - 72 : of_product;
  const bool leads = of_product >= of_addend;
  const int gap = leads ? of_product - of_addend : of_addend - of_product;
  const ulong top = mul_hi(p, q), bottom = p * q;
  ulong high = leads ? top : r, low = leads ? bottom : 0, other = leads ? r : top, rest = leads ? 0 : bottom;
  const int n = min(gap, 127) & 63;
  if (gap >= 64) { rest = other | (ulong)(rest != 0); other = 0; }
  rest = @shift(rest, n) | other << 1 << (63 - n);
  other >>= n;
  const ulong minus = (a ^ b ^ c) >> 63;
  high = minus ? high - other - (ulong)(low < rest) : high + other + (ulong)(low + rest < low);
  low = minus ? low - rest : low + rest;
  const ulong flips = high & SG_SIGN;
  if (flips) { high = ~high + (ulong)(low == 0); low = -low; }
  const int zeros = (int)clz(high);
  const ulong m = high ? high << zeros | @shift(low, 64 - zeros) : low;
  const ulong sum = @make(m ? (leads ? a ^ b : c) ^ flips : 0, m, max(of_product, of_addend) + 64 - zeros);
  const ulong special = @special_product(a, b);
  const ulong finite = @fabs(c) ? c : c & special;
  const ulong infinite = @fabs(c) > SG_INF || (special ^ c) == SG_SIGN ? SG_NAN : special;
  return @is_special(a) | @is_special(b) ? (@fabs(special) ? infinite : finite) : @fabs(c) < SG_INF ? sum : c;
}
ulong @div(ulong a, ulong b) {
  const ulong reciprocal = @fabs(b) > SG_INF ? b : @copysign(@fabs(b) == SG_INF ? 0 : @fabs(b) ? SG_ONE : SG_INF, b);
  if (@is_special(a) | @is_special(b)) return @special_product(a, reciprocal);
  const long divisor = @digits(b) << @lead(b);
  const float inverse = 0x1p19f / (float)(int)(divisor >> 26);
  long rest = @digits(a) << @lead(a), quotient = 0;
  for (int step = 0; step < 3; step++) {
    const long guess = (int)floor((float)(int)(rest >> 26) * inverse + 0.5f);
    quotient = quotient * (1 << 19) + guess;
    rest = (long)(((ulong)rest << 19) - (ulong)guess * (ulong)divisor);
  }
  const int scale = @scale(a) - @lead(a) - @scale(b) + @lead(b) - 58;
  return @make(a ^ b, (ulong)(quotient - (rest < 0)) << 1 | (ulong)(rest != 0), scale);
}
ulong @sqrt(ulong x) {
  if (@is_special(x) || x >> 63) return x > SG_SIGN ? SG_NAN : x;
  const int scale = @scale(x) - @lead(x);
  ulong m = @digits(x) << (@lead(x) + 10 + (scale & 1)), root = 0, rest = 0;
  for (int step = 0; step < 55; step++, m <<= 2) {
    rest = rest << 2 | m >> 62;
    const ulong trial = root << 2 | 1;
    root = root << 1 | (ulong)(rest >= trial);
    rest -= rest >= trial ? trial : 0;
  }
  return @make(0, root << 1 | (ulong)(rest != 0), (scale - (scale & 1)) / 2 - 29);
}
ulong @trunc(ulong x) {
  const int fraction = max(-@scale(x), 0);
  return fraction > 52 ? x & SG_SIGN : x >> fraction << fraction;
}
ulong @floor(ulong x) { return x >> 63 && @trunc(x) != x ? @sub(@trunc(x), SG_ONE) : @trunc(x); }
ulong @ceil(ulong x) { return @neg(@floor(@neg(x))); }
ulong @rint(ulong x) { return @fabs(x) < SG_WHOLE ? @copysign(@sub(@add(@fabs(x), SG_WHOLE), SG_WHOLE), x) : x; }
ulong @nextafter(ulong a, ulong b) {
  const ulong next = !@fabs(a) ? @copysign(1, b) : @lt(a, b) == (bool)(a >> 63) ? a - 1 : a + 1;
  return !@ordered(a, b) ? SG_NAN : @eq(a, b) ? b : next;
}
ulong @from_uint64(ulong n) { return @make(0, n, 0); }
ulong @from_int64(long n) { return @make(n, n < 0 ? -(ulong)n : (ulong)n, 0); }
ulong @from_float32(float x) {
  const uint size = as_uint(x) & 0x7fffffff, exponent = max(size >> 23, 1U);
  const ulong finite = @make(0, size - ((exponent - 1) << 23), (int)exponent - 150);
  return @copysign(exponent == 255 ? SG_INF | (ulong)size << 29 : finite, (ulong)as_uint(x) << 32);
}
float @to_float32(ulong x) {
  const uint size = @fabs(x) > SG_INF ? 0x7fc00000 : (uint)@round(@digits(x), @scale(x), 23, 127);
  return as_float(size | (uint)(x >> 63) << 31);
}
ulong @to_integer(ulong x) {
  const int scale = @scale(x);
  const ulong size = scale < 0 ? @digits(x) >> min(-scale, 63) : @digits(x) << scale;
  return scale > 11 ? SG_SIGN : x >> 63 ? -size : size;
}
__constant ulong @per_turn[] = {PER_TURN};
ulong @within_turn(ulong x) {
  if (@scale(x) < -12) return x;
  if (@fabs(x) >= SG_INF) return SG_NAN;
  __constant ulong* at = @per_turn + (@scale(x) + 64) / 64;
  const int n = @scale(x) & 63;
  const ulong high = at[0] << n | at[1] >> 1 >> (63 - n), low = at[1] << n | at[2] >> 1 >> (63 - n);
  return @mul(@from_int64(@digits(x) * high + mul_hi(@digits(x), low)), RADIANS | (x & SG_SIGN));
}"""


@cache
def is_interpreted(op: Opcode, dtype: DType) -> bool:
    """Whether it is a maths function that works in float64, as some do even for float32."""
    if op.role is not opcodes.Role.COMPUTE or op in PRIMITIVES or op in _ON_BITS:
        return False
    if dtype is FLOAT64:
        return True
    if op not in ON_GPUS or dtype is not FLOAT32:
        return False
    instrs = expansion(ON_GPUS[op], *[dtype] * len(op.operands))
    return any(instr.dtype is FLOAT64 or is_interpreted(instr.op, instr.dtype) for instr in instrs)


def function(op: str) -> Function:
    """What computes an opcode that `is_interpreted`."""
    if op not in _COMPOSED:
        raise DeviceError(f"A kernel calls `{op}` in float64, which this device lacks. Cast the argument to float32.")
    return _COMPOSED[op]


def conversion(value: str, source: DType, dtype: DType) -> str:
    """The C for a cast to or from float64. The other dtype is real, and no half."""
    if dtype is FLOAT64:
        return f"{PREFIX}from_{source if source in (FLOAT32, UINT64) else 'int64'}({value})"
    if dtype is BOOL:
        return f"{PREFIX}fabs({value}) != 0"
    return f"{PREFIX}to_{dtype if dtype is FLOAT32 else 'integer'}({value})"


def _pi(places: int) -> int:
    """pi * 2**places but for its last few bits, by Machin's formula."""

    def arc_cotangent(n: int) -> int:
        return sum((-1) ** (k // 2) * ((1 << places) // (k * n**k)) for k in range(1, places // 2, 2))

    return 16 * arc_cotangent(5) - 4 * arc_cotangent(239)


@cache
def _source() -> str:
    length = 64 * TURN_WORDS
    per_turn = (1 << 2 * length - 64) // (2 * _pi(length))
    words = ", ".join(f"{per_turn >> shift & 2**64 - 1:#x}UL" for shift in range(length - 64, -1, -64))
    radians = bits(math.tau / 2**64, FLOAT64)
    return _SOURCE.replace("@", PREFIX).replace("PER_TURN", words).replace("RADIANS", f"{radians:#x}UL")


def definitions(texts: Sequence[str]) -> list[str]:
    """What a module needs before these texts, which for most is nothing."""
    return [_source()] if any(PREFIX in text for text in texts) else []
