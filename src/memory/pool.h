#pragma once

#include "runtime/backend.h"

namespace sorus::memory {

/// A block of the CPU pool, aligned to 64 bytes. Any thread may allocate and release. Queued work holds its storages,
/// so a block comes back only when no stream can touch it.
Allocation allocate(int64_t bytes, Lifetime lifetime);

}  // namespace sorus::memory
