// Profiler, dump and checks watch the one launch path from here. With none attached, a launch costs one more branch.
#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "core/function_ref.h"
#include "core/origin.h"
#include "dispatch/prepared.h"

namespace sorus {

/// A time on a thread, or on the stream that the thread serves.
struct Moment {
  /// Threads count up from 1, and streams down from -1.
  int64_t track = 0;
  int64_t nanoseconds = 0;

  static Moment now();
};

struct Launched {
  const Prepared& prepared;
  const Launch& operands;
  const Origin& origin;
  /// When it was handed to another thread; else its track is zero.
  Moment handed_over = {};
  bool is_planned = false;
  /// For the origins in a fused kernel; `origin` has been through it.
  ModuleMove move = {};
};

enum class SpanKind : uint8_t { Op, Range, Compile, Plan, Swap };

/// It hears of all threads, so its members may be called at once. They may throw, unless they say otherwise.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Whether it reads operands. Then launches run in order on the thread that asks for them.
  virtual bool reads_values() const { return false; }
  /// It must call `run` once. Those that read values come outside the others, so their work is not timed.
  virtual void launch(const Launched& launched, FunctionRef<void()> run) = 0;
  /// A call of an op has given these results.
  virtual void op_ends(uint32_t /*call*/, TensorList /*results*/) {}
  /// A node of the tape has given these gradients, eagerly. They need not come from launches.
  virtual void differentiated(const Origin&, TensorList /*gradients*/) {}
  /// The calling thread has finished a plan, or the step of an optimizer.
  virtual void work_ends() noexcept {}
  /// It ends now.
  virtual void span(SpanKind, std::string_view /*name*/, Moment /*start*/) noexcept {}

  /// `detach` sets it first, since there may be no memory for a list without this one.
  mutable std::atomic<bool> is_detached{false};
};

/// Both wait for queued work. A child of `fork` starts with no observer.
void attach(const std::shared_ptr<Observer>& observer);
void detach(const Observer& observer);

extern constinit std::atomic<int> observer_count;
inline bool is_observed() { return observer_count.load(std::memory_order_relaxed) > 0; }
bool are_values_observed();

/// Calls `run` inside the observers.
void observe(const Launched& launched, FunctionRef<void()> run);
void notify_observers(FunctionRef<void(Observer&)> notify);

/// Hides the calling thread's work from observers and the flight recorder, as an observer's own must be.
class Unobserved {
 public:
  Unobserved();
  ~Unobserved();
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;

  static bool is_active();
};

/// A stretch of time for the profiler. It borrows its name.
class Span {
 public:
  Span(SpanKind kind, std::string_view name) : kind_(kind), name_(name) {
    if (is_observed()) [[unlikely]]
      start_ = Moment::now();
  }
  ~Span() {
    if (start_.track != 0) [[unlikely]]
      end();
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  void discard() { start_ = {}; }

 private:
  void end() const noexcept;

  SpanKind kind_;
  std::string_view name_;
  Moment start_;
};

}  // namespace sorus
