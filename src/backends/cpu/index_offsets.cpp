#include "backends/cpu/index_offsets.h"

#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kGrain = 16384;

/// `index` without the dimensions along which it only repeats.
Layout without_repeats(Layout index) {
  for (int64_t dim = 0; dim < index.dim(); ++dim) {
    if (index.strides[dim] == 0) index.sizes[dim] = 1;
  }
  return index;
}

}  // namespace

IndexOffsets::IndexOffsets(const Signature& signature, const Layout& table)
    : attributes_(signature.attributes.as<prim::IndexAttributes>()) {
  const auto indices = ListView<Layout>(signature.inputs).drop_first(1);
  const Layout walked{table.dtype, IntList(table.sizes).drop_first(indices.size()),
                      IntList(table.strides).drop_first(indices.size())};
  Shape distinct;
  loop_sizes_ = walked.sizes;
  for (const Layout& index : indices) {
    loop_sizes_ = broadcast_sizes(attributes_.op, loop_sizes_, index.sizes);
    distinct = broadcast_sizes(attributes_.op, distinct, without_repeats(index).sizes);
  }
  table_strides_ = broadcast_strides(walked, loop_sizes_);
  is_direct_ = indices.size() == 1 && indices[0].dtype == DType::Int64 && !attributes_.wraps_negative;
  layout_ = is_direct_ ? without_repeats(indices[0]) : Layout::contiguous(DType::Int64, distinct);
  for (size_t i = 0; i < indices.size(); ++i) {
    const Shape strides = broadcast_strides(without_repeats(indices[i]), distinct);
    operands_.push_back({StridedLoop(distinct, {layout_.strides, strides}), indices[i].dtype == DType::Int32,
                         table.sizes[i], table.strides[i]});
  }
}

int64_t IndexOffsets::workspace_bytes() const {
  return is_direct_ ? 0 : checked_mul(attributes_.op, layout_.numel(), sizeof(int64_t));
}

template <class T>
void IndexOffsets::resolve_run(size_t operand, const T* indices, int64_t* offsets, int64_t count) const {
  const int64_t step = operands_[operand].loop.stride(1);
  const int64_t size = operands_[operand].table_size, stride = operands_[operand].table_stride;
  const int64_t wrap = attributes_.wraps_negative ? size : 0;
  const auto checked = [&](int64_t i) {
    const int64_t given = indices[i * step];
    const int64_t index = given + (given < 0 ? wrap : 0);
    if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) [[unlikely]]
      attributes_.fail_out_of_bounds(operand, given, size);
    return index;
  };
  if (is_direct_) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) checked(i);
  } else if (operand == 0) {
    for (int64_t i = 0; i < count; ++i) offsets[i] = checked(i) * stride;
  } else {
    for (int64_t i = 0; i < count; ++i) offsets[i] += checked(i) * stride;
  }
}

const int64_t* IndexOffsets::resolve(const Launch& launch) const {
  auto* const offsets = static_cast<int64_t*>(launch.workspace);
  // The offsets are contiguous, so every operand's loop visits them in the same order.
  parallel_for(layout_.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (size_t i = 0; i < operands_.size(); ++i) {
      operands_[i].loop.for_each_run(begin, end, [&](const int64_t* at, int64_t count) {
        int64_t* run = is_direct_ ? nullptr : offsets + at[0];
        if (operands_[i].is_int32) {
          resolve_run(i, launch.input<int32_t>(i + 1) + at[1], run, count);
        } else {
          resolve_run(i, launch.input<int64_t>(i + 1) + at[1], run, count);
        }
      });
    }
  });
  return is_direct_ ? launch.input<int64_t>(1) : offsets;
}

}  // namespace sorus::cpu
