#pragma once

#include <cstdint>
#include <memory>

#include "sorus/device.h"

#pragma GCC visibility push(default)
namespace sorus {

namespace detail {
class WorkQueue;
}

class Event;

/// An order of work. On the default stream an op has finished when it returns. On any other it returns at once and
/// runs on the stream's worker. Sorus orders the ops that touch one tensor across streams by itself. An error in
/// queued work is thrown by the next read of its result or the next `synchronize`.
class Stream {
 public:
  /// A new stream with a worker of its own.
  explicit Stream(Device device = kCpu);
  static Stream default_stream();
  /// The calling thread's stream.
  static Stream current();

  /// Whether all the work so far has finished.
  bool query() const;
  void synchronize() const;
  /// Later work on this stream starts after the event, or after the other stream's work so far.
  void wait_event(const Event& event) const;
  void wait_stream(const Stream& other) const;
  Event record_event() const;
  /// Zero for the default stream.
  int64_t id() const;
  bool operator==(const Stream&) const = default;

 private:
  friend class Event;
  friend void set_stream(const Stream& stream);
  explicit Stream(std::shared_ptr<detail::WorkQueue> queue) : queue_(std::move(queue)) {}

  std::shared_ptr<detail::WorkQueue> queue_;
};

/// A point in a stream's work. An event that was never recorded counts as finished.
class Event {
 public:
  void record(const Stream& stream = Stream::current());
  bool query() const;
  void synchronize() const;
  /// Milliseconds from this event to `end`. It waits for both.
  double elapsed_time(const Event& end) const;

 private:
  friend class Stream;
  struct Mark;
  std::shared_ptr<Mark> mark_;
};

/// Sends the calling thread's ops to `stream`.
void set_stream(const Stream& stream);

/// The same until the end of the scope.
class StreamGuard {
 public:
  explicit StreamGuard(const Stream& stream) : previous_(Stream::current()) { set_stream(stream); }
  ~StreamGuard() { set_stream(previous_); }
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  Stream previous_;
};

/// Waits for every stream.
void synchronize();

}  // namespace sorus
#pragma GCC visibility pop
