// The files that hold tensors which are not in memory. All members may be called from any thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/descriptor.h"

namespace sorus::memory {

/// A swap file, or a file of weights that tensors were mapped from. Errors are `IoError`s that name its place.
class BackingFile {
 public:
  /// `place` is the folder of a swap file, and the path of another.
  BackingFile(Descriptor descriptor, std::string place, bool is_swap);

  /// A second descriptor for a file of weights; null if the process is short of them.
  static std::shared_ptr<BackingFile> share(int descriptor, std::string path);

  bool is_swap() const { return is_swap_; }
  /// After a fork, parent and child both read a swap file, so neither writes it again.
  bool is_writable() const;

  void read(int64_t offset, void* bytes, int64_t count) const;
  /// False if the bytes are not at hand; the disk has then been asked for them.
  bool read_if_cached(int64_t offset, void* bytes, int64_t count) const;
  void write(int64_t offset, const void* bytes, int64_t count) const;
  /// Replaces whole pages by a private mapping of the file, in one step.
  void map_over(void* address, int64_t offset, int64_t count) const;
  /// Throws unless the file is at least this long.
  void check_size(int64_t end) const;

 private:
  friend class Extent;
  friend class SwapSpace;

  int64_t take(int64_t count);
  void give_back(int64_t offset, int64_t count);
  [[noreturn]] void fail_to(const char* action, int error_number) const;

  const Descriptor descriptor_;
  const std::string place_;
  const bool is_swap_;
  const uint64_t forks_;
  int64_t size_ = 0;
  /// Lengths by offset.
  std::map<int64_t, int64_t> unused_;
};

/// A range of a file. That of a swap file is the extent's own, and the disk has promised the room.
class Extent {
 public:
  Extent(std::shared_ptr<BackingFile> file, int64_t offset, int64_t bytes)
      : file(std::move(file)), offset(offset), bytes(bytes) {}
  ~Extent();
  Extent(const Extent&) = delete;
  Extent& operator=(const Extent&) = delete;

  const std::shared_ptr<BackingFile> file;
  const int64_t offset;
  const int64_t bytes;
};

/// A folder to swap to. Its file is made on first use and has no name, so that it goes with its last extent, or with
/// the process.
class SwapSpace {
 public:
  /// An empty name stands for `SORUS_SWAP_DIR`, or else `TMPDIR`, or else /var/tmp.
  explicit SwapSpace(std::string folder);

  std::shared_ptr<const Extent> reserve(int64_t bytes);

 private:
  std::shared_ptr<BackingFile> open();

  const std::string folder_;
  std::weak_ptr<BackingFile> file_;
  bool has_warned_ = false;
};

/// Held for moments, around this file's bookkeeping and that of `swap.h`; and across a fork.
std::mutex& swap_mutex();
/// Held while a storage's pages are compared with its file or change their place, and across a fork. It is taken first.
std::mutex& pages_mutex();

}  // namespace sorus::memory
