// The kernels for images against naive loops. Small whole numbers keep every sum exact, so results must be equal.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "sorus/autograd.h"
#include "sorus/compile.h"
#include "sorus/ops.h"

namespace sorus {
namespace {

constexpr MemoryFormat kFormats[] = {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast};

Tensor whole_numbers(IntList sizes, MemoryFormat format) {
  return contiguous(round(randn(sizes) * 2), format).requires_grad_();
}

struct Geometry {
  int64_t batch, groups, inputs, outputs, height, width, kernel, stride, padding, dilation;
};

void check_convolution(const Geometry& g, MemoryFormat format) {
  const Tensor x = whole_numbers({g.batch, g.groups * g.inputs, g.height, g.width}, format);
  // Weights with many zeros would keep Winograd's method away.
  const Tensor even = whole_numbers({g.groups * g.outputs, g.inputs, g.kernel, g.kernel}, format).detach() * 2;
  const Tensor w = contiguous(even + 1, format).requires_grad_();
  const Tensor y = conv2d(x, w, {}, g.stride, g.padding, g.dilation, g.groups);
  const Tensor dy = whole_numbers(y.sizes(), format);
  y.backward(dy.detach());

  const std::vector<float> xs = to_vector<float>(x), ws = to_vector<float>(w), dys = to_vector<float>(dy);
  std::vector<float> ys(dys.size()), dxs(xs.size()), dws(ws.size());
  const int64_t height = y.size(2), width = y.size(3), taps = g.kernel * g.kernel;
  for (int64_t out = 0; out < std::ssize(ys); ++out) {
    const int64_t plane = out / (height * width);
    for (int64_t k = 0; k < g.inputs * taps; ++k) {
      const int64_t row = out / width % height * g.stride + k % taps / g.kernel * g.dilation - g.padding;
      const int64_t column = out % width * g.stride + k % g.kernel * g.dilation - g.padding;
      if (row < 0 || row >= g.height || column < 0 || column >= g.width) continue;
      const int64_t in = ((plane / g.outputs * g.inputs + k / taps) * g.height + row) * g.width + column;
      const int64_t weight = plane % (g.groups * g.outputs) * g.inputs * taps + k;
      ys[out] += xs[in] * ws[weight];
      dxs[in] += dys[out] * ws[weight];
      dws[weight] += dys[out] * xs[in];
    }
  }
  EXPECT_EQ(to_vector<float>(y), ys);
  EXPECT_EQ(to_vector<float>(x.grad()), dxs);
  EXPECT_EQ(to_vector<float>(w.grad()), dws);
}

TEST(Convolution, MatchesNaiveLoops) {
  for (const MemoryFormat format : kFormats) {
    for (const Geometry& geometry : {Geometry{2, 1, 5, 19, 9, 13, 3, 1, 1, 1},
                                     {1, 1, 33, 18, 7, 7, 3, 1, 1, 1},
                                     {1, 1, 3, 9, 37, 71, 5, 2, 2, 1},
                                     {3, 1, 1, 17, 30, 41, 3, 1, 0, 2},
                                     {5, 1, 21, 35, 3, 4, 1, 1, 0, 1},
                                     {2, 3, 2, 3, 11, 10, 2, 3, 4, 1},
                                     {2, 1, 35, 67, 19, 22, 3, 1, 1, 1},
                                     {1, 1, 33, 34, 6, 133, 3, 1, 3, 1},
                                     {9, 5, 1, 1, 7, 5, 5, 1, 2, 1},
                                     {2, 3, 1, 1, 75, 71, 7, 2, 3, 1},
                                     {3, 4, 1, 1, 13, 11, 3, 2, 1, 1},
                                     {2, 19, 1, 1, 12, 21, 3, 1, 1, 1},
                                     {1, 17, 1, 1, 9, 8, 3, 2, 3, 2}}) {
      check_convolution(geometry, format);
    }
  }
}

TEST(Pooling, MatchesNaiveLoops) {
  constexpr int64_t kHeight = 7, kWidth = 35;
  for (const MemoryFormat format : kFormats) {
    for (const int64_t stride : {1, 2, 3}) {
      const Tensor x = whole_numbers({2, 17, kHeight, kWidth}, format);
      const Tensor maxima = max_pool2d(x, 3, stride, 1), sums = avg_pool2d(x, 3, stride, 1, false, true, 1);
      sum(maxima + sums).backward();

      const std::vector<float> xs = to_vector<float>(x);
      std::vector<float> expected_maxima(maxima.numel(), -INFINITY), expected_sums(maxima.numel()), dxs(xs.size());
      const int64_t height = maxima.size(2), width = maxima.size(3);
      for (int64_t out = 0; out < maxima.numel(); ++out) {
        int64_t winner = 0;
        for (int64_t tap = 0; tap < 9; ++tap) {
          const int64_t row = out / width % height * stride + tap / 3 - 1, column = out % width * stride + tap % 3 - 1;
          if (row < 0 || row >= kHeight || column < 0 || column >= kWidth) continue;
          const int64_t in = (out / (height * width) * kHeight + row) * kWidth + column;
          if (xs[in] > expected_maxima[out]) winner = in;
          expected_maxima[out] = std::max(expected_maxima[out], xs[in]);
          expected_sums[out] += xs[in];
          ++dxs[in];
        }
        ++dxs[winner];
      }
      EXPECT_EQ(to_vector<float>(maxima), expected_maxima);
      EXPECT_EQ(to_vector<float>(sums), expected_sums);
      EXPECT_EQ(to_vector<float>(x.grad()), dxs);
    }
  }
}

TEST(BatchNorm, MatchesItsDecompositionInFloat64) {
  for (const MemoryFormat format : kFormats) {
    for (const int64_t side : {1, 3, 37}) {
      const Tensor x = whole_numbers({9, 19, side, side}, format), dy = randn(x.sizes());
      const Tensor wide = to(x.detach(), DType::Float64).requires_grad_();
      const Tensor y = batch_norm(x, {}, {}, {}, {}, true), exact = batch_norm(wide, {}, {}, {}, {}, true);
      y.backward(dy);
      exact.backward(to(dy, DType::Float64));
      EXPECT_LT(max(abs(y - exact)).item<double>(), 1e-5);
      EXPECT_LT(max(abs(x.grad() - wide.grad())).item<double>(), 1e-5);
    }
  }
}

TEST(BatchNorm, PoolsInACompiledStepAsEagerModeDoes) {
  const auto step = [](TensorList inputs) {
    const Tensor x = inputs[0].detach().requires_grad_();
    const Tensor y = max_pool2d(relu(batch_norm(x, {}, {}, {}, {}, true)), 3, 2, 1);
    return autograd::grad(sum(y * y), {x});
  };
  for (const MemoryFormat format : kFormats) {
    for (const int64_t channels : {3, 19}) {
      const Tensor x = whole_numbers({2, channels, 9, 13}, format).detach();
      EXPECT_TRUE(allclose(compile(step)({x})[0], step({x})[0], 1e-4, 1e-5));
    }
  }
}

}  // namespace
}  // namespace sorus
