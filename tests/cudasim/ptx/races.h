// Finds data races whatever order the threads happen to run in.
// Each location remembers its last write and a read. A clock ticks at each launch, block and barrier, so an earlier
// touch is ordered before the present one only if the same thread made it, or a barrier that both passed lies between.
#pragma once

#include "ptx.h"

namespace ptx {

class Races {
 public:
  void begin_launch() { launch = tick(); }

  void begin_block() {
    block = tick();
    barrier();
  }

  void barrier() { warp_barriers.fill(block_barrier = tick()); }

  void warp_barrier(int warp) { warp_barriers[warp] = tick(); }

  // Records an access, and returns what it races with, if anything. Reading beside atomic updates is allowed.
  const char* touch(History& history, uint16_t thread, bool writes, bool atomic) {
    bool write_pending = !ordered(history.write, thread), read_pending = !ordered(history.read, thread);
    if (!writes) {
      if (write_pending && !history.write.atomic) return "a write";
      if (!read_pending) history.read = {now, thread, atomic};
      else if (history.read.time >= block) history.read = {now, SEVERAL, atomic};
      return nullptr;
    }
    if (write_pending && !(atomic && history.write.atomic)) return "a write";
    if (read_pending && !atomic) return "a read";
    if (!write_pending) history.write = {now, thread, atomic};
    else if (history.write.time >= block) history.write = {now, SEVERAL, atomic};
    return nullptr;
  }

 private:
  static constexpr uint16_t SEVERAL = 0xffff;
  u32 now = 0, launch = 0, block = 0, block_barrier = 0;
  std::array<u32, 32> warp_barriers;

  u32 tick() { return ++now; }

  bool ordered(Touch earlier, uint16_t thread) const {
    if (earlier.time < launch) return true;
    if (earlier.time < block) return false;
    if (earlier.thread == thread || earlier.time < block_barrier) return true;
    bool same_warp = earlier.thread == SEVERAL || earlier.thread / LANES == thread / LANES;
    return same_warp && earlier.time < warp_barriers[thread / LANES];
  }
};

}  // namespace ptx
