#include "io/torch_objects.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "core/check.h"
#include "core/element.h"
#include "dispatch/dispatch.h"
#include "io/npy.h"
#include "io/structure.h"
#include "io/text.h"

namespace sorus::io {
namespace {

using Kind = Pickled::Kind;

enum class Function : uint8_t {
  Dict,
  DictWithDefault,
  Set,
  Bytes,
  Size,
  Device,
  Tensor,
  TensorWithDType,
  MetaTensor,
  Parameter,
  TensorWithAttributes,
  NumpyScalar,
  NumpyArray,
  NumpyBuffer,
  Argument,  ///< It means something only as an argument of another.
};

constexpr std::pair<std::string_view, Function> kFunctions[] = {
    {"torch._utils._rebuild_tensor_v2", Function::Tensor},
    {"collections.OrderedDict", Function::Dict},
    {"collections.Counter", Function::DictWithDefault},
    {"collections.defaultdict", Function::DictWithDefault},
    {"builtins.set", Function::Set},
    {"builtins.frozenset", Function::Set},
    {"builtins.bytes", Function::Bytes},
    {"builtins.bytearray", Function::Bytes},
    {"_codecs.encode", Function::Bytes},
    {"torch.Size", Function::Size},
    {"torch.device", Function::Device},
    {"torch._utils._rebuild_tensor", Function::Tensor},
    {"torch._utils._rebuild_tensor_v3", Function::TensorWithDType},
    {"torch._utils._rebuild_meta_tensor_no_storage", Function::MetaTensor},
    {"torch._utils._rebuild_parameter", Function::Parameter},
    {"torch._utils._rebuild_parameter_with_state", Function::Parameter},
    {"torch.nn.parameter.Parameter", Function::Parameter},
    {"torch._tensor._rebuild_from_type_v2", Function::TensorWithAttributes},
    {"numpy.core.multiarray.scalar", Function::NumpyScalar},
    {"numpy._core.multiarray.scalar", Function::NumpyScalar},
    {"numpy.core.multiarray._reconstruct", Function::NumpyArray},
    {"numpy._core.multiarray._reconstruct", Function::NumpyArray},
    {"numpy.core.numeric._frombuffer", Function::NumpyBuffer},
    {"numpy._core.numeric._frombuffer", Function::NumpyBuffer},
    {"numpy.dtype", Function::Argument},
    {"numpy.ndarray", Function::Argument},
    {"torch.Tensor", Function::Argument},
    // The usual factories of a defaultdict.
    {"builtins.dict", Function::Argument},
    {"builtins.list", Function::Argument},
    {"builtins.float", Function::Argument},
    {"builtins.int", Function::Argument},
    {"builtins.long", Function::Argument},
};

std::optional<Function> find_function(std::string_view name) {
  for (const auto& [known, function] : kFunctions) {
    if (name == known) return function;
  }
  return std::nullopt;
}

/// Of a name such as "torch.float32".
std::optional<DType> find_dtype(std::string_view global) {
  if (!global.starts_with("torch.")) return std::nullopt;
  for (int index = 0; index < kNumDTypes; ++index) {
    if (global.substr(6) == name(static_cast<DType>(index))) return static_cast<DType>(index);
  }
  return std::nullopt;
}

/// Of a name such as "torch.FloatStorage".
std::optional<DType> find_storage_dtype(std::string_view global) {
  /// In the order of `DType`.
  constexpr std::string_view kNames[kNumDTypes] = {"Bool", "Byte", "Char",     "Short", "Int",
                                                   "Long", "Half", "BFloat16", "Float", "Double"};
  if (global == "torch.storage.UntypedStorage") return DType::UInt8;
  if (!global.starts_with("torch.") || !global.ends_with("Storage")) return std::nullopt;
  global.remove_prefix(global.starts_with("torch.cuda.") ? 11 : 6);
  global.remove_suffix(7);
  const auto* found = std::find(std::begin(kNames), std::end(kNames), global);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<DType>(found - kNames);
}

const Pickled& expect(const Pickled& object, Kind kind, const char* wanted) {
  SORUS_CHECK(object.kind == kind, "the pickle has something else in place of {}", wanted);
  return object;
}

const std::vector<Pickled*>& items_of(const Pickled& object) {
  return (object.kind == Kind::List ? object : expect(object, Kind::Tuple, "a tuple")).items;
}

const Pickled& item_of(const Pickled& tuple, size_t index) {
  SORUS_CHECK(index < items_of(tuple).size(), "the pickle has a tuple or a call with too few items");
  return *tuple.items[index];
}

int64_t integer_of(const Pickled& object) { return expect(object, Kind::Integer, "an integer").integer; }
const std::string& global_of(const Pickled& object) { return expect(object, Kind::Global, "a class").text; }
bool flag_of(const Pickled& object) { return (object.kind == Kind::Bool ? object.integer : integer_of(object)) != 0; }

const std::string& string_of(const Pickled& object) {
  SORUS_CHECK(is_utf8(expect(object, Kind::String, "a string").text), "the string '{}' is not UTF-8", object.text);
  return object.text;
}

const std::string& function_of(const Pickled& call) {
  return expect(call, Kind::Call, "an object").items[Pickled::kFunction]->text;
}

DType dtype_of(const Pickled& object) {
  const std::optional<DType> dtype = find_dtype(global_of(object));
  SORUS_CHECK(dtype, "the pickle has {} in place of a dtype", object.text);
  return *dtype;
}

Shape shape_of(const Pickled& object) {
  const bool is_size = object.kind == Kind::Call && function_of(object) == "torch.Size";
  Shape shape;
  for (const Pickled* size : items_of(is_size ? item_of(*object.items[Pickled::kArguments], 0) : object)) {
    shape.push_back(integer_of(*size));
  }
  return shape;
}

/// Protocol 2 has no bytes, so it writes a call that encodes a string as Latin-1. Python 2 wrote them as a string.
std::string bytes_of(const Pickled& object) {
  if (object.kind == Kind::Bytes || object.kind == Kind::String) return object.text;
  SORUS_CHECK(find_function(function_of(object)) == Function::Bytes, "the pickle has something else in place of bytes");
  const Pickled& arguments = *object.items[Pickled::kArguments];
  if (arguments.items.empty()) return {};
  if (arguments.items.size() == 1) return bytes_of(item_of(arguments, 0));
  const std::string& encoding = string_of(item_of(arguments, 1));
  SORUS_CHECK(encoding == "latin1" || encoding == "latin-1", "the pickle has bytes in the encoding '{}'", encoding);
  const std::string& text = string_of(item_of(arguments, 0));
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto lead = static_cast<uint8_t>(text[at]);
    SORUS_CHECK(lead <= 0xC3, "the pickle has bytes that are not Latin-1");
    bytes += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (text[++at] & 0x3F));
  }
  return bytes;
}

/// Such as "<f4".
std::string numpy_type_of(const Pickled& dtype) {
  SORUS_CHECK(function_of(dtype) == "numpy.dtype", "the pickle has something else in place of a NumPy dtype");
  return string_of(item_of(*dtype.items[Pickled::kState], 1)) +
         string_of(item_of(*dtype.items[Pickled::kArguments], 0));
}

void check_depth(int64_t depth) {
  SORUS_CHECK(depth < kMaxNesting, "containers are nested more than {} deep", kMaxNesting);
}

Tensor with_requires_grad(Tensor tensor, const Pickled& flag) {
  if (flag_of(flag)) tensor.requires_grad_();
  return tensor;
}

class Converter {
 public:
  Converter(ReadStorage read_storage, Device device) : read_storage_(read_storage), device_(device) {}

  Value convert(const Pickled& object, int64_t depth) {
    switch (object.kind) {
      case Kind::None: return {};
      case Kind::Bool: return object.integer != 0;
      case Kind::Integer: return object.integer;
      case Kind::BigInteger: return BigInteger{object.text};
      case Kind::Float: return std::bit_cast<double>(object.integer);
      case Kind::String: return string_of(object);
      case Kind::Tuple: return Tuple{convert_each(object, depth)};
      case Kind::List: return convert_each(object, depth);
      case Kind::Dict: return with_items({}, object.items, depth);
      case Kind::Global: return dtype_of(object);
      case Kind::Call: return convert_call(object, depth);
      case Kind::Bytes:
      case Kind::Persistent: break;
    }
    return tensor_of(object);
  }

 private:
  using Objects = std::span<Pickled* const>;

  List convert_each(const Pickled& sequence, int64_t depth) {
    check_depth(depth);
    List items;
    items.reserve(sequence.items.size());
    for (const Pickled* item : items_of(sequence)) items.push_back(convert(*item, depth + 1));
    return items;
  }

  Dict with_items(Dict dict, Objects keys_and_values, int64_t depth) {
    check_depth(depth);
    SORUS_CHECK(keys_and_values.size() % 2 == 0, "the pickle has a key without a value");
    for (size_t at = 0; at < keys_and_values.size(); at += 2) {
      const Value key = convert(*keys_and_values[at], depth + 1);
      SORUS_CHECK_AS(NotImplementedError, key.get_if<int64_t>() || key.get_if<std::string>(),
                     "a dict has a key that is neither a string nor a 64-bit integer");
      Value value = convert(*keys_and_values[at + 1], depth + 1);
      dict[key.get_if<int64_t>() ? Key(key.as_int()) : Key(key.as_string())] = std::move(value);
    }
    return dict;
  }

  /// Attributes, such as a state dict's `_metadata`, are left behind.
  Value convert_call(const Pickled& call, int64_t depth) {
    const Pickled& arguments = *call.items[Pickled::kArguments];
    const Objects added = Objects(call.items).subspan(Pickled::kFirstKey);
    switch (find_function(function_of(call)).value_or(Function::Argument)) {
      case Function::Dict: {
        Dict dict;
        if (!arguments.items.empty()) {  // Python 2 passed a list of pairs
          for (const Pickled* pair : items_of(item_of(arguments, 0))) {
            dict = with_items(std::move(dict), items_of(*pair), depth);
          }
        }
        return with_items(std::move(dict), added, depth);
      }
      case Function::DictWithDefault: {
        const bool has_items = !arguments.items.empty() && arguments.items[0]->kind == Kind::Dict;
        return with_items(has_items ? with_items({}, arguments.items[0]->items, depth) : Dict(), added, depth);
      }
      case Function::Set: return arguments.items.empty() ? List() : convert_each(item_of(arguments, 0), depth);
      case Function::Size: return Tuple{convert_each(item_of(arguments, 0), depth)};
      case Function::Device: return device_of(arguments);
      case Function::NumpyScalar: return number_of(arguments);
      default: return tensor_of(call);
    }
  }

  /// One that Sorus does not know, such as "mps", stays a string.
  static Value device_of(const Pickled& arguments) {
    std::string text = string_of(item_of(arguments, 0));
    if (arguments.items.size() > 1) text += ":" + std::to_string(integer_of(item_of(arguments, 1)));
    try {
      return Device::parse(text);
    } catch (const Error&) {
      return text;
    }
  }

  static Value number_of(const Pickled& arguments) {
    const std::string bytes = bytes_of(item_of(arguments, 1));
    const Scalar number = read_array(MemorySource(bytes), 0, {numpy_type_of(item_of(arguments, 0))}, kCpu).item();
    if (number.is_bool()) return number.to_bool();
    return number.is_floating_point() ? Value(number.to_double()) : Value(number.to_int());
  }

  /// The same object gives the same tensor.
  Tensor tensor_of(const Pickled& object) {
    if (const auto found = tensors_.find(&object); found != tensors_.end()) return found->second;
    Tensor tensor = build_tensor(object);
    return tensors_[&object] = tensor;
  }

  Tensor build_tensor(const Pickled& object) {
    if (object.kind == Kind::Persistent) return storage_of(storage_reference(object));
    const Function function =
        object.kind == Kind::Bytes ? Function::Bytes : find_function(function_of(object)).value_or(Function::Argument);
    if (function == Function::Bytes) {
      const std::string bytes = bytes_of(object);
      return MemorySource(bytes).read_tensor(DType::UInt8, {std::ssize(bytes)}, 0, device_);
    }
    const Pickled& arguments = *object.items[Pickled::kArguments];
    const auto argument = [&](size_t index) -> const Pickled& { return item_of(arguments, index); };
    switch (function) {
      case Function::Tensor: return view_of(arguments, std::nullopt);
      case Function::TensorWithDType: return view_of(arguments, dtype_of(argument(6)));
      case Function::MetaTensor: {
        const Layout layout = {dtype_of(argument(0)), shape_of(argument(1)), shape_of(argument(2))};
        storage_bytes("tensor", layout);
        return with_requires_grad(allocate(layout, kMeta), argument(3));
      }
      case Function::Parameter: return with_requires_grad(tensor_of(argument(0)).detach(), argument(1));
      case Function::TensorWithAttributes:
        SORUS_CHECK(find_function(global_of(argument(0))) == Function::Tensor, "a tensor is built by {}",
                    argument(0).text);
        return view_of(argument(2), std::nullopt);
      case Function::NumpyArray: {
        const Pickled& state = *object.items[Pickled::kState];
        return array_of(item_of(state, 4),
                        {numpy_type_of(item_of(state, 2)), shape_of(item_of(state, 1)), flag_of(item_of(state, 3))});
      }
      case Function::NumpyBuffer: {
        const std::string& order = string_of(argument(3));
        SORUS_CHECK_AS(NotImplementedError, order == "C" || order == "F", "an array has the order '{}'", order);
        return array_of(argument(0), {numpy_type_of(argument(1)), shape_of(argument(2)), order == "F"});
      }
      default: fail<NotImplementedError>("it holds a {}, which Sorus cannot load there", {function_of(object)});
    }
  }

  Tensor array_of(const Pickled& data, const ArrayFormat& format) const {
    // An array of objects has a list here, and the dtype's error says more about that.
    const std::string bytes = data.kind == Kind::List ? "" : bytes_of(data);
    return read_array(MemorySource(bytes), 0, format, device_);
  }

  /// The arguments are the storage, the offset, sizes and strides, and optionally `requires_grad`, the hooks, the dtype
  /// if `dtype` is given, and flags.
  Tensor view_of(const Pickled& arguments, std::optional<DType> dtype) {
    StorageReference reference = storage_reference(item_of(arguments, 0));
    reference.dtype = dtype.value_or(reference.dtype);
    if (const size_t flags = dtype ? 7 : 6; arguments.items.size() > flags) {
      SORUS_CHECK_AS(NotImplementedError, arguments.items[flags]->items.empty(),
                     "a tensor is a negated or conjugated view; save its resolve_neg() or resolve_conj()");
    }
    const Layout layout = {reference.dtype, shape_of(item_of(arguments, 2)), shape_of(item_of(arguments, 3))};
    const int64_t offset = integer_of(item_of(arguments, 1));
    const Tensor storage = storage_of(reference);
    check_bounds("tensor", *impl(storage).storage, layout, offset);
    // The bounds say nothing about a stride that is never used, and ops compute with those too.
    const Tensor view = layout.numel() == 0 ? alias(storage, Layout::contiguous(layout.dtype, layout.sizes), 0)
                                            : alias(storage, with_small_strides(layout, storage.numel()), offset);
    return arguments.items.size() > 4 ? with_requires_grad(view, item_of(arguments, 4)) : view;
  }

  static Layout with_small_strides(Layout layout, int64_t largest) {
    for (int64_t& stride : layout.strides) stride = std::min(stride, largest);
    return layout;
  }

  Tensor storage_of(const StorageReference& reference) {
    SORUS_CHECK(reference.bytes % element_size(reference.dtype) == 0, "the storage '{}' has {} bytes, which are not {}",
                reference.key, reference.bytes, reference.dtype);
    // Empty storages of several dtypes may share a key.
    if (reference.bytes == 0) return read_storage_(reference, device_);
    Tensor& storage = storages_[reference.key];
    if (!storage.defined()) storage = read_storage_(reference, device_);
    SORUS_CHECK(storage.dtype() == reference.dtype && impl(storage).storage->bytes() == reference.bytes,
                "the storage '{}' has two different dtypes or sizes", reference.key);
    return storage;
  }

  ReadStorage read_storage_;
  Device device_;
  std::map<std::string, Tensor> storages_;
  std::unordered_map<const Pickled*, Tensor> tensors_;
};

}  // namespace

void check_torch_global(const std::string& name) {
  if (find_function(name) || find_dtype(name) || find_storage_dtype(name)) return;
  const auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
  const bool is_dtype = has("Storage") || has("torch.float") || has("torch.uint") || has("torch.int");
  SORUS_CHECK_AS(NotImplementedError, !name.starts_with("torch.") || !is_dtype,
                 "it holds a tensor of a dtype that Sorus lacks ({}); convert it in PyTorch, and save it again", name);
  SORUS_CHECK_AS(NotImplementedError, !name.starts_with("torch._utils._rebuild"),
                 "it holds a special kind of tensor ({}); make it a plain one in PyTorch, with to_dense() or "
                 "dequantize() for example, and save it again",
                 name);
  fail<NotImplementedError>(
      "it holds an object of {}, and building that would run code. If you trust the file, load it in PyTorch and save "
      "only the tensors, as in torch.save(model.state_dict(), path)",
      {name});
}

StorageReference storage_reference(const Pickled& object) {
  // ("storage", class, key, device, elements), and in the legacy format None.
  const Pickled& id = *expect(object, Kind::Persistent, "a storage").items[0];
  SORUS_CHECK(string_of(item_of(id, 0)) == "storage", "the pickle refers to a '{}', not a storage", id.items[0]->text);
  const std::optional<DType> dtype = find_storage_dtype(global_of(item_of(id, 1)));
  SORUS_CHECK(dtype, "the pickle has {} in place of a storage's class", id.items[1]->text);
  SORUS_CHECK_AS(NotImplementedError, id.items.size() <= 5 || id.items[5]->kind == Kind::None,
                 "it has a view of a storage, as PyTorch wrote before 0.4; load it in PyTorch, and save it again");
  const int64_t count = integer_of(item_of(id, 4));
  const Pickled& key = expect(item_of(id, 2), Kind::String, "a storage's key");
  SORUS_CHECK(count >= 0 && key.text.size() <= 255, "the storage '{}' has a bad size or key", key.text);
  return {key.text, *dtype, checked_mul("storage", count, element_size(*dtype))};
}

Value torch_value(const Pickled& root, ReadStorage read_storage, Device device) {
  check_expansion(root);
  if (device.type != DeviceType::Meta) Converter(read_storage, kMeta).convert(root, 0);
  return Converter(read_storage, device).convert(root, 0);
}

}  // namespace sorus::io
