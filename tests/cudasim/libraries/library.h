// What the stand-ins for NVIDIA's libraries share. Each checks its arguments as the manual asks, then queues its work.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <complex>

#include "../driver/driver.h"
#include "generated.h"

struct Statuses {
  int not_initialized, invalid_value, execution_failed;
};

constexpr Statuses CUBLAS = {1, 7, 13}, CUSOLVER = {1, 3, 6};

constexpr int HANDLE_BYTES = 1 << 20;  // of the device's memory

struct Handle {
  CUcontext context;
  CUstream stream = nullptr;
  bool has_workspace = false;
  bool scalars_on_device = false;
};

inline auto& library_handles = *new std::set<Handle*>;

#define ARGUMENT(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE, "expected %s", #condition)

// Like `api`, with the library's own statuses.
inline int library(Statuses statuses, const std::function<void()>& body, const char* name = __builtin_FUNCTION()) {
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

inline Handle& checked(Handle* handle) {
  REQUIRE(library_handles.count(handle), CUDA_ERROR_NOT_INITIALIZED, "the handle is not alive");
  REQUIRE(handle->context == current_context(), CUDA_ERROR_INVALID_CONTEXT, "the handle is of another context");
  return *handle;
}

inline void create(Handle** handle) {
  forbid_in_capture();
  reserve(runtime_context(), HANDLE_BYTES);
  *handle = *library_handles.insert(new Handle{runtime_context()}).first;
}

inline void destroy_handle(Handle* handle) {
  forbid_in_capture();
  synchronize(checked(handle).context);
  reserve(handle->context, -HANDLE_BYTES);
  library_handles.erase(handle);
}

inline void set_stream(Handle* handle, CUstream stream) {
  ARGUMENT(find_stream(stream)->context == checked(handle).context);
  handle->stream = stream;
  handle->has_workspace = false;
}

inline void queue_blas(Handle* handle, std::function<void()> run) {
  CUstream stream = find_stream(checked(handle).stream);
  bool may_allocate = stream->capture && !handle->has_workspace;
  REQUIRE(!may_allocate, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "under capture, set a workspace after the stream");
  if (!stream->capture) count("library_calls");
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

inline char letter(const char* letters, int choice) {
  ARGUMENT(choice >= 0 && choice < int(strlen(letters)));
  return letters[choice];
}
