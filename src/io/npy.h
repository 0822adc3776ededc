// NumPy's .npy format: a magic string, a version, a header that is a Python dict, and the elements.
#pragma once

#include <string>
#include <string_view>

#include "io/source.h"
#include "io/zip.h"
#include "sorus/io.h"

namespace sorus::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct ArrayFormat {
  /// Such as "<f4".
  std::string type;
  Shape sizes = {};
  bool is_column_major = false;
};

/// The elements must fill `source` from `offset` to its end.
Tensor read_array(const Source& source, int64_t offset, const ArrayFormat& format, Device device);

Tensor read_npy(const Source& source, Device device);
/// Every member must be a .npy file.
Dict read_npz(const Zip& archive, Device device);

void write_npy(const Tensor& tensor, Sink sink);

}  // namespace sorus::io
