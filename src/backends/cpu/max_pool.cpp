#include "primitives/max_pool.h"

#include <cstring>
#include <limits>

#include "backends/cpu/max_pool_simd.h"
#include "backends/cpu/widen.h"
#include "core/element.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

constexpr int64_t kElementsOfTask = 16384;

/// A channels-last image is one plane of pixels that each hold all channels; otherwise a pixel holds one.
struct Planes {
  Planes(const Layout& layout, bool channels_last)
      : depth(channels_last ? layout.sizes[1] : 1),
        count(layout.sizes[0] * layout.sizes[1] / depth),
        height(layout.sizes[2]),
        width(layout.sizes[3]) {}

  int64_t size() const { return height * width * depth; }

  int64_t depth, count, height, width;
};

class MaxPool final : public Kernel {
 public:
  MaxPool(const Layout& input, const prim::MaxPoolAttributes& attributes, double lowest)
      : attributes_(attributes), planes_(input, attributes.channels_last), lowest_(lowest) {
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
    const MaxPoolLoops& loops = max_pool_loops();
    first_columns_.resize(round_up(attributes.columns.count, loops.lanes));

    plain_ = input.dtype == DType::Float32   ? &MaxPool::plain_row<float>
             : input.dtype == DType::Float64 ? &MaxPool::plain_row<double>
                                             : &MaxPool::plain_row<int64_t>;
    const prim::Windows& windows = attributes.columns;
    const int64_t reach = windows.count * windows.stride + windows.kernel * windows.dilation + 2 * loops.lanes;
    if (input.dtype != DType::Float32 || !all_filled || planes_.height * planes_.width + reach > INT32_MAX) return;
    if (planes_.depth >= std::max<int64_t>(loops.lanes, 2)) {
      vectorised_ = loops.interleaved;
    } else if (planes_.depth == 1 && !windows.adaptive() && windows.stride <= 2) {
      vectorised_ = loops.planar;
      before_ = windows.padding;
      after_ = reach;
    }
  }

  void launch(const Launch& launch) const override {
    const int64_t rows = std::ssize(rows_), row_size = std::ssize(columns_) * planes_.depth;
    parallel_for(
        planes_.count * rows, ceil_div(kElementsOfTask * rows, planes_.size()), [&](int64_t begin, int64_t end) {
          for (int64_t index = begin; index < end;) {
            const int64_t plane = index / rows, first = index % rows;
            int64_t count = std::min(rows - first, end - index);
            while (count > 1 && !can_vectorise(plane, first, count)) count = vectorised_ ? count / 2 : 1;
            if (can_vectorise(plane, first, count)) {
              vectorised_({.source = launch.input<float>(0) + plane * planes_.size(),
                           .width = planes_.width,
                           .channels = planes_.depth,
                           .rows = rows_.data() + first,
                           .row_count = count,
                           .row_dilation = attributes_.rows.dilation,
                           .columns = columns_.data(),
                           .column_windows = &attributes_.columns,
                           .first_columns = first_columns_.data(),
                           .values = launch.output<float>(0) + index * row_size,
                           .indices = launch.outputs[1] ? launch.output<int64_t>(1) + index * row_size : nullptr,
                           .room = (end - index) * row_size});
            } else {
              (this->*plain_)(launch, plane, first);
            }
            index += count;
          }
        });
  }

 private:
  /// Whether the vector loop stays inside the input, as it does except at its very ends.
  bool can_vectorise(int64_t plane, int64_t first, int64_t count) const {
    if (!vectorised_ || after_ == 0) return vectorised_ != nullptr;
    const prim::Windows& windows = attributes_.rows;
    const int64_t top = std::max<int64_t>(0, first * windows.stride - windows.padding);
    const int64_t bottom = std::min(planes_.height - 1, (first + count - 1) * windows.stride - windows.padding +
                                                            (windows.kernel - 1) * windows.dilation);
    return plane * planes_.size() + top * planes_.width >= before_ &&
           bottom * planes_.width + after_ <= (planes_.count - plane) * planes_.size();
  }

  template <class T>
  void plain_row(const Launch& launch, int64_t plane, int64_t row) const {
    const T* source = launch.input<T>(0) + plane * planes_.size();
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
        launch.output<T>(0)[offset] = best;
        if (launch.outputs[1]) launch.output<int64_t>(1)[offset] = position;
      }
    }
  }

  prim::MaxPoolAttributes attributes_;
  Planes planes_;
  double lowest_;
  std::vector<prim::Window> rows_, columns_;
  std::vector<int32_t> first_columns_;
  void (MaxPool::*plain_)(const Launch&, int64_t, int64_t) const;
  void (*vectorised_)(const MaxPoolRows&) = nullptr;
  int64_t before_ = 0, after_ = 0;  ///< How far the vector loop reads around the start of a row.
};

KernelPtr prepare_max_pool(const Signature& signature) {
  const double lowest = visit_dtype(signature.inputs[0].dtype, []<class T>() -> double {
    if constexpr (std::is_integral_v<T>) return static_cast<double>(std::numeric_limits<T>::lowest());
    return -std::numeric_limits<double>::infinity();
  });
  return prepare_widened(signature, [&](const Signature& wide) -> KernelPtr {
    return std::make_unique<MaxPool>(wide.inputs[0], wide.attributes.as<prim::MaxPoolAttributes>(), lowest);
  });
}

/// Each task owns some channels of some planes, so that sums keep their order.
template <class T>
KernelPtr make_backward(const Planes& pooled, const Planes& planes) {
  const int64_t channels = planes.count >= 8 ? planes.depth : std::min<int64_t>(planes.depth, 32);
  const int64_t blocks = ceil_div(planes.depth, channels), pixels = planes.height * planes.width;
  return make_kernel({}, [=](const Launch& launch) {
    parallel_for(planes.count * blocks, ceil_div(kElementsOfTask, pixels * channels), [&](int64_t begin, int64_t end) {
      const int64_t depth = planes.depth, size = pooled.size();
      for (int64_t task = begin; task < end; ++task) {
        const int64_t plane = task / blocks, first = task % blocks * channels;
        const int64_t count = std::min(channels, depth - first);
        const T* grad = launch.input<T>(0) + plane * size;
        const int64_t* indices = launch.input<int64_t>(1) + plane * size;
        T* target = launch.output<T>(0) + plane * planes.size();
        if (blocks == 1) std::memset(target, 0, planes.size() * sizeof(T));
        for (int64_t i = 0; blocks > 1 && i < pixels; ++i)
          std::memset(target + i * depth + first, 0, count * sizeof(T));
        if (depth == 1) {
#pragma GCC unroll 4
          for (int64_t i = 0; i < size; ++i) {
            if (indices[i] >= 0) target[indices[i]] += grad[i];
          }
          continue;
        }
        for (int64_t i = 0; i < size; i += depth) {
          for (int64_t channel = first; channel < first + count; ++channel) {
            if (indices[i + channel] >= 0) target[indices[i + channel] * depth + channel] += grad[i + channel];
          }
        }
      }
    });
  });
}

KernelPtr prepare_backward(const Signature& signature) {
  const bool channels_last = signature.attributes.as<prim::MaxPoolBackwardAttributes>().channels_last;
  const Planes pooled(signature.inputs[0], channels_last), planes(signature.outputs[0], channels_last);
  return signature.outputs[0].dtype == DType::Float32 ? make_backward<float>(pooled, planes)
                                                      : make_backward<double>(pooled, planes);
}

const Registration kMaxPool(prim::max_pool, prepare_max_pool);
const Registration kMaxPoolBackward(prim::max_pool_backward, widened<prepare_backward>);

}  // namespace
}  // namespace sorus::cpu
