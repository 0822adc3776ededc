#include "memory/pool.h"

#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "core/check.h"
#include "memory/arena.h"
#include "runtime/system.h"
#include "runtime/work_queue.h"
#include "sorus/memory.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

namespace sorus::memory {
namespace {

// AddressSanitizer cannot see the blocks of a pool unless it is told about them.
#if defined(__SANITIZE_ADDRESS__)
constexpr int64_t kRedZone = 64;
void set_addressable(const Arena::Block& block, int64_t bytes) {
  ASAN_POISON_MEMORY_REGION(block.data, block.bytes);
  ASAN_UNPOISON_MEMORY_REGION(block.data, bytes);
}
#else
constexpr int64_t kRedZone = 0;
void set_addressable(const Arena::Block&, int64_t) {}
#endif

/// Smaller blocks have an arena of their own, so that a kept loss does not split the range of the activations.
constexpr int64_t kSmallBytes = int64_t{16} << 10;

std::string readable(int64_t bytes) {
  if (bytes < (int64_t{1} << 20)) return format_message("{} bytes", {bytes});
  return format_message("{} MiB", {std::round(static_cast<double>(bytes) / 0x1p20 * 10) / 10});
}

class Pool {
 public:
  Arena::Block* try_allocate(int64_t bytes, Lifetime lifetime) {
    const std::lock_guard lock(mutex);
    if (bytes > stats_.limit_bytes) return nullptr;
    const int64_t padded = round_up(bytes + kRedZone, Arena::kAlignment);
    Arena& arena = arenas_[bytes < kSmallBytes ? 0 : lifetime == Lifetime::Temporary ? 1 : 2];
    Arena::Block* block = arena.allocate(padded, stats_.limit_bytes - reserved_bytes());
    if (block == nullptr) return nullptr;
    set_addressable(*block, bytes);
    stats_.allocated_bytes += padded;
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, reserved_bytes());
    ++stats_.live_blocks;
    ++stats_.allocations;
    return block;
  }

  void free(Arena::Block* block) noexcept {
    const std::lock_guard lock(mutex);
    set_addressable(*block, 0);
    stats_.allocated_bytes -= block->bytes;
    --stats_.live_blocks;
    block->arena->free(block);
  }

  void release_idle() {
    const std::lock_guard lock(mutex);
    for (Arena& arena : arenas_) arena.release_idle();
  }

  Stats stats() {
    const std::lock_guard lock(mutex);
    stats_.reserved_bytes = reserved_bytes();
    return stats_;
  }

  void reset_peaks() {
    const std::lock_guard lock(mutex);
    stats_.peak_allocated_bytes = stats_.allocated_bytes;
    stats_.peak_reserved_bytes = reserved_bytes();
  }

  void set_limit(int64_t bytes) {
    const std::lock_guard lock(mutex);
    stats_.limit_bytes = std::min(bytes, kMaxLimit);
  }

  /// Held across a fork, so it outlives every pool.
  static inline constinit std::mutex mutex;

 private:
  /// More than any address space, and far from overflow.
  static constexpr int64_t kMaxLimit = int64_t{1} << 50;

  int64_t reserved_bytes() const {
    int64_t total = 0;
    for (const Arena& arena : arenas_) total += arena.reserved_bytes();
    return total;
  }

  Arena arenas_[3] = {{int64_t{64} << 20, false}, {int64_t{1} << 30, true}, {int64_t{1} << 30, true}};
  Stats stats_{.limit_bytes = available_memory()};
};

const int kForkHandler =
    pthread_atfork([] { Pool::mutex.lock(); }, [] { Pool::mutex.unlock(); }, [] { Pool::mutex.unlock(); });

/// Never destroyed: tensors may be released while the process exits.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

[[gnu::cold]] Arena::Block* allocate_under_pressure(int64_t bytes, Lifetime lifetime) {
  drain_queues();
  if (Arena::Block* block = pool().try_allocate(bytes, lifetime)) return block;
  pool().release_idle();
  if (Arena::Block* block = pool().try_allocate(bytes, lifetime)) return block;
  const Stats held = pool().stats();
  fail<OutOfMemoryError>(
      "out of memory: tried to allocate {}, with {} in use in {} blocks, {} reserved and a limit of {}. Use smaller "
      "tensors, drop those no longer needed, or raise the limit with memory.set_limit",
      {readable(bytes), readable(held.allocated_bytes), held.live_blocks, readable(held.reserved_bytes),
       readable(held.limit_bytes)});
}

}  // namespace

Allocation allocate(int64_t bytes, Lifetime lifetime) {
  if (bytes == 0) return {};
  Arena::Block* block = pool().try_allocate(bytes, lifetime);
  if (block == nullptr) block = allocate_under_pressure(bytes, lifetime);
  return {block->data, block, [](void* owner) noexcept { pool().free(static_cast<Arena::Block*>(owner)); }};
}

Stats stats() { return pool().stats(); }
void reset_peak_stats() { pool().reset_peaks(); }
void empty_cache() { pool().release_idle(); }

void set_limit(std::optional<int64_t> bytes) {
  SORUS_CHECK_AS(ValueError, bytes.value_or(0) >= 0, "set_limit: the limit must not be negative, got {}",
                 bytes.value_or(0));
  pool().set_limit(bytes ? *bytes : available_memory());
  if (const Stats now = stats(); now.reserved_bytes > now.limit_bytes) empty_cache();
}

}  // namespace sorus::memory
