#include "runtime/backend.h"

#include <unordered_map>

#include "backends/cpu/isa.h"
#include "backends/cpu/registry.h"
#include "memory/pool.h"

namespace sorus::cpu {
namespace {

/// Filled while the library loads, and only read afterwards.
std::unordered_map<const Primitive*, Prepare>& kernels() {
  static auto* const table = new std::unordered_map<const Primitive*, Prepare>;
  return *table;
}

class CpuBackend final : public Backend {
 public:
  Allocation allocate(Device, int64_t bytes, Lifetime lifetime) override { return memory::allocate(bytes, lifetime); }
  bool supports(const Primitive& primitive) const override { return kernels().contains(&primitive); }

  KernelPtr prepare(const Primitive& primitive, const Signature& signature) const override {
    select_instruction_set();
    return kernels().at(&primitive)(signature);
  }
};

Backend* const kBackend = [] {
  auto* backend = new CpuBackend;
  register_backend(DeviceType::Cpu, *backend);
  return backend;
}();

}  // namespace

Registration::Registration(const Primitive& primitive, Prepare prepare) { kernels().emplace(&primitive, prepare); }

}  // namespace sorus::cpu
