// What the objects in a pickle of torch.save mean. The globals known here are all that a file may name.
#pragma once

#include <string>

#include "io/pickle.h"
#include "sorus/io.h"

namespace sorus::io {

/// Throws `NotImplementedError`, with advice, for a class or a function that is not part of plain data.
void check_torch_global(const std::string& name);

/// A storage whose bytes are outside the pickle.
struct StorageReference {
  std::string key;
  DType dtype;
  int64_t bytes;
};

/// `object` is of the kind `Persistent`.
StorageReference storage_reference(const Pickled& object);

/// Gives all of a storage as a 1-d tensor.
using ReadStorage = FunctionRef<Tensor(const StorageReference& storage, Device device)>;

/// Reads each storage once, and only after a dry run on the meta device has found no fault.
Value torch_value(const Pickled& root, ReadStorage read_storage, Device device);

}  // namespace sorus::io
