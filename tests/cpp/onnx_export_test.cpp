#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "onnx/export/fit.h"
#include "onnx/export/writer.h"
#include "sorus/sorus.h"

namespace sorus::onnx {
namespace {

class OnnxExport : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder); }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) names.insert(entry.path().filename());
    return names;
  }

  const std::string folder = testing::TempDir() + "sorus_export_" + std::to_string(getpid());
  const std::string path = folder + "/model.onnx";
};

TEST_F(OnnxExport, AModuleKeepsItsNamesAndItsMode) {
  nn::Sequential model{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.5), nn::Linear(4, 2)};
  model(randn({8, 3}));
  export_model(model, zeros({1, 3}), path, {.dynamic_axes = {{"input", {{0, "batch"}}}}});
  EXPECT_TRUE(model.is_training());

  Model loaded = load(path);
  EXPECT_EQ(to_string(loaded.outputs()[0]), "float32[batch, 2]");
  EXPECT_TRUE(equal(loaded.state_dict().at("3.weight").as_tensor(), model.state_dict().at("3.weight").as_tensor()));
  model.eval();
  for (const int64_t batch : {1, 7}) {
    const Tensor x = randn({batch, 3});
    EXPECT_TRUE(allclose(loaded({x})[0], model(x), 1e-5, 1e-6));
  }
}

TEST_F(OnnxExport, RefusesALoopOverADynamicSize) {
  const auto total = [](TensorList inputs) {
    Tensor sum = zeros({});
    for (const Tensor& element : unbind(inputs[0])) sum = sum + element;
    return std::vector{sum};
  };
  EXPECT_THROW(export_model(total, ones({4}), path, {.dynamic_axes = {{"input", {{0}}}}}), NotImplementedError);
  EXPECT_TRUE(files().empty());
}

TEST_F(OnnxExport, ExternalDataReplacesTheOldData) {
  for (const double value : {2.0, 3.0}) {
    const Tensor weight = full({700}, value), offset = arange(700.0);
    const auto function = [&](TensorList inputs) { return std::vector{inputs[0] * weight + offset}; };
    const std::string bytes = export_to_bytes(function, ones({700}), {.weights = {{"weight", weight}}});
    const ModelProto model = parse_model(Bytes::owning(bytes));
    EXPECT_EQ(serialize_model("test", model), bytes);

    write_model("test", model, path, 1000);
    EXPECT_EQ(files(), (std::set<std::string>{"model.onnx", "model.onnx.data"}));
    EXPECT_LT(std::filesystem::file_size(path), 1000);
    EXPECT_TRUE(equal(load(path)({ones({700})})[0], weight + offset));

    std::filesystem::create_directory(folder + "/taken");
    EXPECT_THROW(write_model("test", model, folder + "/taken", 1000), IoError);
    std::filesystem::remove(folder + "/taken");
    EXPECT_EQ(files().size(), 2);
  }
}

TEST(OnnxFit, RefusesWhatTheSamplesDoNotSettle) {
  using exporting::Int;
  const Int all = Int::of({4, 5, 6, 7, 12, 21}), some = Int::of({4, 5, 9, 12, 21});
  const auto fit = fit_integer((all + 1) / 4, {all});
  ASSERT_TRUE(fit);
  EXPECT_EQ(std::tuple(fit->terms[0].first, fit->constant, fit->divisor), std::tuple(1, 1, 4));
  EXPECT_FALSE(fit_integer(smaller(all, 9), {all}));
  // These remainders leave three constants possible.
  const Int wide = Int::of({4, 5, 9, 12, 21, 1000, 1001});
  EXPECT_FALSE(fit_integer(wide / 4, {wide}));
  EXPECT_FALSE(fit_integer(Int::of({1, 1, 1, 1, 2}), {some}));
}

}  // namespace
}  // namespace sorus::onnx
