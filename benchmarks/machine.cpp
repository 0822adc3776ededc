// Prints this machine's float32 operations and bytes read in a second, on the given number of threads. Unlike the
// library it is built for the processor at hand.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));

/// Enough independent sums to hide the latency of a multiply-add.
constexpr int kSums = 12;
constexpr long kSteps = 20'000'000;
constexpr long kStreams = 8;
constexpr long kBytes = 1L << 30;
volatile float sink = 0.5F;

void multiply_and_add() {
  const Vector factor = Vector{} + sink;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + sink;
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) sink = sum[0] / 2;
}

void read(const Vector* first, long count) {
  const long length = count / kStreams - 1088 / kVectorBytes;  // not a power of two, or the streams share cache sets
  Vector sums[kStreams] = {};
  for (long at = 0; at < length; ++at) {
#pragma GCC unroll 8
    for (long stream = 0; stream < kStreams; ++stream) {
      __builtin_prefetch(first + stream * length + at + 384 / kVectorBytes, 0, 2);
      sums[stream] += first[stream * length + at];
    }
  }
  for (const Vector& sum : sums) sink = sum[0];
}

template <class Work>
double best_seconds(int threads, const Work& work) {
  double best = 1e9;
  for (int round = 0; round < 10; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> workers;
    for (int id = 0; id < threads; ++id) workers.emplace_back(work, id);
    for (std::thread& worker : workers) worker.join();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int count, char** arguments) {
  const int threads = std::max(1, count > 1 ? std::atoi(arguments[1]) : 1);
  const double flops = 2.0 * threads * kSteps * kSums * kVectorBytes / sizeof(float);
  const double arithmetic = best_seconds(threads, [](int) { multiply_and_add(); });
  const long share = kBytes / kVectorBytes / threads;
  auto* const memory = static_cast<Vector*>(std::aligned_alloc(1 << 21, kBytes + (1 << 21)));
  if (memory == nullptr) return EXIT_FAILURE;
  madvise(memory, kBytes, MADV_HUGEPAGE);
  std::fill_n(memory, share * threads, Vector{} + 1);
  const double reading = best_seconds(threads, [&](int id) { read(memory + id * share, share); });
  std::printf("%g %g\n", flops / arithmetic, kBytes / reading);
}
