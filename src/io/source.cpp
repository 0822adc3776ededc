#include "io/source.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "core/check.h"
#include "core/watcher.h"
#include "dispatch/dispatch.h"
#include "dispatch/loading.h"
#include "memory/pages.h"
#include "memory/swap.h"
#include "sorus/ops/copy.h"

namespace sorus::io {
namespace {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian, and bytes are used as is");

/// A smaller file is copied in milliseconds, and a process may have only about 65,000 mappings.
constexpr int64_t kLargeFileBytes = int64_t{16} << 20;
/// A step counter or a bias should not keep a file mapped after the weights are gone.
constexpr int64_t kSmallTensorBytes = int64_t{16} << 10;

}  // namespace

void Source::check_range(int64_t offset, int64_t count) const {
  SORUS_CHECK(offset >= 0 && count >= 0 && offset <= size_ && count <= size_ - offset,
              "it is truncated: {} bytes are needed at offset {}, but it has {}", count, offset, size_);
}

void Source::read(int64_t offset, void* bytes, int64_t count) const {
  check_range(offset, count);
  if (count > 0) copy(offset, bytes, count);
}

std::string Source::read_string(int64_t offset, int64_t count) const {
  check_range(offset, count);
  std::string bytes(count, '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

Tensor Source::read_tensor(DType dtype, IntList sizes, int64_t offset, Device device) const {
  const int64_t bytes = checked_mul("shape", checked_numel("shape", sizes), element_size(dtype));
  check_range(offset, bytes);
  const Layout layout = Layout::contiguous(dtype, sizes);
  const LongLivedScope long_lived;
  if (device.type == DeviceType::Meta) return allocate(layout, device);

  // Bools have to be read anyway, and a trace must see where its tensors are born.
  if (bytes >= kSmallTensorBytes && dtype != DType::Bool && !watcher) {
    if (const Ref<Storage> storage = lend(offset, bytes, element_size(dtype))) {
      return to(make_tensor(storage, layout), {.device = device});
    }
  }
  const HostTensor host = allocate_on_host(dtype, sizes);
  read(offset, host.data, bytes);
  if (dtype == DType::Bool) check_bools(host.data, bytes);
  put_away({host.tensor});
  return to(host.tensor, {.device = device});
}

void MemorySource::copy(int64_t offset, void* bytes, int64_t count) const {
  std::memcpy(bytes, bytes_.data() + offset, count);
}

SourcePart::SourcePart(const Source& whole, int64_t offset, int64_t size)
    : Source(size), whole_(whole), start_(offset) {
  whole.check_range(offset, size);
}

void SourcePart::copy(int64_t offset, void* bytes, int64_t count) const { whole_.copy(start_ + offset, bytes, count); }

Ref<Storage> SourcePart::lend(int64_t offset, int64_t count, int64_t alignment) const {
  return whole_.lend(start_ + offset, count, alignment);
}

class FileSource::Mapping {
 public:
  Mapping(const File& file, int64_t size, int protection)
      // Without MAP_NORESERVE, the system refuses a writable mapping that is larger than its memory.
      : data_(::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_NORESERVE, file.descriptor(), 0)), size_(size) {
    file.check(data_ == MAP_FAILED ? -1 : 0);
  }
  ~Mapping() { ::munmap(data_, size_); }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  char* data() const { return static_cast<char*>(data_); }

  /// False if any of the bytes were claimed before: two storages must never overlap.
  bool claim(int64_t offset, int64_t count) {
    const auto next = begin_by_end_.upper_bound(offset);
    if (next != begin_by_end_.end() && next->second < offset + count) return false;
    begin_by_end_.emplace_hint(next, offset + count, offset);
    return true;
  }

  /// Frees the pages that lie wholly inside the range, written ones too.
  void discard(int64_t offset, int64_t count) const { memory::discard(memory::whole_pages(data() + offset, count)); }

 private:
  void* data_;
  int64_t size_;
  std::map<int64_t, int64_t> begin_by_end_;
};

FileSource::FileSource(const char* op, const std::string& path) : FileSource(File::open_to_read(op, path)) {}
FileSource::FileSource(std::unique_ptr<File> file) : Source(file->regular_size()), file_(std::move(file)) {}
FileSource::~FileSource() = default;

void FileSource::map_tensors(std::optional<bool> wanted) {
  if (tensors_ || size() == 0 || !wanted.value_or(size() >= kLargeFileBytes)) return;
  try {
    tensors_ = std::make_shared<Mapping>(*file_, size(), PROT_READ | PROT_WRITE);
    backing_ = memory::BackingFile::share(file_->descriptor(), file_->path());
  } catch (const IoError&) {
    if (wanted.has_value()) throw;
  }
}

std::string_view FileSource::view() {
  if (size() == 0) return {};
  if (!view_) view_ = std::make_unique<Mapping>(*file_, size(), PROT_READ);
  return {view_->data(), static_cast<size_t>(size())};
}

void FileSource::release_view() const {
  if (view_) view_->discard(0, size());
}

void FileSource::copy(int64_t offset, void* bytes, int64_t count) const { file_->read(offset, bytes, count); }

Ref<Storage> FileSource::lend(int64_t offset, int64_t count, int64_t alignment) const {
  if (!tensors_ || offset % alignment != 0 || !tensors_->claim(offset, count)) return {};
  struct Loan {
    std::shared_ptr<Mapping> mapping;
    int64_t offset;
    int64_t count;
  };
  const Allocation lent = {.data = tensors_->data() + offset,
                           .owner = new Loan{tensors_, offset, count},
                           .release = [](void* owner) noexcept {
                             const std::unique_ptr<Loan> loan(static_cast<Loan*>(owner));
                             loan->mapping->discard(loan->offset, loan->count);
                           }};
  auto storage = Ref<Storage>::adopt(new Storage(kCpu, count, Storage::State::Resident, lent));
  if (backing_) memory::note_mapping(*storage, backing_, offset);
  return storage;
}

void check_bools(const void* bytes, int64_t count) {
  const auto* first = static_cast<const uint8_t*>(bytes);
  SORUS_CHECK(std::all_of(first, first + count, [](uint8_t byte) { return byte <= 1; }),
              "a bool tensor has a byte that is neither 0 nor 1");
}

}  // namespace sorus::io
