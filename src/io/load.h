// Tells the formats apart by their first bytes, and hands each to its reader.
#pragma once

#include <string>

#include "io/source.h"
#include "sorus/io.h"

namespace sorus::io {

/// `load` on bytes from anywhere, such as a Python file object. `name` stands for the source in errors.
Value load_from(const Source& source, const std::string& name, Device device);

}  // namespace sorus::io
