// Runs parallel loops on another library's OpenMP threads. Idle workers of both pools spin, so two pools that take
// turns in one process would take each other's cores.
#pragma once

namespace sorus {

/// `GOMP_parallel_start` and `GOMP_parallel_end`, which every OpenMP runtime on Linux exports.
struct ThreadLender {
  void (*start)(void (*serve)(void*), void* data, unsigned threads) = nullptr;
  void (*end)() = nullptr;
};

/// In the scope, the calling thread's kernels use `threads` threads, from `lender` if it is not empty. One parallel
/// region lasts from the first parallel loop to the end of the scope. A nested scope does nothing.
class LentThreads {
 public:
  LentThreads(const ThreadLender& lender, int threads);
  ~LentThreads();
  LentThreads(const LentThreads&) = delete;
  LentThreads& operator=(const LentThreads&) = delete;

 private:
  bool is_outermost_;
};

}  // namespace sorus
