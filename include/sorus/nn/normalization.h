#pragma once

#include <optional>

#include "sorus/nn/module.h"

#pragma GCC visibility push(default)
namespace sorus::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// Without one, the running statistics are the plain average over all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

template <int64_t kDims>
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(int64_t num_features, const BatchNormOptions& options = {});

  const BatchNormOptions options;
  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 protected:
  Tensor forward(const Tensor& input) override;
};

using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

class LayerNorm : public Layer {
 public:
  explicit LayerNorm(IntList normalized_shape, const LayerNormOptions& options = {});
  explicit LayerNorm(std::initializer_list<int64_t> normalized_shape) : LayerNorm(IntList(normalized_shape)) {}

  const Shape normalized_shape;
  const LayerNormOptions options;
  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;
};

struct RMSNormOptions {
  std::optional<double> eps = {};
  bool elementwise_affine = true;
};

class RMSNorm : public Layer {
 public:
  explicit RMSNorm(IntList normalized_shape, const RMSNormOptions& options = {});
  explicit RMSNorm(std::initializer_list<int64_t> normalized_shape) : RMSNorm(IntList(normalized_shape)) {}

  const Shape normalized_shape;
  const RMSNormOptions options;
  Tensor& weight;

 protected:
  Tensor forward(const Tensor& input) override;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

class GroupNorm : public Layer {
 public:
  GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options = {});

  const int64_t num_groups;
  const GroupNormOptions options;
  Tensor& weight;
  Tensor& bias;

 protected:
  Tensor forward(const Tensor& input) override;
};

}  // namespace sorus::nn
#pragma GCC visibility pop
