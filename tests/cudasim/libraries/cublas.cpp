// cuBLAS, by way of OpenBLAS.
#include "mixed.h"

namespace {

constexpr int DEFAULT_MATH = 0, PEDANTIC_MATH = 2, TF32_TENSOR_OP_MATH = 3, DISALLOW_REDUCED_PRECISION_REDUCTION = 16;
constexpr int GEMM_DEFAULT = -1, GEMM_DEFAULT_TENSOR_OP = 99;

auto& math_modes = *new std::map<Handle*, int>;

bool allows_tf32(Handle* h) { return (math_modes[h] & 15) == TF32_TENSOR_OP_MATH; }

void check_gemm(int op_a, int op_b, int m, int n, int k, const void* A, int lda, const void* B, int ldb, const void* C,
                int ldc, i64 stride_c, int batches) {
  ARGUMENT(op_a >= 0 && op_a <= 2 && op_b >= 0 && op_b <= 2);
  ARGUMENT(m >= 0 && n >= 0 && k >= 0 && batches >= 0);
  ARGUMENT(lda >= std::max(1, op_a ? k : m));
  ARGUMENT(ldb >= std::max(1, op_b ? n : k));
  ARGUMENT(ldc >= std::max(1, m));
  ARGUMENT(batches <= 1 || stride_c != 0);
  ARGUMENT(!m || !n || !k || (C != A && C != B));
}

// Only its forms with sums in float32 are simulated. Before sm_80, to allow TF32 changes nothing.
void gemm_ex(Handle* h, int op_a, int op_b, int m, int n, int k, const float* alpha, const char* A, int type_a, int lda,
             i64 stride_a, const char* B, int type_b, int ldb, i64 stride_b, const float* beta, char* C, int type_c,
             int ldc, i64 stride_c, int batches, int compute, int algorithm) {
  check_gemm(op_a, op_b, m, n, k, A, lda, B, ldb, C, ldc, stride_c, batches);
  check_types(architecture_of(h), type_a, type_b, type_c, compute);
  SUPPORTED(algorithm == GEMM_DEFAULT || algorithm == GEMM_DEFAULT_TENSOR_OP);
  ARGUMENT(u64(A) % size_of(type_a) == 0 && u64(B) % size_of(type_b) == 0 && u64(C) % size_of(type_c) == 0);
  bool tf32 = type_a == REAL_32F && (compute == COMPUTE_32F_FAST_TF32 || allows_tf32(h)) && architecture_of(h) >= 80;
  MixedProduct product = {op_a != 0, op_b != 0, tf32, !(math_modes[h] & DISALLOW_REDUCED_PRECISION_REDUCTION)};
  Mixed a = {A, type_a, op_a ? k : m, op_a ? m : k, lda}, b = {B, type_b, op_b ? n : k, op_b ? k : n, ldb};
  queue_blas(h, [=, alpha = scalar(h, alpha), beta = scalar(h, beta)] {
    for (i64 i = 0; m && n && i < batches; i++) {
      Mixed c = Mixed{C, type_c, m, n, ldc}.moved(i * stride_c);
      c.write(h, product(h, alpha(), a.moved(i * stride_a), b.moved(i * stride_b), beta(), c));
    }
  });
}

template <class T>
void gemm(Handle* h, int op_a, int op_b, int m, int n, int k, const T* alpha, const T* A, int lda, i64 stride_a,
          const T* B, int ldb, i64 stride_b, const T* beta, T* C, int ldc, i64 stride_c, int batches) {
  char trans_a = letter("NTC", op_a), trans_b = letter("NTC", op_b);
  int rows_a = op_a ? k : m, columns_a = op_a ? m : k, rows_b = op_b ? n : k, columns_b = op_b ? k : n;
  check_gemm(op_a, op_b, m, n, k, A, lda, B, ldb, C, ldc, stride_c, batches);
  if constexpr (std::is_same_v<T, float>) {
    if (allows_tf32(h)) {
      return gemm_ex(h, op_a, op_b, m, n, k, alpha, (char*)A, REAL_32F, lda, stride_a, (char*)B, REAL_32F, ldb,
                     stride_b, beta, (char*)C, REAL_32F, ldc, stride_c, batches, COMPUTE_32F, GEMM_DEFAULT);
    }
  }
  queue_blas(h, [=, alpha = scalar(h, alpha), beta = scalar(h, beta)] {
    for (i64 i = 0; m && n && i < batches; i++) {
      count("full_products");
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
  return library(CUBLAS, [&] {
    create(handle);
    math_modes[*handle] = DEFAULT_MATH;
  });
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

EXPORT int cublasSetMathMode(Handle* handle, int mode) {
  return library(CUBLAS, [&] {
    int precision = mode & ~DISALLOW_REDUCED_PRECISION_REDUCTION;
    ARGUMENT(precision == DEFAULT_MATH || precision == PEDANTIC_MATH || precision == TF32_TENSOR_OP_MATH);
    math_modes[&checked(handle)] = mode;
  });
}

EXPORT int cublasGemmEx(Handle* h, int op_a, int op_b, int m, int n, int k, float* alpha, char* A, int type_a, int lda,
                        char* B, int type_b, int ldb, float* beta, char* C, int type_c, int ldc, int compute,
                        int algorithm) {
  return mixed_library([&] {
    gemm_ex(h, op_a, op_b, m, n, k, alpha, A, type_a, lda, 0, B, type_b, ldb, 0, beta, C, type_c, ldc, 0, 1, compute,
            algorithm);
  });
}

EXPORT int cublasGemmStridedBatchedEx(Handle* h, int op_a, int op_b, int m, int n, int k, float* alpha, char* A,
                                      int type_a, int lda, i64 stride_a, char* B, int type_b, int ldb, i64 stride_b,
                                      float* beta, char* C, int type_c, int ldc, i64 stride_c, int batches, int compute,
                                      int algorithm) {
  return mixed_library([&] {
    gemm_ex(h, op_a, op_b, m, n, k, alpha, A, type_a, lda, stride_a, B, type_b, ldb, stride_b, beta, C, type_c, ldc,
            stride_c, batches, compute, algorithm);
  });
}

EXPORT const char* cublasGetStatusName(int status) {
  if (status == CUBLAS.invalid_value) return "CUBLAS_STATUS_INVALID_VALUE";
  if (status == STATUS_NOT_SUPPORTED) return "CUBLAS_STATUS_NOT_SUPPORTED";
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
