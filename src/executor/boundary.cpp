#include "executor/boundary.h"

#include <algorithm>

#include "autograd/node.h"
#include "core/check.h"
#include "memory/swap.h"
#include "runtime/backend.h"

namespace sorus::executor {
namespace {

using graph::Exit;
using graph::Input;
using graph::kNone;

int64_t byte_offset(const TensorImpl& tensor) { return tensor.offset * element_size(tensor.layout.dtype); }

graph::Extent extent_of(const Binding& binding, int64_t bytes, bool is_exclusive) {
  const uintptr_t first = memory::nominal_address(*binding.storage);
  if (first == 0) return {};
  const uintptr_t begin = first + binding.offset;
  return {begin, begin + bytes, is_exclusive};
}

}  // namespace

bool Boundary::match(TensorList arguments) {
  inputs_.reserve(trace_.inputs.size());
  extents_.reserve(trace_.outside.size());
  for (const Input& input : trace_.inputs) {
    Tensor tensor = input.source == Input::Source::Captured   ? input.captured
                    : input.source == Input::Source::Argument ? arguments[input.index]
                    : input.source == Input::Source::Part     ? find_parts(inputs_[input.index])->tensors[input.part]
                                                              : inputs_[input.index].grad();
    if (!tensor.defined()) return refuse("is gone");
    if (!input.form.fits(tensor)) return refuse("has another shape, dtype, device or need for a gradient");
    if (!bind_input(input, tensor)) return refuse("lies elsewhere in its memory, or that is now shared or read-only");
    if (input.same_as != kNone && !tensor.is_same(inputs_[input.same_as]))
      return refuse("is no longer another input too");
    if (input.grad == Input::Grad::Absent && tensor.grad().defined()) return refuse("now has a gradient");
    if (input.hooks && *input.hooks != graph::hooks_key(tensor)) return refuse("has other hooks");
    inputs_.push_back(std::move(tensor));
  }
  if (!std::ranges::all_of(trace_.assumptions, &Assumption::operator()))
    return refuse("a module or an optimizer has changed");
  const bool conflicts = std::ranges::any_of(extents_, &graph::Extent::is_exclusive) && have_conflict(extents_);
  return !conflicts || refuse("a tensor that it writes overlaps another");
}

bool Boundary::refuse(const char* reason) {
  mismatch_ = reason;
  return false;
}

std::string Boundary::mismatch() const {
  if (inputs_.size() == trace_.inputs.size()) return mismatch_;
  const Input& input = trace_.inputs[inputs_.size()];
  const Layout& layout = input.form.layout;
  const std::string subject = input.source == Input::Source::Argument
                                  ? format_message("tensor argument {}", {input.index})
                              : input.source == Input::Source::Gradient ? "a gradient"
                              : input.source == Input::Source::Part     ? "a part of a sparse tensor"
                                                                        : "a captured tensor";
  return format_message("{}, which was {}{}, {}", {subject, layout.dtype, layout.sizes, mismatch_});
}

bool Boundary::bind_input(const Input& input, const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  Binding& binding = bindings_[input.buffer];
  const int64_t offset = byte_offset(self) - input.offset;
  if (binding.storage) return binding.storage == self.storage && binding.offset == offset;
  binding = {self.storage, offset};

  const Storage& storage = *self.storage;
  const graph::Buffer& buffer = trace_.graph.buffers[input.buffer];
  const graph::Outside& outside = trace_.outside[input.buffer];
  if (outside.is_used || outside.is_exclusive)
    extents_.push_back(extent_of(binding, buffer.bytes, outside.is_exclusive));
  return !((outside.is_pinned || buffer.is_swapped) && (offset != 0 || storage.bytes() != buffer.bytes)) &&
         !(buffer.is_swapped && !memory::can_swap(storage)) && !(outside.is_written && storage.read_only) &&
         !(buffer.is_stable && storage.is_shared());
}

bool Boundary::place_output(size_t index, const Tensor& target) {
  if (trace_.outputs[index] == kNone || !trace_.tapes.empty() || target.requires_grad()) return false;
  const Exit& exit = trace_.exits[trace_.outputs[index]];
  const TensorImpl& self = impl(target);
  if (exit.input != kNone || exit.sparse || is_sparse(target) || bindings_[exit.buffer].storage ||
      self.layout != exit.layout || self.storage->read_only) {
    return false;
  }
  const graph::Graph& graph = trace_.graph;
  const auto shares_buffer = [&](int32_t other) { return other != kNone && trace_.exits[other].buffer == exit.buffer; };
  const auto is_gradient = [&](const Input& input) { return input.new_grad && shares_buffer(*input.new_grad); };
  if (!graph.is_whole({exit.buffer, exit.offset, exit.layout}) || graph.buffers[exit.buffer].is_swapped ||
      target.device() != graph.buffers[exit.buffer].device ||
      std::ranges::count_if(trace_.outputs, shares_buffer) > 1 || std::ranges::any_of(trace_.inputs, is_gradient)) {
    return false;
  }
  const Binding binding = {self.storage, byte_offset(self)};
  std::vector<graph::Extent> extents = extents_;
  extents.push_back(extent_of(binding, graph.buffers[exit.buffer].bytes, true));
  if (have_conflict(extents)) return false;
  extents_ = std::move(extents);
  bindings_[exit.buffer] = binding;
  return true;
}

void Boundary::allocate_results() {
  for (size_t id = trace_.outside.size(); id < bindings_.size(); ++id) {
    const graph::Buffer& buffer = trace_.graph.buffers[id];
    Ref<Storage>& storage = bindings_[id].storage;
    if (!storage) storage = allocate_bytes(buffer.bytes, buffer.device);
    if (storage->state() != Storage::State::Pending) continue;
    storage->make_resident(backend_for(buffer.device).allocate(buffer.device, buffer.bytes, Lifetime::Temporary));
  }
}

void Boundary::drop_replaced_gradients() {
  std::vector<bool> is_needed(trace_.outside.size());
  for (const Exit& exit : trace_.exits) {
    if (exit.input != kNone) is_needed[trace_.inputs[exit.input].buffer] = true;
  }
  for (size_t id = 0; id < inputs_.size(); ++id) {
    const Input& input = trace_.inputs[id];
    if (input.new_grad && input.grad == Input::Grad::Unread) inputs_[id].set_grad({});
    if (input.source != Input::Source::Gradient || !trace_.inputs[input.index].new_grad) continue;
    const bool is_changed = input.version_change != 0 || input.new_requires_grad || input.new_grad;
    if (is_changed || is_needed[input.buffer] || trace_.outside[input.buffer].is_used) continue;
    inputs_[input.index].set_grad({});
    inputs_[id] = {};
    bindings_[input.buffer] = {};
  }
}

Tensor Boundary::make_values(int32_t id) const {
  const Exit& exit = trace_.exits[id];
  if (exit.is_input) return inputs_[exit.input];
  if (exit.sparse) {
    SparseParts parts;
    parts.form = *exit.sparse;
    for (const int32_t part : exit.parts) parts.tensors.push_back(make_values(part));
    return make_sparse(exit.layout.sizes, std::move(parts));
  }
  const Binding& binding = bindings_[exit.buffer];
  const int64_t offset = (binding.offset + exit.offset) / element_size(exit.layout.dtype);
  Tensor tensor = exit.input == kNone ? make_tensor(binding.storage, exit.layout, offset)
                                      : alias(inputs_[exit.input], exit.layout, offset);
  if (exit.has_own_version) impl(tensor).own_version = std::make_shared<std::atomic<uint64_t>>(0);
  return tensor;
}

void Boundary::raise_versions() const {
  for (size_t id = 0; id < inputs_.size(); ++id) {
    if (const uint64_t change = trace_.inputs[id].version_change; change != 0) impl(inputs_[id]).version() += change;
  }
}

void Boundary::finish_without_results() {
  raise_versions();
  for (size_t id = 0; id < inputs_.size(); ++id) {
    if (trace_.inputs[id].new_grad == kNone) inputs_[id].set_grad({});
  }
}

std::vector<Tensor> Boundary::finish(TapeRecorder record_tape) {
  raise_versions();
  for (size_t id = 0; id < inputs_.size(); ++id) {
    if (const auto flag = trace_.inputs[id].new_requires_grad) inputs_[id].requires_grad_(*flag);
  }
  std::vector<Tensor> exits;
  exits.reserve(trace_.exits.size());
  for (const Exit& exit : trace_.exits) {
    exits.push_back(make_values(static_cast<int32_t>(exits.size())));
    if (exit.is_leaf_with_grad) exits.back().requires_grad_();
  }
  const auto exit_at = [&](int32_t id) { return id == kNone ? Tensor() : exits[id]; };
  const auto pick = [&](const std::vector<int32_t>& ids) {
    std::vector<Tensor> tensors;
    tensors.reserve(ids.size());
    for (const int32_t id : ids) tensors.push_back(exit_at(id));
    return tensors;
  };
  for (size_t index = 0; index < trace_.tapes.size(); ++index) {
    const graph::Tape& tape = trace_.tapes[index];
    record_tape(index, pick(tape.sources), pick(tape.results), pick(tape.saved));
  }
  for (size_t id = 0; id < exits.size(); ++id) {
    const Exit& exit = trace_.exits[id];
    if (exit.is_view) {
      const Tensor& source = exit.base != kNone ? exits[exit.base] : inputs_[exit.input];
      const bool has_root = exit.base == kNone && shares_storage(source, impl(source).base);
      impl(exits[id]).base = has_root ? impl(source).base : source;
      impl(exits[id]).view_kind = exit.view_kind;
      if (exit.view_kind == TensorImpl::ViewKind::MadeWithoutGrad) note_view_without_grad(exits[id]);
    }
    if (exit.retains_grad) exits[id].retain_grad();
    if (exit.grad != kNone) exits[id].set_grad(exits[exit.grad]);
  }
  for (size_t id = 0; id < inputs_.size(); ++id) {
    if (const auto grad = trace_.inputs[id].new_grad) inputs_[id].set_grad(exit_at(*grad));
  }
  return pick(trace_.outputs);
}

}  // namespace sorus::executor
