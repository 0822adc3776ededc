#include "primitives/max_pool.h"

#include "core/check.h"
#include "primitives/split.h"

namespace sorus::prim {
namespace {

Layout with_planes(const Signature& signature, Pair size, bool channels_last) {
  const MemoryFormat format = channels_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous;
  for (const Layout& input : signature.inputs) {
    SORUS_CHECK(input.dim() == 4 && input.is_contiguous(format),
                "max_pool: expected dense 4-d images, but got shape {} and strides {}", input.sizes, input.strides);
  }
  const Layout& input = signature.inputs.at(0);
  const Shape sizes = {input.sizes[0], input.sizes[1], size[0], size[1]};
  checked_numel("max_pool", sizes);
  return Layout::contiguous(input.dtype, sizes, format);
}

void infer_max_pool(Signature& signature) {
  const auto attributes = signature.attributes.as<MaxPoolAttributes>();
  const Layout values =
      with_planes(signature, {attributes.rows.count, attributes.columns.count}, attributes.channels_last);
  SORUS_CHECK_AS(NotImplementedError, values.dtype != DType::Bool, "max_pool: not implemented for bool");
  signature.outputs = {values,
                       attributes.with_indices ? Layout{DType::Int64, values.sizes, values.strides} : Layout::absent()};
}

void infer_max_pool_backward(Signature& signature) {
  const auto attributes = signature.attributes.as<MaxPoolBackwardAttributes>();
  const Layout& indices = signature.inputs.at(1);
  SORUS_CHECK(indices.dtype == DType::Int64 && indices.sizes == signature.inputs[0].sizes,
              "max_pool: expected int64 indices of shape {}, but got {} of shape {}", signature.inputs[0].sizes,
              indices.dtype, indices.sizes);
  signature.outputs = {with_planes(signature, attributes.size, attributes.channels_last)};
}

}  // namespace

const Primitive max_pool = {"max_pool", 0, infer_max_pool, split_images};
const Primitive max_pool_backward = {"max_pool_backward", 0, infer_max_pool_backward, split_images};

}  // namespace sorus::prim
