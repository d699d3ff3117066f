// cuBLAS, by way of OpenBLAS.
#include "library.h"

namespace {

template <class T>
void gemm(Handle* h, int op_a, int op_b, int m, int n, int k, const T* alpha, const T* A, int lda, i64 stride_a,
          const T* B, int ldb, i64 stride_b, const T* beta, T* C, int ldc, i64 stride_c, int batches) {
  char trans_a = letter("NTC", op_a), trans_b = letter("NTC", op_b);
  int rows_a = op_a ? k : m, columns_a = op_a ? m : k, rows_b = op_b ? n : k, columns_b = op_b ? k : n;
  ARGUMENT(m >= 0 && n >= 0 && k >= 0 && batches >= 0);
  ARGUMENT(lda >= std::max(1, rows_a));
  ARGUMENT(ldb >= std::max(1, rows_b));
  ARGUMENT(ldc >= std::max(1, m));
  ARGUMENT(batches <= 1 || stride_c != 0);
  ARGUMENT(!m || !n || !k || (C != A && C != B));
  queue_blas(h, [=, alpha = scalar(h, alpha), beta = scalar(h, beta)] {
    for (i64 i = 0; m && n && i < batches; i++) {
      openblas<T>("gemm", trans_a, trans_b, m, n, k, alpha(), matrix(h, A + i * stride_a, rows_a, columns_a, lda), lda,
                  matrix(h, B + i * stride_b, rows_b, columns_b, ldb), ldb, beta(),
                  matrix(h, C + i * stride_c, m, n, ldc), ldc);
    }
  });
}

// With an empty matrix this returns at once, and leaves y unscaled.
template <class T>
void gemv(Handle* h, int op, int m, int n, const T* alpha, const T* A, int lda, const T* x, int incx, const T* beta,
          T* y, int incy) {
  char trans = letter("NTC", op);
  ARGUMENT(m >= 0 && n >= 0 && incx != 0 && incy != 0);
  ARGUMENT(lda >= std::max(1, m));
  queue_blas(h, [=, alpha = scalar(h, alpha), beta = scalar(h, beta)] {
    if (m == 0 || n == 0) return;
    openblas<T>("gemv", trans, m, n, alpha(), matrix(h, A, m, n, lda), lda, vector(h, x, op ? m : n, incx), incx,
                beta(), vector(h, y, op ? n : m, incy), incy);
  });
}

template <class T>
void trsm(Handle* h, int right, int upper, int op, int unit, int m, int n, const T* alpha, const T* A, int lda, T* B,
          int ldb) {
  char side = letter("LR", right), uplo = letter("LU", upper), trans = letter("NTC", op), diag = letter("NU", unit);
  int order = right ? n : m;
  ARGUMENT(m >= 0 && n >= 0);
  ARGUMENT(lda >= std::max(1, order));
  ARGUMENT(ldb >= std::max(1, m));
  queue_blas(h, [=, alpha = scalar(h, alpha)] {
    openblas<T>("trsm", side, uplo, trans, diag, m, n, alpha(), matrix(h, A, order, order, lda), lda,
                matrix(h, B, m, n, ldb), ldb);
  });
}

}  // namespace

EXPORT int cublasCreate_v2(Handle** handle) {
  return library(CUBLAS, [&] { create(handle); });
}

EXPORT int cublasDestroy_v2(Handle* handle) {
  return library(CUBLAS, [&] { destroy_handle(handle); });
}

EXPORT int cublasGetVersion_v2(Handle*, int* version) {
  *version = 130000;
  return 0;
}

EXPORT int cublasSetStream_v2(Handle* handle, CUstream stream) {
  return library(CUBLAS, [&] { set_stream(handle, stream); });
}

EXPORT int cublasSetWorkspace_v2(Handle* handle, const char* workspace, size_t size) {
  return library(CUBLAS, [&] {
    ARGUMENT(u64(workspace) % 256 == 0 && find_allocation(u64(workspace)) &&
             find_allocation(u64(workspace))->holds(u64(workspace), size));
    checked(handle).has_workspace = true;
  });
}

EXPORT int cublasSetPointerMode_v2(Handle* handle, int mode) {
  return library(CUBLAS, [&] { checked(handle).scalars_on_device = mode; });
}

EXPORT int cublasSetMathMode(Handle* handle, int) {
  return library(CUBLAS, [&] { checked(handle); });
}

EXPORT const char* cublasGetStatusName(int status) {
  if (status == CUBLAS.invalid_value) return "CUBLAS_STATUS_INVALID_VALUE";
  return status == CUBLAS.not_initialized ? "CUBLAS_STATUS_NOT_INITIALIZED" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

EXPORT const char* cublasGetStatusString(int) { return "the simulator explains on stderr"; }

#define PRODUCTS(X, T)                                                                                              \
  EXPORT int cublas##X##gemm_v2(Handle* h, int op_a, int op_b, int m, int n, int k, T* alpha, T* A, int lda, T* B,  \
                                int ldb, T* beta, T* C, int ldc) {                                                  \
    return library(CUBLAS, [&] { gemm(h, op_a, op_b, m, n, k, alpha, A, lda, 0, B, ldb, 0, beta, C, ldc, 0, 1); }); \
  }                                                                                                                 \
  EXPORT int cublas##X##gemmStridedBatched(Handle* h, int op_a, int op_b, int m, int n, int k, T* alpha, T* A,      \
                                           int lda, i64 sa, T* B, int ldb, i64 sb, T* beta, T* C, int ldc, i64 sc,  \
                                           int many) {                                                              \
    return library(CUBLAS,                                                                                          \
                   [&] { gemm(h, op_a, op_b, m, n, k, alpha, A, lda, sa, B, ldb, sb, beta, C, ldc, sc, many); });   \
  }                                                                                                                 \
  EXPORT int cublas##X##gemv_v2(Handle* h, int op, int m, int n, T* alpha, T* A, int lda, T* x, int incx, T* beta,  \
                                T* y, int incy) {                                                                   \
    return library(CUBLAS, [&] { gemv(h, op, m, n, alpha, A, lda, x, incx, beta, y, incy); });                      \
  }

#define ROUTINES(X, T)                                                                                              \
  PRODUCTS(X, T)                                                                                                    \
  EXPORT int cublas##X##trsm_v2(Handle* h, int side, int uplo, int op, int diag, int m, int n, T* alpha, T* A,      \
                                int lda, T* B, int ldb) {                                                           \
    return library(CUBLAS, [&] { trsm(h, side, uplo, op, diag, m, n, alpha, A, lda, B, ldb); });                    \
  }

ROUTINES(S, float)
ROUTINES(D, double)
PRODUCTS(C, std::complex<float>)
PRODUCTS(Z, std::complex<double>)
