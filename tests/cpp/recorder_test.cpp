#include "dispatch/recorder.h"

#include <gtest/gtest.h>

#include "ops/optimizer_updates.h"
#include "sorus/autograd.h"
#include "sorus/memory.h"
#include "sorus/ops.h"

namespace sorus {
namespace {

class Recording final : public Recorder {
 public:
  void record(BoundCall call) override { calls.push_back(std::move(call)); }
  void before_host_access(const char* op, const Tensor&, bool) override {
    readers.emplace_back(op);
    replay();
    calls.clear();
  }
  /// `draws` is how far the generator has moved since the recording began.
  void replay(int64_t draws = 0) const {
    for (BoundCall call : calls) {
      if (call.generator) call.scalars.back() = call.scalars.back().to_int() + draws;
      execute(std::move(call));
    }
  }

  std::vector<BoundCall> calls;
  std::vector<std::string> readers;
};

/// A small network with views, writes in place, running statistics, checkpointed dropout and Adam.
struct Trainer {
  Trainer() {
    manual_seed(1);
    for (const Shape& sizes : {Shape{4, 2, 3, 3}, Shape{4}, Shape{5, 32}}) {
      parameters.push_back(randn(sizes, {.requires_grad = true}));
      first_moments.push_back(zeros(sizes));
      second_moments.push_back(zeros(sizes));
      steps.push_back(zeros({}));
    }
  }

  Tensor step() {
    const Tensor features = conv2d(images, parameters[0], parameters[1]);
    mul_(select(features, 1, 2), 0.5);
    add_(narrow(transpose(features, 2, 3), 1, 0, 2), sin(mul(narrow(features, 1, 2, 2), 1)));
    lerp_(running_mean, mean(features.detach(), {0, 2, 3}), 0.1);
    const std::vector<Tensor> halves = chunk(flatten(relu_(features), 1), 2, 1);
    const auto gate = [](TensorList in) { return std::vector{dropout(in[0] * in[1], 0.25)}; };
    const Tensor loss = cross_entropy(linear(autograd::checkpoint(gate, halves)[0], parameters[2]), labels);
    loss.backward();
    std::vector<Tensor> grads;
    for (const Tensor& parameter : parameters) grads.push_back(parameter.grad());
    adam_update(parameters, grads, first_moments, second_moments, {}, steps, 0.01, 0.9, 0.999, 1e-8, 0.01, true, false);
    for (const Tensor& parameter : parameters) parameter.set_grad({});
    return loss.detach();
  }

  void load_batch(uint64_t seed) const {
    copy_(images, sin(view(arange(images.numel()), images.sizes()) * (seed + 1)));
    copy_(labels, remainder(arange(6) * seed, 5));
  }

  std::vector<std::vector<float>> state() const {
    std::vector<std::vector<float>> values = {to_vector<float>(running_mean)};
    for (const Tensor& parameter : parameters) values.push_back(to_vector<float>(parameter.detach()));
    return values;
  }

  Tensor images = zeros({6, 2, 6, 6});
  Tensor labels = zeros({6}, {.dtype = DType::Int64});
  Tensor running_mean = zeros({4});
  std::vector<Tensor> parameters, first_moments, second_moments, steps;
};

TEST(Recorder, ReplaysATrainingStepToEagerResults) {
  Trainer eager;
  std::vector<float> losses;
  for (uint64_t step = 0; step < 4; ++step) {
    eager.load_batch(step);
    losses.push_back(eager.step().item<float>());
  }

  Trainer recorded;
  const auto initial = recorded.state();
  const int64_t allocations = memory::stats().allocations;
  const uint64_t first_counter = default_generator().get_state().counter;
  Recording recording;
  Tensor loss;
  {
    const RecorderScope scope(&recording);
    loss = recorded.step();
  }
  EXPECT_TRUE(recording.readers.empty());
  EXPECT_EQ(memory::stats().allocations, allocations);
  EXPECT_EQ(recorded.state(), initial);
  EXPECT_THROW(loss.item(), Error);

  const uint64_t draws = default_generator().get_state().counter - first_counter;
  for (uint64_t step = 0; step < 4; ++step) {
    recorded.load_batch(step);
    recording.replay(static_cast<int64_t>(step * draws));
    EXPECT_EQ(loss.item<float>(), losses[step]);
  }
  EXPECT_EQ(recorded.state(), eager.state());
  EXPECT_NE(recorded.state(), initial);
}

TEST(Recorder, AReadRunsWhatWasRecorded) {
  Recording recording;
  const RecorderScope scope(&recording);
  EXPECT_EQ(sum(arange(5) * 2).item<int64_t>(), 20);
  EXPECT_EQ(recording.readers, std::vector<std::string>{"item"});
}

}  // namespace
}  // namespace sorus
