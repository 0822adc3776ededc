// Text that comes from a file.
#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.h"

namespace sorus::io {

bool is_utf8(std::string_view text);

/// Valid UTF-8 that a terminal only shows: control characters and stray bytes become `\xNN`, and the middle of a very
/// long text is left out.
std::string printable(std::string_view text);

/// Runs `body`, and puts `context` in front of the message of an error about the content, which it makes printable.
void explain_errors(const std::string& context, FunctionRef<void()> body);

}  // namespace sorus::io
