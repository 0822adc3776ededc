#include "core/intern.h"

#include <mutex>
#include <set>

namespace sorus {

const char* intern(const std::string& text) {
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  return texts->insert(text).first->c_str();
}

}  // namespace sorus
