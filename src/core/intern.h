#pragma once

#include <string>

namespace sorus {

/// A copy that lives as long as the process, for names that are borrowed. Equal texts share one.
const char* intern(const std::string& text);

}  // namespace sorus
