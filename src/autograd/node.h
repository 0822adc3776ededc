// The tape: nodes, the edges between them, and what autograd keeps on a tensor.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "autograd/tape.h"
#include "core/origin.h"
#include "runtime/host.h"

namespace sorus {

/// Where a gradient goes: to one output of a node, to a leaf, or nowhere.
struct Edge {
  Ref<Node> node = {};
  uint32_t output = 0;
  Tensor leaf = {};

  explicit operator bool() const { return node || leaf.defined(); }
};

/// Takes over the tensors that the calling thread's ops save, as checkpointing does.
class SavedTensorPacker {
 public:
  virtual ~SavedTensorPacker() = default;
  /// Returns the function that gives the values back during backward.
  virtual std::function<Tensor()> pack(const Tensor& tensor) = 0;
  /// See `compute_once`.
  virtual Tensor once(FunctionRef<Tensor()> compute) = 0;
};

/// Returns the previous packer. Null means that nodes keep their tensors.
SavedTensorPacker* exchange_packer(SavedTensorPacker* packer);
bool has_packer();
/// For a result off the tape that depends on changing state. A checkpoint keeps it for its second run.
Tensor compute_once(FunctionRef<Tensor()> compute);

/// A tensor that a node keeps for backward. One of the node's own outputs is kept cut from the tape, which would
/// otherwise be a cycle, and is joined to it again when unpacked.
class SavedTensor {
 public:
  static constexpr int kNotAnOutput = -1;

  SavedTensor() = default;
  SavedTensor(const Tensor& tensor, int output);
  /// One whose values come from `unpack`, and that no gradient flows through.
  explicit SavedTensor(std::function<Tensor()> unpack);
  Tensor unpack(Node& owner) const;

  bool is_packed() const { return packed_ != nullptr; }
  /// Undefined if it is packed.
  const Tensor& tensor() const { return tensor_; }

 private:
  struct Packed {
    std::function<Tensor()> unpack;
    Edge edge;
  };

  Tensor tensor_;
  std::unique_ptr<Packed> packed_;
  uint64_t version_ = 0;
  int output_ = kNotAnOutput;
};

/// Hooks in the order of their registration. The function that removes one holds the list weakly.
struct HookList {
  struct Entry {
    uint64_t id;  ///< Unique in the process.
    autograd::Hook hook;
    /// Whether the hook decides for itself what a trace makes of it. Any other becomes a host call.
    bool is_traceable;
  };
  std::vector<Entry> entries;
};

class Node final : public RefCounted {
 public:
  struct Output {
    Output() {}  // NOLINT(modernize-use-equals-default): `Output()` must not zero the buffer of `sizes`

    Shape sizes;
    DType dtype = DType::Float32;
    Device device;
    bool is_sparse = false;
    std::shared_ptr<HookList> hooks;
    /// Where `retain_grad` wants the gradient, while the tensor lives.
    std::weak_ptr<Tensor> retained;
  };

  /// The node comes after all its inputs in `sequence`, so descending order is an order for backward.
  Node(const char* name, SmallVector<Edge, 3>&& inputs, std::unique_ptr<Gradient> gradient);
  void add_output(const Tensor& tensor);

  const char* name;
  /// That of the forward op, if sites were wanted then.
  Site site = current_site();
  uint64_t sequence;
  SmallVector<Edge, 3> inputs;
  SmallVector<Output, 1> outputs;
  SmallVector<SavedTensor, 2> saved;
  std::unique_ptr<Gradient> gradient;
  /// The passes that are running the node, and whether one of them has asked to free `saved`. The last to leave does.
  static constexpr uint32_t kReleased = 1U << 31;
  std::atomic<uint32_t> users{0};

 private:
  /// Iterative, so that a tape of any depth can be freed.
  void destroy() noexcept override;
  Node* next_to_destroy_ = nullptr;
};

/// The sequence number of the newest node so far.
uint64_t newest_sequence();

struct TapeState final : Attachment {
  /// The node that made the tensor; empty for a leaf. A view's is stale once its base has a newer one.
  Edge edge;
  /// For a base, the sequence number of the last write in place that the tape has seen. For a view made without grad
  /// mode, what that was when it was made.
  uint64_t last_write = 0;
  /// Held while a leaf's gradient is accumulated, or a view's edge is renewed. An observer of those launches may ask
  /// again.
  std::recursive_mutex mutex;
  Tensor grad;
  /// In place of `grad` for a tensor that is no leaf and retains its gradient.
  std::shared_ptr<Tensor> retained;
  /// A leaf's hooks: those that see its gradient, and those that see the leaf after accumulation.
  std::shared_ptr<HookList> hooks;
  std::shared_ptr<HookList> accumulated_hooks;
};

inline TapeState* find_tape_state(const TensorImpl& tensor) {
  return static_cast<TapeState*>(tensor.autograd.load(std::memory_order_acquire));
}
TapeState& tape_state(TensorImpl& tensor);

/// Empty if the tensor requires no gradient.
Edge gradient_edge(const Tensor& tensor);
/// Makes `edge` the origin of `tensor`.
void set_origin(const Tensor& tensor, Edge edge);
/// Lets a view that was made without grad mode notice later writes to its base.
void note_view_without_grad(const Tensor& view);
void cut_from_base(TensorImpl& tensor);
/// An op's result is often a view of a temporary that nobody else can see. This makes it an ordinary tensor, free of
/// the rules for views. No other thread may be using the tensor.
void drop_hidden_base(const Tensor& tensor);
/// Null for a leaf.
const char* grad_fn_name(const Tensor& tensor);

/// For a hook: `callback` runs when the outermost backward pass has ended, unless that fails.
void after_backward(std::function<void()> callback);

/// `autograd::register_hook` for a traceable hook. With `after_accumulation`, the hook sees the leaf itself once its
/// gradient is complete.
std::function<void()> register_traceable_hook(const Tensor& tensor, autograd::Hook hook, bool after_accumulation);

}  // namespace sorus
