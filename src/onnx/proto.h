// An ONNX file as plain data. The names are those of onnx.proto; a repeated field's is in the plural.
//
// `rest` holds, in wire format, the fields that have no member here, such as documentation. A writer appends it to its
// message, so that a model that is read and written again loses nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "onnx/bytes.h"
#include "onnx/element_type.h"

namespace sorus::onnx {

using StringPairs = std::vector<std::pair<std::string, std::string>>;

struct TensorProto {
  std::string name = {};
  ElementType data_type = ElementType::Undefined;
  std::vector<int64_t> dims = {};
  /// The reader moves `float_data`, `int32_data` and the like here. Its size fits `dims`, unless the data is external.
  Bytes raw_data = {};
  std::vector<std::string> string_data = {};
  /// Not empty exactly if `data_location` is `EXTERNAL`.
  StringPairs external_data = {};
  std::string rest = {};
};

struct SparseTensorProto {
  TensorProto values = {};
  TensorProto indices = {};
  std::vector<int64_t> dims = {};
};

/// Unknown if it has neither a value nor a name.
struct Dimension {
  std::optional<int64_t> value = {};
  std::string param = {};
  std::string rest = {};
};

struct TypeProto {
  /// The field of any other kind, such as a map, is in `rest`.
  enum class Kind : uint8_t { Unknown, Tensor, Sequence, Optional, Other };

  Kind kind = Kind::Unknown;
  ElementType elem_type = ElementType::Undefined;    ///< Of a tensor.
  std::optional<std::vector<Dimension>> shape = {};  ///< Of a tensor whose rank is known.
  std::shared_ptr<const TypeProto> element = {};     ///< Of a sequence or an optional; null if unknown.
  std::string rest = {};
};

struct ValueInfoProto {
  std::string name = {};
  TypeProto type = {};
  std::string rest = {};
};

struct GraphProto;

struct AttributeProto {
  /// Numbered as in the file.
  enum class Type : int32_t {
    Undefined,
    Float,
    Int,
    String,
    Tensor,
    Graph,
    Floats,
    Ints,
    Strings,
    Tensors,
    Graphs,
    SparseTensor,
    SparseTensors,
    TypeProto,
    TypeProtos,
  };

  std::string name = {};
  Type type = Type::Undefined;
  /// In a function: the function's attribute whose value this one takes. It then has no value of its own.
  std::string ref_attr_name = {};
  // An attribute of one value, such as `Float`, has it as the only element of the list.
  std::vector<float> floats = {};
  std::vector<int64_t> ints = {};
  std::vector<std::string> strings = {};
  std::vector<TensorProto> tensors = {};
  std::vector<GraphProto> graphs;  // an initializer here would need the complete type
  std::vector<SparseTensorProto> sparse_tensors = {};
  std::vector<TypeProto> type_protos = {};
  std::string rest = {};
};

struct NodeProto {
  std::string op_type = {};
  /// An empty name stands for one that is left out.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::vector<AttributeProto> attributes = {};
  std::string name = {};
  /// Empty for the standard operators: the reader drops their other name, "ai.onnx".
  std::string domain = {};
  std::string overload = {};
  std::string rest = {};
};

struct GraphProto {
  std::string name = {};
  std::vector<NodeProto> nodes = {};
  std::vector<TensorProto> initializers = {};
  std::vector<SparseTensorProto> sparse_initializers = {};
  std::vector<ValueInfoProto> inputs = {};
  std::vector<ValueInfoProto> outputs = {};
  std::vector<ValueInfoProto> value_infos = {};
  std::string rest = {};
};

struct OperatorSetIdProto {
  std::string domain = {};
  int64_t version = 0;
};

struct FunctionProto {
  std::string name = {};
  std::string domain = {};
  std::string overload = {};
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::vector<std::string> attributes = {};
  std::vector<AttributeProto> attribute_protos = {};  ///< Those that have a default.
  std::vector<NodeProto> nodes = {};
  std::vector<OperatorSetIdProto> opset_imports = {};
  std::string rest = {};
};

struct ModelProto {
  int64_t ir_version = 0;
  std::vector<OperatorSetIdProto> opset_imports = {};
  std::string producer_name = {};
  std::string producer_version = {};
  GraphProto graph = {};
  StringPairs metadata_props = {};
  std::vector<FunctionProto> functions = {};
  std::string rest = {};
};

/// Tensors refer to `bytes` and do not copy them. Throws `ValueError` if they are not a whole model.
/// `release` is called after every few megabytes of tensors, so that a mapped file need not stay in memory.
ModelProto parse_model(const Bytes& bytes, const std::function<void()>& release = {});

}  // namespace sorus::onnx
