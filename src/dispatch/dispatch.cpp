#include "dispatch/dispatch.h"

#include <algorithm>

#include "core/check.h"
#include "core/element.h"
#include "core/generator_impl.h"
#include "core/scope_exit.h"
#include "core/sparse.h"
#include "dispatch/overlap.h"
#include "dispatch/quantized.h"
#include "dispatch/recorder.h"
#include "dispatch/routine.h"
#include "memory/parking.h"
#include "memory/swap.h"
#include "memory/usage.h"
#include "primitives/copy.h"
#include "primitives/crossing.h"
#include "runtime/backend.h"
#include "runtime/work_queue.h"

namespace sorus {
namespace {

struct ThreadState {
  Recorder* recorder = nullptr;
  bool long_lived = false;
};
constinit thread_local ThreadState thread_state;

const char* op_name(const Call& call) { return activity.op ? activity.op : call.primitive.name; }

Ref<Storage> new_storage(Device device, int64_t bytes, bool pending) {
  using State = Storage::State;
  if (device.type == DeviceType::Meta) return Ref<Storage>::adopt(new Storage(device, bytes, State::Meta));
  Backend& backend = backend_for(device);
  auto storage = Ref<Storage>::adopt(new Storage(device, bytes, State::Pending));
  if (!pending) {
    storage->make_resident(
        backend.allocate(device, bytes, thread_state.long_lived ? Lifetime::Long : Lifetime::Temporary));
  }
  return storage;
}

/// As in PyTorch, a 0-d CPU tensor goes with any device.
Device common_device(const Call& call) {
  const Storage* chosen = nullptr;
  for (const Tensor& input : call.inputs) {
    if (!input.defined()) continue;
    const Storage& storage = *impl(input).storage;
    if (storage.device() == kCpu && layout_of(input).dim() == 0) continue;
    if (chosen == nullptr) chosen = &storage;
    SORUS_CHECK(storage.device() == chosen->device(), "{}: expected all tensors on the same device, got {} and {}",
                op_name(call), chosen->device(), storage.device());
  }
  return chosen ? chosen->device() : kCpu;
}

bool is_number_on_cpu(const Tensor& tensor) {
  return tensor.defined() && impl(tensor).storage->device() == kCpu && layout_of(tensor).dim() == 0;
}

/// Whether a call on `device` must first take 0-d CPU tensors there.
bool has_numbers_to_move(TensorList inputs, Device device) {
  return device.is_accelerator() && std::ranges::any_of(inputs, is_number_on_cpu);
}

/// The same call with those moved. It must outlive its use.
struct MovedCall {
  MovedCall(const Call& given, Device device) : inputs(given.inputs), call(given) {
    for (Tensor& input : inputs) {
      if (is_number_on_cpu(input)) input = cross(input, device);
    }
    call.inputs = inputs;
  }

  SmallVector<Tensor, 4> inputs;
  Call call;
};

/// Anything may be written to a meta tensor, since nothing is.
void check_inputs_are_on(Device device, const Call& call) {
  if (device.type == DeviceType::Meta) return;
  for (const Tensor& input : call.inputs) {
    if (!input.defined()) continue;
    const Device found = impl(input).storage->device();
    SORUS_CHECK(found == device, "{}: expected all tensors on the same device, got {} and {}", op_name(call), device,
                found);
  }
}

Origin origin_of_call(bool creates_outputs) {
  Origin origin = current_origin();
  origin.temporaries = activity.is_open && creates_outputs ? UINT8_MAX : 0;
  return origin;
}

BoundCall bind(const Call& call, Ref<Prepared> prepared, TensorList outputs, bool creates_outputs) {
  const auto place = [&](const Tensor& tensor) -> BoundCall::Place {
    if (!tensor.defined()) return {};
    if (is_sparse(tensor)) fail_sparse(call.primitive.name);
    return {impl(tensor).storage, impl(tensor).offset * element_size(layout_of(tensor).dtype)};
  };
  BoundCall bound{.prepared = std::move(prepared),
                  .scalars = call.scalars,
                  .creates_outputs = creates_outputs,
                  .origin = origin_of_call(creates_outputs)};
  for (const Tensor& input : call.inputs) bound.inputs.push_back(place(input.defined() ? decoded(input) : input));
  for (const Tensor& output : outputs) bound.outputs.push_back(place(output));
  if (call.primitive.has(kRandom)) {
    bound.generator = call.generator ? *call.generator : default_generator();
    if (watcher) watcher->draws(*bound.generator);
    detail::GeneratorImpl& state = impl(*bound.generator);
    bound.scalars.append({static_cast<int64_t>(state.seed.load()), static_cast<int64_t>(state.counter++)});
  }
  return bound;
}

/// False if an operand has no pointer, or queued work may be using it.
bool collect_addresses(TensorList tensors, SmallVector<void*, 8>& addresses) {
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) {
      addresses.push_back(nullptr);
      continue;
    }
    const Storage& storage = *impl(tensor).storage;
    if (storage.state() >= Storage::State::Pending || storage.uses.load(std::memory_order_relaxed)) return false;
    if (storage.backing.load(std::memory_order_relaxed)) memory::check_swap_file(storage);
    addresses.push_back(impl(tensor).address());
  }
  return true;
}

void submit(const Call& call, Ref<Prepared> prepared, TensorList outputs, bool creates_outputs) {
  if (Recorder* recorder = thread_state.recorder) [[unlikely]] {
    for (const Tensor& input : call.inputs) {
      if (input.defined()) recorder->uses(input);
    }
    if (prepared->device.type == DeviceType::Meta) return;
    return recorder->record(bind(call, std::move(prepared), outputs, creates_outputs));
  }
  if (prepared->device.type == DeviceType::Meta) return;
  // A short launch that ends before anything else can run need not own its operands.
  SmallVector<void*, 8> inputs;
  SmallVector<void*, 8> results;
  if (prepared->kernel && !prepared->is_long && !call.primitive.has(kRandom) && current_queue() == nullptr &&
      !prepared->launcher.is_accelerator() && collect_addresses(call.inputs, inputs) &&
      collect_addresses(outputs, results)) {
    const ScopeExit count_writes([&] {
      for (const Tensor& output : outputs) {
        if (!creates_outputs && output.defined()) impl(output).storage->epoch.fetch_add(1, std::memory_order_release);
      }
    });
    return launch(*prepared, inputs, results, call.scalars, origin_of_call(creates_outputs));
  }
  execute(bind(call, std::move(prepared), outputs, creates_outputs));
}

Tensor new_tensor(Device device, int64_t bytes, const Layout& layout) {
  Recorder* const recorder = thread_state.recorder;
  Tensor tensor = make_tensor(new_storage(device, bytes, recorder != nullptr), layout);
  if (recorder) [[unlikely]]
    recorder->made(tensor, thread_state.long_lived ? Birth::LongLived : Birth::Computed);
  return tensor;
}

Tensor new_output(const Prepared& prepared, size_t index) {
  const Layout& layout = prepared.signature.outputs[index];
  return layout.present ? new_tensor(prepared.device, prepared.output_bytes[index], layout) : Tensor();
}

Outputs run_all(const Call& call, Ref<Prepared> prepared) {
  Outputs outputs;
  for (size_t index = 0; index < prepared->output_bytes.size(); ++index)
    outputs.push_back(new_output(*prepared, index));
  submit(call, std::move(prepared), outputs, true);
  return outputs;
}

Tensor run_prepared(const Call& call, Ref<Prepared> prepared) {
  Tensor output = new_output(*prepared, 0);
  submit(call, std::move(prepared), output, true);
  return output;
}

/// Whether `input` must be copied before the outputs are written.
bool needs_copy(const Call& call, const Tensor& input, TensorList outputs) {
  bool copy = false;
  for (const Tensor& output : outputs) {
    if (!input.defined() || !output.defined()) continue;
    const Overlap found = overlap(impl(input), impl(output));
    const bool elementwise = call.primitive.has(kElementwise);
    SORUS_CHECK(!(elementwise && found == Overlap::Partial),
                "{}: some elements of an input and of the written-to tensor refer to a single memory location; "
                "clone() the input first",
                op_name(call));
    copy = copy || (found != Overlap::None && !(elementwise && found == Overlap::Same));
  }
  return copy;
}

}  // namespace

Outputs run(const Call& call) {
  const Device device = common_device(call);
  if (has_numbers_to_move(call.inputs, device)) return run(MovedCall(call, device).call);
  return run_all(call, prepare(call, device, {}));
}

Tensor cross(const Tensor& source, Device device) {
  device = canonical(device);
  const Device home = source.device();
  if (home.is_accelerator() && device.is_accelerator()) return cross(cross(source, kCpu), device);
  const Layout layout = Layout::like(layout_of(source), source.dtype());
  if (!prim::can_cross(layout_of(source), layout))
    return cross(run_as({.primitive = prim::copy, .inputs = source}, layout, home), device);
  const Call call = {.primitive = device == kCpu ? prim::download : prim::upload,
                     .attributes = prim::CrossingAttributes{device == kCpu ? home : device},
                     .inputs = source};
  return run_prepared(call, prepare(call, device, {&layout}));
}

bool cross_into(const Tensor& source, const Tensor& target) {
  const Device home = source.device(), device = target.device();
  if (home.is_accelerator() == device.is_accelerator() || !prim::can_cross(layout_of(source), layout_of(target)))
    return false;
  if (Recorder* recorder = thread_state.recorder) recorder->uses(target);
  check_writable("copy_", target);
  const Call call = {.primitive = device == kCpu ? prim::download : prim::upload,
                     .attributes = prim::CrossingAttributes{device == kCpu ? home : device},
                     .inputs = source};
  impl(target).version().fetch_add(1, std::memory_order_relaxed);
  submit(call, prepare(call, device, {&layout_of(target)}), target, false);
  return true;
}

Tensor on_cpu(const Tensor& tensor) { return tensor.device().is_accelerator() ? cross(tensor, kCpu) : tensor; }

Outputs run_routine(const Primitive& primitive, std::shared_ptr<const Routine> routine, TensorList inputs,
                    Device device) {
  const Call call = {.primitive = primitive, .inputs = inputs};
  if (has_numbers_to_move(inputs, device))
    return run_routine(primitive, std::move(routine), MovedCall(call, device).inputs, device);
  check_inputs_are_on(device, call);
  Signature signature = {.inputs = routine->inputs, .program = std::move(routine)};
  return run_all(call, prepare(primitive, std::move(signature), device));
}

void run_routine_into(const Primitive& primitive, std::shared_ptr<const Routine> routine, TensorList inputs,
                      ListView<Scalar> scalars, const Tensor& output) {
  const Call call = {.primitive = primitive, .inputs = inputs, .scalars = scalars};
  check_inputs_are_on(output.device(), call);
  if (watcher) watcher->uses(output);
  Signature signature = {.inputs = routine->inputs, .program = std::move(routine)};
  submit(call, prepare(primitive, std::move(signature), output.device()), output, false);
}

Tensor run_one(const Call& call) {
  const Device device = common_device(call);
  if (has_numbers_to_move(call.inputs, device)) return run_one(MovedCall(call, device).call);
  Ref<Prepared> prepared = prepare(call, device, {});
  if (prepared->output_bytes.size() != 1) [[unlikely]]
    return run(call)[0];
  return run_prepared(call, std::move(prepared));
}

Tensor run_as(const Call& call, const Layout& output, Device device) {
  device = canonical(device);
  if (has_numbers_to_move(call.inputs, device)) return run_as(MovedCall(call, device).call, output, device);
  check_inputs_are_on(device, call);
  return run_prepared(call, prepare(call, device, {&output}));
}

void check_writable(const char* op, const Tensor& tensor) {
  if (is_sparse(tensor)) fail_sparse(op);
  SORUS_CHECK(!impl(tensor).storage->quantized,
              "{}: a quantized tensor cannot be written; dequantize() it, or let quantize skip it", op);
  SORUS_CHECK(
      !impl(tensor).storage->read_only,
      "{}: the tensor shares the memory of a read-only array or operand, or holds sparse indices; clone() it first",
      op);
}

void run_into(const Call& call, TensorList outputs) {
  SmallVector<const Layout*, 4> layouts;
  std::optional<Device> device;
  for (const Tensor& output : outputs) {
    layouts.push_back(output.defined() ? &layout_of(output) : nullptr);
    if (!output.defined()) continue;
    if (Recorder* recorder = thread_state.recorder) recorder->uses(output);
    check_writable(op_name(call), output);
    SORUS_CHECK(!layout_of(output).is_expanded(),
                "{}: more than one element of the written-to tensor (shape {}, strides {}) refers to a single memory "
                "location; clone() it first",
                op_name(call), output.sizes(), output.strides());
    SORUS_CHECK(device.value_or(output.device()) == output.device(), "{}: the outputs are on different devices",
                op_name(call));
    device = output.device();
  }
  if (has_numbers_to_move(call.inputs, device.value_or(kCpu))) return run_into(MovedCall(call, *device).call, outputs);
  check_inputs_are_on(device.value_or(kCpu), call);

  for (size_t index = 0; index < call.inputs.size(); ++index) {
    const Tensor& input = call.inputs[index];
    if (!needs_copy(call, input, outputs)) continue;
    SmallVector<Tensor, 4> inputs(call.inputs);
    inputs[index] = run_as({.primitive = prim::copy, .inputs = input}, Layout::like(layout_of(input), input.dtype()),
                           input.device());
    return run_into({call.primitive, call.attributes, inputs, call.scalars, call.generator}, outputs);
  }

  Ref<Prepared> prepared = prepare(call, device.value_or(kCpu), layouts);
  for (const Tensor& output : outputs) {
    if (output.defined()) impl(output).version().fetch_add(1, std::memory_order_relaxed);
  }
  submit(call, std::move(prepared), outputs, false);
}

Tensor allocate(const Layout& layout, Device device) {
  const int64_t bytes = storage_bytes("empty", layout);
  return new_tensor(canonical(device), bytes, layout);
}

HostTensor allocate_on_host(DType dtype, IntList sizes) {
  checked_numel("tensor", sizes);
  const Layout layout = Layout::contiguous(dtype, sizes);
  Tensor tensor = make_tensor(new_storage(kCpu, storage_bytes("tensor", layout), false), layout);
  if (!thread_state.long_lived) memory::set_kind(*impl(tensor).storage, memory::Kind::Input);
  if (watcher) watcher->made(tensor, Birth::FromHost);
  void* data = impl(tensor).address();
  return {std::move(tensor), data};
}

LongLivedScope::LongLivedScope() : previous_(std::exchange(thread_state.long_lived, true)) {}
LongLivedScope::~LongLivedScope() { thread_state.long_lived = previous_; }

Recorder* installed_recorder() { return thread_state.recorder; }

Recorder* active_recorder() {
  Recorder* const recorder = thread_state.recorder;
  return recorder != nullptr && recorder->is_recording() ? recorder : nullptr;
}

RecorderScope::RecorderScope(Recorder* recorder) : previous_(std::exchange(thread_state.recorder, recorder)) {
  watcher = recorder;
}
RecorderScope::~RecorderScope() { watcher = thread_state.recorder = previous_; }

}  // namespace sorus
