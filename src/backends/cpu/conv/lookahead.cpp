#include "backends/cpu/conv/lookahead.h"

namespace sorus::cpu::conv {
namespace {

constexpr int64_t kLine = 16;
/// Walking shorter runs costs more than it saves.
constexpr int64_t kShortestRun = 3 * kLine;

}  // namespace

void Lookahead::add(const float* images, const ImageStrides& strides, Range channels, const Box& box) {
  if (channels.size() <= 0 || box.positions() <= 0) return;
  Dimension dims[] = {{box.columns.size(), strides.column},
                      {box.rows.size(), strides.row},
                      {channels.size(), strides.channel},
                      {box.images.size(), strides.image}};
  if (strides.channel < strides.column) std::rotate(dims, dims + 2, dims + 3);
  if (dims[0].stride != 1) return;
  Part& part = parts_[count_];
  part.run = images + box.images.begin * strides.image + channels.begin * strides.channel +
             box.rows.begin * strides.row + box.columns.begin * strides.column;
  part.length = dims[0].count;
  int64_t runs = 1;
  for (int i = 0; i < 3; ++i) {
    part.outer[i] = dims[i + 1];
    if (part.outer[i].stride == part.length) part.length *= std::exchange(part.outer[i].count, 1);
    runs *= part.outer[i].count;
  }
  if (part.length < kShortestRun) return;
  ++count_;
  lines_per_work_ += static_cast<double>(runs * ceil_div(part.length, kLine)) / work_;
}

void Lookahead::advance(int64_t work) {
  owed_ += lines_per_work_ * static_cast<double>(work);
  while (owed_ > 0 && current_ < count_) {
    Part& part = parts_[current_];
    const int64_t lines = std::min(static_cast<int64_t>(owed_) + 1, ceil_div(part.length - position_, kLine));
    for (int64_t i = 0; i < lines; ++i) __builtin_prefetch(part.run + position_ + i * kLine, 0, 2);
    owed_ -= static_cast<double>(lines);
    position_ += lines * kLine;
    if (position_ < part.length) return;

    position_ = 0;
    Dimension* dim = part.outer;
    for (; dim != std::end(part.outer) && dim->index + 1 == dim->count; ++dim) {
      part.run -= std::exchange(dim->index, 0) * dim->stride;
    }
    if (dim == std::end(part.outer)) {
      ++current_;
    } else {
      ++dim->index;
      part.run += dim->stride;
    }
  }
}

}  // namespace sorus::cpu::conv
