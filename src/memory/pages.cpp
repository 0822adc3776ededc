#include "memory/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <array>

#include "core/check.h"
#include "core/layout.h"
#include "core/scope_exit.h"

namespace sorus::memory {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kOrdinary = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// The bits of an entry in Linux's /proc/self/pagemap.
constexpr uint64_t kPresent = uint64_t{1} << 63;
constexpr uint64_t kInSystemSwap = uint64_t{1} << 62;
constexpr uint64_t kOfFile = uint64_t{1} << 61;

int64_t address_of(const void* data) { return static_cast<int64_t>(reinterpret_cast<uintptr_t>(data)); }

}  // namespace

int64_t page_bytes() {
  static const int64_t bytes = ::sysconf(_SC_PAGESIZE);
  return bytes;
}

Pages whole_pages(void* data, int64_t bytes) {
  const int64_t lead = std::min(round_up(address_of(data), page_bytes()) - address_of(data), bytes);
  return {static_cast<char*>(data) + lead, (bytes - lead) / page_bytes() * page_bytes()};
}

Pages pages_around(const void* data, int64_t bytes) {
  const int64_t lead = address_of(data) % page_bytes();
  return {static_cast<char*>(const_cast<void*>(data)) - lead, round_up(lead + bytes, page_bytes())};
}

char* map_aligned(int64_t bytes, int64_t phase) {
  void* mapped = ::mmap(nullptr, bytes + kHugePage, kReadWrite, kOrdinary, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped);
  const int64_t lead = (kHugePage + phase - address_of(start) % kHugePage) % kHugePage;
  if (lead > 0) ::munmap(start, lead);
  ::munmap(start + lead + bytes, kHugePage - lead);
  return start + lead;
}

void ask_for_huge_pages([[maybe_unused]] Pages pages) {
#ifdef MADV_HUGEPAGE
  ::madvise(pages.begin, pages.bytes, MADV_HUGEPAGE);
#endif
}

void refuse_huge_pages([[maybe_unused]] Pages pages) {
#ifdef MADV_NOHUGEPAGE
  ::madvise(pages.begin, pages.bytes, MADV_NOHUGEPAGE);
#endif
}

void discard(Pages pages) { ::madvise(pages.begin, pages.bytes, MADV_DONTNEED); }

void map_zeros(Pages pages) {
  // It fails only at the limit on the number of mappings, when there is none to remove.
  if (::mmap(pages.begin, pages.bytes, kReadWrite, kOrdinary | MAP_FIXED, -1, 0) == MAP_FAILED) discard(pages);
}

void replace_pages(Pages pages, FunctionRef<void(char* fresh)> fill) {
  char* fresh = map_aligned(pages.bytes, address_of(pages.begin) % kHugePage);
  SORUS_CHECK_AS(OutOfMemoryError, fresh != nullptr, "out of memory: cannot map {} bytes", pages.bytes);
  try {
    ask_for_huge_pages({fresh, pages.bytes});
    fill(fresh);
    SORUS_CHECK_AS(OutOfMemoryError,
                   ::mremap(fresh, pages.bytes, pages.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages.begin) != MAP_FAILED,
                   "out of memory: cannot move {} bytes", pages.bytes);
  } catch (...) {
    ::munmap(fresh, pages.bytes);
    throw;
  }
}

void trim_heap() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

PageUse inspect(Pages pages) {
  const PageUse unknown = {true, {pages}};
  // It is opened each time, since a forked child would read its parent's.
  const int map = ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (map < 0) return unknown;
  const ScopeExit close([&] { ::close(map); });

  // Some sandboxes have the file, and show no page in it.
  const volatile char present = 1;
  uint64_t own = 0;
  const int64_t place = address_of(const_cast<const char*>(&present)) / page_bytes() * 8;
  if (::pread(map, &own, 8, place) != 8 || (own & kPresent) == 0) return unknown;

  PageUse use;
  std::array<uint64_t, 2048> entries;
  const int64_t page = page_bytes();
  for (char* next = pages.begin; next < pages.end();) {
    const int64_t count = std::min<int64_t>((pages.end() - next) / page, entries.size());
    if (::pread(map, entries.data(), count * 8, address_of(next) / page * 8) != count * 8) return unknown;
    for (int64_t index = 0; index < count; ++index, next += page) {
      if ((entries[index] & (kPresent | kInSystemSwap)) == 0) continue;
      use.has_any = true;
      if ((entries[index] & kOfFile) != 0) continue;
      if (use.written.empty() || use.written.back().end() != next) use.written.push_back({next, 0});
      use.written.back().bytes += page;
    }
  }
  return use;
}

}  // namespace sorus::memory
