// cuBLASLt's product of single column-major matrices, with a bias and an activation.
//
// The manual does not say what ReLU makes of NaN, nor how exact GELU's tanh is. So the devices differ: before sm_90
// NaN becomes 0 and the tanh is exact, and from sm_90 NaN stays and the tanh has the 11 bits of `tanh.approx`.
#include "mixed.h"

namespace {

constexpr u32 EPILOGUE_DEFAULT = 1, RELU = 2, BIAS = 4, GELU = 32;
constexpr u32 IN_PLACE = 1, IN_OUTPUT_TYPE = 4, ANY_REDUCTION = 7;
constexpr u64 WIDEST_ACCESS = 16, SIGNATURE = 0x616c676f;

struct Description {
  int compute;
  int op_a = 0, op_b = 0;
  u32 epilogue = EPILOGUE_DEFAULT;
  const char* bias = nullptr;
};

struct Layout {
  int type;
  i64 rows, columns, leading;

  Mixed at(const char* address) const { return {address, type, rows, columns, leading}; }
};

struct Preference {
  u64 workspace = 0;
  u32 reductions = ANY_REDUCTION;
  u32 alignments[4] = {256, 256, 256, 256};
};

// Opaque to the caller.
struct Algorithm {
  u64 signature, workspace, rounds_parts;
  u64 alignments[5];  // that it needs of A, B, C, D and the bias
};

struct HeuristicResult {
  Algorithm algorithm;
  size_t workspace;
  int state;
  float waves;
  int reserved[4];
};

static_assert(sizeof(Algorithm) == 64 && sizeof(HeuristicResult) == 96);

auto& alive = *new std::set<const void*>;

template <class T>
int make(T** made, T value, const char* name = __builtin_FUNCTION()) {
  return mixed_library([&] { alive.insert(*made = new T(value)); }, name);
}

template <class T>
int destroy(T* object, const char* name = __builtin_FUNCTION()) {
  auto body = [&] {
    ARGUMENT(alive.erase(object));
    delete object;
  };
  return mixed_library(body, name);
}

template <class T>
void set_attribute(T& field, const void* value, size_t size) {
  ARGUMENT(value && size == sizeof(T));
  memcpy(&field, value, size);
}

void check_product(Handle* h, Description* how, Layout* A, Layout* B, Layout* C, Layout* D) {
  ARGUMENT(alive.count(how) && alive.count(A) && alive.count(B) && alive.count(C) && alive.count(D));
  ARGUMENT(how->op_a >= 0 && how->op_a <= 2 && how->op_b >= 0 && how->op_b <= 2);
  for (Layout* layout : {A, B, C, D}) ARGUMENT(layout->leading >= layout->rows);
  ARGUMENT(C->rows == D->rows && C->columns == D->columns);
  ARGUMENT((how->op_a ? A->columns : A->rows) == D->rows && (how->op_b ? B->rows : B->columns) == D->columns);
  ARGUMENT((how->op_a ? A->rows : A->columns) == (how->op_b ? B->columns : B->rows));
  check_types(architecture_of(h), A->type, B->type, D->type, how->compute);
  SUPPORTED(C->type == D->type);
  u32 activation = how->epilogue & ~BIAS;
  SUPPORTED(how->epilogue == EPILOGUE_DEFAULT || how->epilogue == BIAS || activation == RELU || activation == GELU);
}

float activated(float x, u32 epilogue, int architecture) {
  if (epilogue & RELU) return x != x && architecture >= 90 ? x : std::fmax(x, 0);
  if (!(epilogue & GELU)) return x;
  float gate = std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
  return x / 2 * (1 + (architecture >= 90 ? to_tf32(gate) : gate));
}

}  // namespace

EXPORT int cublasLtCreate(Handle** handle) {
  return mixed_library([&] { create(handle); });
}

EXPORT int cublasLtDestroy(Handle* handle) {
  return mixed_library([&] { destroy_handle(handle); });
}

EXPORT size_t cublasLtGetVersion() { return 130000; }

EXPORT const char* cublasGetStatusName(int status);
EXPORT const char* cublasGetStatusString(int status);
EXPORT const char* cublasLtGetStatusName(int status) { return cublasGetStatusName(status); }
EXPORT const char* cublasLtGetStatusString(int status) { return cublasGetStatusString(status); }

EXPORT int cublasLtMatmulDescCreate(Description** made, int compute, int scale_type) {
  return scale_type == REAL_32F ? make(made, Description{compute}) : STATUS_NOT_SUPPORTED;
}

EXPORT int cublasLtMatrixLayoutCreate(Layout** made, int type, u64 rows, u64 columns, i64 leading) {
  return make(made, Layout{type, i64(rows), i64(columns), leading});
}

EXPORT int cublasLtMatmulPreferenceCreate(Preference** made) { return make(made, Preference{}); }

EXPORT int cublasLtMatmulDescDestroy(Description* description) { return destroy(description); }
EXPORT int cublasLtMatrixLayoutDestroy(Layout* layout) { return destroy(layout); }
EXPORT int cublasLtMatmulPreferenceDestroy(Preference* preference) { return destroy(preference); }

EXPORT int cublasLtMatmulDescSetAttribute(Description* how, int attribute, const void* value, size_t size) {
  return mixed_library([&] {
    ARGUMENT(alive.count(how));
    if (attribute == 3) set_attribute(how->op_a, value, size);
    else if (attribute == 4) set_attribute(how->op_b, value, size);
    else if (attribute == 7) set_attribute(how->epilogue, value, size);
    else if (attribute == 8) set_attribute(how->bias, value, size);
    else fail(CUDA_ERROR_NOT_SUPPORTED, "the attribute %d is not simulated", attribute);
  });
}

EXPORT int cublasLtMatmulPreferenceSetAttribute(Preference* wish, int attribute, const void* value, size_t size) {
  return mixed_library([&] {
    ARGUMENT(alive.count(wish));
    if (attribute == 1) set_attribute(wish->workspace, value, size);
    else if (attribute == 3) set_attribute(wish->reductions, value, size);
    else if (attribute >= 5 && attribute <= 8) set_attribute(wish->alignments[attribute - 5], value, size);
    else fail(CUDA_ERROR_NOT_SUPPORTED, "the attribute %d is not simulated", attribute);
  });
}

// The algorithm takes all that the preference allows. There is none with an epilogue for 2-byte alignment.
EXPORT int cublasLtMatmulAlgoGetHeuristic(Handle* h, Description* how, Layout* A, Layout* B, Layout* C, Layout* D,
                                          Preference* wish, int wanted, HeuristicResult* results, int* found) {
  return mixed_library([&] {
    check_product(h, how, A, B, C, D);
    ARGUMENT(alive.count(wish) && wanted > 0);
    Algorithm chosen = {SIGNATURE, wish->workspace, (wish->reductions & (IN_PLACE | IN_OUTPUT_TYPE)) != 0};
    std::copy_n(wish->alignments, 4, chosen.alignments);
    u64 bias = u64(how->bias) | WIDEST_ACCESS;
    chosen.alignments[4] = bias & -bias;
    for (u64& alignment : chosen.alignments) alignment = std::min(alignment, WIDEST_ACCESS);
    *found = how->epilogue == EPILOGUE_DEFAULT || *std::min_element(chosen.alignments, chosen.alignments + 5) > 2;
    results[0] = {*found ? chosen : Algorithm{}, chosen.workspace, *found ? 0 : STATUS_NOT_SUPPORTED, 1};
  });
}

EXPORT int cublasLtMatmul(Handle* h, Description* how, const float* alpha, const char* a, Layout* A, const char* b,
                          Layout* B, const float* beta, const char* c, Layout* C, char* d, Layout* D,
                          const Algorithm* algorithm, const char* workspace, size_t workspace_size, CUstream queue) {
  return mixed_library([&] {
    check_product(h, how, A, B, C, D);
    CUstream stream = find_stream(queue);
    ARGUMENT(stream->context == h->context);
    SUPPORTED(algorithm && algorithm->signature == SIGNATURE);
    ARGUMENT(workspace_size >= algorithm->workspace && u64(workspace) % 256 == 0);
    if (workspace_size) reachable(h->context, u64(workspace), workspace_size);
    ARGUMENT(d != a && d != b && (c != d || C->leading == D->leading));
    u32 epilogue = how->epilogue;
    ARGUMENT(how->bias || !(epilogue & BIAS));
    const char* pointers[] = {a, b, c, d, how->bias};
    for (int k = 0; k < 5; k++) {
      bool is_aligned_as_the_heuristic_was_told = u64(pointers[k]) % algorithm->alignments[k] == 0;
      SUPPORTED(is_aligned_as_the_heuristic_was_told);
    }

    int architecture = architecture_of(h);
    bool tf32 = how->compute == COMPUTE_32F_FAST_TF32 && architecture >= 80;
    MixedProduct product = {how->op_a != 0, how->op_b != 0, tf32, algorithm->rounds_parts != 0};
    Mixed left = A->at(a), right = B->at(b), old = C->at(c), out = D->at(d);
    Mixed bias = {how->bias, D->type, epilogue & BIAS ? D->rows : 0, 1, D->rows};
    auto run = [=, alpha = scalar(h, alpha), beta = scalar(h, beta)] {
      if (!out.rows || !out.columns) return;
      std::vector<float> sums = product(h, alpha(), left, right, beta(), old), added = bias.read(h);
      for (size_t k = 0; k < sums.size(); k++) {
        sums[k] = activated(added.empty() ? sums[k] : sums[k] + added[k % out.rows], epilogue, architecture);
      }
      out.write(h, sums);
      count("epilogues", epilogue != EPILOGUE_DEFAULT);
    };
    if (!stream->capture) count("library_calls");
    submit(stream, {run});
  });
}
