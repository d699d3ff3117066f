// cuBLAS's factorisations and solves of many matrices, which it finds through arrays of pointers.
#include "solves.h"

namespace {

template <class T>
void getrf_batched(Handle* h, int n, T** As, int lda, int* pivots, int* infos, int batch) {
  ARGUMENT(n >= 0 && batch >= 0);
  ARGUMENT(lda >= std::max(1, n));
  REQUIRE(pivots, CUDA_ERROR_NOT_SUPPORTED, "a null pivot pointer turns pivoting off, which is not simulated");
  check_pointers(As);
  queue_blas(h, [=] {
    for (i64 k = 0; k < batch; k++) factor_lu(h, n, n, matrix(h, As, batch)[k], lda, pivots + k * n, infos + k);
  });
}

template <class T>
void getrs_batched(Handle* h, int op, int n, int nrhs, T** As, int lda, int* pivots, T** Bs, int ldb, int* info,
                   int batch) {
  char trans = letter("NTC", op);
  ARGUMENT(n >= 0 && nrhs >= 0 && batch >= 0);
  ARGUMENT(lda >= std::max(1, n) && ldb >= std::max(1, n));
  REQUIRE(info && !on_device(info), CUDA_ERROR_INVALID_VALUE, "info must be on the host");
  check_pointers(As);
  check_pointers(Bs);
  *info = 0;
  queue_blas(h, [=] {
    for (i64 k = 0; k < batch; k++)
      solve_lu(h, trans, n, nrhs, matrix(h, As, batch)[k], lda, pivots + k * n, matrix(h, Bs, batch)[k], ldb);
  });
}

template <class T>
void trsm_batched(Handle* h, int right, int upper, int op, int unit, int m, int n, const T* alpha, T** As, int lda,
                  T** Bs, int ldb, int batch) {
  char side = letter("LR", right), uplo = letter("LU", upper), trans = letter("NTC", op), diag = letter("NU", unit);
  int order = right ? n : m;
  ARGUMENT(m >= 0 && n >= 0 && batch >= 0);
  ARGUMENT(lda >= std::max(1, order) && ldb >= std::max(1, m));
  check_pointers(As);
  check_pointers(Bs);
  queue_blas(h, [=, alpha = scalar(h, alpha)] {
    for (i64 k = 0; k < batch; k++) {
      T* a = matrix(h, matrix(h, As, batch)[k], order, order, lda);
      T* b = matrix(h, matrix(h, Bs, batch)[k], m, n, ldb);
      openblas<T>("trsm", side, uplo, trans, diag, m, n, alpha(), a, lda, b, ldb);
    }
  });
}

}  // namespace

#define ROUTINES(X, T)                                                                                                 \
  EXPORT int cublas##X##getrfBatched(Handle* h, int n, T** As, int lda, int* pivots, int* infos, int batch) {          \
    return library(CUBLAS, [&] { getrf_batched(h, n, As, lda, pivots, infos, batch); });                               \
  }                                                                                                                    \
  EXPORT int cublas##X##getrsBatched(Handle* h, int op, int n, int nrhs, T** As, int lda, int* pivots, T** Bs,         \
                                     int ldb, int* info, int batch) {                                                  \
    return library(CUBLAS, [&] { getrs_batched(h, op, n, nrhs, As, lda, pivots, Bs, ldb, info, batch); });             \
  }                                                                                                                    \
  EXPORT int cublas##X##trsmBatched(Handle* h, int side, int uplo, int op, int diag, int m, int n, T* alpha, T** As,   \
                                    int lda, T** Bs, int ldb, int batch) {                                             \
    return library(CUBLAS, [&] { trsm_batched(h, side, uplo, op, diag, m, n, alpha, As, lda, Bs, ldb, batch); });      \
  }

ROUTINES(S, float)
ROUTINES(D, double)
