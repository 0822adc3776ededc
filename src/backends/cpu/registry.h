#pragma once

#include "primitives/primitive.h"
#include "runtime/kernel.h"

namespace sorus::cpu {

using Prepare = KernelPtr (*)(const Signature& signature);

/// Stands at the end of a kernel's file: `const Registration kSoftmax(prim::softmax, prepare_softmax);`
struct Registration {
  Registration(const Primitive& primitive, Prepare prepare);
};

}  // namespace sorus::cpu
