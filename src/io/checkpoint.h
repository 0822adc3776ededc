// Nested values as safetensors files, which is what `save` writes.
#pragma once

#include "io/source.h"
#include "sorus/io.h"

namespace sorus::io {

void save_to(const Value& value, Sink sink);
/// A safetensors file that Sorus did not write is a dict of tensors.
Value read_checkpoint(const Source& source, Device device);

}  // namespace sorus::io
