// Between matrices and their codes. Products on the codes are in matmul.cpp.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/gemm_pack.h"
#include "backends/cpu/registry.h"
#include "core/element.h"
#include "primitives/quantized.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

using prim::kBlockCodes;
using Codes = std::array<float, kBlockCodes>;

constexpr int64_t kElementsPerTask = 1 << 14;

/// Stores the number as a bfloat16, and returns that.
float store_rounded(float value, uint8_t (&bytes)[2]) {
  const BFloat16 rounded(value);
  std::memcpy(bytes, &rounded, sizeof(rounded));
  return rounded;
}

/// The whole number of steps from `origin` that is nearest to each code.
Codes nearest_steps(const Codes& codes, float origin, float scale, float least, float most) {
  constexpr float kRounds = 0x1.8p23F;
  const float inverse = scale > 1e-37F ? 1 / scale : 0;
  Codes steps;
  for (int64_t i = 0; i < kBlockCodes; ++i) {
    steps[i] = std::min(std::max((codes[i] - origin) * inverse, least), most) + kRounds - kRounds;
  }
  return steps;
}

void encode(const Codes& codes, prim::Block8& block) {
  float largest = 0;
  for (const float code : codes) largest = std::max(largest, std::abs(code));
  const Codes steps = nearest_steps(codes, 0, store_rounded(largest / 127, block.scale), -127, 127);
  for (int64_t i = 0; i < kBlockCodes; ++i) block.steps[i] = static_cast<int8_t>(steps[i]);
}

/// The grid starts out spanning the codes, and is then fitted to them by least squares.
void encode(const Codes& codes, prim::Block4& block) {
  constexpr int kFits = 2;
  auto [lowest, highest] = std::ranges::minmax(codes);
  float scale = (highest - lowest) / 15;
  for (int fit = 0; fit < kFits; ++fit) {
    const Codes steps = nearest_steps(codes, lowest, scale, 0, 15);
    float step_sum = 0, square_sum = 0, code_sum = 0, product_sum = 0;
    for (int64_t i = 0; i < kBlockCodes; ++i) {
      step_sum += steps[i];
      square_sum += steps[i] * steps[i];
      code_sum += codes[i] - lowest;
      product_sum += (codes[i] - lowest) * steps[i];
    }
    const float variation = square_sum - step_sum * step_sum / kBlockCodes;
    if (variation <= 0) break;
    scale = (product_sum - step_sum * code_sum / kBlockCodes) / variation;
    lowest += (code_sum - scale * step_sum) / kBlockCodes;
  }
  const Codes steps =
      nearest_steps(codes, store_rounded(lowest, block.lowest), store_rounded(scale, block.scale), 0, 15);
  for (int64_t i = 0; i < kBlockCodes / 2; ++i) {
    block.steps[i] = static_cast<uint8_t>(steps[i] + 16 * steps[i + kBlockCodes / 2]);
  }
}

KernelPtr prepare_quantize(const Signature& signature) {
  const auto format = signature.attributes.as<prim::QuantizedAttributes>();
  const int64_t rows = signature.inputs[0].sizes[0], columns = format.columns;
  const MatrixLayout matrix = MatrixStack::of(signature.inputs[0], {}).matrix;
  const MatrixLayout output = MatrixLayout::of_codes(signature.outputs[0], format.bits);
  const Converter widen = converter(matrix.dtype, DType::Float32), narrow = converter(DType::Float32, DType::BFloat16);
  return make_kernel({}, [=](const Launch& launch) {
    const float *centres = launch.input<float>(1), *spreads = centres + columns;
    parallel_for(rows, ceil_div(kElementsPerTask, columns), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t column = 0; column < columns; column += kBlockCodes) {
          const int64_t count = std::min(kBlockCodes, columns - column);
          Codes codes;
          widen(launch.input(0) + matrix.offset(row, column), matrix.column_stride, codes.data(), 1, count);
          for (int64_t i = 0; i < count; ++i) codes[i] = (codes[i] - centres[column + i]) / spreads[column + i];
          for (int64_t i = count; i < kBlockCodes; ++i) codes[i] = codes[i - count];
          char* const target = launch.output(0) + output.offset(row, column);
          if (format.bits == 16) narrow(codes.data(), 1, target, 1, count);
          if (format.bits == 8) encode(codes, *reinterpret_cast<prim::Block8*>(target));
          if (format.bits == 4) encode(codes, *reinterpret_cast<prim::Block4*>(target));
        }
      }
    });
  });
}

KernelPtr prepare_dequantize(const Signature& signature) {
  constexpr int64_t kRun = 16 * kBlockCodes;
  const auto format = signature.attributes.as<prim::QuantizedAttributes>();
  const int64_t rows = signature.inputs[0].sizes[0], columns = format.columns;
  const MatrixAccess<float> codes(MatrixLayout::of_codes(signature.inputs[0], format.bits));
  // A code may lie just beyond the number that it stands for.
  constexpr float kLargestHalf = 65504;
  const bool is_half = signature.outputs[0].dtype == DType::Float16;
  const MatrixAccess<float> output({signature.outputs[0].dtype, columns, 1});
  return make_kernel({}, [=](const Launch& launch) {
    const float *centres = launch.input<float>(1), *spreads = centres + columns;
    parallel_for(rows, ceil_div(kElementsPerTask, columns), [&](int64_t begin, int64_t end) {
      float run[kRun];
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t column = 0; column < columns; column += kRun) {
          const int64_t count = std::min(kRun, columns - column);
          codes.read(launch.input(0) + codes.layout().offset(row, column), 1, count, {run, kRun});
          for (int64_t i = 0; i < count; ++i) run[i] = centres[column + i] + spreads[column + i] * run[i];
          for (int64_t i = 0; i < count && is_half; ++i) run[i] = std::clamp(run[i], -kLargestHalf, +kLargestHalf);
          output.write({run, kRun}, 1, count, launch.output(0) + output.layout().offset(row, column));
        }
      }
    });
  });
}

const Registration kQuantize(prim::quantize, prepare_quantize);
const Registration kDequantize(prim::dequantize, prepare_dequantize);

}  // namespace
}  // namespace sorus::cpu
