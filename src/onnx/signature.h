// Checks the arguments of one call against the model's declared inputs.
#pragma once

#include <map>
#include <string_view>

#include "onnx/proto.h"
#include "onnx/value.h"
#include "sorus/io.h"
#include "sorus/onnx.h"

namespace sorus::onnx {

class ArgumentChecker {
 public:
  /// Throws `TypeError` for a wrong kind or dtype, and `ValueError` for a wrong shape or for a symbolic size that an
  /// earlier argument had otherwise.
  Value accept(const ValueInfo& input, const TypeProto& type, const io::Value& argument);

 private:
  struct Symbol {
    int64_t size;
    std::string_view input;
  };

  void check_shape(const ValueInfo& input, const Tensor& tensor);
  Value convert(const ValueInfo& input, const TypeProto* type, const io::Value& argument, bool is_item);

  std::map<std::string_view, Symbol> symbols_;
};

/// Throws `NotImplementedError` if no call could give or take a value of this type.
void check_declared(const char* kind, const ValueInfoProto& value);

}  // namespace sorus::onnx
