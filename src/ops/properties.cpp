// The schema rows of what a tensor says about itself, and of its conversions.
#include "core/tensor_impl.h"
#include "ops/schema/row.h"
#include "sorus/ops/copy.h"

namespace sorus {
namespace {

template <DType dtype>
Tensor cast(const Tensor& input, MemoryFormat format) {
  return to(input, {.dtype = dtype, .memory_format = format});
}

Tensor to_dtype(const Tensor& input, DType dtype, bool, bool copy, std::optional<MemoryFormat> format) {
  return to(input, {.dtype = dtype, .memory_format = format}, copy);
}

Tensor to_device(const Tensor& input, std::optional<Device> device, std::optional<DType> dtype, bool, bool copy,
                 std::optional<MemoryFormat> format) {
  return to(input, {.dtype = dtype, .device = device, .memory_format = format}, copy);
}

Tensor to_other(const Tensor& input, const Tensor& other, bool, bool copy, std::optional<MemoryFormat> format) {
  return to(input, {.dtype = other.dtype(), .device = other.device(), .memory_format = format}, copy);
}

const schema::Rows kRows = {
    {"shape(input)", kProperty, +[](const Tensor& input) { return Shape(input.sizes()); }},
    {"dtype(input)", kProperty, +[](const Tensor& input) { return input.dtype(); }},
    {"device(input)", kProperty, +[](const Tensor& input) { return input.device(); }},
    {"ndim(input)", kProperty, +[](const Tensor& input) { return input.dim(); }},
    {"is_leaf(input)", kProperty, +[](const Tensor& input) { return input.is_leaf(); }},
    {"is_meta(input)", kProperty, +[](const Tensor& input) { return input.is_meta(); }},
    {"itemsize(input)", kProperty, +[](const Tensor& input) { return element_size(input.dtype()); }},
    {"_base(input)", kProperty, +[](const Tensor& input) { return impl(input).base; }},
    {"_version(input)", kProperty, +[](const Tensor& input) { return static_cast<int64_t>(impl(input).version()); }},
    {"_strides(input)", kProperty, +[](const Tensor& input) { return Shape(input.strides()); }},
    {"size(input, dim)", kMethod, +[](const Tensor& input, int64_t dim) { return input.size(dim); }},
    {"size(input)", kMethod, +[](const Tensor& input) { return Shape(input.sizes()); }},
    {"dim|ndimension(input)", kMethod, +[](const Tensor& input) { return input.dim(); }},
    {"numel(input)", kFunction | kMethod, +[](const Tensor& input) { return input.numel(); }},
    {"nelement(input)", kMethod, +[](const Tensor& input) { return input.numel(); }},
    {"element_size(input)", kMethod, +[](const Tensor& input) { return element_size(input.dtype()); }},
    {"storage_offset(input)", kMethod, +[](const Tensor& input) { return input.storage_offset(); }},
    {"is_floating_point(input)", kFunction | kMethod, +[](const Tensor& input) { return input.is_floating_point(); }},
    {"is_contiguous(input, memory_format=contiguous_format)", kMethod,
     +[](const Tensor& input, MemoryFormat format) { return input.is_contiguous(format); }},
    {"item(input)", kMethod, +[](const Tensor& input) { return input.item(); }},
    {"requires_grad_(input, requires_grad=True)", kMethod,
     +[](const Tensor& input, bool value) { return input.requires_grad_(value); }},
    {"retain_grad(input)", kMethod, +[](const Tensor& input) { input.retain_grad(); }},
    {"to(input, dtype, non_blocking=False, copy=False, *, memory_format=None)", kMethod, to_dtype},
    {"to(input, device=None, dtype=None, non_blocking=False, copy=False, *, memory_format=None)", kMethod, to_device},
    {"to(input, other, non_blocking=False, copy=False, *, memory_format=None)", kMethod, to_other},
    {"bool(input, *, memory_format=preserve_format)", kMethod, cast<DType::Bool>},
    {"byte(input, *, memory_format=preserve_format)", kMethod, cast<DType::UInt8>},
    {"char(input, *, memory_format=preserve_format)", kMethod, cast<DType::Int8>},
    {"short(input, *, memory_format=preserve_format)", kMethod, cast<DType::Int16>},
    {"int(input, *, memory_format=preserve_format)", kMethod, cast<DType::Int32>},
    {"long(input, *, memory_format=preserve_format)", kMethod, cast<DType::Int64>},
    {"half(input, *, memory_format=preserve_format)", kMethod, cast<DType::Float16>},
    {"bfloat16(input, *, memory_format=preserve_format)", kMethod, cast<DType::BFloat16>},
    {"float(input, *, memory_format=preserve_format)", kMethod, cast<DType::Float32>},
    {"double(input, *, memory_format=preserve_format)", kMethod, cast<DType::Float64>},
};

}  // namespace
}  // namespace sorus
