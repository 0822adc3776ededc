// What the system can do with, and tell about, a range of the process's own pages.
#pragma once

#include <cstdint>
#include <vector>

#include "core/function_ref.h"

namespace sorus::memory {

inline constexpr int64_t kHugePage = int64_t{2} << 20;

int64_t page_bytes();

struct Pages {
  char* begin = nullptr;
  int64_t bytes = 0;

  char* end() const { return begin + bytes; }
};

/// The pages that lie wholly inside a range, and those that it touches.
Pages whole_pages(void* data, int64_t bytes);
Pages pages_around(const void* data, int64_t bytes);

/// New address space that starts `phase` bytes into a huge page; null if there is none.
char* map_aligned(int64_t bytes, int64_t phase = 0);
void ask_for_huge_pages(Pages pages);
void refuse_huge_pages(Pages pages);

/// Frees the pages. Those of a private mapping then show its file again.
void discard(Pages pages);
/// Whatever was mapped there becomes ordinary memory that is zero and untouched.
void map_zeros(Pages pages);
/// The same, with the bytes that `fill` writes elsewhere first, so that a reader never sees the change.
void replace_pages(Pages pages, FunctionRef<void(char* fresh)> fill);

/// Gives the free pages of the C heap back to the system, where its library can.
void trim_heap();

struct PageUse {
  /// Whether any is in memory.
  bool has_any = false;
  /// The runs that no longer show the file.
  std::vector<Pages> written;
};

/// For a private mapping of a file. It sees writes by any code, NumPy's too. Where the system does not tell, all pages
/// count as written.
PageUse inspect(Pages pages);

}  // namespace sorus::memory
