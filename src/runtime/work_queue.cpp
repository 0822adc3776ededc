#include "runtime/work_queue.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/function_ref.h"
#include "core/if_memory_allows.h"
#include "runtime/host.h"
#include "runtime/system.h"

namespace sorus {
namespace {

// A queue is full at this many jobs, or sooner if they keep much memory alive.
constexpr size_t kMaxJobs = 256;
constexpr size_t kJobsAlwaysAllowed = 8;
constexpr int64_t kMaxBytes = int64_t{256} << 20;
constexpr size_t kMaxFailures = 1024;
constexpr std::chrono::milliseconds kPollTime{50};
constexpr std::chrono::seconds kWorkerIdleTime{1};

/// One lock serves all queues: jobs wait for one another across queues, and a fork must stop them all at once.
struct Queues {
  std::mutex mutex;
  std::condition_variable pushed;
  std::condition_variable finished;
  std::vector<std::weak_ptr<WorkQueue>> all;
  std::vector<std::shared_ptr<Failure>> failures;
  int64_t unfinished = 0;
  int64_t last_id = 0;
  uint64_t fork_generation = 1;
};

constinit std::atomic<Queues*> queues_if_any{nullptr};
constinit std::atomic<uint64_t> report_count{0};
constinit thread_local const WorkQueue* own_queue = nullptr;

/// Returns with the lock held and no job left.
void stop_the_world() {
  Queues& state = *queues_if_any;
  std::unique_lock lock(state.mutex);
  state.finished.wait(lock, [&] { return state.unfinished == 0; });
  lock.release();
}

void resume_the_world() { queues_if_any.load()->mutex.unlock(); }

void resume_in_child() {
  Queues& state = *queues_if_any;
  // The old ones count waiters that do not exist in this process.
  new (&state.pushed) std::condition_variable;
  new (&state.finished) std::condition_variable;
  ++state.fork_generation;
  resume_the_world();
}

Queues& queues() {
  static Queues* const state = [] {
    queues_if_any = new Queues;
    // Registered after the memory pool's handlers, so the queues drain before the pool is locked.
    pthread_atfork(stop_the_world, resume_the_world, resume_in_child);
    std::atexit([] {
      stop_the_world();
      resume_the_world();
    });
    return queues_if_any.load();
  }();
  return *state;
}

/// `ready` is called with the lock held, which this returns without.
void wait_until(FunctionRef<bool()> ready) {
  Queues& state = queues();
  const HostUnlock unlock;
  while (true) {
    {
      std::unique_lock lock(state.mutex);
      if (state.finished.wait_for(lock, kPollTime, ready)) return;
    }
    check_interrupt();
  }
}

}  // namespace

uint64_t reports_so_far() { return report_count; }

bool Failure::mark_reported() {
  uint64_t unreported = kUnreported;
  return reported_as == kUnreported && reported_as.compare_exchange_strong(unreported, ++report_count);
}

bool Ticket::done() const { return !queue || queue->done(number); }

void Ticket::wait() const {
  if (!done()) wait_until([&] { return done(); });
}

WorkQueue::WorkQueue()
    : id_([] {
        const std::lock_guard lock(queues().mutex);
        return ++queues().last_id;
      }()) {}

Ticket WorkQueue::push(std::function<void()> job, int64_t bytes) {
  Queues& state = queues();
  const auto has_room = [&] {
    return jobs_.size() < kJobsAlwaysAllowed || (jobs_.size() < kMaxJobs && queued_bytes_ < kMaxBytes);
  };
  std::unique_lock lock(state.mutex);
  while (!has_room()) {
    lock.unlock();
    wait_until(has_room);
    lock.lock();
  }
  if (worker_generation_ != state.fork_generation) {
    start_worker_thread([self = shared_from_this()] { self->serve(); }).detach();
    worker_generation_ = state.fork_generation;
  }
  if (!spare_failure_ || spare_failure_->error) spare_failure_ = std::make_shared<Failure>();
  if (pushed_ == 0) {
    state.failures.reserve(kMaxFailures);
    std::erase_if(state.all, [](const auto& queue) { return queue.expired(); });
    state.all.push_back(weak_from_this());
  }
  jobs_.push_back({std::move(job), bytes});
  queued_bytes_ += bytes;
  ++state.unfinished;
  state.pushed.notify_all();
  return {shared_from_this(), ++pushed_};
}

Ticket WorkQueue::back() {
  const std::lock_guard lock(queues().mutex);
  return {shared_from_this(), pushed_};
}

void WorkQueue::serve() {
  own_queue = this;
  Queues& state = queues();
  std::unique_lock lock(state.mutex);
  while (state.pushed.wait_for(lock, kWorkerIdleTime, [&] { return !jobs_.empty(); })) {
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job.run();
    job.run = nullptr;  // its memory is free by the time that a waiter wakes
    lock.lock();
    queued_bytes_ -= job.bytes;
    --state.unfinished;
    finished_.fetch_add(1, std::memory_order_release);
    state.finished.notify_all();
  }
  worker_generation_ = 0;
}

std::shared_ptr<Failure> WorkQueue::add_failure(std::exception_ptr error) const {
  Queues& state = queues();
  const std::lock_guard lock(state.mutex);
  std::shared_ptr<Failure> failure = spare_failure_;
  if_memory_allows([&] { failure = std::make_shared<Failure>(); });
  if (!failure->error) {
    failure->error = std::move(error);
    failure->queue_id = id_;
  }
  std::erase_if(state.failures,
                [&](const auto& old) { return old == failure || old->reported_as != Failure::kUnreported; });
  failure->reported_as = Failure::kUnreported;  // the spare one may have been reported for an earlier job
  if (state.failures.size() < kMaxFailures) state.failures.push_back(failure);
  return failure;
}

const WorkQueue* served_queue() { return own_queue; }

void drain_queues() {
  if (own_queue != nullptr || queues_if_any == nullptr) return;
  std::vector<std::weak_ptr<WorkQueue>> all;
  {
    const std::lock_guard lock(queues().mutex);
    all = queues().all;
  }
  for (const auto& weak : all) {
    if (const auto queue = weak.lock()) queue->back().wait();
  }
}

void report_failures(const WorkQueue* queue) {
  if (queues_if_any == nullptr) return;
  std::shared_ptr<Failure> oldest;
  {
    const std::lock_guard lock(queues().mutex);
    for (const auto& failure : queues().failures) {
      if (queue != nullptr && failure->queue_id != queue->id()) continue;
      if (failure->mark_reported() && !oldest) oldest = failure;
    }
  }
  if (oldest) oldest->report();
}

}  // namespace sorus
