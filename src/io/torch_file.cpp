#include "io/torch_file.h"

#include "core/check.h"
#include "core/layout.h"
#include "io/torch_objects.h"

namespace sorus::io {
namespace {

using Kind = Pickled::Kind;

constexpr std::string_view kLegacyMagic = "119547037146038801333356";
constexpr int64_t kLegacyVersion = 1001;

Pickle read_torch_pickle(const Source& source, int64_t offset) {
  return read_pickle(source, offset, [](const std::string& name) { check_torch_global(name); });
}

Tensor read_storage(const Source& bytes, const StorageReference& storage, Device device) {
  SORUS_CHECK(bytes.size() == storage.bytes, "the storage '{}' should have {} bytes, but it has {}", storage.key,
              storage.bytes, bytes.size());
  return bytes.read_tensor(storage.dtype, {storage.bytes / element_size(storage.dtype)}, 0, device);
}

/// Returns the offset of the object's pickle.
int64_t read_preamble(const Source& source) {
  const auto check = [](bool is_torch) {
    SORUS_CHECK_AS(NotImplementedError, is_torch, "it is a pickle that torch.save did not write");
  };
  const Pickle magic = read_pickle(source, 0, [&](const std::string&) { check(false); });
  check(magic.root->kind == Kind::BigInteger && magic.root->text == kLegacyMagic);
  const Pickle version = read_torch_pickle(source, magic.end);
  SORUS_CHECK(version.root->integer == kLegacyVersion, "it has an unknown version of PyTorch's legacy format");
  // The third describes the machine, but the storages are little-endian on all.
  return read_torch_pickle(source, version.end).end;
}

struct Range {
  int64_t offset;
  int64_t bytes;
};

/// Each storage is its number of elements in 8 bytes, then the elements, whose width only the object's pickle knows.
std::map<std::string, Range> locate_storages(const Source& source, const Pickle& pickle) {
  std::map<std::string, DType> dtypes;
  for (const Pickled& object : pickle.objects) {
    if (object.kind != Kind::Persistent) continue;
    StorageReference storage = storage_reference(object);
    dtypes.emplace(std::move(storage.key), storage.dtype);
  }
  const Pickle keys = read_torch_pickle(source, pickle.end);
  std::map<std::string, Range> ranges;
  int64_t offset = keys.end;
  for (const Pickled* key : keys.root->items) {
    const auto dtype = dtypes.find(key->text);
    SORUS_CHECK(dtype != dtypes.end(), "it lists the storage '{}', which nothing uses", key->text);
    int64_t count = 0;
    source.read(offset, &count, sizeof(count));
    const Range range = {offset + int64_t{sizeof(count)}, checked_mul("storage", count, element_size(dtype->second))};
    source.check_range(range.offset, range.bytes);
    SORUS_CHECK(ranges.emplace(key->text, range).second, "it lists the storage '{}' twice", key->text);
    offset = range.offset + range.bytes;
  }
  SORUS_CHECK(offset == source.size(), "{} bytes follow the last storage", source.size() - offset);
  return ranges;
}

}  // namespace

std::optional<std::string> find_torch_folder(const Zip& archive) {
  for (const std::string& name : archive.names()) {
    const size_t start = name.find('/') + 1;
    if (std::string_view(name).substr(start) == "data.pkl") return name.substr(0, start);
  }
  return std::nullopt;
}

Value read_torch_archive(const Zip& archive, const std::string& folder, Device device) {
  SORUS_CHECK_AS(NotImplementedError, !archive.contains(folder + "constants.pkl"),
                 "it is a TorchScript program. Export it as ONNX, or save its weights in PyTorch with "
                 "torch.save(torch.jit.load(old_path).state_dict(), new_path)");
  if (archive.contains(folder + "byteorder")) {
    const std::unique_ptr<Source> order = archive.open(folder + "byteorder");
    SORUS_CHECK_AS(NotImplementedError, order->size() == 6 && order->read_string(0, 6) == "little",
                   "it was not written on a little-endian machine; load it in PyTorch, and save it again");
  }
  const Pickle pickle = read_torch_pickle(*archive.open(folder + "data.pkl"), 0);
  const auto read = [&](const StorageReference& storage, Device target) {
    return read_storage(*archive.open(folder + "data/" + storage.key), storage, target);
  };
  return torch_value(*pickle.root, read, device);
}

Value read_torch_stream(const Source& source, Device device) {
  const Pickle pickle = read_torch_pickle(source, read_preamble(source));
  const std::map<std::string, Range> ranges = locate_storages(source, pickle);
  const auto read = [&](const StorageReference& storage, Device target) {
    const auto range = ranges.find(storage.key);
    SORUS_CHECK(range != ranges.end(), "it lacks the storage '{}'", storage.key);
    return read_storage(SourcePart(source, range->second.offset, range->second.bytes), storage, target);
  };
  return torch_value(*pickle.root, read, device);
}

}  // namespace sorus::io
