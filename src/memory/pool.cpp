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
  Arena::Block* try_allocate(int64_t bytes, Lifetime lifetime, bool is_vacant = false) {
    const std::lock_guard lock(mutex);
    const int64_t limit = is_vacant ? kMaxLimit : stats_.limit_bytes;
    if (bytes > limit) return nullptr;
    const int64_t padded = round_up(bytes + kRedZone, Arena::kAlignment);
    Arena& arena = arenas_[bytes < kSmallBytes ? 0 : lifetime == Lifetime::Temporary ? 1 : 2];
    Arena::Block* block = arena.allocate(padded, limit - reserved_bytes());
    if (block == nullptr) return nullptr;
    set_addressable(*block, bytes);
    stats_.allocated_bytes += padded;
    if (is_vacant) set_vacant(*block, whole_pages(block->data, bytes), true);
    note_peaks();
    ++stats_.live_blocks;
    ++stats_.allocations;
    return block;
  }

  void free(Arena::Block* block) noexcept {
    const std::lock_guard lock(mutex);
    set_addressable(*block, 0);
    stats_.allocated_bytes -= block->bytes - std::exchange(block->vacant_bytes, 0);
    --stats_.live_blocks;
    block->arena->free(block);
  }

  void vacate(Arena::Block& block, Pages pages) {
    const std::lock_guard lock(mutex);
    set_vacant(block, pages, true);
  }

  bool try_occupy(Arena::Block& block, Pages pages) {
    const std::lock_guard lock(mutex);
    if (pages.bytes > stats_.limit_bytes - reserved_bytes()) return false;
    set_vacant(block, pages, false);
    note_peaks();
    return true;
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

  void set_vacant(Arena::Block& block, Pages pages, bool is_vacant) {
    stats_.allocated_bytes += std::exchange(block.vacant_bytes, is_vacant ? pages.bytes : 0);
    stats_.allocated_bytes -= block.vacant_bytes;
    block.arena->set_reserved(block, pages, !is_vacant);
  }

  void note_peaks() {
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, reserved_bytes());
  }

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

/// For an attempt to take `bytes` that has just failed.
[[gnu::cold]] void retry_under_pressure(int64_t bytes, FunctionRef<bool()> attempt) {
  drain_queues();
  if (attempt()) return;
  pool().release_idle();
  if (attempt()) return;
  const Stats held = pool().stats();
  fail<OutOfMemoryError>(
      "out of memory: tried to allocate {}, with {} in use in {} blocks, {} reserved and a limit of {}. Use smaller "
      "tensors, drop those no longer needed, or raise the limit with memory.set_limit",
      {readable(bytes), readable(held.allocated_bytes), held.live_blocks, readable(held.reserved_bytes),
       readable(held.limit_bytes)});
}

void release_block(void* owner) noexcept { pool().free(static_cast<Arena::Block*>(owner)); }

Allocation take_block(int64_t bytes, Lifetime lifetime, bool is_vacant) {
  Arena::Block* block = nullptr;
  const auto attempt = [&] { return (block = pool().try_allocate(bytes, lifetime, is_vacant)) != nullptr; };
  if (!attempt()) retry_under_pressure(bytes, attempt);
  return {block->data, block, release_block};
}

}  // namespace

Allocation allocate(int64_t bytes, Lifetime lifetime) {
  return bytes == 0 ? Allocation() : take_block(bytes, lifetime, false);
}

Allocation allocate_vacant(int64_t bytes) { return take_block(bytes, Lifetime::Long, true); }

bool is_pooled(const Allocation& allocation) { return allocation.release == release_block; }

void vacate(const Allocation& allocation, Pages pages) {
  pool().vacate(*static_cast<Arena::Block*>(allocation.owner), pages);
}

void occupy(const Allocation& allocation, Pages pages) {
  const auto attempt = [&] { return pool().try_occupy(*static_cast<Arena::Block*>(allocation.owner), pages); };
  if (!attempt()) retry_under_pressure(pages.bytes, attempt);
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
