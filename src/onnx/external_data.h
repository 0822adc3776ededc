#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "io/source.h"
#include "onnx/proto.h"

namespace sorus::onnx {

/// Finds the bytes of a model's tensors: in the model's own file, or in others in its folder.
class TensorFiles {
 public:
  struct Place {
    const io::Source& source;
    int64_t offset;
  };

  /// `bytes` are those of `model`, from which the tensors were parsed. `path` is not set if they are not a file.
  TensorFiles(const io::Source& model, std::string_view bytes, std::optional<std::string> path)
      : model_(model), bytes_(bytes), path_(std::move(path)) {}

  /// Throws unless the tensor's external data, if any, is all there and in a file that the model may use.
  void check(const TensorProto& tensor);
  /// Nothing if the tensor owns its bytes.
  std::optional<Place> find(const TensorProto& tensor);

 private:
  const std::string& resolve(const std::string& location);
  const io::Source& open(const std::string& path);

  const io::Source& model_;
  std::string_view bytes_;
  std::optional<std::string> path_;
  std::map<std::string, std::string> real_paths_;
  std::map<std::string, int64_t> bytes_read_;
  /// Only one is open at a time, since a model may have a file for each tensor.
  std::unique_ptr<io::FileSource> open_file_;
  std::string open_path_;
};

}  // namespace sorus::onnx
