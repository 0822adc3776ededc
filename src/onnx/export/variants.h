// A model that does other work at a size of one is translated once more for that size, and an `If` chooses.
#pragma once

#include "onnx/export/builder.h"
#include "onnx/export/sampling.h"
#include "sorus/nn/module.h"

namespace sorus::onnx::exporting {

/// Both blocks have the model's inputs and outputs.
struct Translated {
  /// For sizes other than one.
  const Block* usual;
  const Block* whole;
};

/// It owns the blocks that it returns.
class Variants {
 public:
  Variants(const autograd::TensorFunction& function, Guide& guide, int64_t opset, const nn::Named<Tensor>& weights)
      : function_(function), guide_(guide), opset_(opset), weights_(weights) {}

  Translated translate(ListView<Layout> arguments, const std::vector<Symbol>& symbols);

 private:
  const Block& translate_outlier(const Block& usual, ListView<Layout> arguments, const std::vector<Symbol>& symbols,
                                 const Outlier& outlier);
  /// A builder whose graph has the inputs of `usual`.
  Builder& builder_like(const Block& usual);
  const Block& failure(const Block& usual, const Symbol& symbol);
  const Block& choice(const std::vector<const Symbol*>& ones, const Block& at_one, const Block& otherwise);

  const autograd::TensorFunction& function_;
  Guide& guide_;
  int64_t opset_;
  const nn::Named<Tensor>& weights_;
  std::deque<Builder> builders_;
};

}  // namespace sorus::onnx::exporting
