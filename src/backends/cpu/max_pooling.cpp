#include "backends/cpu/max_pooling.h"

#include "runtime/parallel.h"

namespace sorus::cpu {

MaxPooling::MaxPooling(const Layout& input, const prim::MaxPoolAttributes& attributes, double lowest)
    : attributes_(attributes), planes_(input, attributes.channels_last), channels_(input.sizes[1]), lowest_(lowest) {
  rows_.reserve(attributes.rows.count);
  columns_.reserve(attributes.columns.count);
  bool all_filled = true;
  for (int64_t i = 0; i < attributes.rows.count; ++i) {
    all_filled &= rows_.emplace_back(attributes.rows.at(i, planes_.height)).count > 0;
  }
  for (int64_t i = 0; i < attributes.columns.count; ++i) {
    all_filled &= columns_.emplace_back(attributes.columns.at(i, planes_.width)).count > 0;
    first_columns_.push_back(static_cast<int32_t>(columns_.back().first));
  }
  first_columns_.resize(round_up(attributes.columns.count, loops_.lanes));

  plain_ = input.dtype == DType::Float32   ? &MaxPooling::plain_row<float>
           : input.dtype == DType::Float64 ? &MaxPooling::plain_row<double>
                                           : &MaxPooling::plain_row<int64_t>;
  const prim::Windows& windows = attributes.columns;
  const int64_t reach = windows.count * windows.stride + windows.kernel * windows.dilation + 2 * loops_.lanes;
  has_loops_ = input.dtype == DType::Float32 && all_filled && planes_.height * planes_.width <= INT32_MAX;
  if (!has_loops_) return;
  if (planes_.depth >= std::max<int64_t>(loops_.lanes, 2)) {
    vectorised_ = loops_.interleaved;
  } else if (planes_.depth == 1 && !windows.adaptive() && windows.stride <= 2 && planes_.size() + reach <= INT32_MAX) {
    vectorised_ = loops_.planar;
    before_ = windows.padding;
    after_ = reach;
  }
}

void MaxPooling::run(const Operands& operands, FunctionRef<void(int64_t first, int64_t count)> finish) const {
  const int64_t rows = std::ssize(rows_), row_size = std::ssize(columns_) * planes_.depth;
  parallel_for(planes_.count * rows, planes_.grain(rows), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end;) {
      const int64_t plane = index / rows, first = index % rows;
      int64_t count = std::min(rows - first, end - index);
      while (vectorised_ && count > 1 && !can_vectorise(plane, first, count)) count /= 2;
      if (can_vectorise(plane, first, count)) {
        vectorised_(describe(operands, index, count, end));
      } else if (has_loops_) {
        loops_.one_by_one(describe(operands, index, count, end));
      } else {
        for (int64_t row = first; row < first + count; ++row) (this->*plain_)(operands, plane, row);
      }
      index += count;
    }
    finish(begin * row_size, (end - begin) * row_size);
  });
}

MaxPoolRows MaxPooling::describe(const Operands& operands, int64_t index, int64_t count, int64_t end) const {
  const int64_t plane = index / std::ssize(rows_), row_size = std::ssize(columns_) * planes_.depth;
  const int64_t result = index * row_size;
  Normalizing normalizing = operands.normalizing;
  if (normalizing.centre) {
    const int64_t channel = plane * planes_.depth % channels_;
    for (const float** values : {&normalizing.centre, &normalizing.slope, &normalizing.offset}) *values += channel;
  }
  if (normalizing.indices) {
    normalizing.indices += result;
    normalizing.picked += result;
  }
  return {.source = static_cast<const float*>(operands.source) + plane * planes_.size(),
          .width = planes_.width,
          .channels = planes_.depth,
          .rows = rows_.data() + index % std::ssize(rows_),
          .row_count = count,
          .row_dilation = attributes_.rows.dilation,
          .columns = columns_.data(),
          .column_windows = &attributes_.columns,
          .first_columns = first_columns_.data(),
          .values = static_cast<float*>(operands.values) + result,
          .indices = operands.indices ? operands.indices + result : nullptr,
          .room = (end - index) * row_size,
          .normalizing = normalizing};
}

bool MaxPooling::can_vectorise(int64_t plane, int64_t first, int64_t count) const {
  if (!vectorised_ || after_ == 0) return vectorised_ != nullptr;
  const prim::Windows& windows = attributes_.rows;
  const int64_t top = std::max<int64_t>(0, first * windows.stride - windows.padding);
  const int64_t bottom = std::min(planes_.height - 1, (first + count - 1) * windows.stride - windows.padding +
                                                          (windows.kernel - 1) * windows.dilation);
  return plane * planes_.size() + top * planes_.width >= before_ &&
         bottom * planes_.width + after_ <= (planes_.count - plane) * planes_.size();
}

template <class T>
void MaxPooling::plain_row(const Operands& operands, int64_t plane, int64_t row) const {
  const T* source = static_cast<const T*>(operands.source) + plane * planes_.size();
  const prim::Window rows = rows_[row];
  int64_t offset = (plane * std::ssize(rows_) + row) * std::ssize(columns_) * planes_.depth;
  for (const prim::Window columns : columns_) {
    const int64_t first = rows.first * planes_.width + columns.first;
    for (int64_t channel = 0; channel < planes_.depth; ++channel, ++offset) {
      T best = static_cast<T>(lowest_);
      int64_t position = rows.count > 0 && columns.count > 0 ? first : -1;
      for (int64_t i = 0; i < rows.count; ++i) {
        for (int64_t j = 0; j < columns.count; ++j) {
          const int64_t index =
              first + i * attributes_.rows.dilation * planes_.width + j * attributes_.columns.dilation;
          const T value = source[index * planes_.depth + channel];
          // Which element wins cannot be predicted, so this is written for selects and not for branches.
          position += (index - position) & -int64_t{(value > best) || value != value};
          best = value != value ? value : std::max(best, value);
        }
      }
      static_cast<T*>(operands.values)[offset] = best;
      if (operands.indices) operands.indices[offset] = position;
    }
  }
}

}  // namespace sorus::cpu
