#pragma once

#include <cstdint>
#include <optional>

namespace sorus::memory {

/// The CPU pool, which holds all tensors and workspaces apart from memory that the caller owns.
struct Stats {
  int64_t allocated_bytes = 0;  ///< In use now.
  int64_t peak_allocated_bytes = 0;
  int64_t reserved_bytes = 0;  ///< Taken from the system: in use, or idle and kept for reuse.
  int64_t peak_reserved_bytes = 0;
  int64_t limit_bytes = 0;  ///< The bound on `reserved_bytes`.
  int64_t live_blocks = 0;
  int64_t allocations = 0;  ///< Since the process started.
};

Stats stats();
void reset_peak_stats();

/// Bounds the reserved bytes. An allocation that would pass the limit first waits for queued work and releases what is
/// idle, then throws `OutOfMemoryError`. Without a value, the limit is the machine's or the container's memory.
void set_limit(std::optional<int64_t> bytes);

/// Gives idle memory back to the system.
void empty_cache();

}  // namespace sorus::memory
