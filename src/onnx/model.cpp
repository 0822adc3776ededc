// The public interface.
#include <map>

#include "core/check.h"
#include "io/text.h"
#include "onnx/messages.h"
#include "onnx/program.h"
#include "onnx/survey.h"
#include "sorus/onnx.h"

namespace sorus::onnx {
namespace {

/// Holds the weights whose names share a prefix.
struct Branch : nn::Module {
  using Module::add_module;
  using Module::register_buffer;
  using Module::register_parameter;
};

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

ModelInfo inspect_bytes(std::string_view bytes, const std::string& place, const std::function<void()>& release = {}) {
  try {
    return survey(parse_model({bytes}, release));
  } catch (...) {
    rethrow_in(place);
  }
}

}  // namespace

Model::Model(std::shared_ptr<const Program> program, std::vector<Tensor> weights)
    : program_(std::move(program)), weights_(std::move(weights)) {
  std::map<std::string, Branch*> branches;
  for (size_t index = 0; index < weights_.size(); ++index) {
    const Weight& weight = program_->weights()[index];
    Branch* owner = nullptr;
    size_t begin = 0;
    for (size_t dot = weight.path.find('.'); dot != std::string::npos; dot = weight.path.find('.', begin)) {
      const std::string name = weight.path.substr(begin, dot - begin);
      Branch*& branch = branches[weight.path.substr(0, dot)];
      if (branch == nullptr) branch = owner ? &owner->add_module(name, Branch()) : &add_module(name, Branch());
      owner = branch;
      begin = dot + 1;
    }
    const std::string name = weight.path.substr(begin);
    if (weight.is_parameter) {
      owner ? owner->register_parameter(name, weights_[index]) : register_parameter(name, weights_[index]);
    } else {
      owner ? owner->register_buffer(name, weights_[index]) : register_buffer(name, weights_[index]);
    }
  }
}

std::vector<Tensor> Model::never_quantized() const {
  std::vector<Tensor> others;
  for (size_t index = 0; index < weights_.size(); ++index) {
    if (!program_->weights()[index].is_matrix) others.push_back(weights_[index]);
  }
  return others;
}

const ModelInfo& Model::info() const { return program_->info(); }

std::vector<Tensor> Model::forward(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> results;
  for (const io::Value& output : program_->run({inputs.begin(), inputs.end()}, {}, weights_)) {
    SORUS_CHECK_AS(TypeError, !output.get_if<io::List>(), "onnx: the output '{}' is a sequence, so call Model::run",
                   io::printable(outputs()[results.size()].name));
    results.push_back(output.is_none() ? Tensor() : output.as_tensor());
  }
  return results;
}

io::Dict Model::run(const io::Dict& inputs) {
  io::List values = program_->run({}, inputs, weights_);
  io::Dict results;
  for (size_t index = 0; index < values.size(); ++index) results[outputs()[index].name] = std::move(values[index]);
  return results;
}

void Model::save(const std::string& path) const { program_->save(path, weights_); }

Model load(const std::string& path) {
  auto [program, weights] = load_file(path);
  return {std::move(program), std::move(weights)};
}

Model load(std::span<const std::byte> bytes) {
  auto [program, weights] = load_bytes(as_text(bytes));
  return {std::move(program), std::move(weights)};
}

ModelInfo inspect(const std::string& path) {
  io::FileSource source("onnx.inspect", path);
  return inspect_bytes(source.view(), format_message("onnx.inspect: '{}'", {path}), [&] { source.release_view(); });
}

ModelInfo inspect(std::span<const std::byte> bytes) { return inspect_bytes(as_text(bytes), "onnx.inspect"); }

}  // namespace sorus::onnx
