// What the factorisations and solves of cuSOLVER and cuBLAS share.
#pragma once

#include <cmath>

#include "library.h"

inline bool on_device(const void* pointer) {
  Allocation* allocation = find_allocation(u64(pointer));
  return allocation && !allocation->pinned;
}

// A batched function reads its array of pointers only when it runs.
inline void check_pointers(const void* pointers) {
  REQUIRE(on_device(pointers), CUDA_ERROR_INVALID_VALUE, "the array of pointers must be on the device");
}

template <class T, class Pivot>
void factor_lu(Handle* h, int m, int n, T* A, int lda, Pivot* pivots, int* info) {
  T* a = matrix(h, A, m, n, lda);
  for (i64 j = 0; j < n; j++)  // the real ones can take a NaN for 0
    for (i64 i = 0; i < m; i++)
      if (std::isnan(a[j * lda + i])) a[j * lda + i] = 0;
  std::vector<int> rows(std::min(m, n));
  openblas<T>("getrf", m, n, a, lda, rows.data(), matrix(h, info, 1));
  std::ranges::copy(rows, matrix(h, pivots, rows.size()));
}

template <class T, class Pivot>
void solve_lu(Handle* h, char trans, int n, int nrhs, const T* A, int lda, const Pivot* pivots, T* B, int ldb) {
  Pivot* given = matrix(h, pivots, n);
  bool valid = std::all_of(given, given + n, [&](Pivot row) { return row >= 1 && row <= n; });
  REQUIRE(valid, CUDA_ERROR_ILLEGAL_ADDRESS, "getrs was given pivots that getrf did not make");
  std::vector<int> rows(given, given + n);
  int info;
  openblas<T>("getrs", trans, n, nrhs, matrix(h, A, n, n, lda), lda, rows.data(), matrix(h, B, n, nrhs, ldb), ldb,
              &info);
}
