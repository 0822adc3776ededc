#pragma once

#include <string_view>

#include "sorus/tensor.h"

namespace sorus {

/// Throws `Exception`, which is `Error` or `ValueError`, when the work runs, unless all of `holds` is true. The message
/// is `expectation` and the first of `values` that fails. It needs no read on the host.
template <class Exception>
void require(const Tensor& holds, const Tensor& values, std::string_view expectation);

}  // namespace sorus
