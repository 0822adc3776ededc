#include "sorus/autograd.h"

#include <gtest/gtest.h>

#include "sorus/memory.h"
#include "sorus/ops.h"

namespace sorus {
namespace {

using Floats = std::vector<float>;

TEST(Autograd, FollowsWritesThroughViewsToSecondOrder) {
  const Tensor x = tensor({1.0, 2.0, 3.0}).requires_grad_();
  const Tensor y = x * x;
  mul_(narrow(y, 0, 1, 2), narrow(x, 0, 1, 2));
  const Tensor first = autograd::grad(sum(y), x, {}, {.create_graph = true})[0];
  EXPECT_EQ(to_vector<float>(first), (Floats{2, 12, 27}));
  sum(first).backward();
  EXPECT_EQ(to_vector<float>(x.grad()), (Floats{2, 12, 18}));
}

TEST(Autograd, RunsHooksCustomFunctionsAndCheckpoints) {
  const int64_t before = memory::stats().allocated_bytes;
  {
    const Tensor x = tensor({1.0, 2.0}).requires_grad_();
    autograd::register_hook(x, [](const Tensor& grad) { return grad + 100; });
    autograd::register_hook(x, [](const Tensor& grad) { return grad * 0; })();
    int runs = 0;
    const auto square = [&](TensorList inputs) {
      ++runs;
      return autograd::custom_function(
          "Square", inputs, [](TensorList in) { return std::vector{in[0] * in[0]}; },
          [](TensorList in, TensorList out, TensorList grads) { return std::vector{2 * grads[0] * out[0] / in[0]}; });
    };
    sum(autograd::checkpoint(square, x)[0]).backward();
    EXPECT_EQ(to_vector<float>(x.grad()), (Floats{102, 104}));
    EXPECT_EQ(runs, 2);
  }
  EXPECT_EQ(memory::stats().allocated_bytes, before);
}

TEST(Autograd, FreesAVeryDeepTape) {
  const int64_t before = memory::stats().live_blocks;
  {
    Tensor y = ones({1}, {.requires_grad = true});
    for (int depth = 0; depth < 100'000; ++depth) y = view(y * y, {1});
  }
  EXPECT_EQ(memory::stats().live_blocks, before);
}

TEST(Autograd, NoticesAWriteFromTheHost) {
  const Tensor y = exp(ones({1}, {.requires_grad = true}));
  *y.mutable_data<float>() = 0;
  EXPECT_THROW(y.backward(), Error);
}

}  // namespace
}  // namespace sorus
