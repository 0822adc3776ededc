#include "primitives/attention.h"

#include "core/check.h"
#include "core/element.h"
#include "primitives/inference.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

Shape with_last(const Layout& layout, int64_t size) {
  Shape sizes = layout.sizes;
  sizes.back() = size;
  return sizes;
}

void check_operands(const Signature& signature) {
  const Layout& query = signature.inputs.at(0);
  const Layout& key = signature.inputs.at(1);
  const Layout& value = signature.inputs.at(2);
  const Layout& mask = signature.inputs.at(3);
  const int64_t dims = query.dim();
  SORUS_CHECK(compute_dtype(query.dtype) == DType::Float32 && key.dtype == query.dtype && value.dtype == query.dtype,
              "attention: dtypes {}, {} and {} are not supported", query.dtype, key.dtype, value.dtype);
  bool fit = dims >= 2 && key.dim() == dims && value.dim() == dims && query.numel() > 0 && key.numel() > 0 &&
             value.numel() > 0 && with_last(value, query.sizes.back()) == key.sizes;
  if (fit && dims > 2) {
    fit = IntList(query.sizes).drop_last(3) == IntList(key.sizes).drop_last(3) &&
          query.sizes[dims - 3] % key.sizes[dims - 3] == 0;
  }
  SORUS_CHECK(fit && (!mask.present || is_broadcastable_to(mask.sizes, with_last(query, key.sizes[dims - 2]))),
              "attention: shapes {}, {} and {} and a mask of shape {} do not fit", query.sizes, key.sizes, value.sizes,
              mask.sizes);
}

void infer_attention(Signature& signature) {
  check_operands(signature);
  const Layout& query = signature.inputs[0];
  const bool keeps_statistics = signature.attributes.as<AttentionAttributes>().keeps_statistics;
  infer_outputs("attention", signature,
                {attention_result(query, signature.inputs[2].sizes.back()),
                 keeps_statistics ? Layout::contiguous(DType::Float32, with_last(query, 2)) : Layout::absent()});
}

void infer_attention_backward(Signature& signature) {
  check_operands(signature);
  const Shape sizes = with_last(signature.inputs[0], signature.inputs[2].sizes.back());
  const Layout& statistics = signature.inputs.at(5);
  SORUS_CHECK(signature.inputs[4].sizes == sizes && signature.inputs.at(6).sizes == sizes &&
                  statistics.sizes == with_last(signature.inputs[0], 2) && statistics.dtype == DType::Float32,
              "attention: the result, its statistics and its gradient do not fit a result of shape {}", sizes);
  const auto like = [&](size_t i) {
    Layout layout = attention_result(signature.inputs[i], signature.inputs[i].sizes.back());
    if (i < signature.outputs.size()) layout.strides = signature.outputs[i].strides;
    return layout;
  };
  infer_outputs("attention", signature, {like(0), like(1), like(2)});
}

}  // namespace

Layout attention_result(const Layout& query, int64_t value_features) {
  if (query.dim() == 4 && query.sizes.back() == value_features && query.strides.back() == 1) {
    return Layout::like(query, query.dtype);
  }
  return Layout::contiguous(query.dtype, with_last(query, value_features));
}

const Primitive attention = {"attention", 0, infer_attention, split_attention};
const Primitive attention_backward = {"attention_backward", 0, infer_attention_backward, split_attention};

}  // namespace sorus::prim
