#pragma once

#include <vector>

namespace sorus::executor {

/// A lock on several objects at once, such as the storages that a call writes. A thread never waits for itself, and a
/// forked child never waits for its parent's threads.
class Turn {
 public:
  /// Waits, without the host's lock, until no other thread has a turn for any of them.
  explicit Turn(std::vector<const void*> objects);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  bool must_wait() const;

  std::vector<const void*> objects_;
  const void* thread_;
};

}  // namespace sorus::executor
