#include "autograd/node.h"

#include "core/check.h"
#include "core/sparse.h"
#include "runtime/host.h"

namespace sorus {
namespace {

constinit std::atomic<uint64_t> last_sequence{0};

struct ThreadState {
  SavedTensorPacker* packer = nullptr;
  Node* to_destroy = nullptr;
  bool destroying = false;
};
constinit thread_local ThreadState thread_state;

Tensor joined(const Tensor& values, Edge edge) {
  if (!edge) return values;
  if (edge.leaf.defined()) return edge.leaf;
  Tensor tensor = values.detach();
  set_origin(tensor, std::move(edge));
  return tensor;
}

}  // namespace

Tensor compute_once(FunctionRef<Tensor()> compute) {
  return thread_state.packer ? thread_state.packer->once(compute) : compute();
}

SavedTensorPacker* exchange_packer(SavedTensorPacker* packer) { return std::exchange(thread_state.packer, packer); }

bool has_packer() { return thread_state.packer != nullptr; }

uint64_t newest_sequence() { return last_sequence.load(std::memory_order_relaxed); }

SavedTensor::SavedTensor(std::function<Tensor()> unpack)
    : packed_(std::make_unique<Packed>(Packed{std::move(unpack), {}})) {}

SavedTensor::SavedTensor(const Tensor& tensor, int output) : output_(output) {
  if (!tensor.defined()) return;
  if (SavedTensorPacker* packer = thread_state.packer) {
    packed_ =
        std::make_unique<Packed>(Packed{packer->pack(tensor), output == kNotAnOutput ? gradient_edge(tensor) : Edge{}});
    return;
  }
  tensor_ = output == kNotAnOutput ? tensor : tensor.detach();
  version_ = impl(tensor).version().load(std::memory_order_relaxed);
}

Tensor SavedTensor::unpack(Node& owner) const {
  if (!packed_ && !tensor_.defined()) return {};
  const uint64_t version = packed_ ? 0 : impl(tensor_).version().load(std::memory_order_relaxed);
  SORUS_CHECK(version == version_,
              "{}: one of the variables needed for gradient computation has been modified by an inplace operation: a "
              "saved tensor is at version {}, expected version {}. Use the out-of-place op, or clone() the tensor "
              "before writing to it",
              owner.name, version, version_);
  Tensor values = packed_ ? packed_->unpack() : tensor_;
  if (!is_grad_enabled()) return values;
  if (output_ != kNotAnOutput) return joined(values, {Ref<Node>::share(&owner), static_cast<uint32_t>(output_)});
  return packed_ ? joined(values, packed_->edge) : values;
}

Node::Node(const char* name, SmallVector<Edge, 3>&& inputs, std::unique_ptr<Gradient> gradient)
    : name(name),
      sequence(last_sequence.fetch_add(1, std::memory_order_relaxed) + 1),
      inputs(std::move(inputs)),
      gradient(std::move(gradient)) {}

void Node::add_output(const Tensor& tensor) {
  Output& output = outputs.emplace_back();
  if (!tensor.defined()) return;
  output.sizes = layout_of(tensor).sizes;
  output.dtype = layout_of(tensor).dtype;
  output.is_sparse = is_sparse(tensor);
  output.device = impl(tensor).storage->device();
}

void Node::destroy() noexcept {
  ThreadState& state = thread_state;
  next_to_destroy_ = std::exchange(state.to_destroy, this);
  if (std::exchange(state.destroying, true)) return;
  while (Node* node = state.to_destroy) {
    state.to_destroy = node->next_to_destroy_;
    delete node;
  }
  state.destroying = false;
}

TapeState& tape_state(TensorImpl& tensor) {
  if (TapeState* existing = find_tape_state(tensor)) return *existing;
  auto created = std::make_unique_for_overwrite<TapeState>();
  Attachment* other = nullptr;
  if (tensor.autograd.compare_exchange_strong(other, created.get())) return *created.release();
  return static_cast<TapeState&>(*other);
}

void set_origin(const Tensor& tensor, Edge edge) {
  TensorImpl& self = impl(tensor);
  TapeState& state = tape_state(self);
  if (state.retained) {
    if (state.edge.node) state.edge.node->outputs[state.edge.output].retained.reset();
    edge.node->outputs[edge.output].retained = state.retained;
  }
  state.edge = std::move(edge);
  self.requires_grad = true;
}

}  // namespace sorus
