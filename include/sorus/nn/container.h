#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "sorus/nn/module.h"

#pragma GCC visibility push(default)
namespace sorus::nn {

/// Modules named "0", "1" and so on. Iterate with `for (M& module : list)`.
template <std::derived_from<Module> M = Layer>
class ModuleList : public Module {
 public:
  ModuleList() = default;
  /// The results of `count` calls of `make`.
  template <std::invocable Make>
  ModuleList(int64_t count, Make make) {
    for (int64_t i = 0; i < count; ++i) append(make());
  }

  /// Takes an `M`, a subclass, or a `shared_ptr` to either, and returns the module in its new place.
  template <class Added>
  auto& append(Added module) {
    auto& added = add_module(std::to_string(size()), std::move(module));
    modules_.emplace_back(added);
    return added;
  }

  size_t size() const { return modules_.size(); }
  M& operator[](size_t index) const { return modules_.at(index); }
  auto begin() const { return modules_.begin(); }
  auto end() const { return modules_.end(); }

 private:
  std::vector<std::reference_wrapper<M>> modules_;
};

/// Calls its modules in turn: `nn::Sequential model{nn::Linear(4, 8), nn::ReLU(), nn::Linear(8, 2)}`.
class Sequential : public Layer {
 public:
  template <class... Modules>
  explicit Sequential(Modules... modules) {
    (append(std::move(modules)), ...);
  }

  /// Takes any module that can be called with a tensor and returns one, or a `shared_ptr` to such a module. It returns
  /// the module in its new place. The module's name is its index unless one is given.
  template <class Added>
  auto& append(Added module) {
    return append(std::to_string(size()), std::move(module));
  }
  template <class Added>
  auto& append(const std::string& name, Added module) {
    auto& added = add_module(name, std::move(module));
    steps_.push_back(
        {&added, [](Module& step, const Tensor& x) -> Tensor { return static_cast<decltype(added)>(step)(x); }});
    return added;
  }

  size_t size() const { return steps_.size(); }
  /// Throws `std::bad_cast` if the module is not an `M`.
  template <std::derived_from<Module> M = Layer>
  M& at(size_t index) const {
    return dynamic_cast<M&>(*steps_.at(index).module);
  }

 protected:
  Tensor forward(const Tensor& input) override {
    Tensor x = input;
    for (const Step& step : steps_) x = step.call(*step.module, x);
    return x;
  }

 private:
  struct Step {
    Module* module;
    Tensor (*call)(Module& module, const Tensor& input);
  };

  std::vector<Step> steps_;
};

}  // namespace sorus::nn
#pragma GCC visibility pop
