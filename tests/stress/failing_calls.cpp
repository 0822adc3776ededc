// With LD_PRELOAD, this makes a chosen one of a process's calls on files or of `operator new` fail. faults.py loads it.
#include <dlfcn.h>
#include <execinfo.h>
#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <new>
#include <span>

namespace {

/// The calls that still succeed; negative when none is to fail.
std::atomic<int64_t> left{-1};
std::atomic<const char*> failed{nullptr};
std::atomic<bool> goes_on_failing{false};

bool fails(const char* name) {
  int64_t count = left;
  while (count >= 0 && !left.compare_exchange_weak(count, count == 0 && goes_on_failing ? 0 : count - 1)) {
  }
  if (count != 0) return false;
  const char* none = nullptr;
  failed.compare_exchange_strong(none, name);
  errno = EIO;
  return true;
}

template <class Result, class... Arguments>
Result call_next(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

/// A site is an allocation's nearest callers. Those that have failed are known by a hash.
constexpr int kSiteCallers = 5;
constexpr int kSiteBits = 24;
std::atomic<bool> has_failed[1 << kSiteBits];
std::atomic<bool> seeks_site{false};
std::atomic<bool> is_heap_full{false};
/// The starts and ends, in order, of code whose allocations must not fail.
std::span<const uintptr_t> spared;

bool is_spared(void* code) {
  return (std::ranges::upper_bound(spared, reinterpret_cast<uintptr_t>(code)) - spared.begin()) % 2 == 1;
}

bool is_new_site() {
  void* callers[kSiteCallers] = {};
  backtrace(callers, kSiteCallers);
  if (std::ranges::any_of(callers, is_spared)) return false;
  uint64_t hash = goes_on_failing ? 1 : 0;
  for (void* caller : callers) hash = (hash + reinterpret_cast<uintptr_t>(caller)) * 0x9E3779B97F4A7C15U;
  std::atomic<bool>& known = has_failed[hash >> (64 - kSiteBits)];
  return !known && seeks_site.exchange(false) && !known.exchange(true);
}

}  // namespace

void* operator new(size_t size) {
  if (is_heap_full ? !is_spared(__builtin_return_address(0)) : seeks_site && is_new_site()) {
    failed = "new";
    is_heap_full = goes_on_failing.load();
    throw std::bad_alloc();
  }
  static const auto next = reinterpret_cast<void* (*)(size_t)>(dlsym(RTLD_NEXT, "_Znwm"));
  return next(size);
}

// The C library's headers are left out, since they would declare some of these as variadic or as aliases.
#define FAILING(Result, name, failure, is_on_file, parameters, ...)                          \
  extern "C" Result name parameters {                                                        \
    return (is_on_file) && fails(#name) ? (failure) : call_next<Result>(#name, __VA_ARGS__); \
  }
#define FAILING_64(Result, name, ...) FAILING(Result, name, __VA_ARGS__) FAILING(Result, name##64, __VA_ARGS__)

FAILING_64(int, open, -1, true, (const char* path, int flags, int mode), path, flags, mode)
FAILING_64(int, mkostemp, -1, true, (char* pattern, int flags), pattern, flags)
FAILING_64(ssize_t, pread, -1, true, (int file, void* to, size_t size, off_t at), file, to, size, at)
FAILING_64(ssize_t, pwrite, -1, true, (int file, const void* from, size_t size, off_t at), file, from, size, at)
FAILING_64(int, posix_fallocate, EIO, true, (int file, off_t at, off_t size), file, at, size)
FAILING_64(int, ftruncate, -1, true, (int file, off_t size), file, size)
// NOLINTNEXTLINE(performance-no-int-to-ptr): MAP_FAILED
FAILING_64(void*, mmap, reinterpret_cast<void*>(-1), file >= 0,
           (void* address, size_t size, int protection, int flags, int file, off_t at), address, size, protection,
           flags, file, at)
FAILING(ssize_t, read, -1, file > 2, (int file, void* to, size_t size), file, to, size)
FAILING(ssize_t, write, -1, file > 2, (int file, const void* from, size_t size), file, from, size)
FAILING(int, fsync, -1, true, (int file), file)
FAILING(int, rename, -1, true, (const char* from, const char* to), from, to)
FAILING(int, mkdir, -1, true, (const char* path, mode_t mode), path, mode)

/// `count` calls succeed and the next fails, and with `for_good` all later ones too.
extern "C" void fail_after(int64_t count, bool for_good) {
  failed = nullptr;
  goes_on_failing = for_good;
  left = count;
}

extern "C" void spare(const uintptr_t* bounds, int count) { spared = {bounds, bounds + count}; }

/// The next allocation fails whose site has not failed before, and with `for_good` all later ones too.
extern "C" void fail_at_new_site(bool for_good) {
  failed = nullptr;
  goes_on_failing = for_good;
  seeks_site = true;
}

/// Returns the name of the first call that has failed, if one has.
extern "C" const char* stop_failing() {
  left = -1;
  seeks_site = false;
  is_heap_full = false;
  return failed;
}
