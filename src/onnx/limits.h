// What a file may ask for. docs/onnx.md states these.
#pragma once

#include <cstdint>

namespace sorus::onnx {

/// Subgraphs and calls of functions inside each other; and sequences and optionals.
inline constexpr int64_t kMostNesting = 64;
/// Nodes, attributes, tensors, declared values and their dimensions.
inline constexpr int64_t kMostParts = 4'000'000;
/// Nodes, once each call of a function has been replaced by its body.
inline constexpr int64_t kMostNodes = 1'000'000;
/// The dense form of all sparse tensors together.
inline constexpr int64_t kMostSparseElements = int64_t{1} << 28;
/// Tensors may share their external data, but together read a file at most this often.
inline constexpr int64_t kMostRereads = 16;

}  // namespace sorus::onnx
