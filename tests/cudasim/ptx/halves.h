// float16 and bfloat16, by their values. Rounding is to nearest even.
#pragma once

#include <bit>
#include <cmath>

#include "../driver/driver.h"

inline float from_half(u64 pattern) {
  int exponent = pattern >> 10 & 31, fraction = pattern & 1023;
  float size = exponent == 31  ? (fraction ? NAN : INFINITY)
               : exponent == 0 ? std::ldexp(float(fraction), -24)
                               : std::ldexp(float(fraction + 1024), exponent - 25);
  return pattern & 0x8000 ? -size : size;
}

inline u64 to_half(float x) {
  if (x != x) return 0x7fff;
  u64 sign = std::signbit(x) ? 0x8000 : 0;
  if (std::abs(x) >= 65520) return sign | 0x7c00;
  int exponent = std::abs(x) < 0x1p-14f ? -14 : std::ilogb(x);
  u64 steps = std::nearbyint(std::ldexp(std::abs(x), 10 - exponent));  // a normal number has 1024 to 2048
  return sign | ((u64(exponent + 14) << 10) + steps);
}

inline float from_bfloat(u64 pattern) { return std::bit_cast<float>(u32(pattern) << 16); }

inline u64 to_bfloat(float x) {
  if (x != x) return 0x7fff;
  u32 pattern = std::bit_cast<u32>(x);
  return (pattern + 0x7fff + (pattern >> 16 & 1)) >> 16;
}
