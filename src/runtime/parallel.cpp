#include "runtime/parallel.h"

#include <pthread.h>

#include <atomic>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <mutex>
#include <system_error>
#include <vector>

#include "core/check.h"
#include "runtime/host.h"
#include "runtime/lent_threads.h"
#include "runtime/system.h"

namespace sorus {
namespace {

using Task = FunctionRef<void(int64_t, int)>;

constexpr int kMaxThreads = 1024;
/// Waking a thread takes tens of microseconds, so a worker stays awake across the gaps between the ops of one step.
constexpr std::chrono::microseconds kSpinTime{1000};
constexpr int kSpinsBetweenYields = 512;

void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// The workers join a job only while it is open, and the caller waits only for those that joined. A worker that is
/// asleep or has lost its core therefore delays nothing.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : shares_(threads) {
    try {
      for (int id = 1; id < threads; ++id) workers_.push_back(start_worker_thread([this, id] { serve(id); }));
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start take every share
    }
  }

  /// The calling thread must also destroy it.
  ThreadPool(int threads, const ThreadLender& lender) : shares_(threads), end_region_(lender.end) {
    const auto join = [](void* data) {
      auto& self = *static_cast<ThreadPool*>(data);
      self.serve(++self.lent_workers_);
    };
    lender.start(join, this, threads);
  }

  ~ThreadPool() {
    stopping_ = true;
    announce(0);
    if (end_region_ != nullptr) end_region_();
    for (std::thread& worker : workers_) worker.join();
  }

  int size() const { return static_cast<int>(shares_.size()); }

  void run(int64_t count, int workers, Task task) {
    for (int id = 0; id < workers; ++id) {
      shares_[id].next.store(count * id / workers, std::memory_order_relaxed);
      shares_[id].end = count * (id + 1) / workers;
    }
    task_ = &task;
    job_workers_ = workers;
    announce(kOpen);
    work(0);
    state_.fetch_and(~kOpen, std::memory_order_relaxed);
    for (int spins = 1; (state_.load(std::memory_order_acquire) & kJoined) != 0; ++spins) {
      spins % kSpinsBetweenYields == 0 ? std::this_thread::yield() : spin_pause();
    }
    if (failed_.load(std::memory_order_relaxed)) {
      failed_ = false;
      std::rethrow_exception(std::exchange(error_, nullptr));
    }
  }

 private:
  // The state is the job's number, whether it is open, and how many workers are in it.
  static constexpr uint64_t kJoined = (1U << 16) - 1;
  static constexpr uint64_t kOpen = 1U << 16;
  static constexpr int kJobShift = 17;

  struct alignas(64) Share {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  void announce(uint64_t flags) {
    state_.store((++jobs_ << kJobShift) | flags);
    if (sleepers_.load() == 0) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }

  void work(int id) noexcept {
    try {
      for (int turn = 0; turn < job_workers_; ++turn) {
        Share& share = shares_[(id + turn) % job_workers_];
        while (share.next.load(std::memory_order_relaxed) < share.end && !failed_.load(std::memory_order_relaxed)) {
          const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
          if (index >= share.end) break;
          (*task_)(index, id);
          if (id == 0) Interruptible::poll();
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  uint64_t await_job_after(uint64_t seen) {
    uint64_t state = 0;
    const auto arrived = [&] { return (state = state_.load()) >> kJobShift != seen; };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    do {
      for (int spins = 0; spins < kSpinsBetweenYields; ++spins) {
        if (arrived()) return state;
        spin_pause();
      }
      std::this_thread::yield();
    } while (std::chrono::steady_clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, arrived);
    --sleepers_;
    return state;
  }

  void serve(int id) {
    for (uint64_t seen = 0; !stopping_;) {
      uint64_t state = await_job_after(seen);
      while ((state & kOpen) != 0 && !state_.compare_exchange_weak(state, state + 1)) {
      }
      seen = state >> kJobShift;
      if ((state & kOpen) == 0) continue;
      if (id < job_workers_) work(id);
      state_.fetch_sub(1, std::memory_order_release);
    }
  }

  alignas(64) std::atomic<uint64_t> state_{0};
  const Task* task_ = nullptr;
  int job_workers_ = 0;
  alignas(64) std::atomic<bool> failed_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<int> sleepers_{0};
  std::vector<Share> shares_;
  alignas(64) uint64_t jobs_ = 0;
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
  std::atomic<int> lent_workers_{0};
  void (*end_region_)() = nullptr;
};

constinit std::atomic<int> thread_count{0};
/// Whoever sets `pool_taken` owns `pool`. It is never destroyed at exit, when another thread may still be using it.
constinit std::atomic<bool> pool_taken{false};
constinit ThreadPool* pool = nullptr;

/// The calling thread's `LentThreads`.
struct Loan {
  int threads = 0;
  ThreadLender lender = {};
  ThreadPool* pool = nullptr;
};
constinit thread_local Loan loan;

/// A forked child has none of the threads, so it abandons the pool and starts another on demand.
const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  pool = nullptr;
  pool_taken = false;
});

int default_thread_count() {
  for (const char* variable : {"SORUS_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* text = std::getenv(variable);
    if (text == nullptr || *text == '\0') continue;
    int count = 0;
    const auto [stop, error] = std::from_chars(text, text + std::strlen(text), count);
    // OpenMP allows a list, with one count for each level of nesting.
    if (error == std::errc() && (*stop == '\0' || *stop == ',') && count >= 1 && count <= kMaxThreads) return count;
    warn(format_message("ignoring {}='{}': expected a number from 1 to {}", {variable, text, kMaxThreads}));
  }
  return std::min(available_cores(), kMaxThreads);
}

}  // namespace

int get_num_threads() {
  if (loan.threads != 0) return loan.threads;
  int count = thread_count.load(std::memory_order_relaxed);
  if (count == 0) [[unlikely]] {
    thread_count.compare_exchange_strong(count, default_thread_count());
    count = thread_count;
  }
  return count;
}

void set_num_threads(int count) {
  SORUS_CHECK(count >= 1 && count <= kMaxThreads, "set_num_threads: expected 1 to {} threads, got {}", kMaxThreads,
              count);
  thread_count = count;
}

LentThreads::LentThreads(const ThreadLender& lender, int threads) : is_outermost_(loan.threads == 0) {
  if (is_outermost_) loan = {std::clamp(threads, 1, kMaxThreads), lender};
}

LentThreads::~LentThreads() {
  if (is_outermost_) delete std::exchange(loan, {}).pool;
}

void parallel_tasks(int64_t count, int max_workers, Task task) {
  const int threads = get_num_threads();
  const auto workers = static_cast<int>(std::min<int64_t>(count, std::min(max_workers, threads)));
  if (workers <= 1 || pool_taken.exchange(true, std::memory_order_acquire)) {
    for (int64_t index = 0; index < count; ++index) {
      task(index, 0);
      Interruptible::poll();
    }
    return;
  }
  struct GiveBack {
    ~GiveBack() { pool_taken.store(false, std::memory_order_release); }
  } const give_back;
  if (loan.lender.start != nullptr) {
    if (loan.pool == nullptr) loan.pool = new ThreadPool(loan.threads, loan.lender);
    return loan.pool->run(count, workers, task);
  }
  if (pool == nullptr || pool->size() != threads) {
    delete std::exchange(pool, nullptr);
    pool = new ThreadPool(threads);
  }
  pool->run(count, workers, task);
}

}  // namespace sorus
