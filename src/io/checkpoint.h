// `save` and `load` on bytes from anywhere, such as a Python file object.
#pragma once

#include <string>

#include "io/source.h"
#include "sorus/io.h"

namespace sorus::io {

void save_to(const Value& value, Sink sink);
/// `name` stands for the source in errors.
Value load_from(const Source& source, const std::string& name, const LoadOptions& options);

}  // namespace sorus::io
