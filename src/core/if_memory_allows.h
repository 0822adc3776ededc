#pragma once

#include <new>

namespace sorus {

/// For work that has nobody to throw to, as in a destructor. Returns false if the heap ran out during it.
bool if_memory_allows(const auto& work) {
  try {
    work();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace sorus
