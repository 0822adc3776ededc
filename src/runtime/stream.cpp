#include "sorus/stream.h"

#include <chrono>

#include "core/check.h"
#include "runtime/backend.h"
#include "runtime/work_queue.h"

namespace sorus {
namespace {

// Dispatch reads the plain pointer, which needs no guard for its initialisation.
constinit thread_local WorkQueue* current_pointer = nullptr;

struct CurrentOwner {
  ~CurrentOwner() { current_pointer = nullptr; }
  std::shared_ptr<WorkQueue> queue;
};
thread_local CurrentOwner current_owner;

/// Makes later work on `queue` follow `ticket`. The default stream's worker is the caller, so that waits here.
void follow(const std::shared_ptr<WorkQueue>& queue, const Ticket& ticket) {
  if (ticket.done() || ticket.queue == queue) return;
  if (queue) {
    queue->push([ticket] { ticket.wait(); });
  } else {
    ticket.wait();
  }
}

}  // namespace

struct Event::Mark {
  Ticket ticket;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
};

WorkQueue* current_queue() { return current_pointer; }

void set_stream(const Stream& stream) {
  current_owner.queue = stream.queue_;
  current_pointer = stream.queue_.get();
}

Stream::Stream(Device device) : queue_(std::make_shared<WorkQueue>()) { backend_for(device); }

Stream Stream::default_stream() { return Stream(std::shared_ptr<WorkQueue>()); }
Stream Stream::current() { return Stream(current_owner.queue); }
int64_t Stream::id() const { return queue_ ? queue_->id() : 0; }
bool Stream::query() const { return !queue_ || queue_->back().done(); }

void Stream::synchronize() const {
  if (!queue_) return;
  queue_->back().wait();
  report_failures(queue_.get());
}

void Stream::wait_event(const Event& event) const {
  if (event.mark_) follow(queue_, event.mark_->ticket);
}

void Stream::wait_stream(const Stream& other) const {
  if (other.queue_) follow(queue_, other.queue_->back());
}

Event Stream::record_event() const {
  Event event;
  event.record(*this);
  return event;
}

void Event::record(const Stream& stream) {
  auto mark = std::make_shared<Mark>();
  mark->time = std::make_shared<std::chrono::steady_clock::time_point>(std::chrono::steady_clock::now());
  if (stream.queue_)
    mark->ticket = stream.queue_->push([time = mark->time] { *time = std::chrono::steady_clock::now(); });
  mark_ = std::move(mark);
}

bool Event::query() const { return !mark_ || mark_->ticket.done(); }

void Event::synchronize() const {
  const std::shared_ptr<Mark> mark = mark_;
  if (!mark || !mark->ticket.queue) return;
  mark->ticket.wait();
  report_failures(mark->ticket.queue.get());
}

double Event::elapsed_time(const Event& end) const {
  const Event first = *this;
  const Event last = end;  // NOLINT(performance-unnecessary-copy-initialization): a thread may record it meanwhile
  SORUS_CHECK(first.mark_ && last.mark_, "elapsed_time: both events must have been recorded");
  first.synchronize();
  last.synchronize();
  return std::chrono::duration<double, std::milli>(*last.mark_->time - *first.mark_->time).count();
}

void synchronize() {
  drain_queues();
  report_failures(nullptr);
}

}  // namespace sorus
