#include "onnx/tensor_reader.h"

#include <utility>

#include "onnx/messages.h"
#include "onnx/tensor_data.h"
#include "onnx/wire.h"

namespace sorus::onnx {
namespace {

/// The fields that can hold a tensor's values, by their numbers.
enum DataField : uint32_t {
  kNone = 0,
  kFloats = 4,
  kInt32s = 5,
  kStrings = 6,
  kInt64s = 7,
  kRaw = 9,
  kDoubles = 10,
  kUInt64s = 11
};

DataField typed_field(ElementType type) {
  switch (type) {
    case ElementType::Float32:
    case ElementType::Complex64: return kFloats;
    case ElementType::Float64:
    case ElementType::Complex128: return kDoubles;
    case ElementType::Int64: return kInt64s;
    case ElementType::UInt32:
    case ElementType::UInt64: return kUInt64s;
    case ElementType::String: return kStrings;
    default: return kInt32s;
  }
}

/// An entry holds one element, except that it holds a byte of 2- or 4-bit ones.
std::string pack(const std::vector<int64_t>& entries, ElementType type) {
  const int64_t width = bits(type) < 6 ? 8 : bits(type);
  std::string bytes;
  bytes.reserve((entries.size() * width + 7) / 8);
  if (width % 8 == 0) {
    for (const int64_t& entry : entries) bytes.append(reinterpret_cast<const char*>(&entry), width / 8);
    return bytes;
  }
  uint32_t window = 0;
  int64_t held = 0;
  for (const int64_t entry : entries) {
    window |= (static_cast<uint32_t>(entry) & ((1U << width) - 1)) << held;
    for (held += width; held >= 8; held -= 8, window >>= 8) bytes.push_back(static_cast<char>(window));
  }
  if (held > 0) bytes.push_back(static_cast<char>(window));
  return bytes;
}

struct Data {
  DataField field = kNone;
  bool is_mixed = false;
  bool is_external = false;
  std::vector<int64_t> integers = {};
  /// Floats or doubles: in the message while they are one run, as writers pack them, and else joined.
  Bytes run = {};
  std::string reals = {};

  void append_reals(const Bytes& more) {
    if (run.view.empty() && reals.empty()) {
      run = more;
    } else {
      reals.append(std::exchange(run, {}).view).append(more.view);
    }
  }
};

void settle(TensorProto& tensor, Data data) {
  const ElementType type = tensor.data_type;
  SORUS_CHECK_AS(ValueError, type != ElementType::Undefined, "it has no element type");
  const int64_t needed = byte_count(tensor);
  if (!data.is_external) tensor.external_data.clear();
  SORUS_CHECK_AS(ValueError, !data.is_external || !tensor.external_data.empty(), "its external data has no location");
  if (data.is_external) {
    tensor.raw_data = {};
    return;
  }
  const bool is_raw = data.field == kRaw && type != ElementType::String;
  SORUS_CHECK_AS(ValueError, !data.is_mixed && (data.field == kNone || is_raw || data.field == typed_field(type)),
                 "its values are not stored as {}", name(type));
  if (type == ElementType::String) {
    SORUS_CHECK_AS(ValueError, std::ssize(tensor.string_data) == element_count(tensor.dims),
                   "it has {} strings, but its shape is {}", tensor.string_data.size(), IntList(tensor.dims));
    return;
  }
  if (!data.run.view.empty()) {
    tensor.raw_data = std::move(data.run);
  } else if (!is_raw) {
    tensor.raw_data = Bytes::stowing(data.integers.empty() ? std::move(data.reals) : pack(data.integers, type));
  }
  SORUS_CHECK_AS(ValueError, std::ssize(tensor.raw_data.view) == needed, "it has {} bytes, but {}{} needs {}",
                 tensor.raw_data.view.size(), name(type), IntList(tensor.dims), needed);
}

}  // namespace

StringPairs read_metadata(std::string_view rest, uint32_t field) {
  StringPairs pairs;
  try {
    for (Message m(rest); m.next();) m.field() == field ? read_pair(m.bytes(), pairs) : m.skip();
  } catch (const std::exception&) {
    pairs.clear();
  }
  return pairs;
}

void read_pair(std::string_view message, StringPairs& pairs) {
  auto& [key, value] = pairs.emplace_back();
  for (Message m(message); m.next();) {
    switch (m.field()) {
      case 1: key = m.text(); break;
      case 2: value = m.text(); break;
      default: m.skip();
    }
  }
}

TensorProto read_tensor(const Bytes& message) {
  TensorProto tensor;
  Data data;
  int64_t type = 0;
  bool is_segment = false;
  for (Message m(message.view); m.next();) {
    const auto size = [&] {
      return data.integers.size() + data.run.view.size() + data.reals.size() + tensor.string_data.size() +
             tensor.raw_data.view.size();
    };
    const size_t size_before = size();
    switch (m.field()) {
      case 1: tensor.dims.size() > kMaxDims ? m.skip() : m.append_integers(tensor.dims); break;
      case 2: type = m.integer(); break;
      case 3:
        is_segment = true;
        m.skip();
        break;
      case 8: tensor.name = m.text(); break;
      case 13: read_pair(m.bytes(), tensor.external_data); break;
      case 14: data.is_external = m.integer() == 1; break;
      case kFloats:
      case kDoubles:
      case kInt32s:
      case kInt64s:
      case kUInt64s:
      case kStrings:
      case kRaw: {
        const auto field = static_cast<DataField>(m.field());
        if (field == kRaw) {
          tensor.raw_data = {m.bytes(), message.owner};
        } else if (field == kStrings) {
          tensor.string_data.push_back(m.text());
        } else if (field == kFloats || field == kDoubles) {
          data.append_reals({m.reals(field == kFloats ? sizeof(float) : sizeof(double)), message.owner});
        } else {
          m.append_integers(data.integers);
        }
        // Some writers give every field, with nothing in it.
        if (size() == size_before) break;
        data.is_mixed = data.is_mixed || (data.field != kNone && data.field != field);
        data.field = field;
        break;
      }
      default: m.keep(tensor.rest);
    }
  }
  try {
    SORUS_CHECK_AS(NotImplementedError, !is_segment, "segments are not supported");
    tensor.data_type = element_type_numbered(type);
    settle(tensor, std::move(data));
  } catch (...) {
    rethrow_in(format_message("the tensor '{}'", {tensor.name}));
  }
  return tensor;
}

}  // namespace sorus::onnx
