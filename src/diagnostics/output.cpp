#include "diagnostics/output.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "io/file.h"
#include "io/npy.h"
#include "io/text.h"
#include "sorus/ops/copy.h"

namespace sorus::diagnostics {

std::string text_of(const char* name) { return name ? io::printable(name) : ""; }

std::string without_folders(const std::string& lines) {
  std::string text;
  for (size_t start = 0; start < lines.size();) {
    const size_t end = std::min(lines.find(", ", start), lines.size());
    const std::string line = lines.substr(start, end - start);
    text += (text.empty() ? "" : ", ") + line.substr(line.rfind('/') + 1);
    start = end + 2;
  }
  return text;
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  // One very long cell does not widen the other rows.
  constexpr int64_t kWidest = 56;
  const auto width_of = [](const std::string& cell) {
    return std::ranges::count_if(cell, [](char byte) { return (byte & 0xC0) != 0x80; });
  };
  std::vector<int64_t> widths(alignment.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::clamp<int64_t>(width_of(row[column]), widths[column], kWidest);
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      if (widths[column] == 0) continue;
      const std::string padding(std::max<int64_t>(widths[column] - width_of(row[column]), 0), ' ');
      text += (alignment[column] == 'r' ? padding + row[column] : row[column] + padding) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string file_name_part(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string part;
  for (const char byte : text) {
    const bool is_plain = (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
                          (byte >= '0' && byte <= '9') || byte == '_' || byte == '.';
    part += is_plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<uint8_t>(byte));
  }
  return part.substr(part.size() - std::min(part.size(), kLongest));
}

void write_tensor(const char* op, const Tensor& tensor, const std::string& path) {
  const Tensor values = tensor.dtype() == DType::BFloat16 ? to(tensor, DType::Float32) : tensor;
  io::File file(Descriptor(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)), op, path);
  try {
    file.fill([&](io::Sink sink) { io::write_npy(values, sink); });
    file.close();
  } catch (...) {
    ::unlink(path.c_str());
    throw;
  }
}

}  // namespace sorus::diagnostics
