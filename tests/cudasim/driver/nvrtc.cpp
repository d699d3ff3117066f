// NVRTC is the real one. On the way through, what it makes is filed under the hash of the cubin, where the driver
// finds the PTX to run and `spills.py` finds the source.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "generated.h"
#include "modules.h"

namespace {

using Program = void*;

auto& sources = *new std::map<Program, std::string>;

template <class Result = int, class... Arguments>
Result real(const char* name, Arguments... arguments) {
  [[maybe_unused]] static void* builtins = dlopen(NVRTC_BUILTINS_PATH, RTLD_NOW);
  static void* library = dlopen(NVRTC_PATH, RTLD_LAZY | RTLD_DEEPBIND);
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

std::string product(Program program, const std::string& kind) {
  size_t size = 0;
  real(("nvrtcGet" + kind + "Size").c_str(), program, &size);
  std::string bytes(size, '\0');
  if (size) real(("nvrtcGet" + kind).c_str(), program, bytes.data());
  return bytes;
}

// Other processes may be reading, so a file appears whole or not at all.
void file(const std::string& path, const char* text) {
  std::string temporary = path + "." + std::to_string(gettid());
  std::ofstream(temporary) << text;
  rename(temporary.c_str(), path.c_str());
}

}  // namespace

std::string filed_as(const void* cubin) {
  auto* header = static_cast<const Elf64_Ehdr*>(cubin);
  size_t size = std::max(header->e_shoff + header->e_shnum * header->e_shentsize,
                         header->e_phoff + header->e_phnum * header->e_phentsize);
  size_t hash = std::hash<std::string_view>()({static_cast<const char*>(cubin), size});
  return std::string(PROGRAMS_PATH) + "/" + std::to_string(hash);
}

// For bin/nvcc, which files what the real nvcc makes.
EXPORT void cudasimFile(const void* cubin, const char* ptx, const char* log) {
  file(filed_as(cubin) + ".log", log);
  file(filed_as(cubin) + ".ptx", ptx);
}

EXPORT int nvrtcCreateProgram(Program* program, const char* source, const char* name, int headers, void* texts,
                              void* names) {
  int status = real(__func__, program, source, name, headers, texts, names);
  if (!status) guarded([&] { sources[*program] = source; });
  return status;
}

EXPORT int nvrtcDestroyProgram(Program* program) {
  guarded([&] { sources.erase(*program); });
  return real(__func__, program);
}

EXPORT int nvrtcCompileProgram(Program program, int number, const char** given) {
  std::vector<const char*> options(given, given + number);
  std::string listed;
  for (const char* option : options) listed += std::string(option) + "\n";
  options.push_back("--ptxas-options=-v");                                       // report registers and spills
  if (listed.find("-no-cache") == listed.npos) options.push_back("--no-cache");  // its cache lives in the real driver
  if (int status = real(__func__, program, int(options.size()), options.data())) return status;
  std::string cubin = product(program, "CUBIN");
  if (cubin.empty()) return 0;
  return guarded([&] {
    std::string stem = filed_as(cubin.data());
    file(stem + ".cu", sources[program].c_str());
    file(stem + ".options", listed.c_str());
    file(stem + ".log", product(program, "ProgramLog").c_str());
    file(stem + ".ptx", product(program, "PTX").c_str());
    count("compilations");
  });
}

EXPORT const char* nvrtcGetErrorString(int status) { return real<const char*>(__func__, status); }

#define PASS_THROUGH(name) \
  EXPORT int name(void* a, void* b, void* c) { return real(#name, a, b, c); }

PASS_THROUGH(nvrtcVersion)
PASS_THROUGH(nvrtcGetNumSupportedArchs)
PASS_THROUGH(nvrtcGetSupportedArchs)
PASS_THROUGH(nvrtcGetPTXSize)
PASS_THROUGH(nvrtcGetPTX)
PASS_THROUGH(nvrtcGetCUBINSize)
PASS_THROUGH(nvrtcGetCUBIN)
PASS_THROUGH(nvrtcGetProgramLogSize)
PASS_THROUGH(nvrtcGetProgramLog)
PASS_THROUGH(nvrtcAddNameExpression)
PASS_THROUGH(nvrtcGetLoweredName)
