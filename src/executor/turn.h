#pragma once

#include <vector>

#include "core/storage.h"

namespace sorus::executor {

/// Calls that write one storage take turns, whichever functions they belong to. A thread never waits for itself.
class Turn {
 public:
  /// Waits, without the host's lock, until no other thread has a turn for any of them.
  explicit Turn(std::vector<const Storage*> written);
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  bool must_wait() const;

  std::vector<const Storage*> written_;
  const void* thread_;
};

}  // namespace sorus::executor
