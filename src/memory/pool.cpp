#include "memory/pool.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>

#include "core/if_memory_allows.h"
#include "core/log.h"
#include "memory/arena.h"
#include "memory/sizes.h"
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

constinit std::atomic<int> sited_listener_count{0};
constinit thread_local Kind long_lived_kind = Kind::Input;

Holding holding_of(const Arena::Block& block) {
  return {block.id, block.label, block.segment->base, block.data - block.segment->base,
          block.bytes - block.vacant_bytes};
}

class Pool {
 public:
  Arena::Block* try_allocate(int64_t bytes, Lifetime lifetime, const Label& label, bool is_vacant) {
    const std::lock_guard lock(mutex);
    const int64_t limit = is_vacant ? kMaxLimit : stats_.limit_bytes;
    if (bytes > limit || stats_.allocations == last_allocation_) return nullptr;
    const int64_t padded = round_up(bytes + kRedZone, Arena::kAlignment);
    Arena& arena = arenas_[bytes < kSmallBytes ? 0 : lifetime == Lifetime::Long ? 2 : 1];
    Arena::Block* block = arena.allocate(padded, limit - reserved_bytes());
    if (block == nullptr) return nullptr;
    set_addressable(*block, bytes);
    stats_.allocated_bytes += padded;
    if (is_vacant) set_vacant(*block, whole_pages(block->data, bytes), true);
    block->label = label;
    begin_holding(*block);
    ++stats_.live_blocks;
    ++stats_.allocations;
    return block;
  }

  void free(Arena::Block* block) noexcept {
    const std::lock_guard lock(mutex);
    set_addressable(*block, 0);
    end_holding(*block);
    stats_.allocated_bytes -= block->bytes - std::exchange(block->vacant_bytes, 0);
    --stats_.live_blocks;
    block->arena->free(block);
  }

  void vacate(Arena::Block& block, Pages pages) {
    const std::lock_guard lock(mutex);
    end_holding(block);
    set_vacant(block, pages, true);
    begin_holding(block);
  }

  bool try_occupy(Arena::Block& block, Pages pages) {
    const std::lock_guard lock(mutex);
    if (pages.bytes > stats_.limit_bytes - reserved_bytes()) return false;
    end_holding(block);
    set_vacant(block, pages, false);
    begin_holding(block);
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

  void ration(std::optional<int64_t> count) {
    const std::lock_guard lock(mutex);
    last_allocation_ = count ? stats_.allocations + *count : -1;
  }

  /// Call these with the lock held.
  std::vector<Holding> holdings() const {
    std::vector<Holding> found;
    for (const Arena& arena : arenas_) {
      for (const Arena::Block& block : arena.blocks()) {
        if (block.id != 0) found.push_back(holding_of(block));
      }
    }
    return found;
  }

  void add(Listener& listener) {
    for (const Holding& block : holdings()) listener.allocated(block, stats_.allocated_bytes);
    listeners_.push_back(&listener);
    count_sited();
  }

  /// Without a listener, all go.
  void remove(const Listener* listener) {
    std::erase_if(listeners_, [&](const Listener* other) { return listener == nullptr || other == listener; });
    count_sited();
  }

  void tell(FunctionRef<void(Listener&)> news) noexcept {
    if_memory_allows([&] {  // a gap in a report is the lesser harm
      for (Listener* listener : listeners_) news(*listener);
    });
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

  void count_sited() {
    const auto count = static_cast<int>(std::ranges::count_if(listeners_, &Listener::wants_sites));
    site_users += count - sited_listener_count.exchange(count);
  }

  void begin_holding(Arena::Block& block) {
    block.id = ++last_id_;
    if (!listeners_.empty()) [[unlikely]]
      tell([&](Listener& listener) { listener.allocated(holding_of(block), stats_.allocated_bytes); });
    stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
    stats_.peak_reserved_bytes = std::max(stats_.peak_reserved_bytes, reserved_bytes());
  }

  void end_holding(Arena::Block& block) noexcept {
    if (!listeners_.empty()) [[unlikely]] {
      const Holding holding = holding_of(block);
      tell([&](Listener& listener) { listener.freed(holding, stats_.allocated_bytes - holding.bytes); });
    }
    block.id = 0;
  }

  int64_t reserved_bytes() const {
    int64_t total = 0;
    for (const Arena& arena : arenas_) total += arena.reserved_bytes();
    return total;
  }

  Arena arenas_[3] = {{int64_t{64} << 20, false}, {int64_t{1} << 30, true}, {int64_t{1} << 30, true}};
  Stats stats_{.limit_bytes = available_memory()};
  int64_t last_allocation_ = -1;
  uint64_t last_id_ = 0;
  std::vector<Listener*> listeners_;
};

/// Never destroyed: tensors may be released while the process exits.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

void resume_pool_in_child() {
  pool().remove(nullptr);
  Pool::mutex.unlock();
}

const int kForkHandler =
    pthread_atfork([] { pool().mutex.lock(); }, [] { Pool::mutex.unlock(); }, resume_pool_in_child);

/// For an attempt to take `bytes` that has just failed.
[[gnu::cold]] void retry_under_pressure(int64_t bytes, FunctionRef<bool()> attempt) {
  SORUS_LOG(Memory, Info, "{} does not fit in the limit; waiting for queued work and releasing idle memory",
            size_text(bytes));
  drain_queues();
  if (attempt()) return;
  pool().release_idle();
  if (attempt()) return;
  const Stats held = pool().stats();
  std::vector<Holder> holders;
  with_holdings([&](ListView<Holding> blocks) { holders = holders_of(blocks); });
  fail<OutOfMemoryError>(
      "out of memory: tried to allocate {}, with {} in use in {} blocks, {} reserved and a limit of {}. Use smaller "
      "tensors, drop those no longer needed, or raise the limit with memory.set_limit.{}",
      {size_text(bytes), size_text(held.allocated_bytes), held.live_blocks, size_text(held.reserved_bytes),
       size_text(held.limit_bytes), describe_largest(holders)});
}

void release_block(void* owner) noexcept { pool().free(static_cast<Arena::Block*>(owner)); }

Allocation take_block(int64_t bytes, Lifetime lifetime, bool is_vacant) {
  const Kind kind = lifetime == Lifetime::Long     ? long_lived_kind
                    : lifetime == Lifetime::Launch ? Kind::Workspace
                                                   : Kind::Activation;
  const Label label = {kind, activity.op, are_blocks_sited() ? current_site() : Site()};
  Arena::Block* block = nullptr;
  const auto attempt = [&] { return (block = pool().try_allocate(bytes, lifetime, label, is_vacant)) != nullptr; };
  if (!attempt()) retry_under_pressure(bytes, attempt);
  return {block->data, block, release_block};
}

void with_block(const Storage& storage, FunctionRef<void(Arena::Block&)> visit) {
  if (!is_pooled(storage.allocation())) return;
  const std::lock_guard lock(Pool::mutex);
  visit(*static_cast<Arena::Block*>(storage.allocation().owner));
}

}  // namespace

Allocation allocate(int64_t bytes, Lifetime lifetime) {
  return bytes == 0 ? Allocation() : take_block(bytes, lifetime, false);
}

Allocation allocate_vacant(int64_t bytes) { return take_block(bytes, Lifetime::Long, true); }

void ration_blocks(std::optional<int64_t> count) { pool().ration(count); }

bool is_pooled(const Allocation& allocation) { return allocation.release == release_block; }

void vacate(const Allocation& allocation, Pages pages) {
  pool().vacate(*static_cast<Arena::Block*>(allocation.owner), pages);
}

void occupy(const Allocation& allocation, Pages pages) {
  const auto attempt = [&] { return pool().try_occupy(*static_cast<Arena::Block*>(allocation.owner), pages); };
  if (!attempt()) retry_under_pressure(pages.bytes, attempt);
}

void set_kind(const Storage& storage, Kind kind) {
  with_block(storage, [&](Arena::Block& block) { block.label.kind = kind; });
}

void set_label(const Storage& storage, const Label& label) {
  with_block(storage, [&](Arena::Block& block) { block.label = label; });
}

void pass_kind_on(const Storage& from, const Storage& to) {
  std::optional<Kind> kind;
  with_block(from, [&](const Arena::Block& block) { kind = block.label.kind; });
  if (kind) set_kind(to, *kind);
}

KindScope::KindScope(Kind kind) : previous_(std::exchange(long_lived_kind, kind)) {}
KindScope::~KindScope() { long_lived_kind = previous_; }

void add_listener(Listener& listener) {
  const std::lock_guard lock(Pool::mutex);
  pool().add(listener);
}

void remove_listener(Listener& listener) {
  const std::lock_guard lock(Pool::mutex);
  pool().remove(&listener);
}

bool are_blocks_sited() { return sited_listener_count.load(std::memory_order_relaxed) > 0; }

void divide(const Storage& storage, ListView<Part> parts) {
  with_block(storage, [&](const Arena::Block& block) {
    pool().tell([&](Listener& listener) { listener.divided(holding_of(block), parts); });
  });
}

void with_holdings(FunctionRef<void(ListView<Holding>)> visit) {
  const std::lock_guard lock(Pool::mutex);
  visit(pool().holdings());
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
