// The driver of the pointwise loops: broadcasting, strides, conversion and threads.
#include <algorithm>
#include <array>
#include <optional>

#include "backends/cpu/block_loop.h"
#include "backends/cpu/pointwise_loop.h"
#include "backends/cpu/registry.h"
#include "core/element.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

using prim::kMaxArity;

/// The tiles of all operands fit in the first-level cache together.
constexpr int64_t kTileBytes = 8192;
/// From this length on, a call of the loop for each run costs less than packing the runs into a tile.
constexpr int64_t kLongRun = 192;

/// The elements that take a few microseconds.
int64_t task_elements(prim::Cost cost) {
  return cost == prim::Cost::Cheap ? 16384 : cost == prim::Cost::Costly ? 8192 : 1024;
}

template <class T>
void repeat(T value, void* target) {
  std::fill_n(static_cast<T*>(target), kConstantBytes / sizeof(T), value);
}

class PointwiseKernel final : public Kernel {
 public:
  explicit PointwiseKernel(const Signature& signature) {
    const auto [formula, common] = signature.attributes.as<prim::PointwiseAttributes>();
    const prim::FormulaInfo& info = prim::info(formula);
    const Layout& output = signature.outputs[0];
    arity_ = info.arity;
    numel_ = output.numel();
    grain_ = numel_ < 2 * task_elements(info.cost) ? numel_ : task_elements(info.cost);
    compute_ = info.cost == prim::Cost::Rare && is_floating_point(common) ? DType::Float64 : compute_dtype(common);
    constant_dtype_ = is_narrow_float(common) && info.rule != prim::DTypeRule::Compare ? DType::Float32 : common;
    loop_ = (compute_ == DType::Float32   ? float32_loop
             : compute_ == DType::Float64 ? float64_loop
                                          : int64_loop)(formula);
    output_ = {.dtype = output.dtype, .copy = BlockCopy(compute_, output.dtype)};

    std::vector<Shape> strides = {output.strides};
    bool is_flat = output.dtype == compute_ && output.is_dense();
    for (size_t i = 0; i < arity_; ++i) {
      const Layout& input = signature.inputs[i];
      inputs_[i].dtype = input.dtype;
      if (!input.present || input.span() == 1) continue;
      inputs_[i].position = strides.size();
      inputs_[i].copy = BlockCopy(input.dtype, compute_);
      strides.push_back(broadcast_strides(input, output.sizes));
      is_flat = is_flat && input.dtype == compute_ && walks_alike(output, strides.back());
    }
    if (!is_flat) blocks_.emplace(output.sizes, strides, kTileBytes / element_size(compute_), kLongRun);
  }

  void launch(const Launch& launch) const override {
    alignas(64) char constants[kMaxArity][kConstantBytes];
    LoopInput inputs[kMaxArity];
    for (size_t i = 0, scalar = 0; i < arity_; ++i) {
      const void* data = launch.inputs[i];
      if (inputs_[i].position != 0) {
        inputs[i] = {data, 1};
      } else {
        write_constant(data == nullptr ? launch.scalars[scalar++] : load_element(data, inputs_[i].dtype), constants[i]);
        inputs[i] = {constants[i], 0};
      }
    }
    char* output = launch.output(0);
    if (blocks_) {
      blocks_->for_each(grain_, [&](const int64_t* offsets, int64_t rows, int64_t columns) {
        run_block(inputs, output, offsets, rows, columns);
      });
    } else if (numel_ == grain_) {
      loop_(inputs, output, numel_);
    } else {
      parallel_for(numel_, grain_, [&](int64_t begin, int64_t end) { run_flat(inputs, output, begin, end); });
    }
  }

 private:
  struct Operand {
    DType dtype = DType::Float32;
    size_t position = 0;  ///< Among the block loop's operands. An input with zero is a constant.
    BlockCopy copy = {};  ///< To or from a tile.
  };

  static bool walks_alike(const Layout& output, IntList strides) {
    for (int64_t dim = 0; dim < output.dim(); ++dim) {
      if (output.sizes[dim] > 1 && strides[dim] != output.strides[dim]) return false;
    }
    return true;
  }

  void write_constant(Scalar value, void* target) const {
    if (compute_ != constant_dtype_) {
      alignas(8) char rounded[8];
      store_element(rounded, constant_dtype_, value);
      value = load_element(rounded, constant_dtype_);
    }
    if (compute_ == DType::Float32) {
      repeat(static_cast<float>(value.to_double()), target);
    } else if (compute_ == DType::Float64) {
      repeat(value.to_double(), target);
    } else {
      repeat(value.is_floating_point() ? convert_element<int64_t>(value.to_double()) : value.to_int(), target);
    }
  }

  void run_flat(const LoopInput* whole, char* output, int64_t begin, int64_t end) const {
    const int64_t skipped = begin * element_size(compute_);
    LoopInput inputs[kMaxArity];
    for (size_t i = 0; i < arity_; ++i) {
      inputs[i] = {static_cast<const char*>(whole[i].data) + skipped * whole[i].stride, whole[i].stride};
    }
    loop_(inputs, output + skipped, end - begin);
  }

  /// The loop works on an operand's own memory where that is laid out like a tile.
  void run_block(const LoopInput* whole, char* output, const int64_t* offsets, int64_t rows, int64_t columns) const {
    // The padding keeps the tiles out of each other's cache sets.
    alignas(64) char tiles[kMaxArity][kTileBytes + 192];
    const BlockStrides packed = {.column = 1, .row = columns};
    const auto is_tile = [&](const Operand& operand, BlockStrides strides) {
      return operand.dtype == compute_ && strides.column == 1 && (rows == 1 || strides.row == columns);
    };
    LoopInput inputs[kMaxArity];
    for (size_t i = 0; i < arity_; ++i) {
      const Operand& input = inputs_[i];
      if (input.position == 0) {
        inputs[i] = whole[i];
        continue;
      }
      const char* data = static_cast<const char*>(whole[i].data) + offsets[input.position] * element_size(input.dtype);
      const BlockStrides strides = blocks_->strides(input.position);
      if (is_tile(input, strides)) {
        inputs[i] = {data, 1};
      } else if (strides.column == 0 && (rows == 1 || strides.row == 0)) {
        input.copy(data, strides, tiles[i], packed, 1, kConstantBytes / element_size(compute_));
        inputs[i] = {tiles[i], 0};
      } else {
        input.copy(data, strides, tiles[i], packed, rows, columns);
        inputs[i] = {tiles[i], 1};
      }
    }
    char* target = output + offsets[0] * element_size(output_.dtype);
    if (is_tile(output_, blocks_->strides(0))) return loop_(inputs, target, rows * columns);
    alignas(64) char results[kTileBytes];
    loop_(inputs, results, rows * columns);
    output_.copy(results, packed, target, blocks_->strides(0), rows, columns);
  }

  PointwiseLoop loop_;
  size_t arity_;
  int64_t numel_;
  int64_t grain_;
  DType compute_;
  DType constant_dtype_;
  std::array<Operand, kMaxArity> inputs_;
  Operand output_;
  /// Unset if every operand is a constant, or one run of the loop's dtype.
  std::optional<BlockLoop> blocks_;
};

KernelPtr prepare_pointwise(const Signature& signature) { return std::make_unique<PointwiseKernel>(signature); }

const Registration kPointwise(prim::pointwise, prepare_pointwise);
const Registration kCheckedPointwise(prim::checked_pointwise, prepare_pointwise);

}  // namespace
}  // namespace sorus::cpu
