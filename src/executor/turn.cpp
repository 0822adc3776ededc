#include "executor/turn.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "runtime/host.h"

namespace sorus::executor {
namespace {

struct Turns {
  std::mutex mutex;
  std::condition_variable ended;
  std::vector<const Turn*> taken;
};

constinit Turns* current_turns = nullptr;

Turns& turns() {
  [[maybe_unused]] static const int registered = [] {
    current_turns = new Turns;
    // The threads that have turns do not exist in a forked child.
    return pthread_atfork(nullptr, nullptr, [] { current_turns = new Turns; });
  }();
  return *current_turns;
}

constinit thread_local char thread_mark = 0;

}  // namespace

Turn::Turn(std::vector<const void*> objects) : objects_(std::move(objects)), thread_(&thread_mark) {
  if (objects_.empty()) return;
  std::ranges::sort(objects_);
  Turns& state = turns();
  if (const std::lock_guard lock(state.mutex); !must_wait()) {
    state.taken.push_back(this);
    return;
  }
  const HostUnlock unlock;
  std::unique_lock lock(state.mutex);
  state.ended.wait(lock, [&] { return !must_wait(); });
  state.taken.push_back(this);
}

Turn::~Turn() {
  if (objects_.empty()) return;
  Turns& state = turns();
  const std::lock_guard lock(state.mutex);
  std::erase(state.taken, this);
  state.ended.notify_all();
}

bool Turn::must_wait() const {
  return std::ranges::any_of(turns().taken, [&](const Turn* other) {
    const auto is_ours = [&](const void* object) { return std::ranges::binary_search(objects_, object); };
    return other->thread_ != thread_ && std::ranges::any_of(other->objects_, is_ours);
  });
}

}  // namespace sorus::executor
