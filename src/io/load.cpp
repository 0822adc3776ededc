#include "io/load.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/check.h"
#include "io/checkpoint.h"
#include "io/npy.h"
#include "io/shards.h"
#include "io/text.h"
#include "io/torch_file.h"
#include "runtime/host.h"

namespace sorus::io {
namespace {

enum class Format : uint8_t { Safetensors, Zip, Pickle, Npy, Index };

/// Names a format that users bring by mistake.
[[noreturn]] void fail_unknown_format(std::string_view start) {
  const auto has = [&](size_t offset, std::string_view magic) {
    return start.substr(std::min(offset, start.size())).starts_with(magic);
  };
  SORUS_CHECK(start.size() > 8, "it has only {} bytes", start.size());
  SORUS_CHECK(!has(0, "version "), "it is a Git LFS pointer; fetch the file itself with 'git lfs pull'");
  SORUS_CHECK(!has(0, "<"), "it looks like a web page; download the file itself");
  SORUS_CHECK(!has(0, "\x1F\x8B"), "it is compressed with gzip; unpack it first");
  SORUS_CHECK(!has(0, "\xFF\xFE") && !has(0, "\xFE\xFF") && !has(0, {"{\0", 2}) && !has(0, {"\0{", 2}),
              "it looks like UTF-16 text; an index must be JSON in UTF-8");
  SORUS_CHECK_AS(NotImplementedError, !has(257, "ustar"),
                 "it is a tar archive. Unpack it, or if an early PyTorch wrote it, load it there and save it again");
  SORUS_CHECK_AS(NotImplementedError, !has(0, "GGUF"), "it is a GGUF file; use the model's safetensors");
  SORUS_CHECK(!has(0, "\x08"), "it looks like an ONNX model, which sorus.onnx.load reads");
  fail("it is not a safetensors file, the index of a sharded one, a file of torch.save, or a .npy or .npz file");
}

Format detect_format(const Source& source) {
  const std::string start = source.read_string(0, std::min<int64_t>(source.size(), 512));
  // First, since the length in front of a safetensors header may begin with any bytes. It ends in zeros.
  if (start.size() > 8 && start.compare(5, 4, "\0\0\0{", 4) == 0) return Format::Safetensors;
  if (start.starts_with(kNpyMagic)) return Format::Npy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::Zip;
  const size_t first = start.find_first_not_of(" \t\r\n", start.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  if (first != start.npos && start[first] == '{' && start.find('\0') == start.npos) return Format::Index;
  if (start.starts_with('\x80')) return Format::Pickle;
  fail_unknown_format(start);
}

Value read_zip(const Source& source, Device device) {
  const Zip archive(source);
  if (const std::optional<std::string> folder = find_torch_folder(archive)) {
    return read_torch_archive(archive, *folder, device);
  }
  SORUS_CHECK_AS(NotImplementedError, archive.names().empty() || archive.names()[0].ends_with(".npy"),
                 "it is a zip archive that neither torch.save nor numpy.savez wrote");
  return read_npz(archive, device);
}

Value read_whole(const Source& source, Format format, Device device) {
  switch (format) {
    case Format::Safetensors: return read_checkpoint(source, device);
    case Format::Zip: return read_zip(source, device);
    case Format::Pickle: return read_torch_stream(source, device);
    case Format::Npy: return read_npy(source, device);
    case Format::Index: break;
  }
  fail("it is JSON; the index of a sharded checkpoint can be loaded only by its own path");
}

Value read_file(FileSource& file, Format format, const LoadOptions& options) {
  // torch.save and numpy.save overwrite in place, which would change mapped tensors behind their user's back.
  if (options.device.type != DeviceType::Meta && (format == Format::Safetensors || options.mmap.has_value())) {
    file.map_tensors(options.mmap);
  }
  return read_whole(file, format, options.device);
}

Value read_path(const std::string& path, const LoadOptions& options) {
  FileSource file("load", path);
  const Format format = detect_format(file);
  if (format != Format::Index) return read_file(file, format, options);
  const auto read_shard = [&](const std::string& name, Device device) {
    FileSource shard("load", folder_of(path) + name);
    return read_file(shard, detect_format(shard), {.device = device, .mmap = options.mmap});
  };
  return read_shards(file, read_shard, options.device);
}

}  // namespace

Value load_from(const Source& source, const std::string& name, Device device) {
  Value value;
  explain_errors("load: cannot read " + name, [&] { value = read_whole(source, detect_format(source), device); });
  return value;
}

}  // namespace sorus::io

namespace sorus {

io::Value load(const std::string& path, const io::LoadOptions& options) {
  io::check_path("load", path);
  const HostUnlock unlocked;
  const Interruptible interruptible(true);
  struct stat status = {};
  const std::string file =
      ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) ? io::find_weights(path) : path;
  io::Value value;
  io::explain_errors("load: cannot read '" + file + "'", [&] { value = io::read_path(file, options); });
  return value;
}

io::Value load(std::span<const std::byte> bytes, const io::LoadOptions& options) {
  SORUS_CHECK_AS(ValueError, !options.mmap.value_or(false),
                 "load: only a file that is given by its path can be mapped");
  const HostUnlock unlocked;
  const Interruptible interruptible(true);
  const io::MemorySource source({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return io::load_from(source, "the bytes", options.device);
}

}  // namespace sorus
