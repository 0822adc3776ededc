#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <unordered_set>

#include "autograd/custom.h"
#include "autograd/node.h"
#include "core/check.h"
#include "dispatch/recorder.h"
#include "tensor_type.h"

namespace sorus::python {
namespace {

using namespace nb::literals;
using Tensors = std::vector<Tensor>;

struct PythonHook {
  Owned function;
  bool after_accumulation;

  Tensor operator()(const Tensor& tensor) const {
    if (active_recorder() == nullptr) return tensor_or_none(call_python(function.get(), tensor), "a hook's result");
    const nb::object trace =
        nb::module_::import_("sorus._compiler.host").attr(after_accumulation ? "accumulated_hook" : "gradient_hook");
    return tensor_or_none(call_python(trace, function.get(), tensor), "a hook's result");
  }
};

/// Calls `function(grads, saved)`, which returns one gradient or None for each input.
struct PythonGradient final : Gradient {
  PythonGradient(nb::handle function, size_t saved_count) : function(function), saved_count(saved_count) {}

  void operator()(Backward& back) const override {
    Tensors grads;
    Tensors saved;
    for (size_t index = 0; index < back.num_outputs(); ++index) grads.push_back(back.grad(index));
    for (size_t index = 0; index < saved_count; ++index) saved.push_back(back.saved(index));
    const WatcherFlag unchecked(&Watcher::is_checked, false);
    Tensors results = tensors_or_none(call_python(function.get(), grads, saved), "backward's result");
    for (size_t index = 0; index < back.num_inputs(); ++index) back.set(index, std::move(results.at(index)));
  }

  Owned function;
  size_t saved_count;
};

/// The node that no other tensor, node or pass refers to, if there is one.
Node* own_node(const TapeState& state) {
  return state.edge.node && state.edge.node->use_count() == 1 ? state.edge.node.get() : nullptr;
}

SmallVector<HookList*, 4> own_hooks(const TapeState& state) {
  SmallVector<HookList*, 4> lists;
  const auto add = [&](const std::shared_ptr<HookList>& list) {
    if (list) lists.push_back(list.get());
  };
  add(state.hooks);
  add(state.accumulated_hooks);
  if (const Node* node = own_node(state)) {
    for (const Node::Output& output : node->outputs) add(output.hooks);
  }
  return lists;
}

/// Whether `outputs` depend on a leaf that requires a gradient, other than `known`.
bool reaches_other_leaves(const Tensors& outputs, const Tensors& known) {
  std::unordered_set<const void*> seen;
  for (const Tensor& leaf : known) seen.insert(&impl(leaf));
  std::vector<Edge> pending;
  for (const Tensor& output : outputs) pending.push_back(gradient_edge(output));
  while (!pending.empty()) {
    const Edge edge = std::move(pending.back());
    pending.pop_back();
    if (edge.leaf.defined() && !seen.contains(&impl(edge.leaf))) return true;
    if (edge.node && seen.insert(edge.node.get()).second) {
      pending.insert(pending.end(), edge.node->inputs.begin(), edge.node->inputs.end());
    }
  }
  return false;
}

const char* name_of(const Edge& edge) { return edge.node ? edge.node->name : "AccumulateGrad"; }

const void* identity(const Edge& edge) {
  return edge.node ? static_cast<const void*>(edge.node.get()) : &impl(edge.leaf);
}

void bind_node(nb::module_& module) {
  nb::class_<Edge>(module, "Node", "A step of the backward pass: a tensor's `grad_fn`.")
      .def("name", name_of)
      .def_prop_ro("variable", [](const Edge& self) { return self.leaf; })
      .def_prop_ro(
          "next_functions",
          [](const Edge& self) {
            nb::list pairs;
            for (const Edge& next : self.node ? ListView<Edge>(self.node->inputs) : ListView<Edge>()) {
              pairs.append(nb::make_tuple(next ? nb::cast(next, nb::rv_policy::copy) : nb::none(), next.output));
            }
            return nb::tuple(pairs);
          })
      .def(
          "__eq__", [](const Edge& self, const Edge& other) { return identity(self) == identity(other); },
          nb::is_operator())
      .def("__hash__", [](const Edge& self) { return reinterpret_cast<uintptr_t>(identity(self)) >> 4; })
      .def("__repr__", [](const Edge& self) { return format_message("<{}>", {name_of(self)}); });
  module.def("grad_fn", [](const Tensor& tensor) {
    Edge edge = gradient_edge(tensor);
    return edge.node ? std::optional(std::move(edge)) : std::nullopt;
  });
  module.def("retains_grad", [](const Tensor& tensor) {
    const TapeState* state = find_tape_state(impl(tensor));
    return state != nullptr && state->retained != nullptr;
  });
  module.def("detach_in_place", [](const Tensor& tensor) {
    SORUS_CHECK(!impl(tensor).base.defined(), "detach_: can't detach a view in place; use detach()");
    if (watcher) watcher->changes(tensor);
    impl(tensor).requires_grad = false;
    if (TapeState* state = find_tape_state(impl(tensor))) {
      state->edge = {};
      state->retained = nullptr;
    }
  });
  module.def("reaches_other_leaves", reaches_other_leaves);
}

const Section kSection([](nb::module_& module) {
  bind_node(module);
  module.def(
      "backward",
      [](const Tensors& outputs, nb::handle grads, std::optional<bool> retain, bool create, Tensors inputs) {
        autograd::backward(outputs, tensors_or_none(grads, "backward"), {retain, create, std::move(inputs)});
      },
      "outputs"_a, "grads"_a, "retain_graph"_a.none(), "create_graph"_a, "inputs"_a);
  module.def(
      "grad",
      [](const Tensors& outputs, const Tensors& inputs, nb::handle grads, std::optional<bool> retain, bool create,
         bool allow_unused) {
        return autograd::grad(outputs, inputs, tensors_or_none(grads, "grad"), {retain, create, allow_unused});
      },
      "outputs"_a, "inputs"_a, "grads"_a, "retain_graph"_a.none(), "create_graph"_a, "allow_unused"_a);
  module.def("register_hook", [](const Tensor& tensor, const nb::callable& hook, bool after_accumulation) {
    const PythonHook wrapped{Owned(hook), after_accumulation};
    return nb::cpp_function([remove = register_traceable_hook(tensor, wrapped, after_accumulation)] { remove(); });
  });
  module.def("record_custom", [](const std::string& name, nb::handle inputs, nb::handle outputs, nb::handle saved,
                                 const Tensors& dirty, const Tensors& constant, const nb::callable& backward) {
    const Tensors kept = tensors_or_none(saved, "save_for_backward");
    return record_custom({name, tensors_or_none(inputs, "apply"), kept, dirty, constant},
                         tensors_or_none(outputs, "apply"), std::make_unique<PythonGradient>(backward, kept.size()));
  });
  module.def("run_checkpointed", [](const nb::callable& function, const Tensors& inputs, bool preserve_random_state) {
    nb::object result;
    run_checkpointed([&] { result = call_python(function); }, [again = Owned(function)] { call_python(again.get()); },
                     inputs, preserve_random_state);
    return result;
  });
});

}  // namespace

int traverse_tape(const Tensor& tensor, visitproc visit, void* arg) {
  const TapeState* state = find_tape_state(impl(tensor));
  if (state == nullptr) return 0;
  for (const HookList* list : own_hooks(*state)) {
    for (const HookList::Entry& entry : list->entries) {
      if (const auto* hook = entry.hook.target<PythonHook>()) Py_VISIT(hook->function.get().ptr());
    }
  }
  const Node* node = own_node(*state);
  if (const auto* gradient = node ? dynamic_cast<const PythonGradient*>(node->gradient.get()) : nullptr) {
    Py_VISIT(gradient->function.get().ptr());
  }
  return 0;
}

void clear_hooks(const Tensor& tensor) {
  const TapeState* state = find_tape_state(impl(tensor));
  if (state == nullptr) return;
  for (HookList* list : own_hooks(*state)) std::exchange(list->entries, {});
}

}  // namespace sorus::python
