#include "io/safetensors.h"

#include <algorithm>
#include <set>

#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "dispatch/loading.h"
#include "dispatch/quantized.h"
#include "io/json.h"
#include "memory/swap.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/view.h"

namespace sorus::io {
namespace {

constexpr int64_t kLengthBytes = 8;
/// A cache line, for the sake of readers that map the file.
constexpr int64_t kDataAlignment = 64;
/// The `safetensors` package has the same limit.
constexpr int64_t kMaxHeaderBytes = 100'000'000;
/// The header, an entry and its shape. Only the metadata has many values.
constexpr JsonLimits kHeaderLimits = {.depth = 3, .values = 1 << 16};
/// In the order of `DType`.
constexpr std::string_view kDTypeNames[kNumDTypes] = {"BOOL", "U8",  "I8",   "I16", "I32",
                                                      "I64",  "F16", "BF16", "F32", "F64"};

DType parse_dtype(const std::string& text) {
  const auto* found = std::find(std::begin(kDTypeNames), std::end(kDTypeNames), text);
  SORUS_CHECK(found != std::end(kDTypeNames), "Sorus has no dtype '{}'", text);
  return static_cast<DType>(found - kDTypeNames);
}

std::string read_header_text(const Source& source) {
  uint64_t length = 0;
  source.read(0, &length, kLengthBytes);
  SORUS_CHECK(length <= kMaxHeaderBytes, "its header claims {} bytes, and the limit is {}", length, kMaxHeaderBytes);
  SORUS_CHECK(static_cast<int64_t>(length) <= source.size() - kLengthBytes,
              "it is truncated: the header claims {} bytes, but the file has {}", length, source.size());
  return source.read_string(kLengthBytes, static_cast<int64_t>(length));
}

/// The offset counts from the end of the header.
Entry parse_entry(const std::string& name, const Value& json) {
  Entry entry = {.name = name, .dtype = parse_dtype(json.at("dtype").as_string())};
  for (const Value& size : json.at("shape").as_list()) entry.sizes.push_back(size.as_int());
  entry.bytes = checked_mul("shape", checked_numel("shape", entry.sizes), element_size(entry.dtype));
  const List& offsets = json.at("data_offsets").as_list();
  SORUS_CHECK(offsets.size() == 2, "it has {} offsets, not two", offsets.size());
  entry.offset = offsets[0].as_int();
  const int64_t end = offsets[1].as_int();
  SORUS_CHECK(entry.offset >= 0 && end >= entry.offset && end - entry.offset == entry.bytes,
              "{} of shape {} takes {} bytes, but its offsets are {} and {}", entry.dtype, entry.sizes, entry.bytes,
              entry.offset, end);
  return entry;
}

Dict parse_metadata(const Value& json) {
  if (json.is_none()) return {};
  for (const Item& item : json.as_dict()) item.value.as_string();
  return json.as_dict();
}

void check_tiling(const std::vector<Entry>& entries, int64_t data_bytes) {
  std::vector<const Entry*> sorted;
  for (const Entry& entry : entries) sorted.push_back(&entry);
  std::sort(sorted.begin(), sorted.end(), [](const Entry* a, const Entry* b) {
    return std::pair(a->offset, a->bytes) < std::pair(b->offset, b->bytes);
  });
  int64_t end = 0;
  for (const Entry* entry : sorted) {
    SORUS_CHECK(entry->offset >= end, "the bytes of '{}' overlap those of another tensor", entry->name);
    SORUS_CHECK(entry->offset == end, "there is a gap before the bytes of '{}'", entry->name);
    end += entry->bytes;
  }
  SORUS_CHECK(end <= data_bytes, "it is truncated: the tensors take {} bytes, but it has {}", end, data_bytes);
  SORUS_CHECK(end == data_bytes, "{} bytes follow the last tensor", data_bytes - end);
}

int64_t byte_count(const Tensor& tensor) { return checked_mul("size", tensor.numel(), element_size(tensor.dtype())); }

}  // namespace

void write_elements(const Tensor& tensor, Sink sink) {
  if (tensor.numel() == 0) return;
  Tensor values = to(tensor.detach(), {.device = kCpu});
  // A bool that views other memory may hold any byte.
  if (values.dtype() == DType::Bool) values = to(view_dtype(values, DType::UInt8), DType::Bool);
  values = decoded(contiguous(values));
  if (!shares_storage(values, tensor)) leave_in_file(tensor);
  const Storage& storage = *impl(values).storage;
  const auto* first = static_cast<const char*>(host_read("save", values));
  memory::stream_bytes(storage, first - static_cast<const char*>(storage.data()), byte_count(values), sink);
}

Header read_header(const Source& source) {
  const std::string text = read_header_text(source);
  Header header;
  std::set<std::string> names;
  parse_json_members(text, kHeaderLimits, [&](const std::string& name, const Value& json) {
    SORUS_CHECK(names.insert(name).second, "the name '{}' appears twice", name);
    try {
      if (name == kMetadataKey) {
        header.metadata = parse_metadata(json);
      } else {
        header.entries.push_back(parse_entry(name, json));
      }
    } catch (const Error& error) {
      fail("in '{}', {}", {name, error.what()});
    }
  });
  const int64_t data_start = kLengthBytes + std::ssize(text);
  check_tiling(header.entries, source.size() - data_start);
  for (Entry& entry : header.entries) entry.offset += data_start;
  return header;
}

void write_safetensors(const Dict& tensors, const Dict& metadata, Sink sink) {
  // The header keeps the caller's order. The bytes go widest dtype first, so that every tensor is aligned.
  Dict header = {{kMetadataKey, metadata}};
  for (const Item& item : tensors) header[item.key] = {};
  std::vector<Tensor> in_file_order;
  int64_t end = 0;
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, value] : tensors) {
      const Tensor& tensor = value.as_tensor();
      if (element_size(tensor.dtype()) != width) continue;
      try {
        memory::check_file(*impl(tensor).storage);
      } catch (const IoError& error) {
        fail("the file from which '{}' is mapped has been truncated, so its values are lost ({})",
             {to_string(name), error.what()});
      }
      const int64_t begin = std::exchange(end, checked_add("size", end, byte_count(tensor)));
      header[name] = Dict{{"dtype", std::string(kDTypeNames[static_cast<int>(tensor.dtype())])},
                          {"shape", List(tensor.sizes().begin(), tensor.sizes().end())},
                          {"data_offsets", List{begin, end}}};
      in_file_order.push_back(tensor);
    }
  }
  std::string text = to_json(std::move(header));
  const int64_t length = round_up(kLengthBytes + std::ssize(text), kDataAlignment) - kLengthBytes;
  SORUS_CHECK_AS(ValueError, length <= kMaxHeaderBytes,
                 "the names and the values other than tensors take {} bytes, and the limit is {}; store long lists as "
                 "tensors",
                 length, kMaxHeaderBytes);
  text.resize(length, ' ');
  sink(&length, kLengthBytes);
  sink(text.data(), length);
  for (const Tensor& tensor : in_file_order) write_elements(tensor, sink);
}

}  // namespace sorus::io
