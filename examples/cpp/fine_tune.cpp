// Fine-tunes a classifier in an ONNX file, and writes the updated file:
//
//   fine_tune MODEL.onnx DATA.safetensors OUTPUT.onnx [LAYER]...
//
// The model takes a batch of any size, and gives a score for each class. The data holds the tensors "inputs" and
// "labels". Each LAYER, such as "features" or "encoder.0", stays as it is.
#include <sorus/sorus.h>

#include <cstdio>
#include <string>
#include <vector>

using namespace sorus;

namespace {

constexpr int kEpochs = 10;
constexpr int64_t kBatchSize = 32;

void freeze(const nn::Module& model, const std::string& layer) {
  bool is_found = false;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (name != layer && !name.starts_with(layer + '.')) continue;
    parameter.requires_grad_(false);
    is_found = true;
  }
  if (!is_found) throw ValueError("The model has no layer '" + layer + "'.");
}

std::vector<Tensor> trainable(const nn::Module& model) {
  std::vector<Tensor> parameters;
  for (const auto& [name, parameter] : model.named_parameters()) {
    std::printf("%s %s\n", parameter.requires_grad() ? "Training" : "Keeping ", name.c_str());
    if (parameter.requires_grad()) parameters.push_back(parameter);
  }
  return parameters;
}

void train(onnx::Model& model, const data::Dataset& dataset) {
  optim::AdamW optimizer(trainable(model), {.lr = 1e-2});
  const CompiledFunction step = compile(
      [&](TensorList batch) {
        const Tensor loss = cross_entropy(model({batch[0]})[0], batch[1]);
        loss.backward();
        optimizer.step();
        optimizer.zero_grad();
        return std::vector{loss.detach()};
      },
      {.fullgraph = true});
  data::DataLoader loader(dataset, {.batch_size = kBatchSize, .shuffle = true});
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    std::printf("Epoch %d: loss %.4f\n", epoch, mean(step.run(loader).at(0)).item<double>());
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::fprintf(stderr, "usage: %s MODEL.onnx DATA.safetensors OUTPUT.onnx [LAYER]...\n", argv[0]);
    return 2;
  }
  try {
    onnx::Model model = onnx::load(argv[1]);
    for (int i = 4; i < argc; ++i) freeze(model, argv[i]);
    const io::Dict tensors = load(argv[2]).as_dict();
    manual_seed(0);
    train(model, data::TensorDataset({tensors.at("inputs").as_tensor(), tensors.at("labels").as_tensor()}));
    model.save(argv[3]);
    std::printf("Saved the model to %s\n", argv[3]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
