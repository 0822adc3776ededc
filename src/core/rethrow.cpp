#include "core/rethrow.h"

#include "sorus/error.h"

namespace sorus {
namespace {

template <class... Exceptions>
std::exception_ptr as_one_of(const std::exception& error, const std::string& message) {
  std::exception_ptr result;
  const bool known =
      ((dynamic_cast<const Exceptions*>(&error) && (result = std::make_exception_ptr(Exceptions(message)))) || ...);
  return known ? result : std::make_exception_ptr(Error(message));
}

}  // namespace

std::exception_ptr with_message(const std::exception& error, const std::string& message) {
  if (const auto* found = dynamic_cast<const NumericsError*>(&error))
    return std::make_exception_ptr(NumericsError(message, found->op, found->module, found->line));
  if (dynamic_cast<const std::bad_alloc*>(&error)) return std::make_exception_ptr(OutOfMemoryError(message));
  return as_one_of<ValueError, IndexError, TypeError, NotImplementedError, OutOfMemoryError, DistributedError>(error,
                                                                                                               message);
}

}  // namespace sorus
