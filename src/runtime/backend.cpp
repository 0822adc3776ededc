#include "runtime/backend.h"

#include <array>
#include <atomic>

#include "core/check.h"

namespace sorus {
namespace {

constinit std::array<std::atomic<Backend*>, static_cast<size_t>(DeviceType::Cuda) + 1> backends{};

}  // namespace

void register_backend(DeviceType type, Backend& backend) { backends[static_cast<size_t>(type)] = &backend; }

Backend& backend_for(Device device) {
  Backend* backend = backends[static_cast<size_t>(device.type)].load(std::memory_order_acquire);
  SORUS_CHECK(backend != nullptr, "device '{}' is not available in this build of Sorus; use 'cpu'", device);
  return *backend;
}

}  // namespace sorus
