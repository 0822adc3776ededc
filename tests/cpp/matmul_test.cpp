#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "sorus/autograd.h"
#include "sorus/ops.h"

namespace sorus {
namespace {

/// Small integers, in a heap block of exactly their size so that a sanitizer sees any access past it.
Tensor matrix(int64_t rows, int64_t columns, bool column_major = false) {
  auto* values = new float[rows * columns];
  for (int64_t i = 0; i < rows * columns; ++i) values[i] = static_cast<float>((i * 37 + i / 11) % 7 - 3);
  return from_blob(values, {rows, columns}, DType::Float32, {column_major ? 1 : columns, column_major ? rows : 1},
                   [values] { delete[] values; });
}

std::vector<float> naive_product(const Tensor& a, const Tensor& b) {
  const std::vector<float> left = to_vector<float>(a);
  const std::vector<float> right = to_vector<float>(b);
  const int64_t rows = a.size(0), depth = a.size(1), columns = b.size(1);
  std::vector<float> result(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    const float* x = left.data() + i / columns * depth;
    const float* y = right.data() + i % columns;
    float sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += x[k] * y[k * columns];
    result[i] = sum;
  }
  return result;
}

TEST(Matmul, MatchesANaiveLoopInEveryLayout) {
  const int64_t sizes[][3] = {{1, 1, 1},    {1, 515, 301},  {5, 17, 3},   {13, 70, 131},  {67, 3, 97},
                              {3, 2100, 7}, {53, 1030, 21}, {101, 77, 1}, {17, 259, 512}, {67, 259, 261}};
  for (const auto& [rows, depth, columns] : sizes) {
    for (int layout = 0; layout < 4; ++layout) {
      const Tensor a = matrix(rows, depth, (layout & 1) != 0);
      const Tensor b = matrix(depth, columns, (layout & 2) != 0);
      const Tensor expected = tensor(naive_product(a, b), {rows, columns});
      for (const DType dtype : {DType::Float32, DType::Float64, DType::BFloat16, DType::Int32}) {
        const Tensor bias = to(matrix(1, columns), dtype);
        EXPECT_TRUE(equal(addmm(bias, to(a, dtype), to(b, dtype)), to(expected + bias, dtype)))
            << rows << " x " << depth << " x " << columns << ", layout " << layout << ", " << name(dtype);
      }
    }
  }
}

TEST(Attention, MatchesItsDefinition) {
  const int64_t sizes[][3] = {{1, 131, 19}, {3, 3, 5}, {70, 133, 21}, {150, 37, 33}};
  for (const auto& [queries, keys, features] : sizes) {
    for (const bool is_causal : {false, true}) {
      const std::vector<Tensor> x = {matrix(queries, features).requires_grad_(),
                                     matrix(keys, features).requires_grad_(), matrix(keys, 7, true).requires_grad_()};
      const AttentionOptions options = {.attn_mask = matrix(queries, keys), .is_causal = is_causal, .scale = 0.1};
      Tensor scores = matmul(x[0], t(x[1])) * 0.1 + options.attn_mask;
      if (is_causal) scores = scores + triu(full({queries, keys}, -INFINITY), 1);
      const Tensor expected = matmul(softmax(scores, -1), x[2]);

      const Tensor weights = matrix(queries, 7);
      const auto grads = autograd::grad(scaled_dot_product_attention(x[0], x[1], x[2], options), x, weights);
      const auto expected_grads = autograd::grad(expected, x, weights);
      for (size_t i = 0; i < x.size(); ++i) EXPECT_TRUE(allclose(grads[i], expected_grads[i], 1e-4, 1e-4)) << queries;
      const NoGrad no_grad;
      EXPECT_TRUE(allclose(scaled_dot_product_attention(x[0], x[1], x[2], options), expected, 1e-4, 1e-5)) << queries;
    }
  }
}

TEST(Matmul, ReadsNarrowMatricesOfOddSizesWithinTheirBounds) {
  for (const int64_t rows : {1, 3, 11, 70}) {
    for (const bool column_major : {false, true}) {
      const Tensor a = matrix(rows, 301), b = matrix(301, 523, column_major), exact = matmul(a, b);
      EXPECT_TRUE(equal(matmul(to(a, DType::BFloat16), to(b, DType::BFloat16)), to(exact, DType::BFloat16)));
      for (const int64_t bits : {16, 8, 4}) {
        const Tensor weight = quantize(b, bits);
        EXPECT_LT(amax(abs(matmul(a, weight) - matmul(a, dequantize(weight)))).item<double>(), 0.01);
      }
    }
  }
}

TEST(Attention, DecodesOverALongCacheWithinItsBounds) {
  for (const int64_t queries : {1, 2}) {
    const Tensor query = matrix(queries, 32) / 8, key = matrix(1301, 32), value = matrix(1301, 64);
    const Tensor seen = softmax(matmul(query, t(narrow(key, 0, 0, 700))) / std::sqrt(32.0), 1);
    const Tensor result =
        scaled_dot_product_attention(query, key, value, {.attn_mask = unsqueeze(lt(arange(1301), 700), 0)});
    EXPECT_LT(amax(abs(result - matmul(seen, narrow(value, 0, 0, 700)))).item<double>(), 1e-4);
  }
}

}  // namespace
}  // namespace sorus
