// Errors, counters, devices and contexts.
#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "driver.h"
#include "generated.h"

namespace {

// Never destroyed: Python's finalizers may call in after static destructors have run.
auto& lock = *new std::recursive_mutex;
auto& counters = *new std::map<std::string, i64>;
auto& last_fault = *new std::string;
auto* contexts = new CUctx_st[DEVICES]{{0}, {1}};
auto& created = *new std::set<CUcontext>;
thread_local std::vector<CUcontext> context_stack;
bool initialized = false;
int crash = CUDA_SUCCESS;

CUcontext primary_context(CUdevice device) {
  REQUIRE(device >= 0 && device < DEVICES, CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
  return &contexts[device];
}

void check_context(CUcontext context) {
  bool alive = (context == contexts || context == contexts + 1 || created.count(context)) && context->retained > 0;
  REQUIRE(alive, CUDA_ERROR_INVALID_CONTEXT, "the context is not alive");
}

int architecture(int device, int otherwise) {
  const char* chosen = getenv(device ? "CUDASIM_SM1" : "CUDASIM_SM0");
  return chosen ? atoi(chosen) : otherwise;
}

}  // namespace

int ARCHITECTURES[DEVICES] = {architecture(0, 80), architecture(1, 90)};

void fail(int status, const char* format, ...) {
  char why[1000];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(why, sizeof why, format, arguments);
  va_end(arguments);
  throw Fault{status, why};
}

int guarded(const std::function<void()>& body, const char* name) {
  std::lock_guard held(lock);
  try {
    body();
    return 0;
  } catch (const Fault& fault) {
    if (fault.status == CUDA_ERROR_ILLEGAL_ADDRESS || fault.status == CUDA_ERROR_MISALIGNED_ADDRESS)
      crash = fault.status;
    if (!fault.why.empty()) {
      last_fault = std::string(name) + ": " + fault.why;
      fprintf(stderr, "cudasim: %s\n", last_fault.c_str());
    }
    return fault.status;
  }
}

CUresult api(const std::function<void()>& body, const char* name) {
  auto checked = [&] {
    REQUIRE(initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called");
    if (crash) throw Fault{crash, ""};
    body();
  };
  return CUresult(guarded(checked, name));
}

void count(const char* counter, i64 amount) { counters[counter] += amount; }

CUcontext current_context() {
  REQUIRE(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  check_context(context_stack.back());
  return context_stack.back();
}

CUcontext runtime_context() {
  if (context_stack.empty()) {
    contexts[0].retained++;
    context_stack.push_back(contexts);
  }
  return current_context();
}

size_t device_memory() {
  const char* chosen = getenv("CUDASIM_MEMORY");
  return chosen ? strtoull(chosen, nullptr, 10) : size_t(2) << 30;
}

// For tests

EXPORT i64 cudasimCounter(const char* name) {
  std::lock_guard held(lock);
  return counters[name];
}

EXPORT const char* cudasimLastFault() { return last_fault.c_str(); }

EXPORT void cudasimForgetFault() {
  crash = CUDA_SUCCESS;
  last_fault.clear();
}

// Entry points

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* found) {
  *function = nullptr;
  for (const auto& entry : ENTRY_POINTS) {  // in order of version
    if (entry.version <= version && !strcmp(entry.name, name)) *function = dlsym(RTLD_DEFAULT, entry.symbol);
  }
  if (found) *found = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  for (const auto& entry : ERROR_NAMES) {
    if (entry.status != error) continue;
    *name = entry.name;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuInit(unsigned) {
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* number) {
  return api([&] { *number = DEVICES; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return api([&] { *device = primary_context(ordinal)->device; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return api([&] { snprintf(name, length, "Simulated sm_%d", ARCHITECTURES[primary_context(device)->device]); });
}

CUresult cuDeviceGetPCIBusId(char* name, int length, CUdevice device) {
  return api([&] { snprintf(name, length, "0000:%02x:00.0", primary_context(device)->device); });
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice) {
  return api([&] { *size = device_memory(); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return api([&] {
    const std::map<int, int> attributes = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ARCHITECTURES[primary_context(device)->device] / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ARCHITECTURES[device] % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},  // few, so that small tests go round grid-stride loops
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, STATIC_SHARED_LIMIT},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    };
    REQUIRE(attributes.count(attribute), CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
    *value = attributes.at(attribute);
  });
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
  cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return api([&] { *can = primary_context(device) != primary_context(peer) && !getenv("CUDASIM_NO_PEERS"); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return api([&] {
    *context = primary_context(device);
    (*context)->retained++;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return api([&] {
    check_context(primary_context(device));
    primary_context(device)->retained--;
  });
}

// It reaches all memory on its device, but its streams take no turns with those of other contexts.
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  return api([&] {
    *context = *created.insert(new CUctx_st{primary_context(device)->device, 1}).first;
    context_stack.push_back(*context);
  });
}

// CUDA 12's version, which programs built for that still call.
EXPORT CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device) {
  return cuCtxCreate(context, nullptr, flags, device);
}

CUresult cuCtxDestroy(CUcontext context) {
  return CUresult(guarded([&] {
    REQUIRE(created.erase(context), CUDA_ERROR_INVALID_CONTEXT, "cuCtxCreate did not make the context");
    if (!context_stack.empty() && context_stack.back() == context) context_stack.pop_back();
  }));
}

// PyCUDA also gives up a primary context this way, as the process ends.
CUresult cuCtxDetach(CUcontext context) {
  return CUresult(guarded([&] {
    REQUIRE(context == current_context(), CUDA_ERROR_INVALID_CONTEXT, "the context is not the current one");
    context->retained--;
    context_stack.pop_back();
  }));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!context_stack.empty()) context_stack.pop_back();
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return CUresult(guarded([&] {
    check_context(context);
    context_stack.push_back(context);
  }));
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return CUresult(guarded([&] {
    CUcontext popped = current_context();
    context_stack.pop_back();
    if (context) *context = popped;
  }));
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return api([&] { *device = current_context()->device; });
}

CUresult cuCtxSynchronize() {
  return api([&] {
    forbid_in_capture();
    forbid_in_any_capture(current_context());
    synchronize(current_context());
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return api([&] {
    check_context(peer);
    REQUIRE(!getenv("CUDASIM_NO_PEERS"), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the devices cannot reach each other");
    bool added = current_context()->peers.insert(peer->device).second;
    REQUIRE(added, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already on");
  });
}
