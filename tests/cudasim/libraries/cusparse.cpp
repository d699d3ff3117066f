// cuSPARSE's generic products, for CSR matrices with 32-bit indices from 0, and one dtype throughout.
#include "library.h"

namespace {

constexpr Statuses CUSPARSE = {1, 3, 6};
constexpr int R_32F = 0, R_64F = 1, C_32F = 4, C_64F = 5;
constexpr int INDEX_32I = 2, ORDER_COL = 1, ORDER_ROW = 2;
constexpr int ALIGNMENT = 16;  // its kernels load vectors
constexpr i64 MOST_COLUMNS = 65535 * 16;  // some releases launch too few blocks for more, and say nothing

struct Csr {
  i64 rows, columns, entries;
  int *offsets, *indices;
  void* values;
  int type;
};

struct Dense {
  i64 rows, columns, down, across;
  void* values;
  int type;

  Dense turned_if(bool turns) const { return turns ? Dense{columns, rows, across, down, values, type} : *this; }
};

auto& descriptors = *new std::set<const void*>;

template <class Descriptor>
void describe(Descriptor** out, Descriptor value) {
  descriptors.insert(*out = new Descriptor(value));
}

// A copy, since a descriptor may be destroyed as soon as the call returns.
template <class Descriptor>
Descriptor alive(const Descriptor* descriptor) {
  REQUIRE(descriptors.count(descriptor), CUDA_ERROR_INVALID_VALUE, "the descriptor is not alive");
  return *descriptor;
}

template <class Descriptor>
int forget(Descriptor* descriptor, const char* name = __builtin_FUNCTION()) {
  auto body = [&] {
    alive(descriptor);
    descriptors.erase(descriptor);
    delete descriptor;
  };
  return library(CUSPARSE, body, name);
}

bool is_transposed(int operation) {
  REQUIRE(operation == 0 || operation == 1, CUDA_ERROR_NOT_SUPPORTED, "conjugates are not simulated");
  return operation;
}

// A product of any of the three kinds. With `samples` it is sparse = left @ right, else right = sparse @ left.
struct Product {
  Csr sparse;
  bool is_turned;
  Dense left, right;
  bool samples;

  size_t buffer_size() const { return 8 * sparse.entries + 64; }
};

Product described(Handle* h, Product p, int type, int algorithm) {
  checked(h);
  const Csr& a = p.sparse;
  i64 rows = p.is_turned ? a.columns : a.rows, columns = p.is_turned ? a.rows : a.columns;
  if (p.samples) ARGUMENT(p.left.rows == rows && p.left.columns == p.right.rows && p.right.columns == columns);
  else ARGUMENT(p.left.rows == columns && p.right.rows == rows && p.left.columns == p.right.columns);
  bool is_uniform = a.type == type && p.left.type == type && p.right.type == type;
  REQUIRE(is_uniform, CUDA_ERROR_NOT_SUPPORTED, "mixed precision is not simulated");
  REQUIRE(algorithm == 0, CUDA_ERROR_NOT_SUPPORTED, "only the default algorithm is simulated");
  REQUIRE(p.samples || p.right.columns <= MOST_COLUMNS, CUDA_ERROR_NOT_SUPPORTED, "the product has too many columns");
  return p;
}

// The real library checks none of this, and would read or write anywhere.
void check_structure(const Csr& a, const int* offsets, const int* indices) {
  bool rises = offsets[0] == 0 && offsets[a.rows] == a.entries && std::is_sorted(offsets, offsets + a.rows + 1);
  REQUIRE(rises, CUDA_ERROR_ILLEGAL_ADDRESS, "the row offsets do not rise from 0 to the number of entries");
  for (i64 row = 0; row < a.rows; row++) {
    std::set<int> seen;
    for (int at = offsets[row]; at < offsets[row + 1]; at++) {
      REQUIRE(indices[at] >= 0 && indices[at] < a.columns, CUDA_ERROR_ILLEGAL_ADDRESS, "an index is out of bounds");
      REQUIRE(seen.insert(indices[at]).second, CUDA_ERROR_ILLEGAL_ADDRESS, "an index is repeated");
    }
  }
}

template <class T>
auto elements(Handle* h, Dense x) {
  i64 span = x.rows && x.columns ? (x.rows - 1) * x.down + (x.columns - 1) * x.across + 1 : 0;
  T* first = matrix(h, static_cast<T*>(x.values), span);
  return [=](i64 row, i64 column) -> T& { return first[row * x.down + column * x.across]; };
}

// Unlike BLAS's manual, this one does not promise that a beta of 0 leaves the old result unread.
template <class T>
void queue_product(Handle* h, Product p, const void* alpha_at, const void* beta_at, u8* buffer) {
  auto alpha = scalar(h, static_cast<const T*>(alpha_at)), beta = scalar(h, static_cast<const T*>(beta_at));
  CUstream stream = find_stream(checked(h).stream);
  if (!stream->capture) count("library_calls");
  submit(stream, {[=] {
           const Csr& a = p.sparse;
           memset(matrix(h, buffer, p.buffer_size()), 0xff, p.buffer_size());
           int *offsets = matrix(h, a.offsets, a.rows + 1), *indices = matrix(h, a.indices, a.entries);
           check_structure(a, offsets, indices);
           T* values = matrix(h, static_cast<T*>(a.values), a.entries);
           auto left = elements<T>(h, p.left), right = elements<T>(h, p.right);
           for (i64 i = 0; i < p.right.rows && !p.samples; i++)
             for (i64 j = 0; j < p.right.columns; j++) right(i, j) *= beta();
           for (i64 row = 0; row < a.rows; row++)
             for (int at = offsets[row]; at < offsets[row + 1]; at++) {
               i64 i = p.is_turned ? indices[at] : row, j = p.is_turned ? row : indices[at];
               if (p.samples) values[at] *= beta();
               for (i64 k = 0; k < p.left.columns; k++) {
                 if (p.samples) values[at] += alpha() * left(i, k) * right(k, j);
                 else right(i, k) += alpha() * values[at] * left(j, k);
               }
             }
         }});
}

void run(Handle* h, Product p, const void* alpha, const void* beta, void* buffer) {
  const Csr& a = p.sparse;
  for (void* pointer : {(void*)a.offsets, (void*)a.indices, a.values, p.left.values, p.right.values, buffer})
    REQUIRE(u64(pointer) % ALIGNMENT == 0, CUDA_ERROR_MISALIGNED_ADDRESS, "an array is not aligned to 16 bytes");
  ARGUMENT(buffer);
  u8* bytes = static_cast<u8*>(buffer);
  if (a.type == R_32F) queue_product<float>(h, p, alpha, beta, bytes);
  else if (a.type == R_64F) queue_product<double>(h, p, alpha, beta, bytes);
  else if (a.type == C_32F) queue_product<std::complex<float>>(h, p, alpha, beta, bytes);
  else if (a.type == C_64F) queue_product<std::complex<double>>(h, p, alpha, beta, bytes);
  else fail(CUDA_ERROR_NOT_SUPPORTED, "the dtype is not simulated");
}

Product by_dense(Handle* h, int op_a, int op_b, Csr* a, Dense* b, Dense* c, int type, int algorithm) {
  Product p = {alive(a), is_transposed(op_a), alive(b).turned_if(is_transposed(op_b)), alive(c), false};
  return described(h, p, type, algorithm);
}

Product sampled(Handle* h, int op_a, int op_b, Dense* a, Dense* b, Csr* c, int type, int algorithm) {
  Dense left = alive(a).turned_if(is_transposed(op_a)), right = alive(b).turned_if(is_transposed(op_b));
  return described(h, {alive(c), false, left, right, true}, type, algorithm);
}

}  // namespace

EXPORT int cusparseCreate(Handle** handle) {
  return library(CUSPARSE, [&] { create(handle); });
}

EXPORT int cusparseDestroy(Handle* handle) {
  return library(CUSPARSE, [&] { destroy_handle(handle); });
}

EXPORT int cusparseSetStream(Handle* handle, CUstream stream) {
  return library(CUSPARSE, [&] { set_stream(handle, stream); });
}

EXPORT const char* cusparseGetErrorString(int) { return "the simulator has explained it on stderr"; }

EXPORT int cusparseCreateCsr(void** out, i64 rows, i64 columns, i64 entries, int* offsets, int* indices, void* values,
                             int offset_type, int index_type, int base, int type) {
  return library(CUSPARSE, [&] {
    ARGUMENT(rows >= 0 && columns >= 0 && entries >= 0);
    bool is_plain = offset_type == INDEX_32I && index_type == INDEX_32I && base == 0;
    REQUIRE(is_plain, CUDA_ERROR_NOT_SUPPORTED, "only 32-bit indices from 0 are simulated");
    ARGUMENT(std::max({rows, columns, entries}) <= INT32_MAX && entries <= rows * columns);
    ARGUMENT(entries == 0 || (offsets && indices && values));
    describe(reinterpret_cast<Csr**>(out), {rows, columns, entries, offsets, indices, values, type});
  });
}

EXPORT int cusparseCreateDnMat(void** out, i64 rows, i64 columns, i64 leading, void* values, int type, int order) {
  return library(CUSPARSE, [&] {
    ARGUMENT(rows >= 0 && columns >= 0 && values);
    ARGUMENT(order == ORDER_ROW || order == ORDER_COL);
    bool by_row = order == ORDER_ROW;
    ARGUMENT(leading >= (by_row ? columns : rows));
    describe(reinterpret_cast<Dense**>(out), {rows, columns, by_row ? leading : 1, by_row ? 1 : leading, values, type});
  });
}

EXPORT int cusparseCreateDnVec(void** out, i64 size, void* values, int type) {
  return library(CUSPARSE, [&] {
    ARGUMENT(size >= 0 && values);
    describe(reinterpret_cast<Dense**>(out), {size, 1, 1, 1, values, type});
  });
}

EXPORT int cusparseDestroySpMat(void* matrix) { return forget(static_cast<Csr*>(matrix)); }
EXPORT int cusparseDestroyDnMat(void* matrix) { return forget(static_cast<Dense*>(matrix)); }
EXPORT int cusparseDestroyDnVec(void* vector) { return forget(static_cast<Dense*>(vector)); }

// `OPERATIONS` are the parameters that say what is transposed, and `PRODUCT` describes the call.
#define ROUTINE(NAME, OPERATIONS, PRODUCT)                                                                     \
  EXPORT int cusparse##NAME##_bufferSize(Handle* h, OPERATIONS, const void*, void* a, void* b, const void*,    \
                                         void* c, int type, int algorithm, size_t* size) {                     \
    return library(CUSPARSE, [&] { *size = PRODUCT.buffer_size(); });                                          \
  }                                                                                                            \
  EXPORT int cusparse##NAME(Handle* h, OPERATIONS, const void* alpha, void* a, void* b, const void* beta,      \
                            void* c, int type, int algorithm, void* buffer) {                                  \
    return library(CUSPARSE, [&] { run(h, PRODUCT, alpha, beta, buffer); });                                   \
  }
#define BOTH int op_a, int op_b

ROUTINE(SpMV, int op_a, by_dense(h, op_a, 0, (Csr*)a, (Dense*)b, (Dense*)c, type, algorithm))
ROUTINE(SpMM, BOTH, by_dense(h, op_a, op_b, (Csr*)a, (Dense*)b, (Dense*)c, type, algorithm))
ROUTINE(SDDMM, BOTH, sampled(h, op_a, op_b, (Dense*)a, (Dense*)b, (Csr*)c, type, algorithm))
