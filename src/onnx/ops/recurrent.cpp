// RNN, GRU and LSTM. A node that PyTorch's layers can express runs as one of them; any other runs step by step.
#include "sorus/ops/recurrent.h"

#include <algorithm>

#include "onnx/ops/activation.h"
#include "onnx/ops/common.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/linalg.h"

namespace sorus::onnx {
namespace {

/// The value is the number of gates.
enum class Cell : uint8_t { Plain = 1, Gru = 3, Lstm = 4 };

/// `c` is defined only for an LSTM.
struct State {
  Tensor h;
  Tensor c = {};
};

/// One direction of a node. Gates are in ONNX's order: z, r, h for a GRU and i, o, f, c for an LSTM.
struct Layer {
  Cell cell;
  Tensor w, r, w_bias, r_bias, peepholes;
  ListView<Activation> functions;
  std::optional<double> clip;
  bool resets_after_product;
  bool couples_gates;

  Tensor gate(size_t function, const Tensor& x) const {
    return functions[function](clip ? clamp(x, -*clip, *clip) : x);
  }

  bool is_standard() const {
    if (clip || couples_gates || peepholes.defined()) return false;
    if (cell == Cell::Plain) return functions[0].is("Tanh") || functions[0].is("Relu");
    return functions[0].is("Sigmoid") && functions[1].is("Tanh") &&
           (cell == Cell::Gru ? resets_after_product : functions[2].is("Tanh"));
  }

  Tensor in_pytorch_order(const Tensor& x) const {
    if (cell == Cell::Plain) return x;
    const std::vector<Tensor> g = tensor_split(x, static_cast<int64_t>(cell));
    return cell == Cell::Gru ? cat({g[1], g[0], g[2]}) : cat({g[0], g[2], g[3], g[1]});
  }

  Tensor run_standard(const Tensor& x, State& state) const {
    std::vector<Tensor> parameters;
    for (const Tensor* p : {&w, &r, &w_bias, &r_bias}) parameters.push_back(in_pytorch_order(*p));
    if (cell == Cell::Lstm) {
      const auto [y, h, c] = lstm(x, {unsqueeze(state.h, 0), unsqueeze(state.c, 0)}, parameters);
      state = {squeeze(h, 0), squeeze(c, 0)};
      return y;
    }
    const auto layer = cell == Cell::Gru ? gru : functions[0].is("Tanh") ? rnn_tanh : rnn_relu;
    const auto [y, h] = layer(x, unsqueeze(state.h, 0), parameters, {});
    state = {squeeze(h, 0)};
    return y;
  }

  State gru_step(const Tensor& input, const Tensor& h) const {
    const int64_t size = h.size(1);
    const auto hidden = [&](const Tensor& x, int64_t first, int64_t count) {
      return linear(x, narrow(r, 0, first * size, count * size), narrow(r_bias, 0, first * size, count * size));
    };
    const Tensor gates = gate(0, narrow(input, 1, 0, 2 * size) + hidden(h, 0, 2));
    const Tensor update = narrow(gates, 1, 0, size), reset = narrow(gates, 1, size, size);
    const Tensor recurrent = resets_after_product ? reset * hidden(h, 2, 1) : hidden(reset * h, 2, 1);
    const Tensor candidate = gate(1, narrow(input, 1, 2 * size, size) + recurrent);
    return {candidate + update * (h - candidate)};
  }

  State lstm_step(const Tensor& input, const State& state) const {
    const std::vector<Tensor> sums = tensor_split(input + linear(state.h, r, r_bias), 4, 1);
    const int64_t size = state.h.size(1);
    const auto peeping = [&](int64_t index, const Tensor& c) {
      return gate(0, peepholes.defined() ? sums[index] + narrow(peepholes, 0, index * size, size) * c : sums[index]);
    };
    const Tensor admit = peeping(0, state.c), keep = couples_gates ? 1 - admit : peeping(2, state.c);
    const Tensor c = keep * state.c + admit * gate(1, sums[3]);
    return {peeping(1, c) * functions[2](c), c};
  }

  /// `active` is undefined, or [steps, batch, 1]. Where it is false, the state stays and the output is zero.
  Tensor run_by_steps(const Tensor& x, const Tensor& active, State& state) const {
    std::vector<Tensor> outputs;
    for (const Tensor& input : unbind(linear(x, w, w_bias))) {
      State next = cell == Cell::Lstm  ? lstm_step(input, state)
                   : cell == Cell::Gru ? gru_step(input, state.h)
                                       : State{gate(0, input + linear(state.h, r, r_bias))};
      if (active.defined()) {
        const Tensor now = select(active, 0, std::ssize(outputs));
        next = {where(now, next.h, state.h), next.c.defined() ? where(now, next.c, state.c) : Tensor()};
      }
      state = next;
      outputs.push_back(state.h);
    }
    return active.defined() ? where(active, stack(outputs), 0) : stack(outputs);
  }
};

/// Those of all directions. Each takes as many alphas and betas as it needs, in turn.
std::vector<Activation> activations_of(const NodeInfo& node, size_t per_direction, size_t directions) {
  const std::vector<std::string>& names = node.strings_attribute("activations");
  const std::vector<float>&alphas = node.floats_attribute("activation_alpha"),
        &betas = node.floats_attribute("activation_beta");
  const size_t count = per_direction * directions;
  // The default of RNN's own schema has two names, whatever the direction.
  SORUS_EXPECT(names.empty() || names.size() == count || (count == 1 && names.size() == 2),
               "'activations' must have {} names, but has {}", count, names.size());
  std::vector<Activation> all;
  for (size_t i = 0, alpha = 0, beta = 0; i < count; ++i) {
    const std::string_view standard = per_direction > 1 && i % per_direction == 0 ? "Sigmoid" : "Tanh";
    Activation& activation = all.emplace_back(Activation{names.empty() ? standard : names[i]});
    if (activation.num_parameters() > 0 && alpha < alphas.size()) activation.alpha = alphas[alpha++];
    if (activation.num_parameters() > 1 && beta < betas.size()) activation.beta = betas[beta++];
  }
  return all;
}

/// Which steps belong to each sequence. It is undefined if all are known to.
Tensor active_steps(const Context& c, int64_t steps, int64_t batch) {
  if (!c.has_input(4)) return {};
  const Tensor& lengths = index_input(c, 4);
  expect_shape("sequence_lens", lengths, {batch});
  if (c.input(4).is_constant) {
    const std::vector<int64_t> known = c.ints(4);
    if (std::count(known.begin(), known.end(), steps) == batch) return {};
  }
  // The lookup changes nothing, but refuses a length that is out of range without reading it here.
  const Tensor checked = index_select(positions(steps + 1, lengths), 0, lengths);
  return lt(along(positions(steps, lengths), 0, 3), along(checked, 1, 3));
}

void recur(Context& c, Cell cell) {
  const bool batch_first = flag(c, "layout");
  const auto by_layout = [&](const Tensor& x) { return batch_first ? transpose(x, 0, 1) : x; };
  expect_rank("X", real_input(c, 0), 3);
  expect_rank("R", c.tensor(2), 3);
  const Tensor x = by_layout(c.tensor(0)), &w = c.tensor(1), &r = c.tensor(2), peepholes = c.optional_tensor(7);
  const size_t direction = position_among(c, "direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == 2 ? 2 : 1, steps = x.size(0), batch = x.size(1);
  const int64_t size = extent_attribute(c, "hidden_size", r.size(2)), rows = static_cast<int64_t>(cell) * size;
  expect_shape("W", w, {directions, rows, x.size(2)});
  expect_shape("R", r, {directions, rows, size});
  expect_shape("P", peepholes, {directions, 3 * size});
  const Tensor biases = c.has_input(3) ? c.tensor(3) : new_zeros(w, {directions, 2 * rows});
  expect_shape("B", biases, {directions, 2 * rows});
  const auto initial = [&](size_t index) {
    expect_shape("an initial state", c.optional_tensor(index),
                 batch_first ? Shape{batch, directions, size} : Shape{directions, batch, size});
    return c.has_input(index) ? by_layout(c.tensor(index)) : new_zeros(x, {directions, batch, size});
  };
  const State start = {initial(5), cell == Cell::Lstm ? initial(6) : Tensor()};
  const size_t per_direction = cell == Cell::Plain ? 1 : cell == Cell::Gru ? 2 : 3;
  const std::vector<Activation> functions = activations_of(c, per_direction, directions);
  const Tensor active = active_steps(c, steps, batch);

  std::vector<Tensor> outputs, last_h, last_c;
  for (int64_t d = 0; d < directions; ++d) {
    const auto own = [&](const Tensor& all) { return all.defined() ? select(all, 0, d) : all; };
    const auto in_order = [&](const Tensor& all) {
      return all.defined() && (direction == 1 || d == 1) ? flip(all, 0) : all;
    };
    const Layer layer = {.cell = cell,
                         .w = own(w),
                         .r = own(r),
                         .w_bias = narrow(own(biases), 0, 0, rows),
                         .r_bias = narrow(own(biases), 0, rows, rows),
                         .peepholes = own(peepholes),
                         .functions = ListView<Activation>(&functions[d * per_direction], per_direction),
                         .clip = c.has_attribute("clip") ? std::optional(c.float_attribute("clip")) : std::nullopt,
                         .resets_after_product = flag(c, "linear_before_reset"),
                         .couples_gates = flag(c, "input_forget")};
    State state = {own(start.h), own(start.c)};
    const Tensor y = steps == 0 || batch == 0 ? new_zeros(x, {steps, batch, size})
                     : layer.is_standard() && !active.defined()
                         ? layer.run_standard(in_order(x), state)
                         : layer.run_by_steps(in_order(x), in_order(active), state);
    outputs.push_back(c.wants_output(0) ? in_order(y) : y);
    last_h.push_back(state.h);
    last_c.push_back(state.c);
  }
  const auto joined = [](const std::vector<Tensor>& parts, int64_t axis) {
    return parts.size() == 1 ? unsqueeze(parts[0], axis) : stack(parts, axis);
  };
  c.output(!c.wants_output(0) ? Tensor() : batch_first ? movedim(joined(outputs, 1), 2, 0) : joined(outputs, 1));
  c.output(by_layout(joined(last_h, 0)));
  if (cell == Cell::Lstm) c.output(by_layout(joined(last_c, 0)));
}

#define SORUS_RECURRENT_ATTRIBUTES "activations activation_alpha activation_beta clip direction hidden_size layout"

const Registration kRows({
    {"RNN", 7, {3, 6}, SORUS_RECURRENT_ATTRIBUTES, [](Context& c) { recur(c, Cell::Plain); }},
    {"GRU", 7, {3, 6}, SORUS_RECURRENT_ATTRIBUTES " linear_before_reset", [](Context& c) { recur(c, Cell::Gru); }},
    {"LSTM", 7, {3, 8}, SORUS_RECURRENT_ATTRIBUTES " input_forget", [](Context& c) { recur(c, Cell::Lstm); }},
});

}  // namespace
}  // namespace sorus::onnx
