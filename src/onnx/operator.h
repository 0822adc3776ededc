// How an ONNX operator is translated onto the public ops. A file in onnx/ops/ ends with its rows:
//
//   void gemm(Context& c) { c.output(...); }
//
//   const Registration kRows({
//       {"Relu", 6, {1}, "", [](Context& c) { c.output(relu(c.tensor(0))); }},
//       {"Gemm", 7, {2, 3}, "alpha beta transA transB", gemm},
//       {"Reshape", 5, {2}, "allowzero", reshape_op, {.flags = kMovesData, .settings = inputs({1})}},
//   });
//
// A translation never writes to its inputs, and may return views of them. The interpreter puts the node's name into
// what it throws. If all inputs are constant, it runs with the recorder suspended and its results are constant.
// The interpreter itself has Constant, If, Loop, Scan and SequenceMap.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "onnx/proto.h"
#include "onnx/value.h"
#include "sorus/list_view.h"

namespace sorus::onnx {

/// The newest version of the standard operators that the translations follow.
inline constexpr int64_t kNewestOpset = 29;

/// What is known of a node when the model is loaded.
class NodeInfo {
 public:
  /// References to a function's attributes are resolved, and no tensor is external.
  NodeInfo(const NodeProto& node, int64_t opset) : node_(&node), opset_(opset) {}

  const NodeProto& node() const { return *node_; }
  /// The version of the operator's domain that the model imports.
  int64_t opset() const { return opset_; }
  /// These count those that are left out between others.
  size_t num_inputs() const { return node_->inputs.size(); }
  size_t num_outputs() const { return node_->outputs.size(); }
  bool wants_output(size_t index) const { return index < num_outputs() && !node_->outputs[index].empty(); }

  /// Null if the node does not have it.
  const AttributeProto* find_attribute(std::string_view name) const;
  bool has_attribute(std::string_view name) const { return find_attribute(name) != nullptr; }

  // These throw `ValueError` if the attribute has another type, or is missing and there is no fallback.
  int64_t int_attribute(std::string_view name, std::optional<int64_t> fallback = {}) const;
  double float_attribute(std::string_view name, std::optional<double> fallback = {}) const;
  std::string_view string_attribute(std::string_view name, std::optional<std::string_view> fallback = {}) const;
  /// A new tensor on each call.
  Value tensor_attribute(std::string_view name) const;

  // A list that is missing is empty.
  const std::vector<int64_t>& ints_attribute(std::string_view name) const;
  const std::vector<float>& floats_attribute(std::string_view name) const;
  const std::vector<std::string>& strings_attribute(std::string_view name) const;

 private:
  const NodeProto* node_;
  int64_t opset_;
};

/// One run of a node.
class Context : public NodeInfo {
 public:
  using Subgraphs = FunctionRef<std::vector<Value>(std::string_view attribute, std::vector<Value> arguments)>;

  Context(const NodeInfo& info, ListView<Value> inputs, std::vector<Value>& outputs, Subgraphs subgraphs)
      : NodeInfo(info), inputs_(inputs), outputs_(outputs), subgraphs_(subgraphs) {}

  bool has_input(size_t index) const { return index < inputs_.size() && !inputs_[index].is_nothing(); }
  /// Nothing if it is left out.
  const Value& input(size_t index) const;
  ListView<Value> inputs() const { return inputs_; }
  /// Throws if it is left out or is a sequence.
  const Tensor& tensor(size_t index) const;
  /// Undefined if it is left out.
  Tensor optional_tensor(size_t index) const { return has_input(index) ? tensor(index) : Tensor(); }
  /// All of the inputs.
  std::vector<Tensor> tensors() const;

  // An input's elements on the host. Name such an input in the row's `settings`.
  std::vector<int64_t> ints(size_t index) const { return read_ints(input(index)); }
  std::vector<double> floats(size_t index) const { return read_floats(input(index)); }
  Scalar scalar(size_t index) const { return read_scalar(input(index)); }

  /// Runs the graph that is the node's `attribute`.
  std::vector<Value> call(std::string_view attribute, std::vector<Value> arguments) const {
    return subgraphs_(attribute, std::move(arguments));
  }

  /// Gives the next output. Those that the node does not want are dropped, and at the end they need not be given.
  void output(Value value) { outputs_.push_back(std::move(value)); }

 private:
  ListView<Value> inputs_;
  std::vector<Value>& outputs_;
  Subgraphs subgraphs_;
};

enum OperatorFlag : uint32_t {
  /// It deals with carried element types itself. Without this or `kMovesData`, such an input is refused.
  kAnyType = 1,
  /// It only rearranges the elements of input 0, which may be of a carried type. The first output gets that type, and
  /// so do the others if the flag is `kMovesDataToAll`.
  kMovesData = 2,
  kMovesDataToAll = 4,
  /// It looks only at shapes, types or lengths, so its results are constant.
  kReadsNoValues = 8,
  /// It draws random numbers, so its results are never constant.
  kDrawsRandom = 16,
};

/// A set of a node's inputs, by position.
constexpr uint32_t inputs(std::initializer_list<int> positions) {
  uint32_t set = 0;
  for (const int position : positions) set |= 1U << position;
  return set;
}

struct Operator {
  /// The inputs before `least` cannot be left out.
  struct Arity {
    size_t least;
    size_t most = least;
  };
  static constexpr size_t kAnyNumber = SIZE_MAX;

  struct Traits {
    uint32_t flags = 0;
    /// Inputs that set the operator up, such as a shape or the scales of Resize. What is stored in the file for them
    /// is a constant and never a parameter.
    uint32_t settings = 0;
    /// Inputs whose stored values are buffers: state that is not trained.
    uint32_t statistics = 0;
    /// Runs when the model is loaded, to throw for attributes that are wrong or not supported.
    void (*check)(const NodeInfo& node) = nullptr;
    std::string_view domain = {};
    /// Inputs that give only a type or a shape. The results can be constant though these are not.
    uint32_t types_only = 0;
  };

  std::string_view name;
  /// The oldest opset that this row is right for. It serves the later ones too, up to a row of the same name.
  int64_t since;
  Arity arity;
  /// The names of all its attributes, between spaces. A node with any other is refused at load.
  std::string_view attributes;
  void (*run)(Context& context);
  Traits traits = {};
};

struct Registration {
  explicit Registration(std::initializer_list<Operator> rows);
};

/// Null if there is none.
const Operator* find_operator(std::string_view domain, std::string_view name, int64_t opset);

/// Every row, by name.
std::vector<const Operator*> all_operators();

}  // namespace sorus::onnx
