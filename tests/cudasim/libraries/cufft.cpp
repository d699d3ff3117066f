// cuFFT, for plans of one axis in the basic layout. It sums in long double, so says nothing of the real one's rounding.
#include <numbers>

#include "library.h"

namespace {

constexpr Statuses CUFFT = {1, 4, 6};
constexpr int R2C = 0x2a, C2R = 0x2c, C2C = 0x29, D2Z = 0x6a, Z2D = 0x6c, Z2Z = 0x69;
constexpr int FORWARD = -1, INVERSE = 1;
constexpr int TABLE_BYTES = 1 << 12;  // of the device's memory, for as long as a plan lives

using Wide = std::complex<long double>;

struct Plan {
  Handle handle;
  bool allocates = true;
  int type = 0;  // until it is made
  i64 n = 0, batch = 0;
  u8* work = nullptr;

  size_t work_size() const { return n * batch * (type & 0x40 ? 16 : 8); }
};

auto& plans = *new std::map<int, Plan>;
int last_plan = 0;

Plan& find_plan(int number) {
  REQUIRE(plans.count(number), CUDA_ERROR_NOT_INITIALIZED, "the plan is not alive");
  Plan& plan = plans[number];
  REQUIRE(plan.handle.context == runtime_context(), CUDA_ERROR_INVALID_CONTEXT, "the plan is of another context");
  return plan;
}

std::vector<Wide> transformed(const std::vector<Wide>& line, int sign) {
  size_t n = line.size();
  std::vector<Wide> roots(n), result(n);
  for (size_t k = 0; k < n; k++) roots[k] = std::polar(1.0L, sign * 2 * std::numbers::pi_v<long double> * k / n);
  for (size_t k = 0; k < n; k++)
    for (size_t j = 0; j < n; j++) result[k] += line[j] * roots[j * k % n];
  return result;
}

// The manual leaves the result undefined unless the first frequency is real, and for an even length the last.
template <class T>
std::vector<Wide> whole_spectrum(const std::complex<T>* half, i64 n) {
  bool is_hermitian = half[0].imag() == 0 && (n % 2 || half[n / 2].imag() == 0);
  std::vector<Wide> line(n, Wide(NAN, NAN));
  for (i64 k = 0; k < n && is_hermitian; k++) line[k] = k <= n / 2 ? Wide(half[k]) : std::conj(Wide(half[n - k]));
  return line;
}

template <class In, class Out>
void execute(int number, int type, In* input, Out* output, int sign) {
  constexpr bool from_real = std::is_floating_point_v<In>, to_real = std::is_floating_point_v<Out>;
  constexpr size_t alignment = std::max(sizeof(In), sizeof(Out));
  Plan plan = find_plan(number);
  REQUIRE(plan.type == type, CUDA_ERROR_INVALID_VALUE, "the plan was not made for this type of transform");
  ARGUMENT(sign == FORWARD || sign == INVERSE);
  REQUIRE(u64(input) % alignment == 0 && u64(output) % alignment == 0, CUDA_ERROR_INVALID_VALUE,
          "even real data must be aligned to the complex type");
  REQUIRE(plan.allocates || plan.work, CUDA_ERROR_INVALID_VALUE, "the plan has no work area");
  bool is_padded = u64(input) == u64(output) && (from_real || to_real);
  REQUIRE(!is_padded, CUDA_ERROR_NOT_SUPPORTED, "real transforms in place are not simulated");

  CUstream stream = find_stream(plan.handle.stream);
  if (!stream->capture) count("library_calls");
  submit(stream, {[=]() mutable {
           REQUIRE(plans.count(number), CUDA_ERROR_ILLEGAL_ADDRESS, "a plan was destroyed before its work ran");
           Handle* h = &plan.handle;
           i64 n = plan.n, taken = to_real ? n / 2 + 1 : n, given = from_real ? n / 2 + 1 : n;
           if (plan.work) memset(matrix(h, plan.work, plan.work_size()), 0xff, plan.work_size());
           In* in = matrix(h, input, taken * plan.batch);
           Out* out = matrix(h, output, given * plan.batch);
           for (i64 item = 0; item < plan.batch; item++, in += taken, out += given) {
             std::vector<Wide> line(in, in + taken);
             if constexpr (to_real) {
               line = whole_spectrum(in, n);
               memset(static_cast<void*>(in), 0xff, taken * sizeof(In));  // it always overwrites its input
             }
             line = transformed(line, sign);
             for (i64 k = 0; k < given; k++) {
               if constexpr (to_real) out[k] = line[k].real();
               else out[k] = Out(line[k]);
             }
           }
         }});
}

}  // namespace

EXPORT int cufftCreate(int* number) {
  return library(CUFFT, [&] {
    *number = ++last_plan;
    plans[*number] = Plan{Handle{runtime_context()}};
  });
}

EXPORT int cufftDestroy(int number) {
  return library(CUFFT, [&] {
    forbid_in_capture();
    if (find_plan(number).type) reserve(runtime_context(), -TABLE_BYTES);
    plans.erase(number);
  });
}

EXPORT int cufftSetAutoAllocation(int number, int allocates) {
  return library(CUFFT, [&] {
    REQUIRE(!find_plan(number).type, CUDA_ERROR_INVALID_VALUE, "the plan has been made already");
    find_plan(number).allocates = allocates;
  });
}

EXPORT int cufftMakePlanMany64(int number, int rank, long long* n, long long* inembed, long long, long long,
                               long long* onembed, long long, long long, int type, long long batch, size_t* size) {
  return library(CUFFT, [&] {
    forbid_in_capture();
    Plan& plan = find_plan(number);
    REQUIRE(!plan.type, CUDA_ERROR_INVALID_VALUE, "the plan has been made already");
    ARGUMENT(rank >= 1 && rank <= 3);
    ARGUMENT(n[0] >= 1 && batch >= 1);
    ARGUMENT(std::set({R2C, C2R, C2C, D2Z, Z2D, Z2Z}).count(type));
    REQUIRE(rank == 1 && !inembed && !onembed, CUDA_ERROR_NOT_SUPPORTED, "only plain lines are simulated");
    reserve(plan.handle.context, TABLE_BYTES);
    plan.type = type;
    plan.n = n[0];
    plan.batch = batch;
    *size = plan.work_size();
    if (plan.allocates) count("allocations");
  });
}

EXPORT int cufftSetWorkArea(int number, u8* work) {
  return library(CUFFT, [&] {
    REQUIRE(u64(work) % 256 == 0, CUDA_ERROR_INVALID_VALUE, "a work area must be aligned as an allocation is");
    find_plan(number).work = work;
  });
}

EXPORT int cufftSetStream(int number, CUstream stream) {
  return library(CUFFT, [&] {
    ARGUMENT(find_stream(stream)->context == find_plan(number).handle.context);
    find_plan(number).handle.stream = stream;
  });
}

#define TRANSFORMS(T, FROM_REAL, TO_REAL, COMPLEX)                                             \
  EXPORT int cufftExec##FROM_REAL(int plan, T* in, std::complex<T>* out) {                     \
    return library(CUFFT, [&] { execute(plan, FROM_REAL, in, out, FORWARD); });                \
  }                                                                                            \
  EXPORT int cufftExec##TO_REAL(int plan, std::complex<T>* in, T* out) {                       \
    return library(CUFFT, [&] { execute(plan, TO_REAL, in, out, INVERSE); });                  \
  }                                                                                            \
  EXPORT int cufftExec##COMPLEX(int plan, std::complex<T>* in, std::complex<T>* out, int sign) { \
    return library(CUFFT, [&] { execute(plan, COMPLEX, in, out, sign); });                     \
  }

TRANSFORMS(float, R2C, C2R, C2C)
TRANSFORMS(double, D2Z, Z2D, Z2Z)
