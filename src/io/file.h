// Where bytes come from and go to. A failed system call throws `IoError`.
#pragma once

#include <cstdint>
#include <string>

#include "core/function_ref.h"

namespace sorus::io {

struct Source {
  int64_t size;
  /// Reads exactly `count` bytes, or throws.
  FunctionRef<void(int64_t offset, void* bytes, int64_t count)> read;
};

/// Appends all of the bytes, or throws.
using Sink = FunctionRef<void(const void* bytes, int64_t count)>;

/// Throws, naming `op`, unless the system can take `path` as it is.
void check_path(const char* op, const std::string& path);
[[noreturn]] void fail_system_call(const char* op, const std::string& path, int error_number);

/// `path` must be a regular file.
void read_file(const char* op, const std::string& path, FunctionRef<void(const Source& source)> read);

/// Writes a temporary file beside `path`, syncs it and renames it, so that `path` is always whole. It follows symbolic
/// links and keeps the old file's permissions. A device or a pipe is written directly.
void replace_file(const char* op, const std::string& path, FunctionRef<void(Sink sink)> write);

}  // namespace sorus::io
