// Bytes to `ModelProto`. The field numbers are those of onnx.proto.
#include <cstring>

#include "core/scope_exit.h"
#include "onnx/limits.h"
#include "onnx/messages.h"
#include "onnx/proto.h"
#include "onnx/tensor_reader.h"
#include "onnx/wire.h"

namespace sorus::onnx {
namespace {

using Type = AttributeProto::Type;

std::string domain_named(std::string_view name) { return std::string(name == "ai.onnx" ? "" : name); }

class Reader {
 public:
  Reader(std::shared_ptr<const void> owner, std::function<void()> release)
      : owner_(std::move(owner)), release_(std::move(release)) {}

  ModelProto model(std::string_view bytes) {
    ModelProto model;
    bool has_graph = false;
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: model.ir_version = m.integer(); break;
        case 2: model.producer_name = m.text(); break;
        case 3: model.producer_version = m.text(); break;
        case 7:
          has_graph = true;
          read(m.bytes(), model.graph);
          break;
        case 8: append(m, model.opset_imports); break;
        case 14: read_pair(counted(m), model.metadata_props); break;
        case 25: append(m, model.functions); break;
        default: m.keep(model.rest);
      }
    }
    SORUS_CHECK_AS(ValueError, has_graph && !model.opset_imports.empty(),
                   "it is truncated or not an ONNX model: it has no {}", has_graph ? "opset" : "graph");
    return model;
  }

 private:
  /// A message of two bytes can take hundreds in memory.
  std::string_view counted(Message& m) {
    SORUS_CHECK_AS(ValueError, ++parts_ <= kMostParts, "it has more than {} parts", kMostParts);
    return m.bytes();
  }

  template <class T>
  void append(Message& m, std::vector<T>& list) {
    const std::string_view bytes = counted(m);
    read(bytes, list.emplace_back());
  }

  void descend(const char* what) {
    SORUS_CHECK_AS(ValueError, depth_ < kMostNesting, "{} are nested more than {} deep", what, kMostNesting);
    ++depth_;
  }

  static void read(std::string_view bytes, std::string& text) { text = bytes; }
  void read(std::string_view bytes, TensorProto& tensor) {
    // Reading a tensor's name brings in the pages around it too, up to 2 MiB of them.
    constexpr size_t kReleaseBytes = size_t{4} << 20;
    tensor = read_tensor({bytes, owner_});
    if (!release_ || (passed_bytes_ += bytes.size()) < kReleaseBytes) return;
    passed_bytes_ = 0;
    release_();
  }

  static void read(std::string_view bytes, OperatorSetIdProto& opset) {
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: opset.domain = domain_named(m.bytes()); break;
        case 2: opset.version = m.integer(); break;
        default: m.skip();
      }
    }
  }

  void read(std::string_view bytes, SparseTensorProto& tensor) {
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: read(m.bytes(), tensor.values); break;
        case 2: read(m.bytes(), tensor.indices); break;
        case 3: m.append_integers(tensor.dims); break;
        default: m.skip();
      }
    }
  }

  static void read(std::string_view bytes, Dimension& dimension) {
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: dimension.value = m.integer(); break;
        case 2: dimension.param = m.text(); break;
        default: m.keep(dimension.rest);
      }
    }
  }

  void read_tensor_type(std::string_view bytes, TypeProto& type) {
    type.kind = TypeProto::Kind::Tensor;
    for (Message m(bytes); m.next();) {
      if (m.field() == 1) {
        type.elem_type = element_type_numbered(m.integer());
      } else if (m.field() == 2) {
        std::vector<Dimension>& dimensions = type.shape.emplace();
        for (Message shape(m.bytes()); shape.next();) shape.field() == 1 ? append(shape, dimensions) : shape.skip();
      } else {
        m.skip();
      }
    }
  }

  void read_container(std::string_view bytes, TypeProto::Kind kind, TypeProto& type) {
    descend("types");
    const ScopeExit ascend([&] { --depth_; });
    type.kind = kind;
    TypeProto element;
    for (Message m(bytes); m.next();) m.field() == 1 ? read(counted(m), element) : m.skip();
    if (element.kind != TypeProto::Kind::Unknown) type.element = std::make_shared<TypeProto>(std::move(element));
  }

  void read(std::string_view bytes, TypeProto& type) {
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: read_tensor_type(m.bytes(), type); break;
        case 4: read_container(m.bytes(), TypeProto::Kind::Sequence, type); break;
        case 9: read_container(m.bytes(), TypeProto::Kind::Optional, type); break;
        case 5:
        case 7:
        case 8: type.kind = TypeProto::Kind::Other; [[fallthrough]];
        default: m.keep(type.rest);
      }
    }
  }

  void read(std::string_view bytes, ValueInfoProto& value) {
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: value.name = m.text(); break;
        case 2: read(m.bytes(), value.type); break;
        default: m.keep(value.rest);
      }
    }
  }

  /// Returns the type of the value that was in the field, or `Undefined` for another field, which is left unread.
  Type read_value(Message& m, AttributeProto& one, AttributeProto& many) {
    switch (m.field()) {
      case 2: return one.floats = {m.real()}, Type::Float;
      case 3: return one.ints = {m.integer()}, Type::Int;
      case 4: return one.strings = {m.text()}, Type::String;
      case 5: return one.tensors.clear(), append(m, one.tensors), Type::Tensor;
      case 6: return one.graphs.clear(), append(m, one.graphs), Type::Graph;
      case 14: return one.type_protos.clear(), append(m, one.type_protos), Type::TypeProto;
      case 22: return one.sparse_tensors.clear(), append(m, one.sparse_tensors), Type::SparseTensor;
      case 7: {
        const std::string_view packed = m.reals(sizeof(float));
        const size_t known = many.floats.size();
        many.floats.resize(known + packed.size() / sizeof(float));
        if (!packed.empty()) std::memcpy(&many.floats[known], packed.data(), packed.size());
        return Type::Floats;
      }
      case 8: return m.append_integers(many.ints), Type::Ints;
      case 9: return append(m, many.strings), Type::Strings;
      case 10: return append(m, many.tensors), Type::Tensors;
      case 11: return append(m, many.graphs), Type::Graphs;
      case 15: return append(m, many.type_protos), Type::TypeProtos;
      case 23: return append(m, many.sparse_tensors), Type::SparseTensors;
      default: return Type::Undefined;
    }
  }

  /// Returns false if an attribute of one value has none. A writer may leave out a zero or an empty string.
  static bool take_value(AttributeProto& attribute, AttributeProto& one, AttributeProto& many) {
    switch (attribute.type) {
      case Type::Undefined: return false;
      case Type::Float: attribute.floats = {one.floats.empty() ? 0 : one.floats[0]}; return true;
      case Type::Int: attribute.ints = {one.ints.empty() ? 0 : one.ints[0]}; return true;
      case Type::String: attribute.strings = {one.strings.empty() ? "" : one.strings[0]}; return true;
      case Type::Tensor: return !(attribute.tensors = std::move(one.tensors)).empty();
      case Type::Graph: return !(attribute.graphs = std::move(one.graphs)).empty();
      case Type::SparseTensor: return !(attribute.sparse_tensors = std::move(one.sparse_tensors)).empty();
      case Type::TypeProto: return !(attribute.type_protos = std::move(one.type_protos)).empty();
      case Type::Floats: attribute.floats = std::move(many.floats); return true;
      case Type::Ints: attribute.ints = std::move(many.ints); return true;
      case Type::Strings: attribute.strings = std::move(many.strings); return true;
      case Type::Tensors: attribute.tensors = std::move(many.tensors); return true;
      case Type::Graphs: attribute.graphs = std::move(many.graphs); return true;
      case Type::SparseTensors: attribute.sparse_tensors = std::move(many.sparse_tensors); return true;
      case Type::TypeProtos: attribute.type_protos = std::move(many.type_protos); return true;
    }
    return false;
  }

  void read(std::string_view bytes, AttributeProto& attribute) {
    AttributeProto one;
    AttributeProto many;
    int64_t declared = 0;
    uint32_t given = 0;
    Type last = Type::Undefined;
    for (Message m(bytes); m.next();) {
      if (const Type type = read_value(m, one, many); type != Type::Undefined) {
        given |= 1U << static_cast<int>(type);
        last = type;
        continue;
      }
      switch (m.field()) {
        case 1: attribute.name = m.text(); break;
        case 20: declared = m.integer(); break;
        case 21: attribute.ref_attr_name = m.text(); break;
        default: m.keep(attribute.rest);
      }
    }
    SORUS_CHECK_AS(ValueError, declared >= 0 && declared <= static_cast<int64_t>(Type::TypeProtos),
                   "the attribute '{}' has the unknown type {}", attribute.name, declared);
    attribute.type = declared == 0 ? last : static_cast<Type>(declared);
    if (!attribute.ref_attr_name.empty()) return;
    const bool agrees = given == 0 || (given >> static_cast<int>(attribute.type) & 1) != 0;
    SORUS_CHECK_AS(ValueError, agrees && take_value(attribute, one, many),
                   "the attribute '{}' has no value of the type that it declares", attribute.name);
  }

  void read(std::string_view bytes, NodeProto& node) {
    // The attributes come last, so that an error in one can name the node.
    std::vector<std::string_view> attributes;
    try {
      for (Message m(bytes); m.next();) {
        switch (m.field()) {
          case 1: node.inputs.push_back(m.text()); break;
          case 2: node.outputs.push_back(m.text()); break;
          case 3: node.name = m.text(); break;
          case 4: node.op_type = m.text(); break;
          case 5: attributes.push_back(counted(m)); break;
          case 7: node.domain = domain_named(m.bytes()); break;
          case 8: node.overload = m.text(); break;
          default: m.keep(node.rest);
        }
      }
      SORUS_CHECK_AS(ValueError, !node.op_type.empty(), "it has no operator");
      for (const std::string_view attribute : attributes) read(attribute, node.attributes.emplace_back());
    } catch (...) {
      if (culprit.empty()) culprit = describe(node);
      throw;
    }
  }

  void read(std::string_view bytes, GraphProto& graph) {
    descend("graphs");
    const ScopeExit ascend([&] { --depth_; });
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: append(m, graph.nodes); break;
        case 2: graph.name = m.text(); break;
        case 5: append(m, graph.initializers); break;
        case 11: append(m, graph.inputs); break;
        case 12: append(m, graph.outputs); break;
        case 13: append(m, graph.value_infos); break;
        case 15: append(m, graph.sparse_initializers); break;
        default: m.keep(graph.rest);
      }
    }
  }

  void read(std::string_view bytes, FunctionProto& function) {
    for (Message m(bytes); m.next();) {
      switch (m.field()) {
        case 1: function.name = m.text(); break;
        case 4: append(m, function.inputs); break;
        case 5: append(m, function.outputs); break;
        case 6: append(m, function.attributes); break;
        case 7: append(m, function.nodes); break;
        case 9: append(m, function.opset_imports); break;
        case 10: function.domain = domain_named(m.bytes()); break;
        case 11: append(m, function.attribute_protos); break;
        case 13: function.overload = m.text(); break;
        default: m.keep(function.rest);
      }
    }
  }

  std::shared_ptr<const void> owner_;
  std::function<void()> release_;
  size_t passed_bytes_ = 0;
  int64_t parts_ = 0;
  int64_t depth_ = 0;

 public:
  /// After an error: the innermost node that was being read, if any.
  std::string culprit;
};

}  // namespace

ModelProto parse_model(const Bytes& bytes, const std::function<void()>& release) {
  Reader reader(bytes.owner, release);
  try {
    try {
      return reader.model(bytes.view);
    } catch (const protozero::end_of_buffer_exception&) {
      fail<ValueError>("it is truncated or not an ONNX model: a field runs past the end of its message");
    } catch (const protozero::exception& error) {
      fail<ValueError>("it is damaged or not an ONNX model: {}", {error.what()});
    }
  } catch (...) {
    if (reader.culprit.empty()) throw;
    rethrow_in(reader.culprit);
  }
}

}  // namespace sorus::onnx
