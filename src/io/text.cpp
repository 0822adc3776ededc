#include "io/text.h"

#include <cstdint>

#include "core/check.h"

namespace sorus::io {
namespace {

constexpr size_t kMaxPrintableBytes = 2000;

/// The length of the character at the start of `text`, or zero if there is no valid one.
size_t character_bytes(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  if (first < 0x80) return 1;
  const size_t length = first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : 2;
  if (first < 0xC0 || first > 0xF4 || text.size() < length) return 0;
  uint32_t code = first & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr uint32_t kSmallest[] = {0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kSmallest[length - 2] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

bool is_control(std::string_view character) {
  return character < " " || character == "\x7F" || (character >= "\xC2\x80" && character <= "\xC2\x9F");
}

std::string escaped(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, character_bytes(text));
    if (character.empty() || is_control(character)) {
      constexpr std::string_view kDigits = "0123456789abcdef";
      const auto byte = static_cast<uint8_t>(text[0]);
      result += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
      text.remove_prefix(1);
    } else {
      result += character;
      text.remove_prefix(character.size());
    }
  }
  return result;
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = character_bytes(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string printable(std::string_view text) {
  if (text.size() <= kMaxPrintableBytes) return escaped(text);
  constexpr size_t kHalf = kMaxPrintableBytes / 2;
  return escaped(text.substr(0, kHalf)) + " ... " + escaped(text.substr(text.size() - kHalf));
}

void explain_errors(const std::string& context, FunctionRef<void()> body) {
  const auto explained = [&](const Error& error) { return printable(context + ": " + error.what()); };
  try {
    body();
  } catch (const IoError&) {
    throw;
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const ValueError& error) {
    throw ValueError(explained(error));
  } catch (const NotImplementedError& error) {
    throw NotImplementedError(explained(error));
  } catch (const Error& error) {
    throw Error(explained(error));
  }
}

}  // namespace sorus::io
