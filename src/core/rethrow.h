#pragma once

#include <exception>
#include <string>

namespace sorus {

/// An exception of the same public type as `error`, with another message.
std::exception_ptr with_message(const std::exception& error, const std::string& message);

}  // namespace sorus
