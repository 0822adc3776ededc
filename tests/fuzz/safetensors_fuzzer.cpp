#include <cstring>

#include "harness.h"
#include "io/checkpoint.h"
#include "io/shards.h"

using namespace sorus;

/// An input that begins as JSON is the index of shards that all hold the tensor "a".
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::read(data, size, [&](const io::Source& source) -> io::Value {
    if (size < 2 || std::memcmp(data, "{\"", 2) != 0) return io::read_checkpoint(source, kCpu);
    const auto read_shard = [&](const std::string& name, Device device) -> io::Value {
      if (name.starts_with('/') || name.starts_with("../") || name.find("/../") != name.npos) std::abort();
      return io::Dict{{"a", source.read_tensor(DType::UInt8, {1}, 0, device)}};
    };
    return io::read_shards(source, read_shard, kCpu);
  });
}
