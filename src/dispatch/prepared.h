#pragma once

#include <vector>

#include "dispatch/dispatch.h"
#include "runtime/kernel.h"

namespace sorus {

/// A primitive after inference and preparation. It is immutable.
struct Prepared final : RefCounted {
  const Primitive* primitive = nullptr;
  Device device;
  Signature signature;
  /// The size of a new storage for each output.
  std::vector<int64_t> output_bytes;
  /// Null on the meta device, and when every output is empty.
  KernelPtr kernel;
  /// Whether a launch takes long enough to be worth releasing the host's lock.
  bool is_long = false;
};

/// The calling thread's cached entry for `call`. `outputs` is empty unless the caller chooses their layouts.
Ref<Prepared> prepare(const Call& call, Device device, ListView<const Layout*> outputs);

/// Infers and prepares without the cache.
Ref<Prepared> prepare(const Primitive& primitive, Signature signature, Device device);

/// The most entries that one thread keeps.
inline constexpr size_t kKernelCacheCapacity = 4096;

}  // namespace sorus
