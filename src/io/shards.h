// A checkpoint in several files, with a JSON index whose "weight_map" gives the file of each tensor.
#pragma once

#include <string>

#include "io/source.h"
#include "sorus/io.h"

namespace sorus::io {

/// The path of the one index in `folder`, or else of its unsharded weights. Safetensors are preferred to `.bin` files.
std::string find_weights(const std::string& folder);

using ReadShard = FunctionRef<Value(const std::string& name, Device device)>;

/// The tensors in the index's order. `read_shard` gets only relative paths that stay inside their folder, and is first
/// called for the meta device, so that a fault in any shard is found before memory is used.
Dict read_shards(const Source& index, ReadShard read_shard, Device device);

}  // namespace sorus::io
