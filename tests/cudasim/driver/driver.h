// What the parts of the simulated driver share. One lock covers all of it.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

// Errors

struct Fault {
  int status;
  std::string why;
};

[[noreturn]] void fail(int status, const char* format, ...) __attribute__((format(printf, 2, 3)));
#define REQUIRE(condition, ...) ((condition) ? void() : fail(__VA_ARGS__))

// Runs the body of an entry point under the lock. A Fault is explained on stderr, and its status returned.
int guarded(const std::function<void()>& body, const char* name = __builtin_FUNCTION());
// The same for calls that need cuInit, and that fail for ever once a kernel has crashed.
CUresult api(const std::function<void()>& body, const char* name = __builtin_FUNCTION());

void count(const char* counter, i64 amount = 1);

// Contexts: each device's primary one, and any that cuCtxCreate has made.

constexpr int DEVICES = 2;
extern int ARCHITECTURES[DEVICES];  // such as 86
constexpr int STATIC_SHARED_LIMIT = 48 << 10;

struct CUctx_st {
  int device;
  int retained = 0;
  size_t used = 0;
  std::set<int> peers = {};
  CUstream legacy_stream = nullptr;
};

CUcontext current_context();
// The same, but a thread that has none is given the first device's, as NVIDIA's runtime and libraries do.
CUcontext runtime_context();
size_t device_memory();

// Memory. Device addresses are not mapped in the host, and are never used twice.

// Who touched a location last, and when: see ptx/races.h.
struct Touch {
  u32 time;
  uint16_t thread;
  bool atomic;
};

struct History {
  Touch write, read;
};

struct Allocation {
  u64 address;
  size_t size;
  CUcontext context;
  bool pinned;
  u8* data;
  u64 device_writes = 0;
  std::vector<History> words = {}, bytes = {};

  bool holds(u64 at, size_t length) const {
    return at >= address && at - address <= size && length <= size - (at - address);
  }
};

Allocation& allocate(CUcontext context, size_t size);
void release(Allocation& allocation);
Allocation* find_allocation(u64 address);
// The allocation behind a range that code running in `context` touches, or an illegal address.
Allocation& reachable(CUcontext context, u64 address, size_t length);

// Streams. Work runs only when the host waits for it, or for something that depends on it.

struct Work {
  std::function<void()> run;
  std::function<void()> on_submit = nullptr;  // for a graph's node, at each launch of the graph
};

struct CUstream_st {
  CUcontext context;
  bool blocking;
  bool destroyed = false;
  std::deque<std::function<void()>> queue = {};
  u64 submitted = 0, polled = 0;
  CUgraph capture = nullptr;
};

CUstream find_stream(CUstream handle);
void submit(CUstream stream, Work work);
void synchronize(CUstream stream);
void synchronize(CUcontext context);
// Refuses a call that the capture in progress forbids, and spoils that capture.
void forbid_in_capture();
// Likewise for a wait for the whole context, which no thread may make while any of its streams is being captured.
void forbid_in_any_capture(CUcontext context);
// Counts what the driver keeps in the device's memory for a module, a graph or a library's handle.
void reserve(CUcontext context, i64 size);
