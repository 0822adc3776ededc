// Hands a tensor's memory to code that is no kernel.
#include "core/check.h"
#include "core/element.h"
#include "dispatch/bound_call.h"
#include "dispatch/dispatch.h"
#include "dispatch/quantized.h"
#include "dispatch/recorder.h"
#include "memory/parking.h"
#include "runtime/backend.h"
#include "runtime/work_queue.h"

namespace sorus {
namespace {

void* host_access(const char* op, const Tensor& tensor, bool write) {
  const TensorImpl& self = impl(tensor);
  const Ref<Storage> storage = self.storage;
  SORUS_CHECK_AS(NotImplementedError, storage->state() != Storage::State::Meta, "{}: a meta tensor has no data", op);
  SORUS_CHECK_AS(TypeError, !storage->sparse, "{}: a sparse tensor has no strided memory; call to_dense() first", op);
  SORUS_CHECK_AS(TypeError, !storage->quantized,
                 "{}: a quantized tensor's values are not in memory; dequantize() it first", op);
  SORUS_CHECK_AS(TypeError, !storage->device().is_accelerator(),
                 "{}: the memory of a tensor on {} is not the host's; copy it there with cpu() first", op,
                 storage->device());
  if (Recorder* recorder = installed_recorder()) recorder->before_host_access(op, tensor, write);
  SORUS_CHECK(storage->state() != Storage::State::Pending, "{}: the tensor comes from a recording that has not run",
              op);
  await_access(*storage, write ? Access::Update : Access::Read);
  return self.address();
}

}  // namespace

const void* host_read(const char* op, const Tensor& tensor) { return host_access(op, tensor, false); }

void* host_write(const char* op, const Tensor& tensor) {
  check_writable(op, tensor);
  void* address = host_access(op, tensor, true);
  impl(tensor).version().fetch_add(1, std::memory_order_relaxed);
  impl(tensor).storage->epoch.fetch_add(1, std::memory_order_relaxed);
  return address;
}

void* host_share(const char* op, const Tensor& tensor) {
  void* address = host_access(op, tensor, true);
  impl(tensor).storage->mark_shared();
  return address;
}

void* device_share(const char* op, const Tensor& tensor, DeviceStream* reader) {
  Storage& storage = *impl(tensor).storage;
  if (Recorder* recorder = installed_recorder()) recorder->before_host_access(op, tensor, true);
  SORUS_CHECK(storage.state() < Storage::State::Pending, "{}: the tensor has no strided memory", op);
  await_access(storage, Access::Update);
  memory::DeviceOperands resident;
  resident.add(storage, false);
  storage.mark_shared();
  if (DeviceUses* uses = DeviceUses::of(storage); uses != nullptr && reader != nullptr) uses->order(*reader, true);
  return impl(tensor).address();
}

Scalar read_item(const char* op, const Tensor& tensor) {
  SORUS_CHECK(tensor.numel() == 1, "{}: a tensor with {} elements cannot be converted to a number", op, tensor.numel());
  const Tensor value = on_cpu(decoded(tensor));
  return load_element(host_read(op, value), tensor.dtype());
}

Scalar Tensor::item() const { return read_item("item", *this); }

void* Tensor::typed_data(DType expected, bool write) const {
  SORUS_CHECK_AS(TypeError, dtype() == expected, "data: the tensor holds {}, not {}", dtype(), expected);
  return write ? host_write("mutable_data", *this) : host_access("data", *this, false);
}

}  // namespace sorus
