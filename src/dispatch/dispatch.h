// The one path from an op to a kernel: infer, prepare, launch. Nothing here knows about gradients.
#pragma once

#include "core/tensor_impl.h"
#include "primitives/primitive.h"
#include "sorus/generator.h"
#include "sorus/stream.h"
#include "sorus/tensor.h"

namespace sorus {

/// One use of a primitive. It borrows its lists, so build it in the expression that runs it:
/// `run_one({.primitive = prim::softmax, .attributes = SoftmaxAttributes{dim}, .inputs = {x}})`.
struct Call {
  const Primitive& primitive;
  Attributes attributes = {};
  TensorList inputs = {};  ///< An undefined tensor is an absent operand.
  ListView<Scalar> scalars = {};
  const Generator* generator = nullptr;  ///< For a `kRandom` primitive; null means the default generator.
};

using Outputs = SmallVector<Tensor, 3>;

/// Runs the call into new tensors with the layouts that the primitive infers. An absent output is undefined.
Outputs run(const Call& call);
Tensor run_one(const Call& call);

/// Runs the call into a new tensor whose layout the caller chooses.
Tensor run_as(const Call& call, const Layout& output, Device device);

/// Runs the call into existing tensors, and raises their versions. It refuses an expanded output. An input that
/// overlaps an output is refused where PyTorch refuses it, and is otherwise copied first.
void run_into(const Call& call, TensorList outputs);

/// Throws for a tensor that is sparse, quantized or read-only.
void check_writable(const char* op, const Tensor& tensor);

/// A copy on another device, without gaps. One of the two is an accelerator, and neither is the meta device.
Tensor cross(const Tensor& source, Device device);
/// The same into a tensor that exists. It returns false, and does nothing, unless one copy of bytes will do.
bool cross_into(const Tensor& source, const Tensor& target);
/// The tensor, or a copy of it if it is on an accelerator, for `host_read`.
Tensor on_cpu(const Tensor& tensor);

/// A new tensor with unset values.
Tensor allocate(const Layout& layout, Device device);

/// Marks the calling thread's allocations in the scope as long-lived: parameters, optimizer state, loaded files.
class LongLivedScope {
 public:
  LongLivedScope();
  ~LongLivedScope();
  LongLivedScope(const LongLivedScope&) = delete;
  LongLivedScope& operator=(const LongLivedScope&) = delete;

 private:
  bool previous_;
};

/// The address of the first element, once the values are ready; `op` names the reader in errors. Ops must not read
/// values unless the size of their result depends on them, because a read ends a trace.
const void* host_read(const char* op, const Tensor& tensor);
/// The value of a tensor with one element, on any device.
Scalar read_item(const char* op, const Tensor& tensor);
/// `host_read` for writing; it counts as a write in place.
void* host_write(const char* op, const Tensor& tensor);
/// The same for a library that keeps the address. From now on, work on the storage is never queued.
void* host_share(const char* op, const Tensor& tensor);

/// The same for an accelerator's tensor. Later work on `reader`, if there is one, follows Sorus's.
void* device_share(const char* op, const Tensor& tensor, detail::DeviceStream* reader);

/// A new contiguous CPU tensor whose values the caller writes through `data` before any other use.
struct HostTensor {
  Tensor tensor;
  void* data;
};
HostTensor allocate_on_host(DType dtype, IntList sizes);

}  // namespace sorus
