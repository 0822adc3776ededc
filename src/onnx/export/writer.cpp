// The field numbers are those of onnx.proto.
#include "onnx/export/writer.h"

#include <sys/stat.h>
#include <unistd.h>

#include <protozero/pbf_writer.hpp>

#include "core/check.h"
#include "io/file.h"

namespace sorus::onnx {
namespace {

/// Smaller tensors are copied, and never external: shape inference reads them.
constexpr size_t kLargeBytes = 1024;
/// Lets a reader map each external tensor.
constexpr int64_t kPageBytes = 4096;

/// Bytes of which the large runs are borrowed, so that writing a model does not copy its weights.
class Message {
 public:
  int64_t size() const { return std::ssize(own_) + borrowed_bytes_; }

  void integer(uint32_t field, int64_t value) { protozero::pbf_writer(own_).add_int64(field, value); }
  void real(uint32_t field, float value) { protozero::pbf_writer(own_).add_float(field, value); }
  void string(uint32_t field, const std::string& value) { protozero::pbf_writer(own_).add_string(field, value); }
  void string_if_set(uint32_t field, const std::string& value) {
    if (!value.empty()) string(field, value);
  }
  void integers(uint32_t field, const std::vector<int64_t>& values) {
    for (const int64_t value : values) integer(field, value);
  }
  void strings(uint32_t field, const std::vector<std::string>& values) {
    for (const std::string& value : values) string(field, value);
  }

  void bytes(uint32_t field, std::string_view value) {
    begin(field, std::ssize(value));
    value.size() < kLargeBytes ? copy(value) : borrow(value);
  }

  void message(uint32_t field, const Message& inner) {
    begin(field, inner.size());
    for (const auto& [position, run] : inner.borrowed_) borrowed_.emplace_back(own_.size() + position, run);
    borrowed_bytes_ += inner.borrowed_bytes_;
    own_ += inner.own_;
  }

  void copy(std::string_view run) { own_ += run; }
  void borrow(std::string_view run) {
    borrowed_.emplace_back(own_.size(), run);
    borrowed_bytes_ += std::ssize(run);
  }

  void write(io::Sink sink) const {
    size_t done = 0;
    for (const auto& [position, run] : borrowed_) {
      sink(own_.data() + done, static_cast<int64_t>(position - done));
      sink(run.data(), std::ssize(run));
      done = position;
    }
    sink(own_.data() + done, static_cast<int64_t>(own_.size() - done));
  }

 private:
  void begin(uint32_t field, int64_t length) {
    constexpr auto kWireType = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
    protozero::add_varint_to_buffer(&own_, field << 3U | kWireType);
    protozero::add_varint_to_buffer(&own_, static_cast<uint64_t>(length));
  }

  std::string own_;
  /// Each with the position in `own_` before which it goes.
  std::vector<std::pair<size_t, std::string_view>> borrowed_;
  int64_t borrowed_bytes_ = 0;
};

class Encoder {
 public:
  /// With a `location`, large tensors go to `data`, which is the file of that name.
  explicit Encoder(const ModelProto& source, std::string location = {}) : location_(std::move(location)) {
    model.integer(1, source.ir_version);
    model.string_if_set(2, source.producer_name);
    model.string_if_set(3, source.producer_version);
    model.message(7, encode(source.graph));
    add_all(model, 8, source.opset_imports);
    add_all(model, 14, source.metadata_props);
    add_all(model, 25, source.functions);
    model.copy(source.rest);
  }

  Message model;
  Message data;

 private:
  template <class Part>
  void add_all(Message& out, uint32_t field, const std::vector<Part>& parts) {
    for (const Part& part : parts) out.message(field, encode(part));
  }

  static Message encode(const std::pair<std::string, std::string>& entry) {
    Message out;
    out.string(1, entry.first);
    out.string(2, entry.second);
    return out;
  }

  static Message encode(const OperatorSetIdProto& opset) {
    Message out;
    out.string(1, opset.domain);
    out.integer(2, opset.version);
    return out;
  }

  Message encode(const TensorProto& tensor) {
    Message out;
    out.integers(1, tensor.dims);
    out.integer(2, static_cast<int64_t>(tensor.data_type));
    out.strings(6, tensor.string_data);
    out.string_if_set(8, tensor.name);
    const std::string_view values = tensor.raw_data.view;
    if (!location_.empty() && values.size() >= kLargeBytes) {
      data.copy(std::string((kPageBytes - data.size() % kPageBytes) % kPageBytes, '\0'));
      add_all(out, 13,
              StringPairs{{"location", location_},
                          {"offset", std::to_string(data.size())},
                          {"length", std::to_string(values.size())}});
      out.integer(14, 1);
      data.borrow(values);
    } else if (tensor.data_type != ElementType::String) {
      out.bytes(9, values);
    }
    out.copy(tensor.rest);
    return out;
  }

  Message encode(const SparseTensorProto& sparse) {
    Message out;
    out.message(1, encode(sparse.values));
    out.message(2, encode(sparse.indices));
    out.integers(3, sparse.dims);
    return out;
  }

  static Message encode(const Dimension& dimension) {
    Message out;
    dimension.value ? out.integer(1, *dimension.value) : out.string_if_set(2, dimension.param);
    out.copy(dimension.rest);
    return out;
  }

  Message encode(const TypeProto& type) {
    Message out, inner;
    if (type.kind == TypeProto::Kind::Tensor) {
      inner.integer(1, static_cast<int64_t>(type.elem_type));
      if (type.shape) {
        Message shape;
        add_all(shape, 1, *type.shape);
        inner.message(2, shape);
      }
      out.message(1, inner);
    } else if (type.kind == TypeProto::Kind::Sequence || type.kind == TypeProto::Kind::Optional) {
      if (type.element) inner.message(1, encode(*type.element));
      out.message(type.kind == TypeProto::Kind::Sequence ? 4 : 9, inner);
    }
    out.copy(type.rest);
    return out;
  }

  Message encode(const ValueInfoProto& value) {
    Message out;
    out.string(1, value.name);
    if (const Message type = encode(value.type); type.size() > 0) out.message(2, type);
    out.copy(value.rest);
    return out;
  }

  Message encode(const AttributeProto& attribute) {
    using Type = AttributeProto::Type;
    const auto field = [&](Type single, uint32_t of_one, uint32_t of_list) {
      return attribute.type == single ? of_one : of_list;
    };
    Message out;
    out.string(1, attribute.name);
    for (const float value : attribute.floats) out.real(field(Type::Float, 2, 7), value);
    out.integers(field(Type::Int, 3, 8), attribute.ints);
    out.strings(field(Type::String, 4, 9), attribute.strings);
    add_all(out, field(Type::Tensor, 5, 10), attribute.tensors);
    add_all(out, field(Type::Graph, 6, 11), attribute.graphs);
    add_all(out, field(Type::TypeProto, 14, 15), attribute.type_protos);
    out.integer(20, static_cast<int64_t>(attribute.type));
    out.string_if_set(21, attribute.ref_attr_name);
    add_all(out, field(Type::SparseTensor, 22, 23), attribute.sparse_tensors);
    out.copy(attribute.rest);
    return out;
  }

  Message encode(const NodeProto& node) {
    Message out;
    out.strings(1, node.inputs);
    out.strings(2, node.outputs);
    out.string_if_set(3, node.name);
    out.string(4, node.op_type);
    add_all(out, 5, node.attributes);
    out.string_if_set(7, node.domain);
    out.string_if_set(8, node.overload);
    out.copy(node.rest);
    return out;
  }

  Message encode(const GraphProto& graph) {
    Message out;
    add_all(out, 1, graph.nodes);
    out.string_if_set(2, graph.name);
    add_all(out, 5, graph.initializers);
    add_all(out, 11, graph.inputs);
    add_all(out, 12, graph.outputs);
    add_all(out, 13, graph.value_infos);
    add_all(out, 15, graph.sparse_initializers);
    out.copy(graph.rest);
    return out;
  }

  Message encode(const FunctionProto& function) {
    Message out;
    out.string(1, function.name);
    out.strings(4, function.inputs);
    out.strings(5, function.outputs);
    out.strings(6, function.attributes);
    add_all(out, 7, function.nodes);
    add_all(out, 9, function.opset_imports);
    out.string(10, function.domain);
    add_all(out, 11, function.attribute_protos);
    out.string_if_set(13, function.overload);
    out.copy(function.rest);
    return out;
  }

  std::string location_;
};

void write_message(const char* op, const Message& message, const std::string& path) {
  io::replace_file(op, path, [&](io::Sink sink) { message.write(sink); });
}

bool exists(const std::string& path) {
  struct stat status = {};
  return ::lstat(path.c_str(), &status) == 0;
}

Encoder with_data_in(const ModelProto& model, const std::string& data_path) {
  return Encoder(model, data_path.substr(data_path.rfind('/') + 1));
}

/// Two files cannot be replaced at once. So if the data's name is taken, the new model first refers to another, and is
/// written again once its data has both names.
void write_with_external_data(const char* op, const ModelProto& model, const std::string& path) {
  const std::string usual = path + ".data";
  std::string first = usual;
  for (int number = 1; exists(first); ++number) first = format_message("{}.{}.data", {path, number});
  const Encoder encoded = with_data_in(model, first);
  SORUS_CHECK_AS(ValueError, encoded.model.size() <= kMaxModelBytes,
                 "{}: the model has {} bytes even without its weights, but the limit is {}", op, encoded.model.size(),
                 kMaxModelBytes);
  write_message(op, encoded.data, first);
  try {
    write_message(op, encoded.model, path);
  } catch (...) {
    ::unlink(first.c_str());
    throw;
  }
  // The new model is whole by now, so what fails from here on only leaves its data under the other name.
  if (first == usual || ::unlink(usual.c_str()) != 0 || ::link(first.c_str(), usual.c_str()) != 0) return;
  try {
    write_message(op, with_data_in(model, usual).model, path);
    ::unlink(first.c_str());
  } catch (const IoError&) {
    ::unlink(usual.c_str());
  }
}

}  // namespace

void write_model(const char* op, const ModelProto& model, const std::string& path, int64_t max_bytes) {
  io::check_path(op, path);
  const Encoder whole(model);
  if (whole.model.size() <= max_bytes) return write_message(op, whole.model, path);
  write_with_external_data(op, model, path);
}

std::string serialize_model(const char* op, const ModelProto& model) {
  const Encoder whole(model);
  SORUS_CHECK_AS(ValueError, whole.model.size() <= kMaxModelBytes,
                 "{}: a model of {} bytes needs external data, so it can only be written to a path", op,
                 whole.model.size());
  std::string bytes;
  bytes.reserve(whole.model.size());
  whole.model.write([&](const void* run, int64_t count) { bytes.append(static_cast<const char*>(run), count); });
  return bytes;
}

}  // namespace sorus::onnx
