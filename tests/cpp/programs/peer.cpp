// The C++ side of tests/python/test_cpp_api.py: `sorus_peer TASK REQUEST REPLY`. The request and the reply are files
// of `save`, each a dict from the name of a case to its data.
#include <map>
#include <memory>

#include "sorus/sorus.h"

namespace sorus {
namespace {

using Tensors = std::vector<Tensor>;

Tensors tensors_of(const io::Value& list) {
  Tensors tensors;
  for (const io::Value& item : list.as_list()) tensors.push_back(item.is_none() ? Tensor() : item.as_tensor());
  return tensors;
}

io::List list_of(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

struct Subject {
  std::shared_ptr<nn::Module> module;
  Tensors (*call)(nn::Module& module, const Tensors& inputs);
};

template <class Base>
Tensors call(Base& module, const Tensors& x);

template <>
Tensors call(nn::Layer& module, const Tensors& x) {
  return {module(x[0])};
}
template <>
Tensors call(nn::Loss& module, const Tensors& x) {
  return {module(x[0], x[1])};
}
template <>
Tensors call(nn::GRU& module, const Tensors& x) {
  const auto [output, h] = module(x[0], x[1]);
  return {output, h};
}
template <>
Tensors call(nn::LSTM& module, const Tensors& x) {
  const auto [output, state] = module(x[0], {x[1], x[2]});
  return {output, state.h, state.c};
}
template <>
Tensors call(nn::MultiheadAttention& module, const Tensors& x) {
  const nn::AttentionMasks masks = {.attn_mask = x[3], .key_padding_mask = x[4]};
  return {module(x[0], x[1], x[2], masks), module.attention_weights(x[0], x[1], masks)};
}
template <>
Tensors call(nn::Encoder& module, const Tensors& x) {
  return {module(x[0], {.key_padding_mask = x[1], .is_causal = true})};
}
template <>
Tensors call(nn::Decoder& module, const Tensors& x) {
  return {module(x[0], x[1], {.is_causal = true}, {.key_padding_mask = x[2]})};
}

template <class Base = nn::Layer, class M>
Subject subject(M module) {
  return {std::shared_ptr<nn::Module>(static_cast<nn::Module*>(new M(std::move(module)))),
          [](nn::Module& erased, const Tensors& inputs) { return call(static_cast<Base&>(erased), inputs); }};
}

struct TiedModel : nn::Layer {
  Tensor& scale = register_parameter("scale", ones({4}));
  Tensor& shift = register_buffer("shift", ones({4}), /*persistent=*/false);
  nn::Embedding& tokens = add_module("tokens", nn::Embedding(7, 4));
  nn::ModuleList<>& blocks = add_module("blocks", nn::ModuleList<>(2, [] { return nn::Linear(4, 4); }));
  nn::Linear& head = add_module("head", nn::Linear(4, 7, {.bias = false}));

  TiedModel() { head.weight = tokens.weight; }
  Tensor forward(const Tensor& ids) override {
    Tensor x = tokens(ids) * scale + shift;
    for (nn::Layer& block : blocks) x = x + block(x);
    return head(x);
  }
};

std::map<std::string, Subject> subjects() {
  using namespace nn;
  const TransformerOptions post_norm = {.dim_feedforward = 12, .dropout = 0};
  const TransformerOptions pre_norm = {.dim_feedforward = 12,
                                       .dropout = 0,
                                       .activation = silu,
                                       .layer_norm_eps = 0.1,
                                       .batch_first = true,
                                       .norm_first = true,
                                       .bias = false};
  const Tensor classes = tensor({1.0, 2.0, 0.5, 3.0});
  std::map<std::string, Subject> all;
  all["linear"] = subject(Linear(5, 3));
  all["embedding"] = subject(Embedding(7, 3, {.padding_idx = -2}));
  all["tied"] = subject(TiedModel());
  all["conv1d"] = subject(Conv1d(4, 6, 3, {.stride = 2, .padding = 1, .groups = 2}));
  all["conv1d_circular"] = subject(Conv1d(4, 2, 3, {.padding = 2, .bias = false, .padding_mode = PadMode::Circular}));
  all["conv2d"] = subject(Conv2d(4, 3, {3, 2}, {.stride = {1, 2}, .padding = {2, 1}, .dilation = {2, 1}}));
  all["conv2d_same"] = subject(Conv2d(4, 3, 3, {.same_padding = true, .dilation = 2}));
  all["conv2d_reflect"] = subject(Conv2d(4, 3, {2, 3}, {.same_padding = true, .padding_mode = PadMode::Reflect}));
  all["conv_transpose1d"] = subject(ConvTranspose1d(4, 6, 3, {.stride = 2, .output_padding = 1, .groups = 2}));
  all["conv_transpose2d"] = subject(ConvTranspose2d(4, 3, 3, {.stride = 2, .padding = {1, 0}, .dilation = 2}));
  all["batch_norm1d"] = subject(BatchNorm1d(4, {.momentum = {}}));
  all["batch_norm2d"] = subject(BatchNorm2d(4, {.eps = 0.1, .momentum = 0.3}));
  all["batch_norm_bare"] = subject(BatchNorm2d(4, {.affine = false, .track_running_stats = false}));
  all["layer_norm"] = subject(LayerNorm({4, 9}, {.eps = 0.1}));
  all["rms_norm"] = subject(RMSNorm(9));
  all["group_norm"] = subject(GroupNorm(2, 4));
  all["pool1d"] = subject(Sequential{MaxPool1d(2, {.stride = 1, .dilation = 2}), AvgPool1d(2, {.ceil_mode = true}),
                                     AdaptiveMaxPool1d(3), AdaptiveAvgPool1d(2)});
  all["volumes"] = subject(Sequential{Conv3d(4, 3, {3, 1, 2}, {.padding = 1}), BatchNorm3d(3),
                                      ConvTranspose3d(3, 2, 2, {.stride = 2}), MaxPool3d(2),
                                      AvgPool3d(2, {.stride = 1}), AdaptiveMaxPool3d(3), AdaptiveAvgPool3d(2)});
  all["pool2d"] = subject(Sequential{Upsample({.scale_factor = {2}, .mode = InterpolateMode::Bilinear}), MaxPool2d(2),
                                     AvgPool2d(3, {.stride = 1, .padding = 1, .count_include_pad = false}),
                                     AdaptiveMaxPool2d({4, 3}), AdaptiveAvgPool2d(2), Flatten(), Unflatten(1, {2, 8})});
  all["encoder_in_sequence"] = subject(Sequential{Linear(5, 8), TransformerEncoderLayer(8, 2, post_norm), Identity()});
  all["ReLU"] = subject(ReLU());
  all["ReLU6"] = subject(ReLU6());
  all["LeakyReLU"] = subject(LeakyReLU());
  all["PReLU"] = subject(PReLU());
  all["ELU"] = subject(ELU());
  all["SELU"] = subject(SELU());
  all["GELU"] = subject(GELU());
  all["SiLU"] = subject(SiLU());
  all["Mish"] = subject(Mish());
  all["Sigmoid"] = subject(Sigmoid());
  all["Tanh"] = subject(Tanh());
  all["Softplus"] = subject(Softplus());
  all["Hardtanh"] = subject(Hardtanh());
  all["Hardsigmoid"] = subject(Hardsigmoid());
  all["Hardswish"] = subject(Hardswish());
  all["GLU"] = subject(GLU());
  all["softmax"] = subject(Sequential{LogSoftmax(0), Softmax(1)});
  all["dropout"] = subject(Dropout(1));
  all["dropout2d"] = subject(Dropout2d(1));
  all["MSELoss"] = subject<Loss>(MSELoss());
  all["L1Loss"] = subject<Loss>(L1Loss());
  all["SmoothL1Loss"] = subject<Loss>(SmoothL1Loss());
  all["BCELoss"] = subject<Loss>(BCELoss());
  all["huber"] = subject<Loss>(HuberLoss(Reduction::None, 0.2));
  all["kl_div"] = subject<Loss>(KLDivLoss(Reduction::Sum, true));
  all["cross_entropy"] = subject<Loss>(CrossEntropyLoss({.weight = clone(classes), .label_smoothing = 0.1}));
  all["nll"] = subject<Loss>(NLLLoss({.weight = clone(classes), .ignore_index = 1}));
  all["bce_logits"] = subject<Loss>(BCEWithLogitsLoss({.pos_weight = clone(classes)}));
  all["lstm"] = subject<LSTM>(LSTM(5, 4, {.num_layers = 2, .bidirectional = true, .proj_size = 3}));
  all["lstm_unbatched"] = subject<LSTM>(LSTM(5, 4, {.bias = false, .batch_first = true}));
  all["gru"] = subject<GRU>(GRU(5, 4, {.num_layers = 2, .batch_first = true}));
  all["attention"] = subject<MultiheadAttention>(MultiheadAttention(8, 2));
  all["attention_sizes"] =
      subject<MultiheadAttention>(MultiheadAttention(8, 2, {.kdim = 5, .vdim = 3, .batch_first = true}));
  all["attention_unbatched"] = subject<MultiheadAttention>(MultiheadAttention(8, 4, {.bias = false}));
  all["encoder_layer"] = subject<Encoder>(TransformerEncoderLayer(8, 2, post_norm));
  all["encoder"] = subject<Encoder>(TransformerEncoder(8, 2, 2, pre_norm, LayerNorm(8)));
  all["decoder_layer"] = subject<Decoder>(TransformerDecoderLayer(8, 2, post_norm));
  all["decoder"] = subject<Decoder>(TransformerDecoder(8, 2, 2, pre_norm, LayerNorm(8)));
  return all;
}

io::Dict snapshot(const nn::Module& module) {
  io::Dict copy;
  for (const auto& [name, value] : module.state_dict()) copy[name] = clone(value.as_tensor());
  return copy;
}

/// Evaluates the module as it was made, then takes the given state through one training pass.
io::Value run_module(const std::string& name, const io::Value& request) {
  static const std::map<std::string, Subject> all = subjects();
  const auto& [module, call] = all.at(name);
  const Tensors inputs = tensors_of(request.at("inputs"));
  module->eval();
  io::Dict reply = {{"initial_state", snapshot(*module)}, {"initial_outputs", list_of(call(*module, inputs))}};

  module->load_state_dict(request.at("state").as_dict());
  module->train();
  const Tensors outputs = call(*module, inputs);
  if (outputs[0].requires_grad()) sum(sin(outputs[0])).backward();
  io::Dict grads;
  for (const auto& [key, parameter] : module->named_parameters()) grads[key] = parameter.grad();
  reply["outputs"] = list_of(outputs);
  reply["grads"] = grads;
  reply["state"] = module->state_dict();
  return reply;
}

template <class Optimizer>
std::unique_ptr<optim::Optimizer> in_two_groups(const Tensors& params) {
  auto optimizer = std::make_unique<Optimizer>(params[0]);
  optimizer->add_param_group(TensorList(params).drop_first(1), {});
  return optimizer;
}

/// Resumes from a state, which brings the options, and takes a step for each list of gradients.
io::Value run_optimizer(const std::string& /*name*/, const io::Value& request) {
  const Tensors params = tensors_of(request.at("params"));
  const std::string& kind = request.at("kind").as_string();
  const auto optimizer = kind == "SGD"        ? in_two_groups<optim::SGD>(params)
                         : kind == "Adam"     ? in_two_groups<optim::Adam>(params)
                         : kind == "AdamW"    ? in_two_groups<optim::AdamW>(params)
                         : kind == "Adagrad"  ? in_two_groups<optim::Adagrad>(params)
                         : kind == "Adadelta" ? in_two_groups<optim::Adadelta>(params)
                         : kind == "Adamax"   ? in_two_groups<optim::Adamax>(params)
                         : kind == "NAdam"    ? in_two_groups<optim::NAdam>(params)
                         : kind == "RAdam"    ? in_two_groups<optim::RAdam>(params)
                                              : in_two_groups<optim::RMSprop>(params);
  const io::Dict defaults = optimizer->state_dict();
  optimizer->load_state_dict(request.at("state").as_dict());
  for (const io::Value& step : request.at("grads").as_list()) {
    const Tensors grads = tensors_of(step);
    for (size_t i = 0; i < params.size(); ++i) params[i].set_grad(grads[i]);
    optimizer->step();
  }
  return io::Dict{{"defaults", defaults}, {"params", list_of(params)}, {"state", optimizer->state_dict()}};
}

std::vector<optim::LRScheduler> make_schedulers(const std::string& name, optim::Optimizer& sgd) {
  using namespace optim;
  if (name == "lambda") return {LambdaLR(sgd, [](int64_t epoch) { return 1.0 / static_cast<double>(epoch + 2); })};
  if (name == "step") return {StepLR(sgd, 3)};
  if (name == "multi_step") return {MultiStepLR(sgd, {2, 5, 5}, 0.5)};
  if (name == "constant") return {ConstantLR(sgd)};
  if (name == "polynomial") return {PolynomialLR(sgd, 8, 2)};
  if (name == "cosine") return {CosineAnnealingLR(sgd, 7, 0.01)};
  if (name == "restarts") return {CosineAnnealingWarmRestarts(sgd, 2, 2, 0.01)};
  if (name == "one_cycle") return {OneCycleLR(sgd, 1, 14)};
  if (name == "one_cycle_linear") return {OneCycleLR(sgd, 1, 14, {.anneal_strategy = AnnealStrategy::Linear})};
  if (name == "sequential") return {SequentialLR(sgd, {LinearLR(sgd, 0.1), CosineAnnealingLR(sgd, 8)}, {4})};
  return {LinearLR(sgd), ExponentialLR(sgd, 0.9)};
}

/// The rates of two groups and the momentum, before a step for each metric.
io::Value run_scheduler(const std::string& name, const io::Value& metrics) {
  optim::SGD sgd(zeros({1}), {.lr = 0.5, .momentum = 0.5});
  sgd.add_param_group(zeros({1}), {.lr = 0.2, .momentum = 0.5});
  const bool on_plateau = name == "plateau";
  optim::ReduceLROnPlateau plateau(sgd, {.patience = 1, .threshold = 0.05, .cooldown = 1, .min_lr = 0.004});
  auto schedulers = on_plateau ? std::vector<optim::LRScheduler>() : make_schedulers(name, sgd);
  io::List rates;
  for (const io::Value& metric : metrics.as_list()) {
    rates.emplace_back(io::List{sgd.lr(0), sgd.lr(1), sgd.momentum(1)});
    for (optim::LRScheduler& scheduler : schedulers) scheduler.step();
    if (on_plateau) plateau.step(metric.as_double());
  }
  return rates;
}

io::Value echo(const std::string& /*name*/, const io::Value& request) { return request; }

}  // namespace
}  // namespace sorus

int main(int argc, char** argv) {
  using namespace sorus;
  if (argc != 4) return 2;
  const std::map<std::string, decltype(&echo)> tasks = {
      {"modules", run_module}, {"optimizers", run_optimizer}, {"schedulers", run_scheduler}, {"echo", echo}};
  manual_seed(0);
  const io::Value requests = load(argv[2]);
  io::Dict replies;
  for (const auto& [name, request] : requests.as_dict()) {
    try {
      replies[name] = tasks.at(argv[1])(io::to_string(name), request);
    } catch (const std::exception& error) {
      replies[name] = error.what();
    }
  }
  save(replies, argv[3]);
}
