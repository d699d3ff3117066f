// Products with sums in float32, as cuBLAS and cuBLASLt both offer them.
#pragma once

#include <cmath>

#include "../ptx/halves.h"
#include "library.h"

constexpr int REAL_32F = 0, REAL_16F = 2, REAL_16BF = 14;  // cudaDataType
constexpr int COMPUTE_32F = 68, COMPUTE_32F_FAST_TF32 = 77;
constexpr int STATUS_NOT_SUPPORTED = 15;
constexpr int LONG_SUM = 256;  // terms. A longer one is split in two, wherever the caller allows its parts to be rounded.

#define SUPPORTED(condition) REQUIRE(condition, CUDA_ERROR_NOT_SUPPORTED, "only supported if %s", #condition)

// Like `library`, with one more of cuBLAS's statuses.
inline int mixed_library(const std::function<void()>& body, const char* name = __builtin_FUNCTION()) {
  bool unsupported = false;
  auto noting = [&] {
    try {
      body();
    } catch (const Fault& fault) {
      unsupported = fault.status == CUDA_ERROR_NOT_SUPPORTED;
      throw;
    }
  };
  int status = library(CUBLAS, noting, name);
  return unsupported ? STATUS_NOT_SUPPORTED : status;
}

// A test may have the libraries take the device for an older one.
inline int architecture_of(Handle* handle) {
  int own = ARCHITECTURES[checked(handle).context->device];
  const char* pretended = getenv("CUDASIM_BLAS_ARCHITECTURE");
  return pretended ? atoi(pretended) : own;
}

inline int size_of(int type) { return type == REAL_32F ? 4 : 2; }

inline void check_types(int architecture, int a, int b, int c, int compute) {
  SUPPORTED(compute == COMPUTE_32F || compute == COMPUTE_32F_FAST_TF32);
  SUPPORTED(a == REAL_32F || a == REAL_16F || a == REAL_16BF);
  SUPPORTED(b == a && (c == a || c == REAL_32F));
  SUPPORTED(compute == COMPUTE_32F || a == REAL_32F);
  SUPPORTED(a != REAL_16BF || architecture >= 80);
}

inline float rounded(float x, int type) {
  return type == REAL_32F ? x : type == REAL_16F ? from_half(to_half(x)) : from_bfloat(to_bfloat(x));
}

// TF32 has float32's range, and float16's 10 bits after the point.
inline float to_tf32(float x) {
  return std::isfinite(x) ? std::bit_cast<float>((std::bit_cast<u32>(x) + 0x1000) & ~0x1fffu) : x;
}

// A column-major matrix on the device.
struct Mixed {
  const char* address;
  int type;
  i64 rows, columns, leading;

  Mixed moved(i64 elements) const { return {address + elements * size_of(type), type, rows, columns, leading}; }

  // Its elements with no gaps between the columns.
  std::vector<float> read(Handle* h) const {
    std::vector<float> values(rows * columns);
    const void* data = on_host(h);
    for (i64 k = 0; k < rows * columns; k++) {
      i64 at = k / rows * leading + k % rows;
      if (type == REAL_32F) values[k] = static_cast<const float*>(data)[at];
      else values[k] = (type == REAL_16F ? from_half : from_bfloat)(static_cast<const uint16_t*>(data)[at]);
    }
    return values;
  }

  void write(Handle* h, const std::vector<float>& values) const {
    void* data = on_host(h);
    for (i64 k = 0; k < rows * columns; k++) {
      i64 at = k / rows * leading + k % rows;
      if (type == REAL_32F) static_cast<float*>(data)[at] = values[k];
      else static_cast<uint16_t*>(data)[at] = (type == REAL_16F ? to_half : to_bfloat)(values[k]);
    }
  }

  void* on_host(Handle* h) const {
    if (type == REAL_32F) return matrix(h, reinterpret_cast<const float*>(address), rows, columns, leading);
    return matrix(h, reinterpret_cast<const uint16_t*>(address), rows, columns, leading);
  }
};

struct MixedProduct {
  bool turns_a, turns_b;
  bool tf32;
  bool rounds_parts;  // of a long sum, to the type of the result

  // alpha op(A) op(B) + beta C, not yet rounded. C is not read if beta is 0.
  std::vector<float> operator()(Handle* h, float alpha, Mixed A, Mixed B, float beta, Mixed C) const {
    count(A.type != REAL_32F ? "half_products" : tf32 ? "tf32_products" : "full_products");
    std::vector<float> a = A.read(h), b = B.read(h);
    std::vector<float> c = beta ? C.read(h) : std::vector<float>(C.rows * C.columns);
    for (std::vector<float>* factor : {&a, &b}) {
      if (tf32) std::transform(factor->begin(), factor->end(), factor->begin(), to_tf32);
    }
    int m = C.rows, n = C.columns, k = turns_a ? A.rows : A.columns;
    int lda = std::max<int>(A.rows, 1), ldb = std::max<int>(B.rows, 1);
    auto add_terms = [&](int first, int terms, float scale) {
      openblas<float>("gemm", "NT"[turns_a], "NT"[turns_b], m, n, terms, alpha, a.data() + first * (turns_a ? 1 : lda),
                      lda, b.data() + first * (turns_b ? ldb : 1), ldb, scale, c.data(), m);
    };
    int first_part = rounds_parts && k > LONG_SUM ? k / 2 : k;
    add_terms(0, first_part, beta);
    if (first_part == k) return c;
    for (float& sum : c) sum = rounded(sum, C.type);
    add_terms(first_part, k - first_part, 1);
    return c;
  }
};
