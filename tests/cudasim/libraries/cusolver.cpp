// cuSOLVER, by way of the LAPACK in OpenBLAS.
#include "library.h"

namespace {

void queue_solver(Handle* handle, std::function<void()> run) {
  CUstream stream = find_stream(checked(handle).stream);
  REQUIRE(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuSOLVER cannot be captured");
  count("library_calls");
  submit(stream, {run});
}

// In elements. It is scribbled on, so that a workspace that is too small or still in use is noticed.
int workspace_size(int m, int n) { return m * n + 64; }

template <class T>
void use_workspace(Handle* h, T* work, int m, int n) {
  memset(matrix(h, work, workspace_size(m, n)), 0xff, workspace_size(m, n) * sizeof(T));
}

void buffer_size(Handle* h, int m, int n, int lda, int* size) {
  checked(h);
  ARGUMENT(m >= 0 && n >= 0);
  ARGUMENT(lda >= std::max(1, m));
  *size = workspace_size(m, n);
}

template <class T>
void getrf(Handle* h, int m, int n, T* A, int lda, T* work, int* pivots, int* info) {
  ARGUMENT(m >= 0 && n >= 0);
  ARGUMENT(lda >= std::max(1, m));
  REQUIRE(pivots, CUDA_ERROR_NOT_SUPPORTED, "a null pivot pointer turns pivoting off, which is not simulated");
  count("factorizations");
  queue_solver(h, [=] {
    use_workspace(h, work, m, n);
    T* a = matrix(h, A, m, n, lda);
    for (long j = 0; j < n; j++)  // cuSOLVER can take a NaN for 0
      for (long i = 0; i < m; i++)
        if (a[j * lda + i] != a[j * lda + i]) a[j * lda + i] = 0;
    openblas<T>("getrf", m, n, matrix(h, A, m, n, lda), lda, matrix(h, pivots, std::min(m, n)), matrix(h, info, 1));
  });
}

template <class T>
void getrs(Handle* h, int op, int n, int nrhs, const T* A, int lda, const int* pivots, T* B, int ldb, int* info) {
  char trans = letter("NTC", op);
  ARGUMENT(n >= 0 && nrhs >= 0);
  ARGUMENT(lda >= std::max(1, n) && ldb >= std::max(1, n));
  queue_solver(h, [=] {
    int* rows = matrix(h, pivots, n);
    bool valid = std::all_of(rows, rows + n, [&](int row) { return row >= 1 && row <= n; });
    REQUIRE(valid, CUDA_ERROR_ILLEGAL_ADDRESS, "getrs was given pivots that getrf did not make");
    openblas<T>("getrs", trans, n, nrhs, matrix(h, A, n, n, lda), lda, rows, matrix(h, B, n, nrhs, ldb), ldb,
                matrix(h, info, 1));
  });
}

template <class T>
void potrf(Handle* h, int upper, int n, T* A, int lda, T* work, int lwork, int* info) {
  char uplo = letter("LU", upper);
  ARGUMENT(n >= 0 && lwork >= workspace_size(n, n));
  ARGUMENT(lda >= std::max(1, n));
  count("factorizations");
  queue_solver(h, [=] {
    use_workspace(h, work, n, n);
    openblas<T>("potrf", uplo, n, matrix(h, A, n, n, lda), lda, matrix(h, info, 1));
  });
}

template <class T>
void potrs(Handle* h, int upper, int n, int nrhs, const T* A, int lda, T* B, int ldb, int* info) {
  char uplo = letter("LU", upper);
  ARGUMENT(n >= 0 && nrhs >= 0);
  ARGUMENT(lda >= std::max(1, n) && ldb >= std::max(1, n));
  queue_solver(h, [=] {
    openblas<T>("potrs", uplo, n, nrhs, matrix(h, A, n, n, lda), lda, matrix(h, B, n, nrhs, ldb), ldb,
                matrix(h, info, 1));
  });
}

}  // namespace

EXPORT int cusolverDnCreate(Handle** handle) {
  return library(CUSOLVER, [&] { create(handle); });
}

EXPORT int cusolverDnDestroy(Handle* handle) {
  return library(CUSOLVER, [&] { destroy_handle(handle); });
}

EXPORT int cusolverDnSetStream(Handle* handle, CUstream stream) {
  return library(CUSOLVER, [&] { set_stream(handle, stream); });
}

#define ROUTINES(X, T)                                                                                              \
  EXPORT int cusolverDn##X##getrf_bufferSize(Handle* h, int m, int n, T*, int lda, int* size) {                     \
    return library(CUSOLVER, [&] { buffer_size(h, m, n, lda, size); });                                             \
  }                                                                                                                 \
  EXPORT int cusolverDn##X##getrf(Handle* h, int m, int n, T* A, int lda, T* work, int* pivots, int* info) {        \
    return library(CUSOLVER, [&] { getrf(h, m, n, A, lda, work, pivots, info); });                                  \
  }                                                                                                                 \
  EXPORT int cusolverDn##X##getrs(Handle* h, int op, int n, int nrhs, T* A, int lda, int* pivots, T* B, int ldb,    \
                                  int* info) {                                                                      \
    return library(CUSOLVER, [&] { getrs(h, op, n, nrhs, A, lda, pivots, B, ldb, info); });                         \
  }                                                                                                                 \
  EXPORT int cusolverDn##X##potrf_bufferSize(Handle* h, int, int n, T*, int lda, int* size) {                       \
    return library(CUSOLVER, [&] { buffer_size(h, n, n, lda, size); });                                             \
  }                                                                                                                 \
  EXPORT int cusolverDn##X##potrf(Handle* h, int uplo, int n, T* A, int lda, T* work, int lwork, int* info) {       \
    return library(CUSOLVER, [&] { potrf(h, uplo, n, A, lda, work, lwork, info); });                                \
  }                                                                                                                 \
  EXPORT int cusolverDn##X##potrs(Handle* h, int uplo, int n, int nrhs, T* A, int lda, T* B, int ldb, int* info) {  \
    return library(CUSOLVER, [&] { potrs(h, uplo, n, nrhs, A, lda, B, ldb, info); });                               \
  }

ROUTINES(S, float)
ROUTINES(D, double)
