#include "sorus/onnx.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <thread>

#include "onnx/export/writer.h"
#include "onnx/tensor_data.h"
#include "sorus/memory.h"
#include "sorus/ops.h"
#include "sorus/optim.h"

namespace sorus::onnx {
namespace {

ValueInfoProto rows_of(std::string name, int64_t columns) {
  const std::vector<Dimension> shape = {{.param = "batch"}, {.value = columns}};
  return {std::move(name), {TypeProto::Kind::Tensor, ElementType::Float32, shape}};
}

/// `y = reshape(x @ weight + bias, shape(x))`.
ModelProto affine() {
  return {.ir_version = 10,
          .opset_imports = {{"", 18}},
          .graph = {.nodes = {{"MatMul", {"x", "head.weight"}, {"product"}},
                              {"Add", {"product", "head.bias"}, {"sum"}},
                              {"Shape", {"x"}, {"shape"}},
                              {"Reshape", {"sum", "shape"}, {"y"}}},
                    .initializers = {encode("head.weight", tensor({1.0, 2.0, 3.0, 4.0}, {2, 2})),
                                     encode("head.bias", tensor({10.0, 20.0}))},
                    .inputs = {rows_of("x", 2)},
                    .outputs = {rows_of("y", 2)}}};
}

Model load_proto(const ModelProto& proto) {
  const std::string bytes = serialize_model("test", proto);
  return load(std::as_bytes(std::span(bytes)));
}

TEST(Onnx, LoadsAndRunsWithinABudget) {
  constexpr int64_t kWidth = 256;
  constexpr int64_t kLayers = 16;
  constexpr int64_t kBudget = 1 << 20;
  ModelProto proto = affine();
  proto.graph = {.inputs = {rows_of("y0", kWidth)}, .outputs = {rows_of("y" + std::to_string(kLayers), kWidth)}};
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    const std::string number = std::to_string(layer);
    proto.graph.nodes.push_back({"MatMul", {"y" + number, "w" + number}, {"y" + std::to_string(layer + 1)}});
    proto.graph.initializers.push_back(encode("w" + number, full({kWidth, kWidth}, 2.0 / kWidth)));
  }
  const Tensor input = ones({1, kWidth});
  memory::reset_peak_stats();
  const int64_t before = memory::stats().allocated_bytes;
  const memory::LoadToSwap to_swap;
  Model model = load_proto(proto);
  const NoGrad no_grad;
  EXPECT_EQ(to_vector<float>(compile(model, {.memory_budget = kBudget})({input})[0]),
            std::vector<float>(kWidth, 65536));
  EXPECT_LE(memory::stats().peak_allocated_bytes - before, kBudget);
}

TEST(Onnx, RunsByPositionAndByNameAfterItsBytesAreGone) {
  Model model = load_proto(affine());
  const std::vector<float> expected = {14, 26};
  EXPECT_EQ(to_vector<float>(model({ones({1, 2})})[0]), expected);
  EXPECT_EQ(to_vector<float>(model.run({{"x", ones({1, 2})}}).at("y").as_tensor()), expected);
  EXPECT_EQ(to_string(model.inputs()[0]), "float32[batch, 2]");
  EXPECT_THROW(model({ones({1, 3})}), ValueError);
  EXPECT_THROW(model.run({{"z", ones({1, 2})}}), TypeError);
}

TEST(Onnx, InspectsWhatItCannotLoad) {
  ModelProto proto = affine();
  proto.graph.nodes[0].op_type = "Unheard";
  const std::string bytes = serialize_model("test", proto);
  EXPECT_THROW(load_proto(proto), NotImplementedError);
  const ModelInfo info = inspect(std::as_bytes(std::span(bytes)));
  EXPECT_EQ(info.unsupported_ops, std::vector<std::string>{"Unheard"});
  EXPECT_EQ(info.weight_bytes, 24);
}

TEST(Onnx, IsFineTunedCompiledAndSaved) {
  Model model = load_proto(affine());
  ASSERT_EQ(model.named_parameters()[0].first, "head.weight");
  model.named_parameters()[0].second.requires_grad_(false);
  optim::SGD optimizer(model.parameters(), {.lr = 0.5});
  const auto train = [&](TensorList batch) {
    sum(model({batch[0]})[0]).backward();
    optimizer.step();
    optimizer.zero_grad();
    return std::vector<Tensor>();
  };
  const CompiledFunction step = compile(train, {.fullgraph = true});
  for (int i = 0; i < 3; ++i) step({ones({2, 2})});
  EXPECT_EQ(step.stats().replays, 2);

  const std::string path = testing::TempDir() + "sorus_tuned.onnx";
  model.save(path);
  EXPECT_EQ(to_vector<float>(load(path)({ones({1, 2})})[0]), (std::vector<float>{11, 23}));
  std::remove(path.c_str());
}

TEST(Onnx, ServesSeveralThreads) {
  Model model = load_proto(affine());
  const CompiledFunction compiled = compile(model, {.fullgraph = true});
  std::vector<std::jthread> threads;
  for (int64_t rows = 1; rows <= 4; ++rows) {
    threads.emplace_back([&, rows] {
      const NoGrad no_grad;
      for (int i = 0; i < 20; ++i) {
        const Tensor x = ones({rows, 2});
        EXPECT_EQ(sum(i % 2 ? model({x})[0] : compiled({x})[0]).item<int64_t>(), 40 * rows);
      }
    });
  }
}

}  // namespace
}  // namespace sorus::onnx
