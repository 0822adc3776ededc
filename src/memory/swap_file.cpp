#include "memory/swap_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "core/check.h"
#include "core/if_memory_allows.h"
#include "core/layout.h"
#include "memory/pages.h"

namespace sorus::memory {
namespace {

constinit std::mutex bookkeeping;
constinit std::mutex moving_pages;
constinit std::atomic<uint64_t> forks{0};

void lock_for_fork() {
  moving_pages.lock();
  bookkeeping.lock();
  ++forks;
}

void unlock_after_fork() {
  bookkeeping.unlock();
  moving_pages.unlock();
}

const int kSwapForkHandler = pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);

std::string default_folder() {
  for (const char* variable : {"SORUS_SWAP_DIR", "TMPDIR"}) {
    if (const char* text = std::getenv(variable); text != nullptr && *text != '\0') return text;
  }
  return "/var/tmp";  // unlike /tmp, it is meant to be on a disk
}

/// So that a later change of the working folder does not matter.
std::string absolute(std::string folder) {
  SORUS_CHECK_AS(ValueError, folder.find('\0') == std::string::npos, "swap_dir: the path has a zero byte");
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(folder, error);
  return error ? std::move(folder) : path.string();
}

int create_nameless(const std::string& folder) {
#ifdef O_TMPFILE
  const int nameless = ::open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
  if (nameless >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return nameless;
#endif
  std::string name = folder + "/.sorus-swap-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) ::unlink(name.c_str());
  return descriptor;
}

bool is_in_memory([[maybe_unused]] int descriptor) {
#ifdef __linux__
  struct statfs system = {};
  return ::fstatfs(descriptor, &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
#else
  return false;
#endif
}

/// Zero, or the error. The end of the file counts as `ENODATA`.
template <class Call>
int transfer_all(int64_t count, const Call& call) {
  for (int64_t done = 0; done < count;) {
    const int64_t moved = call(done, count - done);
    if (moved == 0) return ENODATA;
    if (moved < 0 && errno != EINTR) return errno;
    done += std::max<int64_t>(moved, 0);
  }
  return 0;
}

}  // namespace

std::mutex& swap_mutex() { return bookkeeping; }
std::mutex& pages_mutex() { return moving_pages; }

BackingFile::BackingFile(Descriptor descriptor, std::string place, bool is_swap)
    : descriptor_(std::move(descriptor)), place_(std::move(place)), is_swap_(is_swap), forks_(forks) {
  if (descriptor_.get() < 0) fail_to("create", descriptor_.error());
}

std::shared_ptr<BackingFile> BackingFile::share(int descriptor, std::string path) {
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return nullptr;
  auto file = std::make_shared<BackingFile>(Descriptor(copy), std::move(path), false);
  rlimit limit = {};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && static_cast<rlim_t>(copy) < limit.rlim_cur / 2 ? file : nullptr;
}

bool BackingFile::is_writable() const { return is_swap_ && forks_ == forks; }

void BackingFile::fail_to(const char* action, int error_number) const {
  const std::string reason =
      error_number == ENODATA ? "it has been truncated" : std::generic_category().message(error_number);
  throw IoError(format_message(is_swap_ ? "cannot {} the swap file in '{}': {}"
                                        : "cannot {} '{}', which tensors are mapped from: {}. To overwrite a loaded "
                                          "file, give save its path, or load it with mmap=False",
                               {action, place_, reason}),
                error_number);
}

void BackingFile::read(int64_t offset, void* bytes, int64_t count) const {
  const int error = transfer_all(count, [&](int64_t done, int64_t left) {
    return ::pread(descriptor_.get(), static_cast<char*>(bytes) + done, left, offset + done);
  });
  if (error != 0) fail_to("read", error);
}

bool BackingFile::read_if_cached(int64_t offset, [[maybe_unused]] void* bytes, int64_t count) const {
#ifdef RWF_NOWAIT
  const iovec range = {bytes, static_cast<size_t>(count)};
  if (::preadv2(descriptor_.get(), &range, 1, offset, RWF_NOWAIT) == count) return true;
#endif
  ::posix_fadvise(descriptor_.get(), offset, count, POSIX_FADV_WILLNEED);
  return false;
}

void BackingFile::write(int64_t offset, const void* bytes, int64_t count) const {
  check_size(offset + count);  // or the write would turn what is missing into zeros
  const int error = transfer_all(count, [&](int64_t done, int64_t left) {
    return ::pwrite(descriptor_.get(), static_cast<const char*>(bytes) + done, left, offset + done);
  });
  if (error != 0) fail_to("write", error);
}

void BackingFile::map_over(void* address, int64_t offset, int64_t count) const {
  if (::mmap(address, count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, descriptor_.get(),
             offset) == MAP_FAILED) {
    fail_to("map", errno);
  }
}

void BackingFile::check_size(int64_t end) const {
  struct stat status = {};
  if (::fstat(descriptor_.get(), &status) != 0) fail_to("read", errno);
  if (status.st_size < end) fail_to("read", ENODATA);
}

int64_t BackingFile::take(int64_t count) {
  const std::lock_guard lock(bookkeeping);
  const auto gap = std::ranges::find_if(unused_, [&](const auto& entry) { return entry.second >= count; });
  if (gap != unused_.end()) {
    const auto [offset, length] = *gap;
    if (length > count) unused_.emplace(offset + count, length - count);
    unused_.erase(gap);
    return offset;
  }
  check_size(size_);
  int error = EINTR;
  while (error == EINTR) error = ::posix_fallocate(descriptor_.get(), size_, count);
  if (error != 0) {
    std::ignore = ::ftruncate(descriptor_.get(), size_);  // gives back the part that it got
    fail_to(format_message("reserve {} more bytes for", {count}).c_str(), error);
  }
  return std::exchange(size_, size_ + count);
}

void BackingFile::give_back(int64_t offset, int64_t count) {
  const std::lock_guard lock(bookkeeping);
  if (const auto next = unused_.extract(offset + count)) count += next.mapped();
  const auto after = unused_.lower_bound(offset);
  if (const auto before = after == unused_.begin() ? unused_.end() : std::prev(after);
      before != unused_.end() && before->first + before->second == offset) {
    before->second += count;
  } else {
    unused_.emplace_hint(after, offset, count);
  }
}

Extent::~Extent() {
  if (file->is_writable()) if_memory_allows([&] { file->give_back(offset, bytes); });
}

SwapSpace::SwapSpace(std::string folder) : folder_(absolute(folder.empty() ? default_folder() : std::move(folder))) {}

std::shared_ptr<BackingFile> SwapSpace::open() {
  std::unique_lock lock(bookkeeping);
  if (std::shared_ptr<BackingFile> file = file_.lock(); file && file->is_writable()) return file;
  std::string place = folder_;
  const int descriptor = create_nameless(folder_);
  auto file = std::make_shared<BackingFile>(Descriptor(descriptor), std::move(place), true);
  file_ = file;
  const bool warns = is_in_memory(descriptor) && !std::exchange(has_warned_, true);
  lock.unlock();
  if (warns) {
    warn(
        format_message("the swap folder '{}' is backed by RAM, so swapping saves no memory; choose one on a disk with "
                       "swap_dir",
                       {folder_}));
  }
  return file;
}

std::shared_ptr<const Extent> SwapSpace::reserve(int64_t bytes) {
  bytes = round_up(bytes, page_bytes());
  std::shared_ptr<BackingFile> file = open();
  const int64_t offset = file->take(bytes);
  return std::make_shared<const Extent>(std::move(file), offset, bytes);
}

}  // namespace sorus::memory
