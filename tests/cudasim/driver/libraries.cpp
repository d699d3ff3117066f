// cuBLAS and cuSOLVER: check the arguments as NVIDIA's manuals ask, then queue a call to OpenBLAS.
#include <dlfcn.h>

#include <algorithm>
#include <complex>

#include "driver.h"
#include "generated.h"

namespace {

struct Statuses {
  int not_initialized, invalid_value, execution_failed;
};

constexpr Statuses CUBLAS = {1, 7, 13}, CUSOLVER = {1, 3, 6};

struct Handle {
  CUcontext context;
  CUstream stream = nullptr;
  bool has_workspace = false;
  bool scalars_on_device = false;
};

auto& library_handles = *new std::set<Handle*>;

#define ARGUMENT(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE, "expected %s", #condition)

// Like `api`, with the library's own statuses.
int library(Statuses statuses, const std::function<void()>& body, const char* name = __builtin_FUNCTION()) {
  cuInit(0);  // the libraries start the driver themselves
  switch (api(body, name)) {
    case CUDA_SUCCESS:
      return 0;
    case CUDA_ERROR_INVALID_VALUE:
      return statuses.invalid_value;
    case CUDA_ERROR_NOT_INITIALIZED:
      return statuses.not_initialized;
    default:
      return statuses.execution_failed;
  }
}

Handle& checked(Handle* handle) {
  REQUIRE(library_handles.count(handle), CUDA_ERROR_NOT_INITIALIZED, "the handle is not alive");
  REQUIRE(handle->context == current_context(), CUDA_ERROR_INVALID_CONTEXT, "the handle is of another context");
  return *handle;
}

void create(Handle** handle) {
  forbid_in_capture();
  *handle = *library_handles.insert(new Handle{runtime_context()}).first;
}

void destroy_handle(Handle* handle) {
  forbid_in_capture();
  synchronize(checked(handle).context);
  library_handles.erase(handle);
}

void set_stream(Handle* handle, CUstream stream) {
  ARGUMENT(find_stream(stream)->context == checked(handle).context);
  handle->stream = stream;
  handle->has_workspace = false;
}

void queue_blas(Handle* handle, std::function<void()> run) {
  CUstream stream = find_stream(checked(handle).stream);
  bool may_allocate = stream->capture && !handle->has_workspace;
  REQUIRE(!may_allocate, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "under capture, set a workspace after the stream");
  if (!stream->capture) count("library_calls");
  submit(stream, {run});
}

void queue_solver(Handle* handle, std::function<void()> run) {
  CUstream stream = find_stream(checked(handle).stream);
  REQUIRE(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuSOLVER cannot be captured");
  count("library_calls");
  submit(stream, {run});
}

// The host's view of a column-major matrix on the device.
template <class T>
T* matrix(Handle* handle, const T* pointer, i64 rows, i64 columns = 1, i64 leading = 0) {
  if (rows == 0 || columns == 0) return nullptr;
  REQUIRE(u64(pointer) % sizeof(T) == 0, CUDA_ERROR_MISALIGNED_ADDRESS, "a matrix is misaligned");
  Allocation& allocation = reachable(handle->context, u64(pointer), ((columns - 1) * leading + rows) * sizeof(T));
  return reinterpret_cast<T*>(allocation.data + (u64(pointer) - allocation.address));
}

template <class T>
T* vector(Handle* handle, const T* pointer, i64 length, int step) {
  return matrix(handle, pointer, 1, length, std::abs(step));
}

// Alpha or beta. One on the host is read at once, so a graph freezes it; one on the device is read when the work runs.
template <class T>
std::function<T()> scalar(Handle* handle, const T* pointer) {
  bool on_device = find_allocation(u64(pointer)) && !find_allocation(u64(pointer))->pinned;
  ARGUMENT(pointer && on_device == checked(handle).scalars_on_device);
  if (on_device) return [=] { return *matrix(handle, pointer, 1); };
  return [value = *pointer] { return value; };
}

template <class Value>
auto by_reference(Value& value) {
  if constexpr (std::is_pointer_v<Value>) return value;
  else return &value;
}

// Calls OpenBLAS's Fortran routine for T. The trailing ones are the lengths of its character arguments.
template <class T, class... Arguments>
void openblas(const std::string& routine, Arguments... arguments) {
  static void* loaded = dlopen(OPENBLAS_PATH, RTLD_LAZY);
  const char* real = sizeof(T) == 4 ? "scipy_s" : "scipy_d";
  const char* complex = sizeof(T) == 8 ? "scipy_c" : "scipy_z";
  void* function = dlsym(loaded, ((std::is_floating_point_v<T> ? real : complex) + routine + "_").c_str());
  reinterpret_cast<void (*)(...)>(function)(by_reference(arguments)..., 1L, 1L, 1L, 1L);
}

char letter(const char* letters, int choice) {
  ARGUMENT(choice >= 0 && choice < int(strlen(letters)));
  return letters[choice];
}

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

EXPORT int cusolverDnCreate(Handle** handle) {
  return library(CUSOLVER, [&] { create(handle); });
}

EXPORT int cusolverDnDestroy(Handle* handle) {
  return library(CUSOLVER, [&] { destroy_handle(handle); });
}

EXPORT int cusolverDnSetStream(Handle* handle, CUstream stream) {
  return library(CUSOLVER, [&] { set_stream(handle, stream); });
}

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
  }                                                                                                                 \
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
PRODUCTS(C, std::complex<float>)
PRODUCTS(Z, std::complex<double>)
