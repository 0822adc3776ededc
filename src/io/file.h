// Open files, and replacing one whole. A failed system call throws `IoError`.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "core/descriptor.h"
#include "core/function_ref.h"

namespace sorus::io {

/// Appends all of the bytes, or throws.
using Sink = FunctionRef<void(const void* bytes, int64_t count)>;

/// Errors name `op`, which must be a literal, and the path that the user gave.
class File {
 public:
  File(Descriptor descriptor, const char* op, std::string path);
  static std::unique_ptr<File> open_to_read(const char* op, const std::string& path);

  int descriptor() const { return descriptor_.get(); }
  const std::string& path() const { return path_; }
  /// Throws if `result` is that of a failed system call.
  void check(int64_t result) const;
  /// Throws for a folder, a pipe or a device.
  int64_t regular_size() const;
  /// Reads exactly `count` bytes.
  void read(int64_t offset, void* bytes, int64_t count) const;
  void fill(FunctionRef<void(Sink sink)> write) const;
  /// A network file system may report a failed write only here.
  void close();

 private:
  void transfer(int64_t count, FunctionRef<int64_t(int64_t done, int64_t piece)> call) const;

  Descriptor descriptor_;
  const char* op_;
  std::string path_;
};

/// Throws, naming `op`, unless the system can take `path` as it is.
void check_path(const char* op, const std::string& path);
[[noreturn]] void fail_system_call(const char* op, const std::string& path, int error_number);

/// With its closing slash.
std::string folder_of(const std::string& path);

/// Writes a temporary file beside `path`, syncs it and renames it, so that `path` is always whole. It follows symbolic
/// links and keeps the old file's permissions. A device or a pipe is written directly.
void replace_file(const char* op, const std::string& path, FunctionRef<void(Sink sink)> write);

}  // namespace sorus::io
