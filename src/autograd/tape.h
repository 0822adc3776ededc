// What an op needs to give itself a gradient:
//
//   Tensor out = run_one({...});
//   if (needs_grad({a, b})) {
//     record("MulBackward", {a, b}, {out}, {a, b}, [](Backward& back) {
//       if (back.needs(0)) back.set(0, back.grad() * back.saved(1));
//       if (back.needs(1)) back.set(1, back.grad() * back.saved(0));
//     });
//   }
//
// Gradients are written with ordinary ops, so they can be differentiated and traced in turn.
#pragma once

#include <utility>
#include <vector>

#include "core/function_ref.h"
#include "core/tensor_impl.h"
#include "sorus/autograd.h"

namespace sorus {

class Node;

/// The view that one gradient function has of a backward pass.
class Backward {
 public:
  Backward(Node& node, TensorList grads, ListView<bool> needs, Tensor* results)
      : node_(node), grads_(grads), needs_(needs), results_(results) {}

  /// The gradient of an output. For an op with one output it is always defined; among several, an unused output's is
  /// undefined.
  const Tensor& grad(size_t output = 0) const { return grads_[output]; }
  /// The same, with zeros for an unused output.
  Tensor grad_or_zeros(size_t output) const;
  size_t num_outputs() const { return grads_.size(); }
  size_t num_inputs() const { return needs_.size(); }

  /// Whether this pass wants the gradient of an input.
  bool needs(size_t input) const { return needs_[input]; }
  /// The sizes that a needed input had.
  IntList sizes(size_t input) const;
  /// The engine sums the gradient over broadcast dimensions and casts it to the input's dtype. Unset means zero.
  void set(size_t input, Tensor grad) { results_[input] = std::move(grad); }

  /// Throws if the tensor was written to after it was saved.
  Tensor saved(size_t index) const;

  /// Whether this pass is itself recorded. A fused backward kernel has no gradient, so it must then give way to
  /// `through`.
  static bool higher_order() { return is_grad_enabled(); }
  /// Sets the gradients by differentiating `decomposition`, which computes output 0 from the op's first inputs with
  /// ops that have gradients of every order. Pass the saved inputs, in the op's order.
  void through(TensorList inputs, FunctionRef<Tensor(TensorList inputs)> decomposition);

 private:
  Node& node_;
  TensorList grads_;
  ListView<bool> needs_;
  Tensor* results_;
};

/// Whether grad mode is on and one of the tensors requires a gradient. Undefined tensors are skipped.
bool needs_grad(TensorList inputs);

/// A gradient function, with what it captures.
class Gradient {
 public:
  virtual ~Gradient() = default;
  virtual void operator()(Backward& back) const = 0;
};

void record_gradient(const char* name, TensorList inputs, TensorList outputs, TensorList saved,
                     std::unique_ptr<Gradient> gradient);

/// Puts an op on the tape, after it has run. Any of the tensors may be undefined, and outputs that are not
/// floating-point stay off the tape. `gradient` must capture no tensor: list those in `saved`, outputs too, so that
/// they are checked for writes, freed early and seen by checkpointing. An output that is also an input is a write in
/// place, and must have passed `begin_write`.
template <class F>
void record(const char* name, TensorList inputs, TensorList outputs, TensorList saved, F gradient) {
  class Closure final : public Gradient {
   public:
    explicit Closure(F&& body) : body_(std::move(body)) {}
    void operator()(Backward& back) const override { body_(back); }

   private:
    F body_;
  };
  record_gradient(name, inputs, outputs, saved, std::make_unique<Closure>(std::move(gradient)));
}

/// Call before writing `target` in place from `sources`. It throws if autograd cannot follow the write, as for a leaf
/// that requires a gradient, and returns whether the op must call `record`.
bool begin_write(const char* op, const Tensor& target, TensorList sources = {});

/// `tensor` as it is now, for saving: a copy if the coming write to `target` could change it.
Tensor preserve(const Tensor& tensor, const Tensor& target);

/// A view of `source` that autograd knows as one, so that a write to either reaches the other's gradient. The caller
/// has checked the bounds, and then records the view's own gradient as for any op. A view that is one of several
/// results of an op cannot be written in place while it requires a gradient.
Tensor make_view(const Tensor& source, Shape sizes, Shape strides, int64_t offset, bool one_of_several = false);

/// The gradient of `input` when `grad` is that of a view with layout `view` at `view_offset` in the same storage.
/// Either may overlap itself. Defined with the view ops.
Tensor as_strided_gradient(const Tensor& grad, const Layout& input, int64_t input_offset, const Layout& view,
                           int64_t view_offset);

}  // namespace sorus
