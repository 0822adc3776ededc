#include "sorus/device.h"

#include <charconv>

#include "core/check.h"

namespace sorus {
namespace {

constexpr std::string_view kTypeNames[] = {"cpu", "meta", "cuda"};

constinit thread_local Device default_device = kCpu;

}  // namespace

Device Device::parse(std::string_view text) {
  const size_t colon = text.find(':');
  int8_t index = -1;
  if (colon != std::string_view::npos) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, index);
    SORUS_CHECK(error == std::errc() && stop == end && index >= 0, "device: '{}' has no valid index", text);
  }
  for (size_t type = 0; type < std::size(kTypeNames); ++type) {
    if (text.substr(0, colon) == kTypeNames[type]) return {static_cast<DeviceType>(type), index};
  }
  fail("device: expected cpu, meta or cuda, got '{}'", {text});
}

std::string to_string(Device device) {
  const std::string type(kTypeNames[static_cast<int>(device.type)]);
  return device.index < 0 ? type : type + ":" + std::to_string(device.index);
}

Device get_default_device() { return default_device; }
void set_default_device(Device device) { default_device = device; }

}  // namespace sorus
