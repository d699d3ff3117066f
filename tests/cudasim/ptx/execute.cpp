// Runs a launch: one block at a time, and each warp of it until it ends or meets a barrier.
#include <algorithm>
#include <cfenv>

#include "races.h"

namespace ptx {
namespace {

Races races;

struct Warp {
  int index;
  u32 lanes;        // that exist
  u32 running = 0;  // that have not exited
  u32 at_barrier = 0;
  u32 at_warp_instruction = 0;  // waiting at a shuffle or vote for the other lanes that it names
  std::array<int, LANES> next = {};
  std::vector<Row> registers = {};
};

class Execution {
 public:
  Execution(const Kernel& kernel, const Launch& launch) : kernel(kernel), launch(launch) {
    auto [nx, ny, nz] = launch.block;
    u32 threads = nx * ny * nz;
    local_size = (kernel.local_size + 15) / 16 * 16;
    local.assign(threads * local_size, 0xff);
    shared_data.resize(kernel.shared_size + launch.dynamic_shared);
    shared = {SHARED_WINDOW, shared_data.size(), launch.context, false, shared_data.data()};
    for (u32 thread = 0; thread < threads; thread++) {
      if (thread % LANES == 0) add_warp();
      Warp& warp = warps.back();
      u32 lane = thread % LANES;
      warp.lanes |= 1u << lane;
      warp.registers[TID][lane] = thread % nx;
      warp.registers[TID + 1][lane] = thread / nx % ny;
      warp.registers[TID + 2][lane] = thread / nx / ny;
      warp.registers[LANEID][lane] = lane;
      std::copy(launch.parameters.begin(), launch.parameters.end(), local.begin() + thread * local_size);
    }
  }

  void run_block(std::array<u32, 3> position) {
    races.begin_block();
    std::fill(shared_data.begin(), shared_data.end(), 0xff);
    shared.words.clear();
    shared.bytes.clear();
    for (Warp& warp : warps) {
      for (int axis = 0; axis < 3; axis++) warp.registers[CTAID + axis].fill(position[axis]);
      warp.running = warp.lanes;
      warp.next.fill(0);
    }
    do {
      for (Warp& warp : warps) run_warp(warp);
    } while (release_barrier());
  }

 private:
  const Kernel& kernel;
  const Launch& launch;
  std::vector<Warp> warps;
  size_t local_size;
  std::vector<u8> local, shared_data;
  Allocation shared;

  void add_warp() {
    Warp& warp = warps.emplace_back(int(warps.size()), 0);
    warp.registers.resize(kernel.initial.size());
    for (size_t row = 0; row < kernel.initial.size(); row++) warp.registers[row].fill(kernel.initial[row]);
    for (int axis = 0; axis < 3; axis++) {
      warp.registers[NTID + axis].fill(launch.block[axis]);
      warp.registers[NCTAID + axis].fill(launch.grid[axis]);
    }
  }

  // False once every thread has exited.
  bool release_barrier() {
    int resume = -1;
    for (Warp& warp : warps) {
      FOR_LANES(lane, warp.at_barrier) {
        REQUIRE(resume < 0 || resume == warp.next[lane], CUDA_ERROR_LAUNCH_FAILED,
                "threads wait at different barriers");
        resume = warp.next[lane];
      }
      warp.at_barrier = 0;
    }
    races.barrier();
    return resume >= 0;
  }

  // The lanes that are furthest behind go first, which brings lanes together again after a branch.
  void run_warp(Warp& warp) {
    while (u32 ready = warp.running & ~warp.at_barrier & ~warp.at_warp_instruction) {
      int position = INT32_MAX, others = INT32_MAX;
      u32 lanes = 0;
      FOR_LANES(lane, ready) position = std::min(position, warp.next[lane]);
      FOR_LANES(lane, warp.running & ~warp.at_barrier) {
        if (warp.next[lane] == position) lanes |= 1u << lane;
        else if (warp.next[lane] > position) others = std::min(others, warp.next[lane]);
      }
      warp.at_warp_instruction &= ~lanes;
      run_together(warp, lanes, position, others);
    }
    REQUIRE(!warp.at_warp_instruction, CUDA_ERROR_LAUNCH_FAILED, "a shuffle or vote names lanes that never reach it");
  }

  // Runs lanes until they part, stop, or catch up with the lanes at `others`.
  void run_together(Warp& warp, u32 lanes, int position, int others) {
    Row* registers = warp.registers.data();
    auto move = [&](u32 moved, int to) { FOR_LANES(lane, moved) warp.next[lane] = to; };
    for (; position < others; position++) {
      const Instruction& i = kernel.code[position];
      u32 active = i.guard == TRUE ? lanes : holding(registers[i.guard], i.negated) & lanes;
      if (!active) continue;
      switch (i.kind) {
        case Kind::Compute:
          if (i.rounding != FE_TONEAREST) fesetround(i.rounding);
          i.compute(i, registers, active);
          if (i.rounding != FE_TONEAREST) fesetround(FE_TONEAREST);
          continue;
        case Kind::Load:
        case Kind::Store:
        case Kind::Atomic:
          access(warp, i, active);
          continue;
        case Kind::ActiveMask:
          FOR_LANES(lane, active) registers[i.rows[0]][lane] = active;
          continue;
        case Kind::Shuffle:
        case Kind::Vote:
        case Kind::WarpSync:
        case Kind::Multiply:
        case Kind::LoadMatrices:
          if (exchange(warp, i, active)) continue;
          warp.at_warp_instruction |= active;
          move(active, position);
          break;
        case Kind::Call:
          FOR_LANES(lane, active) registers[i.rows[0]][lane] = position + 1;
          [[fallthrough]];
        case Kind::Branch:
          if (active == lanes) {
            position = i.target - 1;
            continue;
          }
          move(active, i.target);
          break;
        case Kind::Return:
          FOR_LANES(lane, active) warp.next[lane] = registers[i.rows[0]][lane];
          break;
        case Kind::Barrier:
          warp.at_barrier |= active;
          move(active, position + 1);
          break;
        case Kind::Exit:
          warp.running &= ~active;
          warp.at_warp_instruction = 0;  // they may have been waiting only for these
          break;
        case Kind::Trap:
          fail(CUDA_ERROR_LAUNCH_FAILED, "it trapped");
      }
      move(lanes & ~active, position + 1);
      return;
    }
    move(lanes, position);
  }

  static u32 holding(const Row& predicate, bool negated) {
    u32 lanes = 0;
    for (int lane = 0; lane < LANES; lane++) lanes |= (predicate[lane] & 1) << lane;
    return negated ? ~lanes : lanes;
  }

  // An instruction on matrices, which takes the whole warp. False if some lanes have yet to arrive.
  bool on_matrices(Warp& warp, const Instruction& i, u32 active) {
    REQUIRE(warp.running == ~0u, CUDA_ERROR_LAUNCH_FAILED, "%s needs all 32 lanes", i.name.c_str());
    if (active != ~0u) return false;
    if (i.kind == Kind::Multiply) i.compute(i, warp.registers.data(), active);
    else load_matrices(warp, i);
    return true;
  }

  // Each run of eight lanes names the rows of one 8 x 8 matrix. A quad gets a row of it, or with `trans` a column.
  void load_matrices(Warp& warp, const Instruction& i) {
    REQUIRE(i.has("m8n8") && i.type.bits == 16, CUDA_ERROR_NOT_SUPPORTED, "this ldmatrix is not simulated");
    Row* registers = warp.registers.data();
    uint16_t rows[LANES][8];
    for (size_t lane = 0; lane < 8 * i.rows.size(); lane++) {
      u64 address = registers[i.base][lane] + i.offset;
      if (i.window) address = i.window + u32(address);
      REQUIRE(address % 16 == 0, CUDA_ERROR_MISALIGNED_ADDRESS, "a row of ldmatrix is misaligned");
      REQUIRE(shared.holds(address, 16), CUDA_ERROR_ILLEGAL_ADDRESS, "a row of ldmatrix is outside shared memory");
      watch(shared, address - SHARED_WINDOW, 16, warp.index * LANES + lane, i);
      memcpy(rows[lane], shared.data + (address - SHARED_WINDOW), 16);
    }
    bool turned = i.has("trans");
    for (size_t m = 0; m < i.rows.size(); m++) {
      for (int lane = 0; lane < LANES; lane++) {
        auto element = [&](int e) -> u32 { return turned ? rows[8 * m + e][lane / 4] : rows[8 * m + lane / 4][e]; };
        registers[i.rows[m]][lane] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
      }
    }
  }

  // An instruction that lanes run together. False if some of those that it names have yet to arrive.
  bool exchange(Warp& warp, const Instruction& i, u32 active) {
    if (i.kind == Kind::Multiply || i.kind == Kind::LoadMatrices) return on_matrices(warp, i, active);
    Row* registers = warp.registers.data();
    const Row& members = registers[i.rows.back()];
    FOR_LANES(lane, active) {
      REQUIRE(members[lane] >> lane & 1, CUDA_ERROR_LAUNCH_FAILED, "a lane is missing from its own shuffle's mask");
      if (members[lane] & warp.running & ~active) return false;
    }
    if (i.kind == Kind::WarpSync) {
      races.warp_barrier(warp.index);
    } else if (i.kind == Kind::Vote) {
      u32 ayes = holding(registers[i.rows[1]], i.has("not"));
      FOR_LANES(lane, active) {
        u32 voters = members[lane] & active, ballot = ayes & voters;
        bool all = ballot == voters, any = ballot != 0;
        registers[i.rows[0]][lane] = i.has("ballot") ? ballot : i.has("all") ? all : i.has("any") ? any : all || !any;
      }
    } else {
      shuffle(i, registers, active);
    }
    return true;
  }

  static void shuffle(const Instruction& i, Row* registers, u32 active) {
    const Row values = registers[i.rows[2]];
    bool up = i.has("up"), down = i.has("down"), butterfly = i.has("bfly");
    FOR_LANES(lane, active) {
      int b = registers[i.rows[3]][lane] & 31, c = registers[i.rows[4]][lane], segment = c >> 8 & 31;
      int first = lane & segment, limit = first | (c & 31 & ~segment);
      int from = up ? lane - b : down ? lane + b : butterfly ? lane ^ b : first | (b & ~segment);
      bool in_range = up ? from >= limit : from <= limit;
      if (!in_range) from = lane;
      bool defined = (active & registers[i.rows[5]][lane]) >> from & 1;
      registers[i.rows[0]][lane] = defined ? values[from] : ~u64(0);
      registers[i.rows[1]][lane] = in_range;
    }
  }

  void access(Warp& warp, const Instruction& i, u32 active) {
    Row* registers = warp.registers.data();
    size_t item = i.type.bits / 8, items = i.kind == Kind::Atomic ? 1 : i.rows.size(), size = item * items;
    Allocation* allocation = &shared;
    FOR_LANES(lane, active) {
      u64 address = registers[i.base][lane] + i.offset;
      if (i.window) address = i.window + u32(address);
      int thread = warp.index * LANES + lane;
      REQUIRE((address & (size - 1)) == 0, CUDA_ERROR_MISALIGNED_ADDRESS, "%zu bytes at %#lx are misaligned", size,
              address);
      u8* data;
      if (address >> 32 == LOCAL_WINDOW >> 32) {
        REQUIRE(u32(address) + size <= local_size, CUDA_ERROR_ILLEGAL_ADDRESS, "an access is outside local memory");
        data = &local[thread * local_size + u32(address)];
      } else {
        if (!allocation->holds(address, size)) allocation = &locate(address, size);
        data = allocation->data + (address - allocation->address);
        watch(*allocation, address - allocation->address, size, thread, i);
      }
      if (i.kind == Kind::Atomic) {
        u64 old = read(data, item);
        write(data, item, atomic_result(i, old, registers[i.rows[1]][lane], registers[i.rows.back()][lane]));
        registers[i.rows[0]][lane] = old;
        continue;
      }
      for (size_t k = 0; k < items; k++, data += item) {
        if (i.kind == Kind::Load) registers[i.rows[k]][lane] = i.type.extend(read(data, item));
        else write(data, item, registers[i.rows[k]][lane]);
      }
    }
  }

  static u64 read(const u8* data, size_t size) {
    return size == 8 ? *(u64*)data : size == 4 ? *(u32*)data : size == 2 ? *(uint16_t*)data : *data;
  }

  static void write(u8* data, size_t size, u64 value) { memcpy(data, &value, size); }

  Allocation& locate(u64 address, size_t size) {
    if (address >> 32 != SHARED_WINDOW >> 32) return reachable(launch.context, address, size);
    REQUIRE(shared.holds(address, size), CUDA_ERROR_ILLEGAL_ADDRESS, "an access is outside shared memory");
    return shared;
  }

  // Words and narrower values have separate histories, so a race between the two is missed.
  void watch(Allocation& allocation, size_t offset, size_t size, int thread, const Instruction& i) {
    bool writes = i.kind == Kind::Store || i.kind == Kind::Atomic, is_shared = &allocation == &shared;
    allocation.device_writes += writes;
    if (kernel.fences && !is_shared) return;  // it orders its blocks by means that are not modelled
    int shift = size < 4 ? 0 : 2;
    std::vector<History>& histories = size < 4 ? allocation.bytes : allocation.words;
    if (histories.empty()) histories.resize(allocation.size >> shift);
    for (size_t k = offset >> shift; k < (offset + size) >> shift; k++) {
      if (const char* other = races.touch(histories[k], thread, writes, i.unordered)) {
        fail(CUDA_ERROR_LAUNCH_FAILED,
             "data race in %s memory: a %s by thread %d at byte %zu, and %s by another thread",
             is_shared ? "shared" : "global", writes ? "write" : "read", thread, offset, other);
      }
    }
  }
};

}  // namespace

void execute(const Kernel& kernel, const Launch& launch) {
  Execution execution(kernel, launch);
  races.begin_launch();
  auto [nx, ny, nz] = launch.grid;
  for (u64 block = u64(nx) * ny * nz; block-- > 0;) {  // backwards, since nothing may rely on the order of blocks
    try {
      execution.run_block({u32(block % nx), u32(block / nx % ny), u32(block / nx / ny)});
    } catch (const Fault& fault) {
      fail(fault.status, "block %lu of the kernel %s: %s", block, kernel.name.c_str(), fault.why.c_str());
    }
  }
}

}  // namespace ptx
