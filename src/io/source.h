// Where a reader gets its bytes: a file, which it may map, or memory. `docs/files.md` says what mapping means to users.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/storage.h"
#include "io/file.h"
#include "memory/swap_file.h"
#include "sorus/tensor.h"

namespace sorus::io {

/// One thread uses a source at a time. Every access is checked against its size.
class Source {
 public:
  explicit Source(int64_t size) : size_(size) {}
  virtual ~Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;

  int64_t size() const { return size_; }
  void check_range(int64_t offset, int64_t count) const;
  void read(int64_t offset, void* bytes, int64_t count) const;
  std::string read_string(int64_t offset, int64_t count) const;

  /// The contiguous tensor whose little-endian elements start at `offset`. Mapped or copied, it can be written, shares
  /// its memory with nothing and outlives the source. No bytes are read for the meta device.
  Tensor read_tensor(DType dtype, IntList sizes, int64_t offset, Device device = kCpu) const;

  /// Frees the memory that looking at a `FileSource::view` has taken. The view stays valid.
  virtual void release_view() const {}

 private:
  friend class SourcePart;

  virtual void copy(int64_t offset, void* bytes, int64_t count) const = 0;
  /// Writable, aligned memory that holds the bytes already, if there is such.
  virtual Ref<Storage> lend(int64_t /*offset*/, int64_t /*count*/, int64_t /*alignment*/) const { return {}; }

  int64_t size_;
};

/// Borrows the bytes. Its tensors are copies.
class MemorySource final : public Source {
 public:
  explicit MemorySource(std::string_view bytes) : Source(std::ssize(bytes)), bytes_(bytes) {}

 private:
  void copy(int64_t offset, void* bytes, int64_t count) const override;

  std::string_view bytes_;
};

/// A range of another source, which must outlive it.
class SourcePart final : public Source {
 public:
  SourcePart(const Source& whole, int64_t offset, int64_t size);

 private:
  void copy(int64_t offset, void* bytes, int64_t count) const override;
  Ref<Storage> lend(int64_t offset, int64_t count, int64_t alignment) const override;

  const Source& whole_;
  int64_t start_;
};

/// A regular file. Its tensors are copies until `map_tensors` is called.
class FileSource final : public Source {
 public:
  /// `op` must be a literal.
  FileSource(const char* op, const std::string& path);
  ~FileSource() override;

  /// From now on, tensors that are aligned and not tiny lie in a private, copy-on-write mapping of the file. They count
  /// as Sorus's own memory. Without `wanted`, only a large file is mapped, and only if the system can.
  void map_tensors(std::optional<bool> wanted = std::nullopt);

  /// All of the bytes, for a parser that needs them in one piece; valid while the source lives. It is a mapping of its
  /// own, so pages that are never looked at are never read, and writes to tensors do not show in it.
  std::string_view view();
  void release_view() const override;

 private:
  class Mapping;

  explicit FileSource(std::unique_ptr<File> file);
  void copy(int64_t offset, void* bytes, int64_t count) const override;
  Ref<Storage> lend(int64_t offset, int64_t count, int64_t alignment) const override;

  std::unique_ptr<File> file_;
  std::shared_ptr<Mapping> tensors_;
  std::shared_ptr<memory::BackingFile> backing_;
  std::unique_ptr<Mapping> view_;
};

/// Throws if one of the bytes of a bool tensor is neither 0 nor 1, which kernels rely on.
void check_bools(const void* bytes, int64_t count);

}  // namespace sorus::io
