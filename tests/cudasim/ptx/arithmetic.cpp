// The instructions that only read and write registers.
// Approximate ones, such as ex2.approx, are computed exactly, and subnormal numbers are never flushed.
#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

#include "halves.h"
#include "ptx.h"

namespace ptx {
namespace {

using u128 = unsigned __int128;
using I = const Instruction&;

enum Relation { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

template <class F>
F real(u64 x) {
  if constexpr (sizeof(F) == 4) return std::bit_cast<float>(u32(x));
  else return std::bit_cast<double>(x);
}

u64 bits(float x) { return std::bit_cast<u32>(x); }
u64 bits(double x) { return std::bit_cast<u64>(x); }

// Makes an instruction of a function of up to four operands, by applying it to each lane.
template <class Function>
Arithmetic each(Function) {
  return [](I i, Row* registers, u32 lanes) {
    auto operand = [&](size_t k) { return registers[k < i.rows.size() ? i.rows[k] : TRUE].data(); };
    u64 *result = operand(0), *a = operand(1), *b = operand(2), *c = operand(3), *d = operand(4);
    FOR_LANES(lane, lanes) result[lane] = Function()(i, a[lane], b[lane], c[lane], d[lane]);
  };
}

// An expression of the raw operands a, b, c and d, or of a and b extended to 64 bits as x and y.
#define INTEGER(expression)                                                \
  each([](I i, u64 a, u64 b, u64 c, u64 d) -> u64 {                        \
    u64 x = i.source.extend(a), y = i.source.extend(b), n = i.source.bits; \
    bool is_signed = i.source.kind == 's';                                 \
    return expression;                                                     \
  })

// An expression of x, y and z, for float and for double.
#define REAL_AS(F, expression)                        \
  each([](I i, u64 a, u64 b, u64 c, u64) -> u64 {     \
    F x = real<F>(a), y = real<F>(b), z = real<F>(c); \
    return expression;                                \
  })
#define BOTH_REALS(expression) {REAL_AS(float, expression), REAL_AS(double, expression)}
#define REAL(expression) BOTH_REALS(bits(expression))

bool less(u64 x, u64 y, bool is_signed) { return is_signed ? i64(x) < i64(y) : x < y; }

u64 high_half(u64 x, u64 y, int n, bool is_signed) {
  return (is_signed ? u128(__int128(i64(x)) * i64(y)) : u128(x) * y) >> n;
}

// A GPU does not trap on these: its result is merely unspecified.
u64 quotient(u64 x, u64 y, bool is_signed) {
  if (y == 0) return ~u64(0);
  return !is_signed ? x / y : i64(y) == -1 ? -x : i64(x) / i64(y);
}

u64 low_bits(u32 number) { return number >= 64 ? ~u64(0) : (u64(1) << number) - 1; }

u64 shift_right(u64 x, u32 by, bool is_signed) {
  return is_signed ? i64(x) >> std::min(by, 63u) : by >= 64 ? 0 : x >> by;
}

u64 extract_field(u64 x, u8 start, u8 length, bool is_signed) {
  u64 field = shift_right(x, start, is_signed) & low_bits(length);
  return is_signed && length && length < 64 ? Type{'s', length}.extend(field) : field;
}

u64 insert_field(u64 field, u64 into, u8 start, u8 length) {
  return start >= 64 ? into : (into & ~(low_bits(length) << start)) | (field & low_bits(length)) << start;
}

u64 permute(u32 a, u32 b, u32 selectors) {
  u64 bytes = u64(b) << 32 | a, result = 0;
  for (int k = 0; k < 4; k++, selectors >>= 4) {
    u8 byte = bytes >> (selectors & 7) * 8;
    result |= u64(selectors & 8 ? (byte & 0x80 ? 0xff : 0) : byte) << 8 * k;
  }
  return result;
}

u64 funnel_shift(I i, u32 low, u32 high, u32 by) {
  by = i.has("clamp") ? std::min(by, 32u) : by & 31;
  u64 both = u64(high) << 32 | low;
  return i.has("l") ? both << by >> 32 : both >> by;
}

u64 reversed(u64 x, int n) {
  u64 result = 0;
  for (int k = 0; k < n; k++) result |= (x >> k & 1) << (n - 1 - k);
  return result;
}

u64 find_top_bit(I i, u64 x) {
  if (i.type.kind == 's' && i64(x) < 0) x = ~x;
  return x == 0 ? ~u64(0) : i.has("shiftamt") ? i.type.bits - std::bit_width(x) : std::bit_width(x) - 1;
}

template <class T>
bool compare(I i, T x, T y) {
  return i.relations & (x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED);
}

template <class F>
bool classify(I i, F x) {
  if (i.has("finite") || i.has("infinite")) return i.has("finite") ? std::isfinite(x) : std::isinf(x);
  if (i.has("number") || i.has("notanumber")) return std::isnan(x) == i.has("notanumber");
  return i.has("normal") ? std::isnormal(x) || x == 0 : std::fpclassify(x) == FP_SUBNORMAL;
}

// Conversion to an integer saturates. NaN becomes 0 from float to 32 bits or fewer, and otherwise the top bit alone.
u64 to_integer(I i, double x) {
  int n = i.type.bits - (i.type.kind == 's');
  if (std::isnan(x)) return i.source.bits == 32 && i.type.bits < 64 ? 0 : i.type.extend(u64(1) << (i.type.bits - 1));
  x = std::nearbyint(x);
  if (x >= std::ldexp(1, n)) return low_bits(n);
  if (i.type.kind == 's') return x <= -std::ldexp(1, n) ? ~low_bits(n) : i64(x);
  return x <= 0 ? 0 : u64(x);
}

template <class F>
F clamp_to_unit(F x) {
  return x > 1 ? 1 : x > 0 ? x : 0;
}

template <class T>
u64 to_real(I i, T x) {
  return i.type.bits == 32 ? bits(float(x)) : bits(double(x));
}

// add.cc, addc, sub.cc, subc, mad.cc and madc.
void with_carry(I i, Row* registers, u32 lanes) {
  bool takes_carry = i.name.back() == 'c', multiplies = i.name.starts_with("mad"),
       subtracts = i.name.starts_with("sub");
  bool high = i.has("hi"), gives_carry = i.has("cc");
  int n = i.type.bits;
  FOR_LANES(lane, lanes) {
    auto operand = [&](int k) { return i.type.extend(registers[i.rows[k]][lane]); };
    u64 first = operand(1), second = operand(2) & low_bits(n);
    if (multiplies) {
      first = high ? high_half(first, operand(2), n, i.type.kind == 's') : first * second;
      second = operand(3) & low_bits(n);
    }
    u128 rest = u128(second) + (takes_carry && registers[CARRY][lane]);
    u128 total = (first & low_bits(n)) + (subtracts ? -rest : rest);
    if (gives_carry) registers[CARRY][lane] = total >> n != 0;
    registers[i.rows[0]][lane] = total;
  }
}

void pack(I i, Row* registers, u32 lanes) {
  int parts = i.rows.size() - 1, width = i.type.bits / parts;
  FOR_LANES(lane, lanes) {
    u64 whole = 0;
    for (int k = 0; k < parts; k++) whole |= (registers[i.rows[1 + k]][lane] & low_bits(width)) << k * width;
    registers[i.rows[0]][lane] = whole;
  }
}

void unpack(I i, Row* registers, u32 lanes) {
  int parts = i.rows.size() - 1, width = i.type.bits / parts;
  FOR_LANES(lane, lanes) {
    u64 whole = registers[i.rows[parts]][lane];
    for (int k = 0; k < parts; k++) registers[i.rows[k]][lane] = whole >> k * width;
  }
}

// mma.m16n8k16 with sums in float32. Each quad of lanes holds a row of A, C and D, and a column of B; and each lane of
// it has two neighbours of every eight elements. The operands are four registers of D, four of A, two of B, four of C.
template <float (*value_of)(u64)>
void multiply_matrices(I i, Row* registers, u32) {
  float a[16][16], b[8][16];
  for (int lane = 0; lane < LANES; lane++) {
    int quad = lane / 4, pair = lane % 4 * 2;
    auto element = [&](int first, int e) { return value_of(registers[i.rows[first + e / 2]][lane] >> e % 2 * 16); };
    for (int e = 0; e < 8; e++) a[quad + (e & 2 ? 8 : 0)][pair + e % 2 + (e & 4 ? 8 : 0)] = element(4, e);
    for (int e = 0; e < 4; e++) b[quad][pair + e % 2 + (e & 2 ? 8 : 0)] = element(8, e);
  }
  for (int lane = 0; lane < LANES; lane++) {
    float sums[4];
    for (int e = 0; e < 4; e++) {
      double sum = real<float>(registers[i.rows[10 + e]][lane]);
      for (int k = 0; k < 16; k++) sum += double(a[lane / 4 + (e & 2 ? 8 : 0)][k]) * b[lane % 4 * 2 + e % 2][k];
      sums[e] = sum;
    }
    for (int e = 0; e < 4; e++) registers[i.rows[e]][lane] = bits(sums[e]);
  }
}

// Those whose types are among their tags. None if it is some other form.
Arithmetic on_pairs_of_halves(I i) {
  if (i.name == "mma") {
    bool known = i.has("m16n8k16") && i.has("row") && i.has("col") && i.type.bits == 32 && i.rows.size() == 14;
    return !known ? nullptr : i.has("bf16") ? multiply_matrices<from_bfloat> : multiply_matrices<from_half>;
  }
  if (i.name != "cvt" || !i.has("rn") || i.tags.size() != 2) return nullptr;
  if (i.has("bf16x2")) return REAL_AS(float, to_bfloat(x) << 16 | to_bfloat(y));
  return REAL_AS(float, to_half(x) << 16 | to_half(y));
}

const std::map<std::string, Arithmetic> HALVES = {
    {"cvt f32 f16", INTEGER(bits(from_half(a)))},
    {"cvt f16 f32", REAL_AS(float, to_half(x))},
};

// These treat every type as bits.
const std::map<std::string, Arithmetic> MOVES = {
    {"mov", INTEGER(a)},
    {"mov.pack", pack},
    {"mov.unpack", unpack},
    {"selp", INTEGER(c & 1 ? a : b)},
    {"cvta", INTEGER(i.window ? u32(a) + i.window : a)},
    {"cvta.to", INTEGER(a - i.window)},
};

const std::map<std::string, Arithmetic> INTEGERS = {
    {"add", INTEGER(a + b)},
    {"sub", INTEGER(a - b)},
    {"mul.lo", INTEGER(a * b)},
    {"mul.hi", INTEGER(high_half(x, y, n, is_signed))},
    {"mul.wide", INTEGER(x * y)},
    {"mad.lo", INTEGER(a * b + c)},
    {"mad.hi", INTEGER(high_half(x, y, n, is_signed) + c)},
    {"mad.wide", INTEGER(x * y + c)},
    {"div", INTEGER(quotient(x, y, is_signed))},
    {"rem", INTEGER(x - quotient(x, y, is_signed) * y)},
    {"neg", INTEGER(-a)},
    {"abs", INTEGER(i64(x) < 0 ? -x : x)},
    {"min", INTEGER(less(x, y, is_signed) ? x : y)},
    {"max", INTEGER(less(x, y, is_signed) ? y : x)},
    {"and", INTEGER(a & b)},
    {"or", INTEGER(a | b)},
    {"xor", INTEGER(a ^ b)},
    {"not", INTEGER(~a)},
    {"shl", INTEGER(u32(b) >= 64 ? 0 : a << u32(b))},
    {"shr", INTEGER(shift_right(x, b, is_signed))},
    {"shf", INTEGER(funnel_shift(i, a, b, c))},
    {"bfe", INTEGER(extract_field(x, b, c, is_signed))},
    {"bfi", INTEGER(insert_field(a, b, c, d))},
    {"prmt", INTEGER(permute(a, b, c))},
    {"popc", INTEGER(std::popcount(x))},
    {"clz", INTEGER(n - std::bit_width(x))},
    {"bfind", INTEGER(find_top_bit(i, x))},
    {"brev", INTEGER(reversed(x, n))},
    {"setp", INTEGER(is_signed ? compare<i64>(i, x, y) : compare(i, x, y))},
    {"cvt", INTEGER(i.type.kind != 'f' ? i.type.extend(x)
                    : is_signed        ? to_real(i, i64(x))
                                       : to_real(i, x))},
};

const std::map<std::string, std::array<Arithmetic, 2>> REALS = {
    {"add", REAL(x + y)},
    {"sub", REAL(x - y)},
    {"mul", REAL(x * y)},
    {"div", REAL(x / y)},
    {"fma", REAL(std::fma(x, y, z))},
    {"mad", REAL(std::fma(x, y, z))},
    {"neg", REAL(-x)},
    {"abs", REAL(std::abs(x))},
    {"min", REAL(std::fmin(x, y))},
    {"max", REAL(std::fmax(x, y))},
    {"min.NaN", REAL(x != x || y != y ? x + y : std::fmin(x, y))},
    {"max.NaN", REAL(x != x || y != y ? x + y : std::fmax(x, y))},
    {"copysign", REAL(std::copysign(y, x))},
    {"rcp", REAL(1 / x)},
    {"sqrt", REAL(std::sqrt(x))},
    {"rsqrt", REAL(1 / std::sqrt(x))},
    {"ex2", REAL(std::exp2(x))},
    {"lg2", REAL(std::log2(x))},
    {"sin", REAL(std::sin(x))},
    {"cos", REAL(std::cos(x))},
    {"tanh", REAL(std::tanh(x))},
    {"fma.sat", REAL(clamp_to_unit(std::fma(x, y, z)))},
    {"cvt.sat", BOTH_REALS(i.type.kind == 'f' ? to_real(i, clamp_to_unit(x)) : to_integer(i, x))},
    {"cvt.whole", BOTH_REALS(i.type.kind == 'f' ? to_real(i, std::nearbyint(x)) : to_integer(i, x))},
    {"cvt", BOTH_REALS(to_real(i, x))},
    {"setp", BOTH_REALS(compare(i, x, y))},
    {"testp", BOTH_REALS(classify(i, x))},
};

const std::map<std::string, int> ROUNDINGS = {
    {"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}};

// With a trailing "u", each also holds when an operand is NaN.
const std::map<std::string, int> COMPARISONS = {
    {"eq", EQUAL},   {"ne", LESS | GREATER},  {"lt", LESS},       {"le", LESS | EQUAL},
    {"gt", GREATER}, {"ge", GREATER | EQUAL}, {"lo", LESS},       {"ls", LESS | EQUAL},
    {"hi", GREATER}, {"hs", GREATER | EQUAL}, {"nan", UNORDERED}, {"num", LESS | EQUAL | GREATER},
};

// Tags that change what an instruction means, so are part of its key in the tables. An unknown mix is refused.
const char* const MEANINGFUL[] = {"lo",  "hi",    "wide", "to", "pack", "unpack",     "NaN",
                                  "sat", "whole", "and",  "or", "xor",  "two results"};

}  // namespace

void choose_arithmetic(Instruction& i) {
  for (const std::string& tag : std::set(i.tags)) {
    if (ROUNDINGS.count(tag.substr(0, 2)) && (tag.size() == 2 || tag.substr(2) == "i")) {
      i.rounding = ROUNDINGS.at(tag.substr(0, 2));
      if (tag.size() == 3) i.tags.insert("whole");
    } else if (bool or_nan = tag.back() == 'u';
               i.name == "setp" && COMPARISONS.count(tag.substr(0, tag.size() - or_nan))) {
      i.relations = COMPARISONS.at(tag.substr(0, tag.size() - or_nan)) | (or_nan ? UNORDERED : 0);
      i.tags.erase(tag);
    }
  }
  std::string key = i.name;
  for (const char* tag : MEANINGFUL) {
    if (i.has(tag)) key += std::string(".") + tag;
  }
  bool half = (i.type.kind == 'f' && i.type.bits == 16) || (i.source.kind == 'f' && i.source.bits == 16);
  if (i.name == "mma" || i.has("f16x2") || i.has("bf16x2")) {
    i.compute = on_pairs_of_halves(i);
  } else if (half) {
    auto name = [](auto type) { return std::string(" ") + type.kind + std::to_string(type.bits); };
    auto found = HALVES.find(key + name(i.type) + name(i.source));
    if (found != HALVES.end() && i.has("rn") == (i.type.bits == 16)) i.compute = found->second;
  } else if (i.has("cc") || i.name == "addc" || i.name == "subc" || i.name == "madc") i.compute = with_carry;
  else if (MOVES.count(key)) i.compute = MOVES.at(key);
  else if (i.source.kind == 'f' && REALS.count(key)) i.compute = REALS.at(key)[i.source.bits == 64];
  else if (i.source.kind != 'f' && INTEGERS.count(key)) i.compute = INTEGERS.at(key);
  REQUIRE(i.compute, CUDA_ERROR_NOT_SUPPORTED, "the PTX instruction %s.%c%d is not simulated", key.c_str(),
          i.source.kind, i.source.bits);
}

u64 atomic_result(I i, u64 old, u64 operand, u64 replacement) {
  u64 x = i.type.extend(old), y = i.type.extend(operand);
  if (i.has("cas")) return x == y ? replacement : x;
  if (i.has("exch")) return y;
  if (i.type.kind == 'f' && i.type.bits == 64) return bits(real<double>(x) + real<double>(y));
  if (i.type.kind == 'f') {  // outside shared memory, subnormal inputs and results become zeros
    auto flushed = [&](u64 value) { return i.has("shared") || value & 0x7f800000 ? value : value & 0x80000000; };
    return flushed(bits(real<float>(flushed(x)) + real<float>(flushed(y))));
  }
  if (i.has("add")) return x + y;
  if (i.has("min") || i.has("max")) return less(x, y, i.type.kind == 's') == i.has("min") ? x : y;
  if (i.has("inc")) return x >= y ? 0 : x + 1;
  if (i.has("dec")) return x == 0 || x > y ? y : x - 1;
  return i.has("and") ? x & y : i.has("or") ? x | y : x ^ y;
}

}  // namespace ptx
