// One call of a primitive at all the sizes, and the rules that translate it.
#pragma once

#include "core/function_ref.h"
#include "onnx/export/memory.h"

namespace sorus::onnx::exporting {

/// Ends a rule. `reason` follows "cannot export OP at LINE: ".
[[noreturn]] void unsupported(const std::string& reason);

class Step {
 public:
  Step(Memory& memory, std::vector<const Recorded*> samples);

  Builder& builder;
  std::vector<View> inputs;
  std::vector<View> outputs;
  std::vector<Number> scalars;
  /// The step before this one, if there is one.
  const Step* previous = nullptr;

  const Recorded& first() const { return *samples_.front(); }

  /// Null for an absent operand.
  Wire read(const View& view) const { return memory_.read(view); }
  Wire input(size_t index) const { return index < inputs.size() ? read(inputs[index]) : nullptr; }
  Wire input(size_t index, DType dtype) const;
  /// Converts and broadcasts `values`. It does nothing for an absent operand.
  void write(const View& view, Wire values) const { memory_.write(view, values); }
  /// `values` may have another shape with as many elements.
  void output(size_t index, Wire values) const;
  /// Makes it an error to use that output.
  void leave_out(size_t index, const std::string& reason) const;
  double fixed_scalar(size_t index) const;

  /// The attributes, which must be the same at every size once `forget` has cleared those that may vary.
  template <class T>
  T attributes(void (*forget)(T&) = nullptr) const {
    return fixed([&](const Attributes& given) {
             T fields = given.as<T>();
             if (forget) forget(fields);
             return Attributes(fields);
           })
        .template as<T>();
  }
  template <class T, class Get>
  Int attribute(const Get& get) const {
    std::vector<int64_t> values;
    values.reserve(samples_.size());
    for (const Recorded* sample : samples_) values.push_back(get(sample->attributes.as<T>()));
    return Int::of(std::move(values));
  }

 private:
  Attributes fixed(FunctionRef<Attributes(const Attributes&)> reduce) const;

  Memory& memory_;
  std::vector<const Recorded*> samples_;
};

/// Registers the translation of a primitive: `const Rule kSoftmax(prim::softmax, translate_softmax);`
struct Rule {
  Rule(const Primitive& primitive, void (*translate)(const Step& step));
};

/// Applies the primitive's rule. If there is none or it gives up, the outputs are missing.
void translate(const Step& step);

/// The dtype in which products and convolutions are computed: few runtimes have them for bfloat16 or small integers.
DType product_dtype(DType dtype);
/// An operator such as `ReduceSum`, which keeps the reduced dimensions.
Wire reduced(Builder& builder, const std::string& type, Wire x, const Axes& axes);

}  // namespace sorus::onnx::exporting
