// Activations, dropout and reshaping. Any other op becomes a layer through `Lambda`.
#pragma once

#include "sorus/nn/module.h"
#include "sorus/ops/activation.h"

#pragma GCC visibility push(default)
namespace sorus::nn {

// clang-format off
struct Identity : Lambda { Identity(); };
struct Flatten : Lambda { explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1); };
struct Unflatten : Lambda { Unflatten(int64_t dim, IntList sizes); };

struct ReLU : Lambda { ReLU(); };
struct ReLU6 : Lambda { ReLU6(); };
struct LeakyReLU : Lambda { explicit LeakyReLU(double negative_slope = 0.01); };
struct ELU : Lambda { explicit ELU(double alpha = 1); };
struct SELU : Lambda { SELU(); };
struct GELU : Lambda { explicit GELU(GeluApproximation approximate = GeluApproximation::None); };
struct SiLU : Lambda { SiLU(); };
struct Mish : Lambda { Mish(); };
struct Sigmoid : Lambda { Sigmoid(); };
struct Tanh : Lambda { Tanh(); };
struct Softplus : Lambda { explicit Softplus(double beta = 1, double threshold = 20); };
struct Hardtanh : Lambda { explicit Hardtanh(double min_val = -1, double max_val = 1); };
struct Hardsigmoid : Lambda { Hardsigmoid(); };
struct Hardswish : Lambda { Hardswish(); };
struct GLU : Lambda { explicit GLU(int64_t dim = -1); };
struct Softmax : Lambda { explicit Softmax(int64_t dim); };
struct LogSoftmax : Lambda { explicit LogSoftmax(int64_t dim); };
// clang-format on

class PReLU : public Layer {
 public:
  explicit PReLU(int64_t num_parameters = 1, double init = 0.25);

  Tensor& weight;

 protected:
  Tensor forward(const Tensor& input) override;
};

class Dropout : public Layer {
 public:
  explicit Dropout(double p = 0.5);

  double p;

 protected:
  Tensor forward(const Tensor& input) override;
};

/// Drops whole channels.
class Dropout2d : public Dropout {
 public:
  using Dropout::Dropout;

 protected:
  Tensor forward(const Tensor& input) override;
};

}  // namespace sorus::nn
#pragma GCC visibility pop
