#include "io/append_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

namespace sorus::io {

void make_folder(const char* op, const std::string& path) {
  check_path(op, path);
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail_system_call(op, path, error.value());
  if (::faccessat(AT_FDCWD, path.c_str(), W_OK | X_OK, AT_EACCESS) != 0) fail_system_call(op, path, errno);
}

std::string writable_path(const char* op, const std::string& path) {
  check_path(op, path);
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) fail_system_call(op, path, EISDIR);
  const std::string existing = std::filesystem::exists(path, ignored) ? path : folder_of(path);
  if (::faccessat(AT_FDCWD, existing.c_str(), W_OK, AT_EACCESS) != 0) fail_system_call(op, path, errno);
  return std::filesystem::absolute(path, ignored);
}

AppendFile::AppendFile(const char* op, const std::string& path, bool replaces)
    : file_(Descriptor(
                ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (replaces ? O_TRUNC : O_EXCL), 0666)),
            op, path) {}

void AppendFile::append(std::string_view record) {
  const std::lock_guard lock(mutex_);
  const int descriptor = file_.descriptor();
  for (size_t done = 0; done < record.size();) {
    const ssize_t written = ::write(descriptor, record.data() + done, record.size() - done);
    if (written < 0 && errno != EINTR) {
      const int cause = errno;
      if (done > 0) file_.check(::ftruncate(descriptor, ::lseek(descriptor, 0, SEEK_END) - static_cast<off_t>(done)));
      errno = cause;
      file_.check(written);
    }
    done += std::max<ssize_t>(written, 0);
  }
}

}  // namespace sorus::io
