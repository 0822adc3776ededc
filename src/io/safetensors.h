// The safetensors container: the header's length in 8 bytes, a JSON header, then the tensors' bytes without gaps.
#pragma once

#include <string>
#include <vector>

#include "io/source.h"
#include "sorus/io.h"

namespace sorus::io {

/// The one name that a tensor cannot have.
inline constexpr const char* kMetadataKey = "__metadata__";

/// Where a tensor is in a file.
struct Entry {
  std::string name;
  DType dtype;
  Shape sizes;
  int64_t offset;
  int64_t bytes;
};

struct Header {
  std::vector<Entry> entries;  ///< In the header's order.
  Dict metadata;               ///< Of strings.
};

/// Checks all that can be checked without the tensors' bytes. Afterwards the entries are known to tile the file.
Header read_header(const Source& source);

/// In row-major order.
void write_elements(const Tensor& tensor, Sink sink);

/// `tensors` maps names to tensors. One that is not contiguous is copied only while it is written.
void write_safetensors(const Dict& tensors, const Dict& metadata, Sink sink);

}  // namespace sorus::io
