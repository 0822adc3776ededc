#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "io/safetensors.h"
#include "io/text.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"

namespace sorus::io {
namespace {

constexpr int64_t kVersionEnd = 8;
constexpr int64_t kMaxDescriptionBytes = 1 << 16;
constexpr int64_t kAlignment = 64;
/// In the order of `DType`.
constexpr std::string_view kTypeCodes[kNumDTypes] = {"b1", "u1", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8"};

DType parse_type(std::string_view type) {
  const bool has_order = type.size() > 1 && std::string_view("<>|=").find(type[0]) != type.npos;
  const std::string_view code = type.substr(has_order ? 1 : 0);
  SORUS_CHECK_AS(NotImplementedError, !code.starts_with('O'),
                 "the array holds Python objects, and loading those can run code; save an array of numbers");
  const auto* found = std::find(std::begin(kTypeCodes), std::end(kTypeCodes), code);
  SORUS_CHECK_AS(NotImplementedError, !code.empty() && found != std::end(kTypeCodes),
                 "Sorus has no dtype for NumPy's '{}'; convert the array with astype", type);
  return static_cast<DType>(found - kTypeCodes);
}

/// Reads a literal such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  ArrayFormat parse() {
    ArrayFormat format;
    std::set<std::string> keys;
    list("{", "}", [&] {
      const std::string key = quoted();
      expect(":");
      if (key == "descr") {
        SORUS_CHECK_AS(NotImplementedError, !take("["), "it is a structured array; save each field by itself");
        format.type = quoted();
      } else if (key == "fortran_order") {
        format.is_column_major = take("True");
        if (!format.is_column_major) expect("False");
      } else {
        SORUS_CHECK(key == "shape", "its header has the unknown key '{}'", key);
        list("(", ")", [&] { format.sizes.push_back(size()); });
      }
      SORUS_CHECK(keys.insert(key).second, "its header has '{}' twice", key);
    });
    skip_spaces();
    SORUS_CHECK(keys.size() == 3 && rest_.empty(), "its header is not just descr, fortran_order and shape");
    return format;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n"))); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    SORUS_CHECK(take(token), "its header has '{}' in place of {}", rest_.substr(0, 10), token);
  }

  void list(std::string_view open, std::string_view close, FunctionRef<void()> item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

  std::string quoted() {
    const std::string_view quote = take("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    std::string text(rest_.substr(0, rest_.find(quote)));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  int64_t size() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    SORUS_CHECK(error == std::errc(), "its header has '{}' in place of a size", rest_.substr(0, 24));
    rest_.remove_prefix(end - rest_.data());
    take("L");  // Python 2
    return value;
  }

  std::string_view rest_;
};

}  // namespace

Tensor read_array(const Source& source, int64_t offset, const ArrayFormat& format, Device device) {
  // Sorus lacks these types, but wider ones hold their values. The state of NumPy's generator is such an array.
  if (const bool is_short = format.type.ends_with("u2");
      format.type.size() <= 3 && (is_short || format.type.ends_with("u4"))) {
    ArrayFormat with_sign = format;
    with_sign.type[format.type.size() - 2] = 'i';
    const Tensor wide = to(read_array(source, offset, with_sign, device), is_short ? DType::Int32 : DType::Int64);
    return bitwise_and(wide, is_short ? int64_t{UINT16_MAX} : int64_t{UINT32_MAX});
  }
  const DType dtype = parse_type(format.type);
  const int64_t width = element_size(dtype);
  const int64_t bytes = checked_mul("shape", checked_numel("shape", format.sizes), width);
  source.check_range(offset, bytes);
  SORUS_CHECK(offset + bytes == source.size(), "{} bytes follow the array", source.size() - offset - bytes);

  Shape stored = format.sizes;
  if (format.is_column_major) std::reverse(stored.begin(), stored.end());
  const bool swaps = format.type.starts_with('>') && width > 1 && device.type != DeviceType::Meta;
  Tensor tensor = source.read_tensor(dtype, stored, offset, swaps ? kCpu : device);
  if (swaps) {
    char* data = static_cast<char*>(host_write("load", tensor));
    for (int64_t at = 0; at < bytes; at += width) std::reverse(data + at, data + at + width);
    tensor = to(tensor, {.device = device});
  }
  if (!format.is_column_major) return tensor;
  Layout layout = {dtype, format.sizes, tensor.strides()};
  std::reverse(layout.strides.begin(), layout.strides.end());
  return alias(tensor, layout, 0);
}

Tensor read_npy(const Source& source, Device device) {
  const std::string start = source.read_string(0, kVersionEnd);
  SORUS_CHECK(start.starts_with(kNpyMagic), "it is not a .npy file");
  const auto version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  SORUS_CHECK(version >= 1 && version <= 3, "it has .npy version {}, and Sorus reads 1 to 3", version);
  const int64_t length_bytes = version == 1 ? 2 : 4;
  int64_t length = 0;
  source.read(kVersionEnd, &length, length_bytes);
  SORUS_CHECK(length <= kMaxDescriptionBytes, "its header claims {} bytes, and the limit is {}", length,
              kMaxDescriptionBytes);
  const std::string header = source.read_string(kVersionEnd + length_bytes, length);
  return read_array(source, kVersionEnd + length_bytes + length, HeaderParser(header).parse(), device);
}

Dict read_npz(const Zip& archive, Device device) {
  Dict tensors;
  for (const Device pass : {kMeta, device}) {  // the first finds faults before anything is allocated
    for (const std::string& name : archive.names()) {
      explain_errors("in '" + name + "'", [&] {
        SORUS_CHECK(name.ends_with(".npy") && is_utf8(name), "it is not a .npy file");
        tensors[name.substr(0, name.rfind('.'))] = read_npy(*archive.open(name), pass);
      });
    }
  }
  return tensors;
}

void write_npy(const Tensor& tensor, Sink sink) {
  const std::string_view code = kTypeCodes[static_cast<int>(tensor.dtype())];
  SORUS_CHECK_AS(TypeError, !code.empty(), "save_npy: NumPy has no {}; convert the tensor to float32", tensor.dtype());
  SORUS_CHECK_AS(ValueError, !tensor.is_meta(), "save_npy: the tensor is on the meta device, so it has no values");
  std::string sizes;
  for (const int64_t size : tensor.sizes()) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  std::string header = "{'descr': '" + std::string(element_size(tensor.dtype()) == 1 ? "|" : "<") + std::string(code) +
                       "', 'fortran_order': False, 'shape': (" + sizes + (tensor.dim() == 1 ? ",), }" : "), }");
  const int64_t header_start = kVersionEnd + 2;
  const int64_t length = round_up(header_start + std::ssize(header) + 1, kAlignment) - header_start;
  header.resize(length, ' ');
  header.back() = '\n';
  header =
      std::string(kNpyMagic) + std::string{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)} + header;
  sink(header.data(), std::ssize(header));
  write_elements(tensor, sink);
}

}  // namespace sorus::io

namespace sorus {

void save_npy(const Tensor& tensor, const std::string& path) {
  io::replace_file("save_npy", path, [&](io::Sink sink) { io::write_npy(tensor, sink); });
}

}  // namespace sorus
