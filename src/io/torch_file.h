// The two containers of torch.save. Both hold a pickle, and beside it the bytes of each storage.
#pragma once

#include <optional>
#include <string>

#include "io/zip.h"
#include "sorus/io.h"

namespace sorus::io {

/// The folder, with its slash, that has the pickle; nothing if the archive is not PyTorch's.
std::optional<std::string> find_torch_folder(const Zip& archive);

/// The format since PyTorch 1.6.
Value read_torch_archive(const Zip& archive, const std::string& folder, Device device);

/// The legacy format: five pickles, of which the fourth is the object and the last lists the storages that follow.
Value read_torch_stream(const Source& source, Device device);

}  // namespace sorus::io
