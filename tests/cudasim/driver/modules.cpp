// Modules and kernel launches.
#include "modules.h"

#include <elf.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "../ptx/ptx.h"

struct CUmod_st {
  CUcontext context;
  ptx::Module code;
  std::string log;
  std::map<std::string, CUfunction> functions = {};
  bool unloaded = false;  // the object stays, so that a stale handle is reported rather than followed
};

struct CUfunc_st {
  CUmodule module;
  ptx::Kernel kernel;
  int most_threads;
  int registers;
  int most_dynamic_shared;
};

namespace {

constexpr int NEWEST_IN_NVRTC = 121;
constexpr int MODULE_BYTES = 64 << 10;

// The driver links this in. A conditional handle is the address of its value.
const char* SET_CONDITIONAL = R"(
.func cudaGraphSetConditional(.param .b64 handle, .param .b32 value) {
  .reg .b64 %at; .reg .b32 %new;
  ld.param.b64 %at, [handle]; ld.param.b32 %new, [value]; st.global.b32 [%at], %new; ret;
})";

std::string read_file(const std::string& path) {
  std::ifstream file(path);
  REQUIRE(file, CUDA_ERROR_INVALID_IMAGE,
          "this cubin was not compiled under the simulator; empty the cache that holds it");
  return (std::stringstream() << file.rdbuf()).str();
}

int number_after(const std::string& text, const std::string& marker, size_t from = 0) {
  size_t at = text.find(marker, from);
  return at == text.npos ? 0 : atoi(text.c_str() + at + marker.size());
}

CUfunction new_function(CUmodule module, const std::string& name) {
  ptx::Kernel kernel = ptx::link(module->code, name);
  int registers = number_after(module->log, "Used ", module->log.find("entry function '" + name + "'"));
  int rounded = std::max(8, (registers + 7) / 8 * 8);
  int most_threads = std::min({1024, kernel.most_threads, 65536 / rounded / 128 * 128});
  return new CUfunc_st{module, kernel, most_threads, registers, int(STATIC_SHARED_LIMIT - kernel.shared_size)};
}

void check_loaded(CUmodule module) {
  REQUIRE(module && !module->unloaded, CUDA_ERROR_INVALID_HANDLE, "the module is not loaded");
}

void check_shape(CUfunction function, const ptx::Launch& launch) {
  auto [x, y, z] = launch.grid;
  REQUIRE(x && y && z, CUDA_ERROR_INVALID_VALUE, "the grid is empty");
  REQUIRE(x <= INT32_MAX && y <= 65535 && z <= 65535, CUDA_ERROR_INVALID_VALUE, "the grid is too large");
  u64 threads = u64(launch.block[0]) * launch.block[1] * launch.block[2];
  bool legal = threads && threads <= std::min(1024, function->kernel.most_threads) && launch.block[2] <= 64;
  REQUIRE(legal, CUDA_ERROR_INVALID_VALUE, "a block cannot have %lu threads", threads);
  REQUIRE(threads <= function->most_threads, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the block needs too many registers");
  REQUIRE(launch.dynamic_shared <= function->most_dynamic_shared, CUDA_ERROR_INVALID_VALUE, "too much shared memory");
}

// The bytes of the parameters, from a pointer to each or from one buffer in `extra`.
std::vector<u8> parameter_bytes(const ptx::Kernel& kernel, void** pointers, void** extra) {
  std::vector<u8> bytes(kernel.parameters.empty() ? 0 : kernel.parameters.back().end());
  if (bytes.empty()) return bytes;
  REQUIRE(!pointers != !extra, CUDA_ERROR_INVALID_VALUE, "give either kernelParams or extra");
  if (pointers) {
    for (auto [offset, size] : kernel.parameters) memcpy(&bytes[offset], *pointers++, size);
    return bytes;
  }
  std::map<void*, void*> given;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) given[extra[0]] = extra[1];
  auto* size = static_cast<size_t*>(given[CU_LAUNCH_PARAM_BUFFER_SIZE]);
  bool fits = size && *size == bytes.size() && given[CU_LAUNCH_PARAM_BUFFER_POINTER];
  REQUIRE(fits, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "the parameters take %zu bytes", bytes.size());
  memcpy(bytes.data(), given[CU_LAUNCH_PARAM_BUFFER_POINTER], bytes.size());
  return bytes;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return api([&] {
    CUcontext context = current_context();
    bool is_cubin = !strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG);
    int own = ARCHITECTURES[context->device];
    REQUIRE(is_cubin || own > NEWEST_IN_NVRTC, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
            "load a cubin: the driver may be older than NVRTC");
    std::string stem = is_cubin ? filed_as(image) : "";
    std::string text = is_cubin ? read_file(stem + ".ptx") : static_cast<const char*>(image);
    int target = number_after(text, ".target sm_");
    REQUIRE(is_cubin ? target == own : target <= own, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the code is for sm_%d and the device is sm_%d", target, own);
    reserve(context, MODULE_BYTES);
    std::string log = is_cubin ? read_file(stem + ".log") : "";
    *module = new CUmod_st{context, ptx::parse(text + SET_CONDITIONAL, context), log};
    const char* list = getenv("CUDASIM_RECORD");
    if (list && is_cubin) std::ofstream(list, std::ios::app) << stem + "\n";
    count("modules");
  });
}

// The options are for compiling PTX, so all that matters of them is that the logs are empty.
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned number, CUjit_option* options,
                            void** values) {
  for (unsigned k = 0; k < number; k++) {
    if (options[k] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[k] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      values[k] = nullptr;
  }
  return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {
  return api([&] {
    forbid_in_capture();
    check_loaded(module);
    REQUIRE(module->context == current_context(), CUDA_ERROR_INVALID_CONTEXT, "the module is of another context");
    synchronize(module->context);
    reserve(module->context, -MODULE_BYTES);
    for (auto& [name, address] : module->code.globals) release(*find_allocation(address));
    for (auto& [name, function] : module->functions) function->kernel.code = {};
    *module = {module->context, {}, "", {}, true};
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return api([&] {
    check_loaded(module);
    if (!module->functions.count(name)) module->functions[name] = new_function(module, name);
    *function = module->functions[name];
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return api([&] {
    const std::map<int, int> attributes = {
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function->most_threads},
        {CU_FUNC_ATTRIBUTE_NUM_REGS, function->registers},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function->kernel.shared_size},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function->most_dynamic_shared},
    };
    REQUIRE(attributes.count(attribute), CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
    *value = attributes.at(attribute);
  });
}

// PyCUDA calls this before each launch, though cuLaunchKernel is given the block again.
CUresult cuFuncSetBlockShape(CUfunction function, int, int, int) {
  return api([&] { check_loaded(function->module); });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return api([&] {
    if (index >= function->kernel.parameters.size()) throw Fault{CUDA_ERROR_INVALID_VALUE, ""};
    *offset = function->kernel.parameters[index].offset;
    if (size) *size = function->kernel.parameters[index].size;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream handle, void** pointers,
                        void** extra) {
  return api([&] {
    CUstream stream = find_stream(handle);
    check_loaded(function ? function->module : nullptr);
    bool at_home = function->module->context == current_context() && stream->context == current_context();
    REQUIRE(at_home, CUDA_ERROR_INVALID_HANDLE, "the kernel or the stream is not of the current context");
    ptx::Launch launch{stream->context, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared};
    check_shape(function, launch);
    launch.parameters = parameter_bytes(function->kernel, pointers, extra);
    submit(stream, {[=] {
             check_loaded(function->module);
             count("kernels_run");
             ptx::execute(function->kernel, launch);
           }});
    if (!stream->capture) count("launches");
  });
}
