// Device memory, pinned host memory, and copies.
#include <cstdlib>

#include "driver.h"

namespace {

constexpr u64 GAP = 1 << 20;  // between allocations, so that an overrun lands in nothing
auto& allocations = *new std::map<u64, Allocation>;
u64 next_address = u64(1) << 44;

u8* poisoned(size_t size) {
  void* data = aligned_alloc(256, (size + 255) / 256 * 256);
  REQUIRE(data, CUDA_ERROR_OUT_OF_MEMORY, "the host has no room for %zu bytes", size);
  return static_cast<u8*>(memset(data, 0xff, size));
}

Allocation& whole_allocation(u64 address, bool pinned) {
  auto found = allocations.find(address);
  bool valid = found != allocations.end() && found->second.pinned == pinned;
  REQUIRE(valid, CUDA_ERROR_INVALID_VALUE, "%#lx is not the start of an allocation", address);
  return found->second;
}

// One end of a copy. It is looked up again when the copy runs, since it may have been freed by then.
Allocation& copied(u64 address, size_t size, int status) {
  Allocation* found = find_allocation(address);
  REQUIRE(found && found->holds(address, size), status, "%zu bytes at %#lx are outside every allocation", size,
          address);
  return *found;
}

const u8* source_bytes(u64 address, size_t size) {
  Allocation& allocation = copied(address, size, CUDA_ERROR_ILLEGAL_ADDRESS);
  return allocation.data + (address - allocation.address);
}

u8* target_bytes(u64 address, size_t size) {
  Allocation& allocation = copied(address, size, CUDA_ERROR_ILLEGAL_ADDRESS);
  allocation.device_writes++;
  return allocation.data + (address - allocation.address);
}

// The copy engine reads pinned memory at some moment after the call, so the host must leave it alone until then.
Work copy_from_pinned(u64 to, u64 from, size_t size) {
  struct Snapshot {
    std::string bytes;
    u64 device_writes;
  };
  auto snapshots = std::make_shared<std::deque<Snapshot>>();
  auto look = [=] {
    auto* bytes = reinterpret_cast<const char*>(source_bytes(from, size));
    return Snapshot{std::string(bytes, size), find_allocation(from)->device_writes};
  };
  auto run = [=] {
    Snapshot before = std::move(snapshots->front());
    snapshots->pop_front();
    Snapshot now = look();
    bool untouched = now.bytes == before.bytes || now.device_writes != before.device_writes;
    REQUIRE(untouched, CUDA_ERROR_LAUNCH_FAILED, "the host changed a pinned buffer before its copy had finished");
    memcpy(target_bytes(to, size), now.bytes.data(), size);
  };
  return {run, [=] { snapshots->push_back(look()); }};
}

void copy(u64 to, u64 from, size_t size, CUstream handle) {
  CUstream stream = find_stream(handle);
  if (size == 0) return;
  bool pageable_source = !find_allocation(from), pageable_target = !find_allocation(to);
  bool pageable = pageable_source || pageable_target;
  REQUIRE(!(pageable && stream->capture), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy needs pinned memory");
  bool from_host = pageable_source || copied(from, size, CUDA_ERROR_INVALID_VALUE).pinned;
  bool to_host = pageable_target || copied(to, size, CUDA_ERROR_INVALID_VALUE).pinned;
  if (!stream->capture) count(from_host ? "uploads" : to_host ? "downloads" : "device_copies");
  if (pageable_source) {  // staged at once, delivered later
    count("pageable_copies");
    std::string staged(reinterpret_cast<const char*>(from), size);
    submit(stream, {[=] { memcpy(target_bytes(to, size), staged.data(), size); }});
  } else if (pageable_target) {  // even the asynchronous call waits
    count("pageable_copies");
    submit(stream, {[] {}});
    synchronize(stream);
    memcpy(reinterpret_cast<void*>(to), source_bytes(from, size), size);
  } else if (from_host) {
    submit(stream, copy_from_pinned(to, from, size));
  } else {
    REQUIRE(to + size <= from || from + size <= to, CUDA_ERROR_INVALID_VALUE, "the two ends of a copy overlap");
    submit(stream, {[=] { memcpy(target_bytes(to, size), source_bytes(from, size), size); }});
  }
}

u64 on_device(u64 address, size_t size) {
  if (size) copied(address, size, CUDA_ERROR_INVALID_VALUE);
  return address;
}

template <class Item>
void fill(u64 to, Item value, size_t items, CUstream handle) {
  size_t size = items * sizeof(Item);
  REQUIRE(on_device(to, size) % sizeof(Item) == 0, CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
  CUstream stream = find_stream(handle);
  if (items) submit(stream, {[=] { std::fill_n(reinterpret_cast<Item*>(target_bytes(to, size)), items, value); }});
}

void wait_if_pinned(const void* host) {
  if (find_allocation(u64(host))) synchronize(find_stream(nullptr));
}

}  // namespace

void reserve(CUcontext context, i64 size) {
  i64 free = device_memory() - std::min(context->used, device_memory());
  REQUIRE(size <= free, CUDA_ERROR_OUT_OF_MEMORY, "the device is full");
  context->used += size;
}

Allocation& allocate(CUcontext context, size_t size) {
  reserve(context, std::min<size_t>(size, INT64_MAX));
  u64 address = next_address;
  Allocation& made = allocations[address] = {address, size, context, false, poisoned(size)};
  next_address += (size / GAP + 2) * GAP;
  return made;
}

void release(Allocation& allocation) {
  if (!allocation.pinned) allocation.context->used -= allocation.size;
  free(allocation.data);
  allocations.erase(u64(allocation.address));
}

Allocation* find_allocation(u64 address) {
  auto after = allocations.upper_bound(address);
  return after != allocations.begin() && (--after)->second.holds(address, 1) ? &after->second : nullptr;
}

Allocation& reachable(CUcontext context, u64 address, size_t length) {
  Allocation& found = copied(address, length, CUDA_ERROR_ILLEGAL_ADDRESS);
  bool allowed = found.pinned || found.context->device == context->device || context->peers.count(found.context->device);
  REQUIRE(allowed, CUDA_ERROR_ILLEGAL_ADDRESS, "%#lx is on another device", address);
  return found;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return api([&] {
    forbid_in_capture();
    REQUIRE(size, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
    *address = allocate(current_context(), size).address;
    count("allocations");
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return api([&] {
    forbid_in_capture();
    current_context();
    Allocation& allocation = whole_allocation(address, false);
    synchronize(allocation.context);
    release(allocation);
    count("frees");
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned) {
  return api([&] {
    forbid_in_capture();
    CUcontext context = current_context();
    REQUIRE(size, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
    u8* data = poisoned(size);
    allocations[u64(data)] = {u64(data), size, context, true, data};
    *pointer = data;
    count("host_allocations");
  });
}

CUresult cuMemAllocHost(void** pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }

// NVIDIA does not promise that this waits for copies in flight, so here it does not.
CUresult cuMemFreeHost(void* pointer) {
  return api([&] {
    forbid_in_capture();
    current_context();
    release(whole_allocation(u64(pointer), true));
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned) {
  return api([&] { *address = on_device(u64(pointer), 1); });
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return api([&] {
    *total = device_memory();
    *available = *total - std::min(*total, current_context()->used);
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  return api([&] {
    Allocation& allocation = copied(address, 1, CUDA_ERROR_NOT_FOUND);
    if (start) *start = allocation.address;
    if (size) *size = allocation.size;
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return api([&] {
    Allocation& allocation = copied(address, 1, CUDA_ERROR_INVALID_VALUE);
    auto give = [&](auto result) { memcpy(value, &result, sizeof result); };
    switch (attribute) {
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        return give(allocation.context);
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return give(allocation.context->device);
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return give(allocation.pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return give(allocation.address);
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return give(allocation.size);
      default:
        fail(CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not simulated", attribute);
    }
  });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return api([&] { copy(to, from, size, stream); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return api([&] { copy(on_device(to, size), u64(from), size, stream); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return api([&] { copy(u64(to), on_device(from, size), size, stream); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return api([&] { copy(on_device(to, size), on_device(from, size), size, stream); });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                           CUstream stream) {
  return api([&] {
    auto is_in = [&](u64 at, CUcontext context) { return copied(at, size, CUDA_ERROR_INVALID_VALUE).context == context; };
    REQUIRE(is_in(to, to_context) && is_in(from, from_context), CUDA_ERROR_INVALID_VALUE,
            "an end of the copy is not in the context given for it");
    copy(to, from, size, stream);
  });
}

// From pageable memory, this "synchronous" copy is unfinished when it returns.
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return api([&] {
    copy(on_device(to, size), u64(from), size, nullptr);
    wait_if_pinned(from);
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return api([&] {
    copy(u64(to), on_device(from, size), size, nullptr);
    wait_if_pinned(to);
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoDAsync(to, from, size, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t items, CUstream stream) {
  return api([&] { fill(to, value, items, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t items, CUstream stream) {
  return api([&] { fill(to, value, items, stream); });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t items) {
  return cuMemsetD8Async(to, value, items, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t items) {
  return cuMemsetD32Async(to, value, items, nullptr);
}
