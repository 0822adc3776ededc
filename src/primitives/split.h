// How a call can be done in parts, so that a large operand need not exist whole.
#pragma once

#include "primitives/primitive.h"

namespace sorus {

/// One way. Each part takes the same fraction of every sliced operand.
struct Split {
  /// In place of the dimension along which an operand is sliced.
  enum : int8_t {
    kWhole = -1,
    kSummed = -2,   ///< An output that is the sum of the parts' outputs.
    kNorm = -3,     ///< One that is the root of the sum of their squares.
    kCounter = -4,  ///< A number that each part must find as it was, and that only the last may update.
  };

  /// The same call on the same bytes, with dimensions merged or reordered.
  Signature signature;
  SmallVector<int8_t, 8> inputs = {};
  SmallVector<int8_t, 8> outputs = {};
  /// If not negative, each part takes this input once more, whole, as its last. The first then makes all the checks.
  int32_t repeated_input = -1;
  /// The fewest of `extent` that a part may have.
  int64_t least = 1;

  /// The number of equal slices that every sliced operand can be cut into.
  int64_t extent() const;
  /// The call on `count` out of `total` slices, where `total` divides the extent.
  Signature part(int64_t count, int64_t total) const;
};

namespace prim {

// What `Primitive::splits` points to.
std::vector<Split> split_elementwise(const Signature& signature);
std::vector<Split> split_update(const Signature& signature);
std::vector<Split> split_fused(const Signature& signature);
std::vector<Split> split_matmul_rows(const Signature& signature);
/// Also along the depth. Only the first part then has the addend.
std::vector<Split> split_matmul(const Signature& signature);
std::vector<Split> split_reduce(const Signature& signature);
std::vector<Split> split_extreme(const Signature& signature);
std::vector<Split> split_gather(const Signature& signature);
std::vector<Split> split_scatter(const Signature& signature);
std::vector<Split> split_softmax(const Signature& signature);
std::vector<Split> split_cross_entropy(const Signature& signature);
std::vector<Split> split_layer_norm(const Signature& signature);
std::vector<Split> split_layer_norm_backward(const Signature& signature);
std::vector<Split> split_attention(const Signature& signature);
/// Input 0 and the outputs are batches of images.
std::vector<Split> split_convolution(const Signature& signature);
std::vector<Split> split_convolution_weight(const Signature& signature);
/// All operands are.
std::vector<Split> split_images(const Signature& signature);

}  // namespace prim
}  // namespace sorus
