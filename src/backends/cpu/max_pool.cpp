#include "primitives/max_pool.h"

#include <cstring>
#include <limits>

#include "backends/cpu/max_pooling.h"
#include "backends/cpu/widen.h"
#include "core/element.h"
#include "runtime/parallel.h"

namespace sorus::cpu {
namespace {

KernelPtr prepare_max_pool(const Signature& signature) {
  const double lowest = visit_dtype(signature.inputs[0].dtype, []<class T>() -> double {
    if constexpr (std::is_integral_v<T>) return static_cast<double>(std::numeric_limits<T>::lowest());
    return -std::numeric_limits<double>::infinity();
  });
  return prepare_widened(signature, [&](const Signature& wide) -> KernelPtr {
    MaxPooling pooling(wide.inputs[0], wide.attributes.as<prim::MaxPoolAttributes>(), lowest);
    return make_kernel({}, [pooling = std::move(pooling)](const Launch& launch) {
      pooling.run({launch.input(0), launch.output(0), launch.output<int64_t>(1)}, [](int64_t, int64_t) {});
    });
  });
}

/// Each task owns some channels of some planes, so that sums keep their order.
template <class T>
KernelPtr make_backward(const PoolPlanes& pooled, const PoolPlanes& planes) {
  const int64_t channels = planes.count >= 8 ? planes.depth : std::min<int64_t>(planes.depth, 32);
  const int64_t blocks = ceil_div(planes.depth, channels), pixels = planes.height * planes.width;
  return make_kernel({}, [=](const Launch& launch) {
    parallel_for(planes.count * blocks, ceil_div(PoolPlanes::kElementsOfTask, pixels * channels),
                 [&](int64_t begin, int64_t end) {
                   const int64_t depth = planes.depth, size = pooled.size();
                   for (int64_t task = begin; task < end; ++task) {
                     const int64_t plane = task / blocks, first = task % blocks * channels;
                     const int64_t count = std::min(channels, depth - first);
                     const T* grad = launch.input<T>(0) + plane * size;
                     const int64_t* indices = launch.input<int64_t>(1) + plane * size;
                     T* target = launch.output<T>(0) + plane * planes.size();
                     if (blocks == 1) std::memset(target, 0, planes.size() * sizeof(T));
                     for (int64_t i = 0; blocks > 1 && i < pixels; ++i)
                       std::memset(target + i * depth + first, 0, count * sizeof(T));
                     if (depth == 1) {
#pragma GCC unroll 4
                       for (int64_t i = 0; i < size; ++i) {
                         if (indices[i] >= 0) target[indices[i]] += grad[i];
                       }
                       continue;
                     }
                     for (int64_t i = 0; i < size; i += depth) {
                       for (int64_t channel = first; channel < first + count; ++channel) {
                         if (indices[i + channel] >= 0)
                           target[indices[i + channel] * depth + channel] += grad[i + channel];
                       }
                     }
                   }
                 });
  });
}

KernelPtr prepare_backward(const Signature& signature) {
  const bool channels_last = signature.attributes.as<prim::MaxPoolBackwardAttributes>().channels_last;
  const PoolPlanes pooled(signature.inputs[0], channels_last), planes(signature.outputs[0], channels_last);
  return signature.outputs[0].dtype == DType::Float32 ? make_backward<float>(pooled, planes)
                                                      : make_backward<double>(pooled, planes);
}

const Registration kMaxPool(prim::max_pool, prepare_max_pool);
const Registration kMaxPoolBackward(prim::max_pool_backward, widened<prepare_backward>);

}  // namespace
}  // namespace sorus::cpu
