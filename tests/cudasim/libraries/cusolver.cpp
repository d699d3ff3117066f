// cuSOLVER, by way of the LAPACK in OpenBLAS.
#include "solves.h"

namespace {

constexpr i64 INT32_LIMIT = 2147483647;

void queue_solver(Handle* handle, std::function<void()> run) {
  CUstream stream = find_stream(checked(handle).stream);
  REQUIRE(!stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuSOLVER cannot be captured");
  count("library_calls");
  submit(stream, {run});
}

// Options

struct Options {
  bool for_jacobi;
};

auto& live_options = *new std::set<Options*>;

void create_options(Options** options, bool for_jacobi) {
  *options = *live_options.insert(new Options{for_jacobi}).first;
}

// The 64-bit interface takes null for the defaults.
void check_options(Options* options, bool for_jacobi = false) {
  if (!options && !for_jacobi) return;
  REQUIRE(live_options.count(options) && options->for_jacobi == for_jacobi, CUDA_ERROR_INVALID_VALUE,
          "the options were not made for this function");
}

// Calls `body` with a zero of the type that every one of the cudaDataTypes names.
template <class Body>
void with_type(std::initializer_list<int> types, Body body) {
  int first = *types.begin();
  REQUIRE(std::ranges::count(types, first) == i64(types.size()), CUDA_ERROR_INVALID_VALUE, "the data types differ");
  REQUIRE(first == 0 || first == 1, CUDA_ERROR_NOT_SUPPORTED, "only float32 and float64 are simulated");
  if (first == 0) body(0.0f);
  else body(0.0);
}

// Workspaces. They are scribbled on, so that one that is too small or still in use is noticed.

constexpr size_t HOST_BYTES = 24;

i64 workspace_length(i64 m, i64 n, i64 batch = 1) { return batch * m * n + 64; }

// A 32-bit function counts its workspace in an int.
int workspace_length_32(i64 m, i64 n, i64 batch = 1) {
  REQUIRE(workspace_length(m, n, batch) <= INT32_LIMIT, CUDA_ERROR_INVALID_VALUE,
          "the matrix is too large for the 32-bit interface");
  return workspace_length(m, n, batch);
}

struct Workspace {
  u8* address;
  i64 bytes;

  void use(Handle* h) const { memset(matrix(h, address, bytes), 0xff, bytes); }
};

template <class T>
Workspace workspace_32(T* work, int lwork, int needed) {
  REQUIRE(lwork >= needed, CUDA_ERROR_INVALID_VALUE, "the workspace is too small");
  return {reinterpret_cast<u8*>(work), i64(needed * sizeof(T))};
}

// The two that a 64-bit function is given.
struct Workspaces {
  void* device;
  size_t device_bytes;
  void* host;
  size_t host_bytes;

  // The manual's examples all use cudaMalloc, so no less than its alignment is known to do.
  Workspace checked(size_t needed) const {
    REQUIRE(device_bytes >= needed && host_bytes >= HOST_BYTES, CUDA_ERROR_INVALID_VALUE, "the workspace is too small");
    REQUIRE(u64(device) % 256 == 0, CUDA_ERROR_INVALID_VALUE, "the workspace is not aligned to 256 bytes");
    REQUIRE(host && !on_device(host), CUDA_ERROR_INVALID_VALUE, "the second workspace must be on the host");
    memset(host, 0xff, HOST_BYTES);
    return {static_cast<u8*>(device), i64(needed)};
  }
};

void check_matrix(i64 m, i64 n, i64 lda) {
  ARGUMENT(m >= 0 && n >= 0);
  ARGUMENT(lda >= std::max<i64>(1, m));
}

// The bytes on the device that a 64-bit function needs, once its common arguments are checked.
size_t bytes_for(Handle* h, Options* options, std::initializer_list<int> types, i64 m, i64 n, i64 lda, i64 batch = 1) {
  checked(h);
  check_options(options);
  check_matrix(m, n, lda);
  size_t bytes;
  with_type(types, [&](auto zero) { bytes = workspace_length(m, n, batch) * sizeof(zero); });
  return bytes;
}

void report(size_t bytes, size_t* on_device, size_t* on_host) {
  *on_device = bytes;
  *on_host = HOST_BYTES;
}

void buffer_size_32(Handle* h, int m, int n, int lda, int* size, int batch = 1) {
  checked(h);
  check_matrix(m, n, lda);
  *size = workspace_length_32(m, n, batch);
}

// LU and Cholesky

template <class T, class Pivot>
void getrf(Handle* h, int m, int n, T* A, int lda, Workspace work, Pivot* pivots, int* info) {
  check_matrix(m, n, lda);
  REQUIRE(pivots, CUDA_ERROR_NOT_SUPPORTED, "a null pivot pointer turns pivoting off, which is not simulated");
  count("factorizations");
  queue_solver(h, [=] {
    work.use(h);
    factor_lu(h, m, n, A, lda, pivots, info);
  });
}

template <class T, class Pivot>
void getrs(Handle* h, int op, int n, int nrhs, const T* A, int lda, const Pivot* pivots, T* B, int ldb, int* info) {
  char trans = letter("NTC", op);
  check_matrix(n, n, lda);
  check_matrix(n, nrhs, ldb);
  queue_solver(h, [=] {
    solve_lu(h, trans, n, nrhs, A, lda, pivots, B, ldb);
    *matrix(h, info, 1) = 0;
  });
}

template <class T>
void potrf(Handle* h, int upper, int n, T* A, int lda, Workspace work, int* info) {
  char uplo = letter("LU", upper);
  check_matrix(n, n, lda);
  count("factorizations");
  queue_solver(h, [=] {
    work.use(h);
    openblas<T>("potrf", uplo, n, matrix(h, A, n, n, lda), lda, matrix(h, info, 1));
  });
}

// The other triangle is its workspace.
template <class T>
void potrf_batched(Handle* h, int upper, int n, T** As, int lda, int* infos, int batch) {
  char uplo = letter("LU", upper);
  check_matrix(n, n, lda);
  ARGUMENT(batch >= 1);
  check_pointers(As);
  count("factorizations");
  queue_solver(h, [=] {
    for (int k = 0; k < batch; k++) {
      T* a = matrix(h, matrix(h, As, batch)[k], n, n, lda);
      openblas<T>("potrf", uplo, n, a, lda, matrix(h, infos + k, 1));
      for (i64 j = 0; j < n; j++)
        for (i64 i = 0; i < j; i++) (upper ? a[i * lda + j] : a[j * lda + i]) = NAN;
    }
  });
}

template <class T>
void potrs(Handle* h, int upper, int n, int nrhs, const T* A, int lda, T* B, int ldb, int* info) {
  char uplo = letter("LU", upper);
  check_matrix(n, n, lda);
  check_matrix(n, nrhs, ldb);
  queue_solver(h, [=] {
    openblas<T>("potrs", uplo, n, nrhs, matrix(h, A, n, n, lda), lda, matrix(h, B, n, nrhs, ldb), ldb,
                matrix(h, info, 1));
  });
}

// Decompositions. Nothing promises LAPACK's signs, so every other vector has its sign changed.

int unconverged = 0;  // how many more matrices are to fail, as cudasimFailToConverge asked

void note_convergence(int* info) {
  if (unconverged == 0) return;
  unconverged--;
  *info = 1;
}

template <class T>
void negate_odd(T* vectors, i64 number, i64 between, i64 length, i64 within) {
  for (i64 k = 1; k < number; k += 2)
    for (i64 i = 0; i < length; i++) vectors[k * between + i * within] *= -1;
}

template <class T>
void destroy(T* a, i64 m, i64 n, i64 lda) {
  for (i64 j = 0; j < n; j++) std::fill_n(a + j * lda, m, NAN);
}

// Ample for any of LAPACK's functions here.
template <class T>
std::vector<T> lapack_room(i64 m, i64 n) {
  return std::vector<T>(2 * std::min(m, n) * std::min(m, n) + 70 * (m + n) + 1);
}

template <class T>
void syevd(Handle* h, int vectors, int upper, int n, T* A, int lda, T* W, Workspace work, int* infos, i64 batch) {
  char jobz = letter("NV", vectors), uplo = letter("LU", upper);
  count("factorizations");
  queue_solver(h, [=] {
    work.use(h);
    std::vector<T> room = lapack_room<T>(n, n);
    std::vector<int> integers(5 * n + 3);
    for (i64 k = 0; k < batch; k++) {
      T* a = matrix(h, A + k * lda * n, n, n, lda);
      int* info = matrix(h, infos + k, 1);
      openblas<T>("syevd", jobz, uplo, n, a, lda, matrix(h, W + k * n, n), room.data(), int(room.size()),
                  integers.data(), int(integers.size()), info);
      if (vectors) negate_odd(a, n, lda, n, 1);
      else destroy(a, n, n, lda);
      note_convergence(info);
    }
  });
}

size_t syev_batched_bytes(Handle* h, Options* options, std::initializer_list<int> types, i64 n, i64 lda, i64 batch) {
  ARGUMENT(batch >= 1);
  REQUIRE(n * lda * batch <= INT32_LIMIT, CUDA_ERROR_INVALID_VALUE, "the batch has too many elements");
  return bytes_for(h, options, types, n, n, lda, batch);
}

// The pointers are the host's.
template <class T>
void singular(char jobu, char jobvt, int m, int n, T* a, int lda, T* s, T* u, int ldu, T* vt, int ldvt, int* info) {
  std::vector<T> room = lapack_room<T>(m, n);
  openblas<T>("gesvd", jobu, jobvt, m, n, a, lda, s, u, ldu, vt, ldvt, room.data(), int(room.size()), info);
  if (u && vt) {
    negate_odd(u, std::min(m, n), ldu, m, 1);
    negate_odd(vt, std::min(m, n), 1, n, ldvt);
  }
  destroy(a, m, n, lda);
  note_convergence(info);
}

void check_gesvd(char jobu, char jobvt, i64 m, i64 n, i64 ldu, i64 ldvt) {
  REQUIRE(m >= n, CUDA_ERROR_INVALID_VALUE, "gesvd takes no matrix that is wider than it is tall");
  for (char job : {jobu, jobvt}) {
    REQUIRE(job != 'O', CUDA_ERROR_NOT_SUPPORTED, "vectors that overwrite the matrix are not simulated");
    ARGUMENT(job == 'A' || job == 'S' || job == 'N');
  }
  ARGUMENT(ldu >= std::max<i64>(1, m) && ldvt >= std::max<i64>(1, n));
}

template <class T>
void gesvd(Handle* h, char jobu, char jobvt, int m, int n, T* A, int lda, T* S, T* U, int ldu, T* VT, int ldvt,
           Workspace work, int* info) {
  count("factorizations");
  queue_solver(h, [=] {
    work.use(h);
    T* u = jobu == 'N' ? nullptr : matrix(h, U, m, jobu == 'A' ? m : n, ldu);
    T* vt = jobvt == 'N' ? nullptr : matrix(h, VT, n, n, ldvt);
    singular(jobu, jobvt, m, n, matrix(h, A, m, n, lda), lda, matrix(h, S, n), u, ldu, vt, ldvt, matrix(h, info, 1));
  });
}

int gesvdj_length(Handle* h, int vectors, int m, int n, int lda, int ldu, int ldv, Options* options, int batch) {
  letter("NV", vectors);
  check_options(options, true);
  REQUIRE(m <= 32 && n <= 32, CUDA_ERROR_INVALID_VALUE, "gesvdjBatched takes at most 32 rows and columns");
  check_matrix(m, m, ldu);
  check_matrix(n, n, ldv);
  ARGUMENT(batch >= 1);
  int length;
  buffer_size_32(h, m, n, lda, &length, batch);
  return length;
}

// U and V are square, and must be there even if they are not wanted.
template <class T>
void gesvdj_batched(Handle* h, int vectors, int m, int n, T* A, int lda, T* S, T* U, int ldu, T* V, int ldv,
                    Workspace work, int* infos, int batch) {
  count("factorizations");
  queue_solver(h, [=] {
    work.use(h);
    for (i64 k = 0; k < batch; k++) {
      T* u = matrix(h, U + k * ldu * m, m, m, ldu);
      T* v = matrix(h, V + k * ldv * n, n, n, ldv);
      T* s = matrix(h, S + k * std::min(m, n), std::min(m, n));
      singular('A', 'A', m, n, matrix(h, A + k * lda * n, m, n, lda), lda, s, u, ldu, v, ldv, matrix(h, infos + k, 1));
      for (i64 j = 0; j < n; j++)
        for (i64 i = 0; i < j; i++) std::swap(v[j * ldv + i], v[i * ldv + j]);
      if (vectors) continue;
      destroy(u, m, m, ldu);
      destroy(v, n, n, ldv);
    }
  });
}

template <class T>
void geqrf(Handle* h, int m, int n, T* A, int lda, T* taus, Workspace work, int* info) {
  count("factorizations");
  queue_solver(h, [=] {
    work.use(h);
    std::vector<T> room = lapack_room<T>(m, n);
    openblas<T>("geqrf", m, n, matrix(h, A, m, n, lda), lda, matrix(h, taus, std::min(m, n)), room.data(),
                int(room.size()), matrix(h, info, 1));
  });
}

int orgqr_length(Handle* h, int m, int n, int k, int lda) {
  ARGUMENT(m >= n && n >= k && k >= 0);
  int length;
  buffer_size_32(h, m, n, lda, &length);
  return length;
}

// With no reflectors LAPACK gives the identity, but cuSOLVER has been seen to leave the matrix as it is.
template <class T>
void orgqr(Handle* h, int m, int n, int k, T* A, int lda, const T* taus, Workspace work, int* info) {
  queue_solver(h, [=] {
    work.use(h);
    *matrix(h, info, 1) = 0;
    if (k == 0) return;
    std::vector<T> room = lapack_room<T>(m, n);
    openblas<T>("orgqr", m, n, k, matrix(h, A, m, n, lda), lda, matrix(h, taus, k), room.data(), int(room.size()),
                matrix(h, info, 1));
  });
}

}  // namespace

// The next so many matrices that are iterated on report that they did not converge.
EXPORT void cudasimFailToConverge(int matrices) { unconverged = matrices; }

EXPORT int cusolverDnCreate(Handle** handle) {
  return library(CUSOLVER, [&] { create(handle); });
}

EXPORT int cusolverDnDestroy(Handle* handle) {
  return library(CUSOLVER, [&] { destroy_handle(handle); });
}

EXPORT int cusolverDnSetStream(Handle* handle, CUstream stream) {
  return library(CUSOLVER, [&] { set_stream(handle, stream); });
}

EXPORT int cusolverDnCreateParams(Options** options) {
  return library(CUSOLVER, [&] { create_options(options, false); });
}

EXPORT int cusolverDnCreateGesvdjInfo(Options** options) {
  return library(CUSOLVER, [&] { create_options(options, true); });
}

// The 64-bit interface

#define SIZES size_t *on_device, size_t *on_host
#define WORKSPACES void *device, size_t device_bytes, void *host, size_t host_bytes
#define WORK(bytes) Workspaces{device, device_bytes, host, host_bytes}.checked(bytes)

EXPORT int cusolverDnXgetrf_bufferSize(Handle* h, Options* options, i64 m, i64 n, int type, void*, i64 lda, int compute,
                                       SIZES) {
  return library(CUSOLVER, [&] { report(bytes_for(h, options, {type, compute}, m, n, lda), on_device, on_host); });
}

EXPORT int cusolverDnXgetrf(Handle* h, Options* options, i64 m, i64 n, int type, void* A, i64 lda, i64* pivots,
                            int compute, WORKSPACES, int* info) {
  return library(CUSOLVER, [&] {
    Workspace work = WORK(bytes_for(h, options, {type, compute}, m, n, lda));
    with_type({type}, [&]<class T>(T) { getrf(h, m, n, (T*)A, lda, work, pivots, info); });
  });
}

EXPORT int cusolverDnXgetrs(Handle* h, Options* options, int op, i64 n, i64 nrhs, int type, void* A, i64 lda,
                            i64* pivots, int b_type, void* B, i64 ldb, int* info) {
  return library(CUSOLVER, [&] {
    check_options(options);
    with_type({type, b_type}, [&]<class T>(T) { getrs(h, op, n, nrhs, (T*)A, lda, pivots, (T*)B, ldb, info); });
  });
}

EXPORT int cusolverDnXpotrf_bufferSize(Handle* h, Options* options, int, i64 n, int type, void*, i64 lda, int compute,
                                       SIZES) {
  return library(CUSOLVER, [&] { report(bytes_for(h, options, {type, compute}, n, n, lda), on_device, on_host); });
}

EXPORT int cusolverDnXpotrf(Handle* h, Options* options, int uplo, i64 n, int type, void* A, i64 lda, int compute,
                            WORKSPACES, int* info) {
  return library(CUSOLVER, [&] {
    Workspace work = WORK(bytes_for(h, options, {type, compute}, n, n, lda));
    with_type({type}, [&]<class T>(T) { potrf(h, uplo, n, (T*)A, lda, work, info); });
  });
}

EXPORT int cusolverDnXsyevd_bufferSize(Handle* h, Options* options, int, int, i64 n, int type, void*, i64 lda,
                                       int w_type, void*, int compute, SIZES) {
  return library(CUSOLVER, [&] {
    report(bytes_for(h, options, {type, w_type, compute}, n, n, lda), on_device, on_host);
  });
}

EXPORT int cusolverDnXsyevd(Handle* h, Options* options, int jobz, int uplo, i64 n, int type, void* A, i64 lda,
                            int w_type, void* W, int compute, WORKSPACES, int* info) {
  return library(CUSOLVER, [&] {
    Workspace work = WORK(bytes_for(h, options, {type, w_type, compute}, n, n, lda));
    with_type({type}, [&]<class T>(T) { syevd(h, jobz, uplo, n, (T*)A, lda, (T*)W, work, info, 1); });
  });
}

EXPORT int cusolverDnXsyevBatched_bufferSize(Handle* h, Options* options, int, int, i64 n, int type, void*, i64 lda,
                                             int w_type, void*, int compute, SIZES, i64 batch) {
  return library(CUSOLVER, [&] {
    report(syev_batched_bytes(h, options, {type, w_type, compute}, n, lda, batch), on_device, on_host);
  });
}

EXPORT int cusolverDnXsyevBatched(Handle* h, Options* options, int jobz, int uplo, i64 n, int type, void* A, i64 lda,
                                  int w_type, void* W, int compute, WORKSPACES, int* infos, i64 batch) {
  return library(CUSOLVER, [&] {
    Workspace work = WORK(syev_batched_bytes(h, options, {type, w_type, compute}, n, lda, batch));
    with_type({type}, [&]<class T>(T) { syevd(h, jobz, uplo, n, (T*)A, lda, (T*)W, work, infos, batch); });
  });
}

EXPORT int cusolverDnXgesvd_bufferSize(Handle* h, Options* options, signed char jobu, signed char jobvt, i64 m, i64 n,
                                       int type, void*, i64 lda, int s_type, void*, int u_type, void*, i64 ldu,
                                       int vt_type, void*, i64 ldvt, int compute, SIZES) {
  return library(CUSOLVER, [&] {
    check_gesvd(jobu, jobvt, m, n, ldu, ldvt);
    report(bytes_for(h, options, {type, s_type, u_type, vt_type, compute}, m, n, lda), on_device, on_host);
  });
}

EXPORT int cusolverDnXgesvd(Handle* h, Options* options, signed char jobu, signed char jobvt, i64 m, i64 n, int type,
                            void* A, i64 lda, int s_type, void* S, int u_type, void* U, i64 ldu, int vt_type, void* VT,
                            i64 ldvt, int compute, WORKSPACES, int* info) {
  return library(CUSOLVER, [&] {
    check_gesvd(jobu, jobvt, m, n, ldu, ldvt);
    Workspace work = WORK(bytes_for(h, options, {type, s_type, u_type, vt_type, compute}, m, n, lda));
    with_type({type}, [&]<class T>(T) {
      gesvd(h, jobu, jobvt, m, n, (T*)A, lda, (T*)S, (T*)U, ldu, (T*)VT, ldvt, work, info);
    });
  });
}

EXPORT int cusolverDnXgeqrf_bufferSize(Handle* h, Options* options, i64 m, i64 n, int type, void*, i64 lda,
                                       int tau_type, void*, int compute, SIZES) {
  return library(CUSOLVER, [&] {
    report(bytes_for(h, options, {type, tau_type, compute}, m, n, lda), on_device, on_host);
  });
}

EXPORT int cusolverDnXgeqrf(Handle* h, Options* options, i64 m, i64 n, int type, void* A, i64 lda, int tau_type,
                            void* taus, int compute, WORKSPACES, int* info) {
  return library(CUSOLVER, [&] {
    Workspace work = WORK(bytes_for(h, options, {type, tau_type, compute}, m, n, lda));
    with_type({type}, [&]<class T>(T) { geqrf(h, m, n, (T*)A, lda, (T*)taus, work, info); });
  });
}

// The 32-bit interface

#define ROUTINES(X, T)                                                                                                 \
  EXPORT int cusolverDn##X##getrf_bufferSize(Handle* h, int m, int n, T*, int lda, int* size) {                        \
    return library(CUSOLVER, [&] { buffer_size_32(h, m, n, lda, size); });                                             \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##getrf(Handle* h, int m, int n, T* A, int lda, T* work, int* pivots, int* info) {           \
    return library(CUSOLVER, [&] {                                                                                     \
      int length = workspace_length_32(m, n);                                                                          \
      getrf(h, m, n, A, lda, workspace_32(work, length, length), pivots, info);                                        \
    });                                                                                                                \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##getrs(Handle* h, int op, int n, int nrhs, T* A, int lda, int* pivots, T* B, int ldb,       \
                                  int* info) {                                                                         \
    return library(CUSOLVER, [&] { getrs(h, op, n, nrhs, A, lda, pivots, B, ldb, info); });                            \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##potrf_bufferSize(Handle* h, int, int n, T*, int lda, int* size) {                          \
    return library(CUSOLVER, [&] { buffer_size_32(h, n, n, lda, size); });                                             \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##potrf(Handle* h, int uplo, int n, T* A, int lda, T* work, int lwork, int* info) {          \
    return library(CUSOLVER, [&] {                                                                                     \
      potrf(h, uplo, n, A, lda, workspace_32(work, lwork, workspace_length_32(n, n)), info);                           \
    });                                                                                                                \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##potrfBatched(Handle* h, int uplo, int n, T** As, int lda, int* infos, int batch) {         \
    return library(CUSOLVER, [&] { potrf_batched(h, uplo, n, As, lda, infos, batch); });                               \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##potrs(Handle* h, int uplo, int n, int nrhs, T* A, int lda, T* B, int ldb, int* info) {     \
    return library(CUSOLVER, [&] { potrs(h, uplo, n, nrhs, A, lda, B, ldb, info); });                                  \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##orgqr_bufferSize(Handle* h, int m, int n, int k, T*, int lda, T*, int* size) {             \
    return library(CUSOLVER, [&] { *size = orgqr_length(h, m, n, k, lda); });                                          \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##orgqr(Handle* h, int m, int n, int k, T* A, int lda, T* taus, T* work, int lwork,          \
                                  int* info) {                                                                         \
    return library(CUSOLVER, [&] {                                                                                     \
      orgqr(h, m, n, k, A, lda, taus, workspace_32(work, lwork, orgqr_length(h, m, n, k, lda)), info);                 \
    });                                                                                                                \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##gesvdjBatched_bufferSize(Handle* h, int jobz, int m, int n, T*, int lda, T*, T*, int ldu,  \
                                                     T*, int ldv, int* size, Options* options, int batch) {            \
    return library(CUSOLVER, [&] { *size = gesvdj_length(h, jobz, m, n, lda, ldu, ldv, options, batch); });            \
  }                                                                                                                    \
  EXPORT int cusolverDn##X##gesvdjBatched(Handle* h, int jobz, int m, int n, T* A, int lda, T* S, T* U, int ldu,       \
                                          T* V, int ldv, T* work, int lwork, int* infos, Options* options,             \
                                          int batch) {                                                                 \
    return library(CUSOLVER, [&] {                                                                                     \
      int needed = gesvdj_length(h, jobz, m, n, lda, ldu, ldv, options, batch);                                        \
      gesvdj_batched(h, jobz, m, n, A, lda, S, U, ldu, V, ldv, workspace_32(work, lwork, needed), infos, batch);       \
    });                                                                                                                \
  }

ROUTINES(S, float)
ROUTINES(D, double)
