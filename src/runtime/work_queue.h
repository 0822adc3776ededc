// The queue and the worker behind a stream. All members may be called from any thread. Waits release the host's lock
// and can be interrupted.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>

namespace sorus {

namespace detail {
class WorkQueue;
}
using detail::WorkQueue;

/// An error in queued work. A read or a synchronisation reports it, and later synchronisations then pass over it.
struct Failure {
  std::exception_ptr error;
  int64_t queue_id = 0;
  /// What `reports_so_far()` became when it was first reported.
  std::atomic<uint64_t> reported_as{kUnreported};
  static constexpr uint64_t kUnreported = UINT64_MAX;

  /// Returns whether this is the first time.
  bool mark_reported();
  [[noreturn]] void report() {
    mark_reported();
    std::rethrow_exception(error);
  }
};

/// Tells whether work was queued before or after a failure was reported.
uint64_t reports_so_far();

/// One job's place in a queue. Without a queue it stands for work that has finished.
struct Ticket {
  std::shared_ptr<WorkQueue> queue;
  uint64_t number = 0;

  bool done() const;
  void wait() const;
};

class detail::WorkQueue : public std::enable_shared_from_this<WorkQueue> {
 public:
  WorkQueue();

  int64_t id() const { return id_; }
  /// `job` must not throw. `bytes` is the memory that it keeps alive. Blocks while the queue is full.
  Ticket push(std::function<void()> job, int64_t bytes = 0);
  /// The last job so far.
  Ticket back();
  bool done(uint64_t number) const { return finished_.load(std::memory_order_acquire) >= number; }

  /// For a job: keeps `error` for the next synchronisation. It does not throw, even if the heap is full.
  std::shared_ptr<Failure> add_failure(std::exception_ptr error) const;

 private:
  struct Job {
    std::function<void()> run;
    int64_t bytes;
  };

  void serve();

  const int64_t id_;
  std::deque<Job> jobs_;
  /// Shared by the jobs that fail while the heap is full. Each push leaves an unused one.
  std::shared_ptr<Failure> spare_failure_;
  int64_t queued_bytes_ = 0;
  uint64_t pushed_ = 0;
  std::atomic<uint64_t> finished_{0};
  /// The worker leaves when it has been idle for a while, and does not survive a fork.
  uint64_t worker_generation_ = 0;
};

/// The calling thread's queue; null for the default stream.
WorkQueue* current_queue();

/// The queue whose worker the calling thread is; else null.
const WorkQueue* served_queue();

/// Waits for all the work queued so far. On a queue's own worker it returns at once.
void drain_queues();

/// Throws the oldest unreported failure of one queue, or of any if `queue` is null, and drops the rest of them.
void report_failures(const WorkQueue* queue);

}  // namespace sorus
