#include "onnx/external_data.h"

#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdlib>

#include "core/check.h"
#include "onnx/limits.h"
#include "onnx/messages.h"
#include "onnx/tensor_data.h"

namespace sorus::onnx {
namespace {

constexpr const char* kOp = "onnx.load";

const std::string* find_entry(const TensorProto& tensor, std::string_view key) {
  const std::string* found = nullptr;
  for (const auto& [name, value] : tensor.external_data) {
    if (name == key) found = &value;
  }
  return found;
}

int64_t number_entry(const TensorProto& tensor, std::string_view key, int64_t fallback) {
  const std::string* text = find_entry(tensor, key);
  if (text == nullptr) return fallback;
  int64_t number = 0;
  const char* const end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, number);
  SORUS_CHECK_AS(ValueError, error == std::errc() && stop == end && number >= 0, "its external data has the {} '{}'",
                 key, *text);
  return number;
}

const std::string& location_of(const TensorProto& tensor) {
  const std::string* location = find_entry(tensor, "location");
  SORUS_CHECK_AS(ValueError, location && !location->empty(), "its external data has no location");
  return *location;
}

/// With no symbolic link in it.
std::string real_path(const std::string& path) {
  io::check_path(kOp, path);
  char resolved[PATH_MAX];
  if (::realpath(path.c_str(), resolved) == nullptr) io::fail_system_call(kOp, path, errno);
  return resolved;
}

bool is_inside(const std::string& path, const std::string& folder) {
  return path.starts_with(folder.ends_with('/') ? folder : folder + "/");
}

}  // namespace

const std::string& TensorFiles::resolve(const std::string& location) {
  if (const auto known = real_paths_.find(location); known != real_paths_.end()) return known->second;
  SORUS_CHECK_AS(ValueError, path_, "its data is in the file '{}', so the model must be loaded by its path", location);
  // Refused before the system is asked, so that the error does not tell which files exist elsewhere.
  SORUS_CHECK_AS(ValueError, !location.starts_with('/') && ("/" + location + "/").find("/../") == std::string::npos,
                 "its external data '{}' must lie in the model's folder", location);
  const std::string folder = io::folder_of(*path_);
  const std::string real = real_path(folder + location);
  // A download cache links the model and its data alike to files in one other folder, which is then the model's too.
  const bool is_beside_target = io::folder_of(real) == io::folder_of(real_path(*path_));
  SORUS_CHECK_AS(ValueError, is_inside(real, real_path(folder)) || is_beside_target,
                 "its external data '{}' must lie in the model's folder, but a link leads out of it", location);
  return real_paths_[location] = real;
}

const io::Source& TensorFiles::open(const std::string& path) {
  if (path != open_path_) {
    open_file_ = std::make_unique<io::FileSource>(kOp, path);
    open_file_->map_tensors();
    open_path_ = path;
  }
  return *open_file_;
}

void TensorFiles::check(const TensorProto& tensor) {
  if (tensor.external_data.empty()) return;
  try {
    SORUS_CHECK_AS(ValueError, tensor.data_type != ElementType::String, "strings cannot be external data");
    const std::string& location = location_of(tensor);
    const int64_t needed = byte_count(tensor);
    const int64_t offset = number_entry(tensor, "offset", 0);
    const int64_t length = number_entry(tensor, "length", needed);
    SORUS_CHECK_AS(ValueError, length == needed, "its external data has {} bytes, but {}{} needs {}", length,
                   name(tensor.data_type), IntList(tensor.dims), needed);
    const std::string& path = resolve(location);
    const int64_t size = open(path).size();
    SORUS_CHECK_AS(ValueError, offset <= size && length <= size - offset,
                   "the file '{}' is truncated: {} bytes are needed at offset {}, but it has {}", location, length,
                   offset, size);
    SORUS_CHECK_AS(ValueError, (bytes_read_[path] += length) / kMostRereads <= size,
                   "the model reads the file '{}' more than {} times over", location, kMostRereads);
  } catch (...) {
    rethrow_in(format_message("the tensor '{}'", {tensor.name}));
  }
}

std::optional<TensorFiles::Place> TensorFiles::find(const TensorProto& tensor) {
  if (!tensor.external_data.empty())
    return Place{open(resolve(location_of(tensor))), number_entry(tensor, "offset", 0)};
  if (tensor.raw_data.owner || tensor.raw_data.view.empty()) return std::nullopt;
  return Place{model_, tensor.raw_data.view.data() - bytes_.data()};
}

}  // namespace sorus::onnx
