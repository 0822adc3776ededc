#include "executor/arenas.h"

#include <algorithm>

#include "core/if_memory_allows.h"
#include "executor/prologue.h"
#include "memory/usage.h"

namespace sorus::executor {

Ref<Storage> Arenas::take(Device device) {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& idle) { return idle->device() == device; });
  if (found == idle_.rend()) return {};
  Ref<Storage> arena = std::move(*found);
  idle_.erase(std::next(found).base());
  return arena;
}

Arenas::Lease::Lease(Arenas& arenas, ListView<Plan::Arena> wanted) : held_{arenas} {
  for (const auto [device, bytes] : wanted) {
    Ref<Storage>& arena = held_.storages.emplace_back();
    if (bytes > 0) arena = arenas.take(device);
    if (bytes > 0 && (!arena || arena->bytes() < bytes)) {
      arena = {};
      const LongLivedScope long_lived;
      arena = allocate_bytes(bytes, device);
      memory::set_label(*arena, {memory::Kind::Workspace, "a compiled function", current_site()});
    }
    addresses_.push_back(arena ? static_cast<char*>(arena->data()) : nullptr);
  }
}

Arenas::Lease::Held::~Held() {
  for (Ref<Storage>& arena : storages) {
    if (!arena) continue;
    const std::lock_guard lock(arenas.mutex_);
    if_memory_allows([&] { arenas.idle_.push_back(std::move(arena)); });
  }
}

int64_t Arenas::keep_for(ListView<Plan::Arena> wanted, int64_t spare) {
  const std::lock_guard lock(mutex_);
  std::vector<Ref<Storage>> kept;
  int64_t surplus = 0;
  for (const Plan::Arena& need : wanted) {
    const auto found = std::ranges::find_if(idle_, [&](const Ref<Storage>& arena) {
      return arena->device() == need.device && arena->bytes() >= need.bytes &&
             arena->bytes() - need.bytes <= spare - surplus;
    });
    if (found != idle_.end()) surplus += kept.emplace_back(*found)->bytes() - need.bytes;
  }
  idle_ = std::move(kept);
  return surplus;
}

int64_t Arenas::keep_up_to(int64_t most) {
  const std::lock_guard lock(mutex_);
  std::erase_if(idle_, [&](const Ref<Storage>& arena) { return arena->bytes() > most; });
  int64_t bytes = 0;
  for (const Ref<Storage>& arena : idle_) bytes += arena->bytes();
  return bytes;
}

}  // namespace sorus::executor
