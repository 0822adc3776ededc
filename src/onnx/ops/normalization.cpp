// Statistics are computed in float32 or in the input's type, whichever is wider, whatever `stash_type` says.
#include "sorus/ops/normalization.h"

#include "onnx/ops/common.h"
#include "sorus/ops/batch_norm.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/reduction.h"

namespace sorus::onnx {
namespace {

constexpr VarianceOptions kPopulation = {.correction = 0, .keepdim = true};

double epsilon_of(const NodeInfo& node, double fallback = 1e-5F) { return node.float_attribute("epsilon", fallback); }

DType stash_type(const NodeInfo& node) { return real_attribute(node, "stash_type", DType::Float32); }

Shape axes_from(int64_t axis, const Tensor& x) {
  const Shape axes = all_axes(x.dim());
  return IntList(axes).drop_first(axis);
}

/// Whether a fused norm can apply `parameter`.
bool is_plain(const Tensor& parameter, const Tensor& x, int64_t axis) {
  if (!parameter.defined()) return true;
  SORUS_EXPECT(is_broadcastable_to(parameter.sizes(), x.sizes()),
               "a scale or bias of shape {} does not broadcast to {}", parameter.sizes(), x.sizes());
  return parameter.sizes() == x.sizes().drop_first(axis) && parameter.dtype() == x.dtype();
}

Tensor layer_normalized(const Tensor& x, int64_t axis, const Tensor& scale, const Tensor& bias, double epsilon) {
  const IntList sizes = x.sizes().drop_first(axis);
  const bool plain_bias = is_plain(bias, x, axis);
  if (is_plain(scale, x, axis) && plain_bias) return layer_norm(x, sizes, scale, bias, epsilon);
  return to(plus(layer_norm(widened(x), sizes, {}, {}, epsilon) * scale, bias), x.dtype());
}

Tensor rms_normalized(const Tensor& x, int64_t axis, const Tensor& scale, double epsilon) {
  const IntList sizes = x.sizes().drop_first(axis);
  if (is_plain(scale, x, axis)) return rms_norm(x, sizes, scale, epsilon);
  return to(rms_norm(widened(x), sizes, {}, epsilon) * scale, scale.dtype());
}

void layer_normalization(Context& c) {
  const Tensor& x = real_input(c, 0);
  const int64_t axis = axis_of(c.int_attribute("axis", -1), x.dim());
  const DType stash = stash_type(c);
  c.output(layer_normalized(x, axis, c.tensor(1), c.optional_tensor(2), epsilon_of(c)));
  if (!c.wants_output(1) && !c.wants_output(2)) return;
  const auto [variance, average] = var_mean(widened(x), axes_from(axis, x), kPopulation);
  c.output(to(average, stash));
  c.output(to(rsqrt(variance + epsilon_of(c)), stash));
}

void rms_normalization(Context& c) {
  const Tensor& x = real_input(c, 0);
  const int64_t axis = axis_of(c.int_attribute("axis", -1), x.dim());
  const DType stash = stash_type(c);
  c.output(rms_normalized(x, axis, real_input(c, 1), epsilon_of(c)));
  if (c.wants_output(1)) c.output(to(rsqrt(mean(square(widened(x)), axes_from(axis, x), true) + epsilon_of(c)), stash));
}

void check_batch_normalization(const NodeInfo& node) {
  SORUS_CHECK_AS(NotImplementedError, flag(node, "spatial", true), "spatial=0 is not supported");
  for (size_t index = 1; index < node.num_outputs() && !flag(node, "training_mode"); ++index) {
    SORUS_CHECK_AS(NotImplementedError, !node.wants_output(index), "more than one output needs training_mode=1");
  }
}

void batch_normalization(Context& c) {
  const Tensor& given = real_input(c, 0);
  const Tensor x = given.dim() == 1 ? unsqueeze(given, 1) : given;
  SORUS_EXPECT(x.dim() >= 2, "the input must have a batch dimension");
  const auto parameter = [&](size_t index) {
    expect_shape("each parameter", c.tensor(index), {x.size(1)});
    return to(c.tensor(index), compute_dtype(x.dtype()));
  };
  const Tensor scale = parameter(1), bias = parameter(2), old_mean = parameter(3), old_variance = parameter(4);
  const auto output = [&](const Tensor& y) { c.output(given.dim() == 1 ? squeeze(y, 1) : y); };
  if (!flag(c, "training_mode"))
    return output(batch_norm(x, old_mean, old_variance, scale, bias, false, 0, epsilon_of(c)));
  Shape axes = all_axes(x.dim());
  axes.erase(axes.begin() + 1);
  const auto [variance, average] = var_mean(widened(x), axes, kPopulation);
  output(to((x - average) * (rsqrt(variance + epsilon_of(c)) * along(scale, 1, x.dim())) + along(bias, 1, x.dim()),
            x.dtype()));
  const double momentum = c.float_attribute("momentum", 0.9F);
  c.output(to(lerp(ravel(average), old_mean, momentum), c.tensor(3).dtype()));
  c.output(to(lerp(ravel(variance), old_variance, momentum), c.tensor(4).dtype()));
}

void instance_normalization(Context& c) {
  const Tensor& x = real_input(c, 0);
  SORUS_EXPECT(x.dim() >= 3, "the input must have a batch, channels and more, but has shape {}", x.sizes());
  c.output(group_norm(x, x.size(1), c.tensor(1), c.tensor(2), epsilon_of(c)));
}

/// Before opset 21, the scale and the bias have one value for each group.
void group_normalization(Context& c) {
  const Tensor& x = real_input(c, 0);
  SORUS_EXPECT(x.dim() >= 2, "the input must have a batch and channels, but has shape {}", x.sizes());
  const int64_t groups = extent_attribute(c, "num_groups");
  stash_type(c);
  const auto parameter = [&](size_t index) {
    expect_shape("each parameter", c.tensor(index), {c.opset() < 21 ? groups : x.size(1)});
    return c.opset() < 21 ? repeat_interleave(c.tensor(index), x.size(1) / groups) : c.tensor(index);
  };
  c.output(group_norm(x, groups, parameter(1), parameter(2), epsilon_of(c)));
}

void lrn(Context& c) {
  const Tensor x = widened(real_input(c, 0));
  SORUS_EXPECT(x.dim() >= 2, "the input must have a batch and channels, but has shape {}", x.sizes());
  const int64_t size = extent_attribute(c, "size"), channels = x.size(1);
  if (x.numel() == 0) return c.output(c.tensor(0));
  const int64_t before = std::min((size - 1) / 2, channels), after = std::min(size / 2, channels);
  const Tensor sums = sum(unfold(pad_axis(square(x), 1, before, after), 1, before + 1 + after, 1), -1);
  const Tensor base =
      sums * (c.float_attribute("alpha", 1e-4F) / static_cast<double>(size)) + c.float_attribute("bias", 1);
  c.output(to(x * pow(base, -c.float_attribute("beta", 0.75)), c.tensor(0).dtype()));
}

void lp_normalization(Context& c) {
  const Tensor x = widened(real_input(c, 0));
  const int64_t p = c.int_attribute("p", 2), axis = axis_of(c.int_attribute("axis", -1), x.dim());
  SORUS_EXPECT(p == 1 || p == 2, "'p' must be 1 or 2, but is {}", p);
  if (x.numel() == 0) return c.output(c.tensor(0));
  // Dividing by the largest element first keeps the squares in range.
  const Tensor largest = amax(abs(x.detach()), axis, true), is_zero = eq(largest, 0);
  const Tensor scaled = x / masked_fill(largest, logical_or(is_zero, isinf(largest)), 1);
  c.output(to(scaled / masked_fill(vector_norm(scaled, static_cast<double>(p), axis, true), is_zero, 1),
              c.tensor(0).dtype()));
}

void mean_variance_normalization(Context& c) {
  const Tensor x = widened(real_input(c, 0));
  const Shape axes = c.has_attribute("axes") ? axes_of(c.ints_attribute("axes"), x.dim()) : axes_of({0, 2, 3}, x.dim());
  const auto [deviation, average] = std_mean(x, axes, kPopulation);
  c.output(to((x - average) / (deviation + epsilon_of(c, 1e-9F)), c.tensor(0).dtype()));
}

/// Outputs 1 and 2 are statistics that only ONNX Runtime's own gradients use.
void check_skip(const NodeInfo& node) {
  SORUS_CHECK_AS(NotImplementedError, !node.wants_output(1) && !node.wants_output(2),
                 "the mean and inv_std_var outputs are not supported");
}

template <bool simplified>
void skip_layer_normalization(Context& c) {
  const Tensor total = plus(real_input(c, 0) + c.tensor(1), c.optional_tensor(simplified ? 3 : 4));
  expect_shape("the sum of the inputs", total, c.tensor(0).sizes());
  const int64_t axis = axis_of(-1, total.dim());
  const double epsilon = epsilon_of(c, 1e-12F);
  c.output(simplified ? rms_normalized(total, axis, c.tensor(2), epsilon)
                      : layer_normalized(total, axis, c.tensor(2), c.optional_tensor(3), epsilon));
  c.output({});
  c.output({});
  c.output(total);
}

void embed_layer_normalization(Context& c) {
  const Tensor& words = index_input(c, 0);
  expect_rank("input_ids", words, 2);
  expect_shape("the mask", c.optional_tensor(7), words.sizes());
  Tensor total = embedding(words, real_input(c, 2)) +
                 embedding(c.has_input(8) ? index_input(c, 8) : positions(words.size(1), words), c.tensor(3));
  if (c.has_input(1)) total = total + embedding(index_input(c, 1), c.tensor(4));
  expect_shape("the sum of the embeddings", total, {words.size(0), words.size(1), c.tensor(2).size(1)});
  c.output(layer_normalized(total, 2, c.tensor(5), c.tensor(6), epsilon_of(c, 1e-12F)));
  c.output(c.has_input(7) ? sum(eq(c.tensor(7), 1), 1, false, DType::Int32)
                          : new_zeros(words, {words.size(0)}, {.dtype = DType::Int32}));
  c.output(total);
}

const Registration kRows({
    // Before opset 17 this, like SimplifiedLayerNormalization, is ONNX Runtime's addition to the standard domain.
    {"LayerNormalization", 1, {2, 3}, "axis epsilon stash_type", layer_normalization},
    {"SimplifiedLayerNormalization", 1, {2}, "axis epsilon stash_type", rms_normalization},
    {"RMSNormalization", 23, {2}, "axis epsilon stash_type", rms_normalization},
    {"BatchNormalization",
     7,
     {5},
     "epsilon momentum spatial training_mode",
     batch_normalization,
     {.statistics = inputs({3, 4}), .check = check_batch_normalization}},
    {"InstanceNormalization", 6, {3}, "epsilon", instance_normalization},
    {"GroupNormalization", 18, {3}, "epsilon num_groups stash_type", group_normalization},
    {"LRN", 1, {1}, "alpha beta bias size", lrn},
    {"LpNormalization", 1, {1}, "axis p", lp_normalization},
    {"MeanVarianceNormalization", 9, {1}, "axes epsilon", mean_variance_normalization},

    {"SkipLayerNormalization",
     1,
     {3, 5},
     "epsilon",
     skip_layer_normalization<false>,
     {.check = check_skip, .domain = kMicrosoft}},
    {"SkipSimplifiedLayerNormalization",
     1,
     {3, 4},
     "epsilon",
     skip_layer_normalization<true>,
     {.check = check_skip, .domain = kMicrosoft}},
    {"EmbedLayerNormalization",
     1,
     {1, 9},
     "epsilon mask_index_type",
     embed_layer_normalization,
     {.domain = kMicrosoft}},
});

}  // namespace
}  // namespace sorus::onnx
