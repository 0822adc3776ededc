#include "onnx/messages.h"

#include "core/check.h"
#include "core/rethrow.h"

namespace sorus::onnx {
namespace {

/// The length of the printable character at the start of `text`; 0 if there is none.
size_t character_length(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80) return first >= 0x20 && first != 0x7F ? 1 : 0;
  const size_t length = first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : 2;
  if (first < 0xC0 || first > 0xF4 || text.size() < length) return 0;
  uint32_t code = first & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0xA0, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return code >= kLeast[length - 2] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

std::string shortened(const std::string& name) {
  constexpr size_t kLongest = 200;
  return name.size() <= kLongest ? name : name.substr(0, kLongest) + "...";
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    const size_t length = character_length(text);
    const auto byte = static_cast<uint8_t>(text[0]);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 15]};
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string operator_name(const NodeProto& node) {
  return shortened(node.domain.empty() ? node.op_type : node.domain + "." + node.op_type);
}

std::string describe(const NodeProto& node) {
  if (node.name.empty() && !node.outputs.empty()) {
    return format_message("the node for '{}' ({})", {shortened(node.outputs[0]), operator_name(node)});
  }
  return format_message("node '{}' ({})", {shortened(node.name), operator_name(node)});
}

void rethrow_in(const std::string& place) {
  try {
    throw;
  } catch (const IoError& error) {
    throw IoError(printable(error.what()), error.error_number());
  } catch (const Error& error) {
    std::rethrow_exception(with_message(error, printable(place + ": " + error.what())));
  }
}

}  // namespace sorus::onnx
