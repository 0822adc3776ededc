#include "onnx/fusion/heads.h"

#include "core/layout.h"
#include "sorus/ops/view.h"

namespace sorus::onnx {
namespace {

/// What Reshape makes of `sizes`, which have no zero; nothing if it would fail, or its shape is not constant.
std::optional<Shape> reshaped(const Shape& sizes, const Value& shape) {
  if (!shape.is_constant || shape.tensor().dim() != 1) return std::nullopt;
  int64_t left = 1;
  for (const int64_t size : sizes) left *= size;
  Shape result;
  std::optional<size_t> inferred;
  for (int64_t size : read_ints(shape)) {
    if (size == 0 && result.size() < sizes.size()) size = sizes[result.size()];
    if (size == -1 && !inferred) {
      inferred = result.size();
      size = 1;
    }
    if (size <= 0 || left % size != 0) return std::nullopt;
    left /= size;
    result.push_back(size);
  }
  if (inferred) result[*inferred] = std::exchange(left, 1);
  return left == 1 ? std::optional(result) : std::nullopt;
}

Shape swapped(Shape sizes) {
  std::swap(sizes[sizes.size() - 2], sizes.back());
  return sizes;
}

const Step* take_reshape(Match& match, Slot slot) {
  const Step* step = match.producer(slot, "Reshape");
  return step && step->inputs.size() == 2 && match.is_constant(step->inputs[1])
             ? match.take_sole_producer(slot, "Reshape")
             : nullptr;
}

bool has_permutation(const Step* transpose, const std::vector<int64_t>& permutation) {
  return transpose && transpose->info.ints_attribute("perm") == permutation;
}

}  // namespace

Tensor Heads::read(const Frame& frame, const Tensor& query) const {
  const Tensor& given = frame[source].tensor();
  if (given.numel() == 0) return {};
  std::optional<Shape> sizes = Shape(given.sizes());
  if (repeated_shape != kNoSlot) sizes = reshaped(*sizes, frame[repeated_shape]);
  if (sizes && merged_shape != kNoSlot) {
    const std::optional<Shape> merged = reshaped(*sizes, frame[merged_shape]);
    sizes = merged && merged->size() == 3 ? reshaped(swapped(*merged), frame[split_shape]) : std::nullopt;
    if (!sizes || sizes->size() < 2) return {};
    sizes = swapped(*sizes);
    if (!(IntList(*sizes).last(2) == IntList(*merged).last(2))) return {};
  }
  if (!sizes || query.dim() < 2 || std::ssize(*sizes) != query.dim() ||
      !is_broadcastable_to(IntList(*sizes).drop_last(2), query.sizes().drop_last(2))) {
    return {};
  }
  if (is_transposed) return adjoint(given);

  // [batch, heads, copies, length, features]
  const bool is_repeated =
      given.dim() == 5 && given.stride(2) == 0 &&
      *sizes == IntList{given.size(0), given.size(1) * given.size(2), given.size(3), given.size(4)};
  return is_repeated ? select(given, 2, 0) : reshape(given, *sizes);
}

Heads take_values(Match& match, Slot slot) {
  Match trial = match;
  const Step* repeat = take_reshape(trial, slot);
  if (!repeat || !trial.producer(repeat->inputs[0], "Expand")) return {slot};
  match = std::move(trial);
  return {repeat->inputs[0], repeat->inputs[1]};
}

Heads take_keys(Match& match, Slot slot) {
  Match trial = match;
  const Step* split = take_reshape(trial, slot);
  const Step* transpose = trial.take_sole_producer(split ? split->inputs[0] : slot, "Transpose");
  const Step* merge =
      split && has_permutation(transpose, {0, 2, 1}) ? take_reshape(trial, transpose->inputs[0]) : nullptr;
  if (split ? !merge : !has_permutation(transpose, {0, 1, 3, 2})) return {.source = slot, .is_transposed = true};
  Heads heads = take_values(trial, (merge ? merge : transpose)->inputs[0]);
  if (merge) {
    heads.merged_shape = merge->inputs[1];
    heads.split_shape = split->inputs[1];
  }
  match = std::move(trial);
  return heads;
}

}  // namespace sorus::onnx
