#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace sorus {
class Tensor;
}

namespace sorus::onnx {

/// Bytes, and what keeps them alive.
struct Bytes {
  std::string_view view = {};
  std::shared_ptr<const void> owner = {};
  /// The owner, if it is a tensor.
  const Tensor* stowage = nullptr;

  static Bytes owning(std::string bytes);
  /// The same for a tensor's values. Within a `memory::LoadToSwap`, large ones go to the swap file.
  static Bytes stowing(std::string bytes);

  /// After they have been read: those in a swap file leave memory again.
  void put_away() const;
};

}  // namespace sorus::onnx
