#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <system_error>
#include <utility>

#include "core/check.h"
#include "io/text.h"
#include "runtime/host.h"

namespace sorus::io {
namespace {

/// How much is read or written between two chances for Ctrl-C.
constexpr int64_t kPieceBytes = int64_t{64} << 20;
constexpr int kMaxLinks = 40;

/// The file that `path` names, which need not exist yet.
std::string follow_links(const char* op, const std::string& path) {
  std::string target = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::string next(PATH_MAX, '\0');
    const ssize_t length = ::readlink(target.c_str(), next.data(), next.size());
    if (length <= 0) return target;
    next.resize(length);
    target = next.front() == '/' ? next : folder_of(target) + next;
  }
  fail_system_call(op, path, ELOOP);
}

/// Creates a file in `folder`, and sets `name` to its path.
int create_temporary(const std::string& folder, mode_t mode, std::string& name) {
  static std::atomic<uint64_t> counter{0};
  while (true) {
    name = format_message("{}.sorus-{}-{}.tmp", {folder, ::getpid(), counter++});
    const int descriptor = ::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor >= 0 || errno != EEXIST) return descriptor;
  }
}

/// Not every user may give a file away, and not every file system has owners and modes, so failures are tolerated.
void inherit_permissions(int descriptor, const struct stat& old) {
  const bool same_group = ::fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                          ::fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  // The old group's rights must not pass to another group.
  ::fchmod(descriptor, old.st_mode & (same_group ? 0777 : 0707));
}

/// Makes a rename survive a power cut. The new file is in place by now, so a failure is no failure of the save.
void sync_folder(const std::string& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

}  // namespace

File::File(Descriptor descriptor, const char* op, std::string path)
    : descriptor_(std::move(descriptor)), op_(op), path_(std::move(path)) {
  if (descriptor_.get() < 0) fail_system_call(op, path_, descriptor_.error());
}

std::unique_ptr<File> File::open_to_read(const char* op, const std::string& path) {
  check_path(op, path);
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  return std::make_unique<File>(Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)), op, path);
}

void File::check(int64_t result) const {
  if (result < 0) fail_system_call(op_, path_, errno);
}

int64_t File::regular_size() const {
  struct stat status = {};
  check(::fstat(descriptor(), &status));
  if (!S_ISREG(status.st_mode)) fail_system_call(op_, path_, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
  return status.st_size;
}

void File::read(int64_t offset, void* bytes, int64_t count) const {
  transfer(count, [&](int64_t done, int64_t piece) {
    return ::pread(descriptor(), static_cast<char*>(bytes) + done, piece, offset + done);
  });
}

void File::fill(FunctionRef<void(Sink sink)> write) const {
  write([&](const void* bytes, int64_t count) {
    transfer(count, [&](int64_t done, int64_t piece) {
      return ::write(descriptor(), static_cast<const char*>(bytes) + done, piece);
    });
  });
}

void File::close() { check(::close(descriptor_.release())); }

void File::transfer(int64_t count, FunctionRef<int64_t(int64_t done, int64_t piece)> call) const {
  for (int64_t done = 0; done < count;) {
    const int64_t moved = call(done, std::min(count - done, kPieceBytes));
    if (moved < 0 && errno == EINTR) {
      check_interrupt();
      continue;
    }
    check(moved);
    SORUS_CHECK(moved > 0, "the file ended early");
    done += moved;
    Interruptible::poll();
  }
}

void check_path(const char* op, const std::string& path) {
  SORUS_CHECK_AS(ValueError, path.find('\0') == std::string::npos, "{}: the path has a zero byte", op);
}

void fail_system_call(const char* op, const std::string& path, int error_number) {
  throw IoError(format_message("{}: {}: '{}'", {op, std::generic_category().message(error_number), printable(path)}),
                error_number);
}

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

void replace_file(const char* op, const std::string& path, FunctionRef<void(Sink sink)> write) {
  check_path(op, path);
  const HostUnlock unlocked;
  const Interruptible interruptible(true);
  struct stat old = {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    File device(Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC)), op, path);
    device.fill(write);
    device.close();
    return;
  }
  // A rename would replace a write-protected file too.
  if (exists && ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_system_call(op, path, errno);

  const std::string target = follow_links(op, path);
  const std::string folder = folder_of(target);
  std::string temporary, name = path;
  File file(Descriptor(create_temporary(folder, exists ? 0600 : 0666, temporary)), op, std::move(name));
  try {
    file.fill(write);
    if (exists) inherit_permissions(file.descriptor(), old);
    if (::fsync(file.descriptor()) != 0 && errno != EINVAL) fail_system_call(op, path, errno);
    file.close();
    file.check(::rename(temporary.c_str(), target.c_str()));
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
  sync_folder(folder);
}

}  // namespace sorus::io
