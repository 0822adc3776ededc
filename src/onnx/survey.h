// What can be said of a model without building it.
#pragma once

#include <map>
#include <string_view>
#include <tuple>

#include "onnx/operator.h"
#include "sorus/onnx.h"

namespace sorus::onnx {

/// The versions of the operators in a model or in one of its functions.
class Opsets {
 public:
  /// A domain that `imports` lacks has its version in `outer`.
  explicit Opsets(const std::vector<OperatorSetIdProto>& imports, const Opsets* outer = nullptr);
  /// 0 if the domain is not imported.
  int64_t version(std::string_view domain) const;

 private:
  std::map<std::string_view, int64_t> versions_;
  const Opsets* outer_;
};

/// A model's local functions. It refers to the model.
class Functions {
 public:
  struct Entry {
    const FunctionProto& proto;
    Opsets opsets;
  };

  explicit Functions(const ModelProto& model);
  Functions(const Functions&) = delete;
  Functions& operator=(const Functions&) = delete;

  const Opsets& model_opsets() const { return opsets_; }
  /// Null unless the node calls one. A standard operator comes before a function of its name.
  const Entry* called_by(const NodeProto& node, const Opsets& opsets) const;

 private:
  Opsets opsets_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Entry> entries_;
};

inline bool is_constant_node(const NodeProto& node) { return node.domain.empty() && node.op_type == "Constant"; }

/// Throws if functions call each other in a cycle, too deeply or too often.
ModelInfo survey(const ModelProto& model);

ValueInfo describe(const ValueInfoProto& value);

}  // namespace sorus::onnx
