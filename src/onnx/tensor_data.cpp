#include "onnx/tensor_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/check.h"
#include "dispatch/dispatch.h"
#include "dispatch/loading.h"
#include "dispatch/quantized.h"
#include "sorus/ops/copy.h"

namespace sorus::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX files are little-endian");

/// The element `index` of a stream of `width`-bit elements, which fills each byte from its lowest bit.
uint32_t element_bits(std::string_view bytes, int64_t index, int64_t width) {
  const int64_t first = index * width / 8;
  uint64_t window = 0;
  std::memcpy(&window, bytes.data() + first, std::min<size_t>(sizeof window, bytes.size() - first));
  return static_cast<uint32_t>(window >> (index * width % 8) & ((uint64_t{1} << width) - 1));
}

/// A float of a sign, an exponent and a mantissa, taking every code for a finite number.
float finite_value(uint32_t code, int exponent_bits, int mantissa_bits, int bias) {
  const int mantissa = static_cast<int>(code) & ((1 << mantissa_bits) - 1);
  const int exponent = static_cast<int>(code >> mantissa_bits) & ((1 << exponent_bits) - 1);
  const int significand = exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits);
  const float magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - mantissa_bits);
  return code >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

float small_float_value(ElementType type, uint32_t code) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const uint32_t magnitude = code & 0x7F;
  switch (type) {
    case ElementType::Float8E4M3FN: return magnitude == 0x7F ? kNan : finite_value(code, 4, 3, 7);
    case ElementType::Float8E4M3FNUZ: return code == 0x80 ? kNan : finite_value(code, 4, 3, 8);
    case ElementType::Float8E5M2:
      if (magnitude == 0x7C) return code == magnitude ? kInfinity : -kInfinity;
      return magnitude > 0x7C ? kNan : finite_value(code, 5, 2, 15);
    case ElementType::Float8E5M2FNUZ: return code == 0x80 ? kNan : finite_value(code, 5, 2, 16);
    case ElementType::Float8E8M0: return code == 0xFF ? kNan : std::ldexp(1.0F, static_cast<int>(code) - 127);
    case ElementType::Float6E2M3: return finite_value(code, 2, 3, 1);
    case ElementType::Float6E3M2: return finite_value(code, 3, 2, 3);
    default: return finite_value(code, 2, 1, 1);
  }
}

/// For the carried types that are narrower than their carrier.
void widen(const TensorProto& proto, const HostTensor& target) {
  const int64_t width = bits(proto.data_type);
  const DType dtype = target.tensor.dtype();
  for (int64_t index = 0, count = target.tensor.numel(); index < count; ++index) {
    const uint32_t code = element_bits(proto.raw_data.view, index, width);
    if (dtype == DType::Float32) {
      static_cast<float*>(target.data)[index] = small_float_value(proto.data_type, code);
    } else if (dtype == DType::Int64) {
      static_cast<int64_t*>(target.data)[index] = code;
    } else if (dtype == DType::Int32) {
      static_cast<uint32_t*>(target.data)[index] = code;
    } else {
      const bool is_negative = dtype == DType::Int8 && code >> (width - 1);
      static_cast<uint8_t*>(target.data)[index] = static_cast<uint8_t>(is_negative ? code - (1U << width) : code);
    }
  }
}

}  // namespace

int64_t element_count(const std::vector<int64_t>& dims) {
  SORUS_CHECK_AS(ValueError, std::ssize(dims) <= kMaxDims, "it has {} dimensions, but the limit is {}", dims.size(),
                 kMaxDims);
  // Leaves room for the size in bits, and bounds the other sizes of an empty tensor too.
  constexpr int64_t kMost = INT64_MAX / 256;
  int64_t count = 1;
  int64_t bound = 1;
  for (const int64_t size : dims) {
    SORUS_CHECK_AS(ValueError, size >= 0 && size <= kMost / bound, "its shape {} is not possible", IntList(dims));
    bound *= std::max<int64_t>(size, 1);
    count *= size;
  }
  return count;
}

int64_t byte_count(const TensorProto& proto) { return (element_count(proto.dims) * bits(proto.data_type) + 7) / 8; }

Tensor decode(const TensorProto& proto) {
  const DType dtype = carrier(proto.data_type);
  const std::string_view bytes = proto.raw_data.view;
  SORUS_CHECK_AS(ValueError, std::ssize(bytes) == byte_count(proto), "the tensor '{}' has {} bytes, but needs {}",
                 proto.name, bytes.size(), byte_count(proto));
  const HostTensor target = allocate_on_host(dtype, proto.dims);
  if (dtype == DType::Bool) {
    for (size_t index = 0; index < bytes.size(); ++index) static_cast<bool*>(target.data)[index] = bytes[index] != 0;
  } else if (bits(proto.data_type) != 8 * element_size(dtype)) {
    widen(proto, target);
  } else if (!bytes.empty()) {
    std::memcpy(target.data, bytes.data(), bytes.size());
  }
  proto.raw_data.put_away();
  put_away({target.tensor});
  return target.tensor;
}

Tensor decode(const SparseTensorProto& proto) {
  const Tensor values = decode(proto.values);
  const Tensor indices = decode(proto.indices);
  const int64_t rank = std::ssize(proto.dims);
  const int64_t total = element_count(proto.dims);
  const bool is_flat = indices.dim() == 1;
  SORUS_CHECK_AS(ValueError,
                 values.dim() == 1 && proto.indices.data_type == ElementType::Int64 &&
                     (is_flat ? indices.sizes() == values.sizes() : indices.sizes() == IntList{values.numel(), rank}),
                 "the sparse tensor '{}' has values of shape {}, but {} indices of shape {}", proto.values.name,
                 values.sizes(), name(proto.indices.data_type), indices.sizes());
  const IntList limits = is_flat ? IntList(total) : IntList(proto.dims);
  const int64_t* coordinate = indices.data<int64_t>();
  std::vector<int64_t> places(values.numel());
  for (int64_t& place : places) {
    for (const int64_t limit : limits) {
      SORUS_CHECK_AS(ValueError, *coordinate >= 0 && *coordinate < limit,
                     "the sparse tensor '{}' has the index {}, which is outside its shape {}", proto.values.name,
                     *coordinate, IntList(proto.dims));
      place = place * limit + *coordinate++;
    }
  }

  const int64_t width = element_size(values.dtype());
  const HostTensor dense = allocate_on_host(values.dtype(), proto.dims);
  if (total > 0) std::memset(dense.data, 0, total * width);
  const char* source = static_cast<const char*>(host_read("onnx.load", values));
  for (size_t index = 0; index < places.size(); ++index) {
    std::memcpy(static_cast<char*>(dense.data) + places[index] * width, source + index * width, width);
  }
  put_away({dense.tensor});
  return dense.tensor;
}

TensorProto encode(std::string name, const Tensor& tensor) {
  const auto values = std::make_shared<const Tensor>(decoded(contiguous(to(tensor.detach(), {.device = kCpu}))));
  const char* data = static_cast<const char*>(host_read("onnx.save", *values));
  return {.name = std::move(name),
          .data_type = element_type(tensor.dtype()),
          .dims = {tensor.sizes().begin(), tensor.sizes().end()},
          .raw_data = {std::string_view(data, tensor.numel() * element_size(tensor.dtype())), values}};
}

}  // namespace sorus::onnx
