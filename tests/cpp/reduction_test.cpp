// Drives the reduction, scan, sort, softmax and norm kernels over odd shapes, against naive loops.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "sorus/autograd.h"
#include "sorus/ops.h"

namespace sorus {
namespace {

constexpr int64_t kShapes[][2] = {{1, 1}, {3, 17}, {70, 5}, {2, 4133}, {530, 259}};

Tensor waves(int64_t rows, int64_t columns) {
  return view(sin(arange(rows * columns, {.dtype = DType::Float32})) * 3, {rows, columns});
}

void expect_near(const Tensor& actual, const Tensor& expected, double tolerance) {
  ASSERT_TRUE(actual.sizes() == expected.sizes());
  const std::vector<double> a = to_vector<double>(actual), b = to_vector<double>(expected);
  for (size_t i = 0; i < a.size(); ++i) ASSERT_NEAR(a[i], b[i], tolerance * (1 + std::abs(b[i]))) << "element " << i;
}

TEST(Reduction, MatchesNaiveLoops) {
  for (const auto [rows, columns] : kShapes) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int16}) {
      const Tensor matrix = to(waves(rows, columns), dtype);
      for (const Tensor& x : {matrix, t(matrix)}) {
        const int64_t length = x.size(1);
        const auto values = to_vector<double>(x), sums = to_vector<double>(sum(x, 1));
        const auto largest = to_vector<double>(amax(x, 1)), last = to_vector<double>(select(cumsum(x, 1), 1, -1));
        const auto sorted = to_vector<double>(sort(x).first), middles = to_vector<double>(median(x, 1).first);
        const auto positions = to_vector<int64_t>(argmin(x, 1));
        for (int64_t r = 0; r < x.size(0); ++r) {
          const double *row = values.data() + r * length, *ordered = sorted.data() + r * length;
          double total = 0;
          for (int64_t i = 0; i < length; ++i) total += row[i];
          ASSERT_NEAR(sums[r], total, 1e-3);
          ASSERT_NEAR(last[r], total, 1e-3);
          ASSERT_EQ(positions[r], std::min_element(row, row + length) - row);
          ASSERT_TRUE(std::is_sorted(ordered, ordered + length));
          ASSERT_EQ(largest[r], ordered[length - 1]);
          ASSERT_EQ(middles[r], ordered[(length - 1) / 2]);
        }
      }
    }
  }
}

// float64 takes each op's decomposition, which shares no loop with its kernels.
TEST(FusedRows, MatchTheirDecompositions) {
  using Op = Tensor (*)(const Tensor& x, const Tensor& weight);
  const Op ops[] = {
      [](const Tensor& x, const Tensor& w) { return softmax(x, 1) * w + log_softmax(x, 1) + softmax(x, 0); },
      [](const Tensor& x, const Tensor& w) { return layer_norm(x, x.size(1), w, w) + rms_norm(x, x.size(1), w); },
      [](const Tensor& x, const Tensor& w) { return group_norm(stack({x, x * x, -x}, 2), 1, w, w); },
      [](const Tensor& x, const Tensor& w) {
        return cross_entropy(x, remainder(arange(x.size(0)), x.size(1)),
                             {.weight = w.detach(), .ignore_index = 1, .label_smoothing = 0.1}) *
               mean(w);
      },
  };
  for (const auto [rows, columns] : kShapes) {
    for (const Op op : ops) {
      const auto evaluate = [&, rows = rows, columns = columns](DType dtype) {
        const Tensor x = to(waves(rows, columns) + 1, dtype).requires_grad_();
        const Tensor weight = to(flatten(waves(1, columns)) / 6 + 1, dtype).requires_grad_();
        const Tensor out = op(x, weight);
        std::vector<Tensor> results = autograd::grad({sum(sin(out))}, {x, weight});
        results.push_back(out);
        return results;
      };
      const auto exact = evaluate(DType::Float64), single = evaluate(DType::Float32), half = evaluate(DType::Float16);
      for (size_t i = 0; i < exact.size(); ++i) expect_near(single[i], exact[i], 1e-3);
      expect_near(half[2], exact[2], 2e-2);
    }
  }
}

}  // namespace
}  // namespace sorus
