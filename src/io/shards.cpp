#include "io/shards.h"

#include <dirent.h>

#include <algorithm>
#include <cerrno>

#include "core/check.h"
#include "io/json.h"
#include "io/text.h"

namespace sorus::io {
namespace {

constexpr int64_t kMaxIndexBytes = 100'000'000;
constexpr JsonLimits kIndexLimits = {.depth = 32, .values = 1'000'000};

std::vector<std::string> list_folder(const std::string& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> handle(::opendir(folder.c_str()), ::closedir);
  if (!handle) fail_system_call("load", folder, errno);
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(handle.get())) {
    // macOS leaves hidden twins of files, which begin with "._".
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

/// By the name alone. Symbolic links are followed, because Hugging Face's cache keeps every file behind one.
bool stays_inside(const std::string& name) {
  return !name.empty() && name[0] != '/' && name.find('\0') == name.npos &&
         ("/" + name + "/").find("/../") == name.npos;
}

Dict read_weight_map(const Source& index) {
  SORUS_CHECK(index.size() <= kMaxIndexBytes, "the index has {} bytes, and the limit is {}", index.size(),
              kMaxIndexBytes);
  const Value json = parse_json(index.read_string(0, index.size()), kIndexLimits);
  const Value* map = json.as_dict().find("weight_map");
  SORUS_CHECK(map && map->get_if<Dict>(),
              "it is JSON, but not the index of a sharded checkpoint: it has no weight_map");
  for (const auto& [key, file] : map->as_dict()) {
    SORUS_CHECK(file.get_if<std::string>(), "the index gives no file name for '{}'", to_string(key));
    SORUS_CHECK(stays_inside(file.as_string()), "the index puts '{}' in '{}', which is not inside its folder",
                to_string(key), printable(file.as_string()));
  }
  return map->as_dict();
}

void add_shard(const Value& shard, const std::string& name, const Dict& weight_map, Dict& tensors) {
  for (const auto& [key, value] : shard.as_dict()) {
    const Value* listed = weight_map.find(key);
    SORUS_CHECK(listed, "it has '{}', which the index does not list", to_string(key));
    SORUS_CHECK(listed->as_string() == name, "it has '{}', which the index puts in '{}'", to_string(key),
                listed->as_string());
    SORUS_CHECK(value.get_if<Tensor>(), "'{}' is not a tensor", to_string(key));
    tensors[key] = value;
  }
}

}  // namespace

std::string find_weights(const std::string& folder) {
  const std::vector<std::string> names = list_folder(folder);
  const std::string prefix = folder + (folder.ends_with('/') ? "" : "/");
  for (const char* ending : {".safetensors.index.json", ".bin.index.json"}) {
    const std::string* found = nullptr;
    for (const std::string& name : names) {
      if (!name.ends_with(ending)) continue;
      SORUS_CHECK(!found, "load: the folder '{}' has both '{}' and '{}'; name one of them", printable(folder),
                  printable(*found), printable(name));
      found = &name;
    }
    if (found) return prefix + *found;
  }
  // Any other name could be that of one shard.
  for (const char* name : {"model.safetensors", "pytorch_model.bin"}) {
    if (std::ranges::count(names, name) > 0) return prefix + name;
  }
  throw IoError(format_message("load: '{}' is a folder with no *.safetensors.index.json, *.bin.index.json, "
                               "model.safetensors or pytorch_model.bin; name a file",
                               {printable(folder)}),
                EISDIR);
}

Dict read_shards(const Source& index, ReadShard read_shard, Device device) {
  const Dict weight_map = read_weight_map(index);
  Dict files;
  for (const Item& item : weight_map) files[item.value.as_string()] = {};
  const auto read_all = [&](Device target) {
    Dict tensors = weight_map;
    for (const Item& file : files) {
      const std::string name = to_string(file.key);
      explain_errors("in the shard '" + name + "'",
                     [&] { add_shard(read_shard(name, target), name, weight_map, tensors); });
    }
    for (const auto& [key, value] : tensors) {
      SORUS_CHECK(value.get_if<Tensor>(), "the index puts '{}' in '{}', which lacks it", to_string(key),
                  value.as_string());
    }
    return tensors;
  };
  if (device.type != DeviceType::Meta) read_all(kMeta);
  return read_all(device);
}

}  // namespace sorus::io
