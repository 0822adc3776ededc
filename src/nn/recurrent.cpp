#include "sorus/nn/recurrent.h"

#include <type_traits>

#include "core/check.h"
#include "core/layout.h"
#include "nn/parameters.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/view.h"

namespace sorus::nn {
namespace {

template <class State>
constexpr bool kIsLstm = std::is_same_v<State, LSTMState>;

template <class State>
constexpr const char* kName = kIsLstm<State> ? "LSTM" : "GRU";

}  // namespace

template <class State>
RNNBase<State>::RNNBase(int64_t gates, int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : hidden_size(hidden_size), options(options) {
  const char* name = kName<State>;
  SORUS_CHECK_AS(ValueError, hidden_size > 0 && options.num_layers > 0,
                 "{}: hidden_size and num_layers must be positive, but got {} and {}", name, hidden_size,
                 options.num_layers);
  SORUS_CHECK_AS(ValueError,
                 options.proj_size == 0 || (kIsLstm<State> && options.proj_size > 0 && options.proj_size < hidden_size),
                 "{}: proj_size is for an LSTM and must be below hidden_size ({}), but got {}", name, hidden_size,
                 options.proj_size);
  check_dropout(name, options.dropout);

  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t output_size = options.proj_size > 0 ? options.proj_size : hidden_size;
  const int64_t rows = checked_mul(name, gates, hidden_size);
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      const auto add = [&](const char* kind, IntList sizes) {
        const std::string key = format_message("{}_l{}{}", {kind, layer, direction == 0 ? "" : "_reverse"});
        weights_.emplace_back(this->register_parameter(key, uniform_parameter(sizes, hidden_size)));
      };
      add("weight_ih", {rows, layer == 0 ? input_size : directions * output_size});
      add("weight_hh", {rows, output_size});
      if (options.bias) {
        add("bias_ih", rows);
        add("bias_hh", rows);
      }
      if (options.proj_size > 0) add("weight_hr", {output_size, hidden_size});
    }
  }
}

template <class State>
std::pair<Tensor, State> RNNBase<State>::forward(const Tensor& input, const State& state) {
  SORUS_CHECK_AS(ValueError, input.dim() == 2 || input.dim() == 3,
                 "{}: expected an input with 2 or 3 dimensions, but got {}", kName<State>, input.sizes());
  const bool batched = input.dim() == 3;
  const int64_t batch_dim = options.batch_first ? 0 : 1;
  const Tensor sequences = batched ? input : unsqueeze(input, batch_dim);
  const auto initial = [&](const Tensor& given, int64_t size) {
    if (given.defined()) return batched ? given : unsqueeze(given, 1);
    return new_zeros(input, {options.num_layers * (options.bidirectional ? 2 : 1), sequences.size(batch_dim), size});
  };
  const auto like_input = [&](const Tensor& result, int64_t dim) { return batched ? result : squeeze(result, dim); };

  const std::vector<Tensor> weights(weights_.begin(), weights_.end());
  const RecurrentOptions settings = {options.bias,        options.num_layers,    options.dropout,
                                     this->is_training(), options.bidirectional, options.batch_first};
  if constexpr (kIsLstm<State>) {
    const int64_t output_size = options.proj_size > 0 ? options.proj_size : hidden_size;
    const auto [output, last] =
        run(sequences, {initial(state.h, output_size), initial(state.c, hidden_size)}, weights, settings);
    return {like_input(output, batch_dim), {like_input(last.h, 1), like_input(last.c, 1)}};
  } else {
    const auto [output, last] = run(sequences, initial(state, hidden_size), weights, settings);
    return {like_input(output, batch_dim), like_input(last, 1)};
  }
}

template class RNNBase<Tensor>;
template class RNNBase<LSTMState>;

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : RNNBase(4, input_size, hidden_size, options) {}

std::pair<Tensor, LSTMState> LSTM::run(const Tensor& input, const LSTMState& state, TensorList weights,
                                       const RecurrentOptions& options) const {
  const auto [output, h, c] = lstm(input, {state.h, state.c}, weights, options);
  return {output, {h, c}};
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : RNNBase(3, input_size, hidden_size, options) {}

std::pair<Tensor, Tensor> GRU::run(const Tensor& input, const Tensor& state, TensorList weights,
                                   const RecurrentOptions& options) const {
  return gru(input, state, weights, options);
}

}  // namespace sorus::nn
