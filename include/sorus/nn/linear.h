#pragma once

#include "sorus/nn/module.h"
#include "sorus/ops/indexing.h"

#pragma GCC visibility push(default)
namespace sorus::nn {

struct LinearOptions {
  bool bias = true;
};

class Linear : public Layer {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});

  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;
};

class Embedding : public Layer {
 public:
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingLookupOptions& options = {});

  const EmbeddingLookupOptions options;
  Tensor& weight;

 protected:
  Tensor forward(const Tensor& input) override;
};

}  // namespace sorus::nn
#pragma GCC visibility pop
