// Recurrent networks over whole sequences, and their single steps.
#pragma once

#include <tuple>
#include <utility>

#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus {

struct RecurrentOptions {
  bool has_biases = true;
  int64_t num_layers = 1;
  /// Applies to the output of each layer but the last, and only if `train`.
  double dropout = 0;
  bool train = false;
  bool bidirectional = false;
  bool batch_first = false;
};

// `input` is [steps, batch, features], or [batch, steps, features] if `batch_first`. A state is
// [layers * directions, batch, size]. For each layer and direction in turn, `params` holds weight_ih, weight_hh, then
// bias_ih and bias_hh if `has_biases`, then weight_hr for an LSTM with projections (one whose h is smaller than its c).
// The results are the last layer's output at every step, and the final state.
//
// In Python: `lstm(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, and for a
// packed sequence `lstm(data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional)`.

/// `hx` is {h, c}.
std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, TensorList hx, TensorList params,
                                        const RecurrentOptions& options = {});
std::pair<Tensor, Tensor> gru(const Tensor& input, const Tensor& hx, TensorList params,
                              const RecurrentOptions& options = {});
std::pair<Tensor, Tensor> rnn_tanh(const Tensor& input, const Tensor& hx, TensorList params,
                                   const RecurrentOptions& options = {});
std::pair<Tensor, Tensor> rnn_relu(const Tensor& input, const Tensor& hx, TensorList params,
                                   const RecurrentOptions& options = {});

// One step: `input` is [batch, features] and a state is [batch, size].
// In Python: `lstm_cell(input, hx, w_ih, w_hh, b_ih=None, b_hh=None)`.

std::pair<Tensor, Tensor> lstm_cell(const Tensor& input, TensorList hx, const Tensor& w_ih, const Tensor& w_hh,
                                    const Tensor& b_ih = {}, const Tensor& b_hh = {});
Tensor gru_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh, const Tensor& b_ih = {},
                const Tensor& b_hh = {});
Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh,
                     const Tensor& b_ih = {}, const Tensor& b_hh = {});
Tensor rnn_relu_cell(const Tensor& input, const Tensor& hx, const Tensor& w_ih, const Tensor& w_hh,
                     const Tensor& b_ih = {}, const Tensor& b_hh = {});

}  // namespace sorus
#pragma GCC visibility pop
