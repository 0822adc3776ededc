#include <gtest/gtest.h>

#include <thread>

#include "sorus/sorus.h"

namespace sorus {
namespace {

struct BudgetedTrainer {
  static nn::Sequential make_model() {
    manual_seed(1);
    return nn::Sequential{nn::Linear(128, 256), nn::Tanh(), nn::Dropout(0.2),     nn::Linear(256, 256),
                          nn::LayerNorm({256}), nn::GELU(), nn::Linear(256, 2000)};
  }

  std::vector<Tensor> step(TensorList batch) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(model(batch[0]), batch[1]);
    loss.backward();
    optimizer.step();
    scheduler.step();
    return {loss.detach()};
  }

  /// The losses, the parameters and their gradients.
  std::vector<Tensor> train(const TensorFunction& function) {
    manual_seed(2);
    std::vector<Tensor> seen;
    for (int call = 0; call < 3; ++call) seen.push_back(function(batch)[0]);
    for (const Tensor& parameter : model.parameters()) seen.insert(seen.end(), {parameter.detach(), parameter.grad()});
    return seen;
  }

  nn::Sequential model = make_model();
  optim::SGD optimizer{model.parameters(), {.lr = 0.1, .momentum = 0.9}};
  optim::ExponentialLR scheduler{optimizer, 0.5};
  const std::vector<Tensor> batch = {randn({96, 128}), arange(96) * 20};
  const TensorFunction eager = [this](TensorList arguments) { return step(arguments); };
};

TEST(Budget, EveryBudgetFromTheSmallestGivesEagerResults) {
  BudgetedTrainer reference;
  const PlanReport plain = compile(reference.eager).plan(reference.batch);
  const std::vector<Tensor> expected = reference.train(reference.eager);
  ASSERT_LT(plain.min_budget_bytes, plain.peak_bytes * 2 / 3);
  for (const int64_t quarters : {0, 1, 3}) {
    const int64_t budget = plain.min_budget_bytes + (plain.peak_bytes - plain.min_budget_bytes) * quarters / 4;
    const int64_t others = memory::stats().allocated_bytes;
    BudgetedTrainer trainer;
    const CompiledFunction step = compile(trainer.eager, {.memory_budget = budget, .swap_dir = testing::TempDir()});
    const std::vector<Tensor> found = trainer.train([&](TensorList batch) { return step(batch); });
    // With the earlier losses, and the 64 bytes that AddressSanitizer guards after each block.
    EXPECT_LE(memory::stats().allocated_bytes - others, budget + 4096);
    for (size_t index = 0; index < found.size(); ++index)
      EXPECT_TRUE(allclose(found[index], expected[index], 1e-4, 1e-5));
  }
}

TEST(Budget, OneThatCannotBeMetLeavesNoOptimizerState) {
  BudgetedTrainer trainer;
  EXPECT_THROW(compile(trainer.eager, {.memory_budget = memory::parse_size("1 KiB")})(trainer.batch), OutOfMemoryError);
  EXPECT_TRUE(trainer.optimizer.state_dict().at("state").as_dict().empty());
  EXPECT_THROW(compile(trainer.eager, {.memory_budget = 0}), ValueError);
}

TEST(Budget, ARefusedCallMayHaveHadAnOptimizerOfItsOwn) {
  BudgetedTrainer trainer;
  const auto step = [&](TensorList batch) {
    optim::AdamW optimizer(trainer.model.parameters());
    cross_entropy(trainer.model(batch[0]), batch[1]).backward();
    optimizer.step();
    return std::vector<Tensor>();
  };
  EXPECT_THROW(compile(step, {.memory_budget = 1000})(trainer.batch), OutOfMemoryError);
}

TEST(Budget, FunctionsOnSeveralThreadsShareSwappedWeights) {
  BudgetedTrainer trainer;
  trainer.model.eval();
  const NoGrad no_grad;
  const Tensor x = randn({2, 128});
  const Tensor expected = trainer.model(x);
  const int64_t least = compile(trainer.model).plan(x).min_budget_bytes;
  std::vector<std::jthread> threads;
  for (const int64_t budget : {least, least + (200 << 10), int64_t{1} << 30}) {
    threads.emplace_back([&, function = compile(trainer.model, {.memory_budget = budget})] {
      const NoGrad inference;
      for (int call = 0; call < 10; ++call) EXPECT_TRUE(allclose(function(x)[0], expected, 1e-4, 1e-5));
    });
  }
}

}  // namespace
}  // namespace sorus
