#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace sorus {

/// `Meta` tensors have shapes, strides and dtypes but no data.
enum class DeviceType : uint8_t { Cpu, Meta, Cuda };

struct Device {
  DeviceType type = DeviceType::Cpu;
  int8_t index = -1;  ///< -1 when the device has no number.

  /// Reads "cpu", "meta" or "cuda:1".
  static Device parse(std::string_view text);
  bool operator==(const Device&) const = default;
};

inline constexpr Device kCpu{DeviceType::Cpu};
inline constexpr Device kMeta{DeviceType::Meta};

std::string to_string(Device device);

/// Where the calling thread creates tensors when no device is given: the CPU unless set.
Device get_default_device();
void set_default_device(Device device);

}  // namespace sorus
#pragma GCC visibility pop
