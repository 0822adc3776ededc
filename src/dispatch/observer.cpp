#include "dispatch/observer.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <mutex>

#include "core/if_memory_allows.h"
#include "core/scope_exit.h"
#include "runtime/host.h"
#include "runtime/work_queue.h"

namespace sorus {
namespace {

using Observers = std::vector<std::shared_ptr<Observer>>;

constinit std::mutex observers_mutex;
constinit std::atomic<int> value_observer_count{0};
constinit thread_local int unobserved_depth = 0;

/// Guarded by the mutex. A list never changes, so a launch keeps the one that it began with.
std::shared_ptr<const Observers>& observer_list() {
  static auto* const list = new std::shared_ptr<const Observers>(std::make_shared<Observers>());
  return *list;
}

/// Returns the old list, which may hold the host's objects, for release without the lock.
std::shared_ptr<const Observers> replace_observers(Observers observers) {
  auto list = std::make_shared<const Observers>(std::move(observers));
  const auto count = static_cast<int>(list->size());
  site_users += count - observer_count.exchange(count);
  value_observer_count = static_cast<int>(std::ranges::count_if(*list, &Observer::reads_values));
  return std::exchange(observer_list(), std::move(list));
}

void forget_observers_in_child() {
  // Their locks may be held by threads that the child lacks, and their files are the parent's.
  static auto* const forgotten = new std::vector<std::shared_ptr<const Observers>>;
  forgotten->push_back(replace_observers({}));
  observers_mutex.unlock();
}

const int kObserversForkHandler =
    pthread_atfork([] { observers_mutex.lock(); }, [] { observers_mutex.unlock(); }, forget_observers_in_child);

/// Leaves out the detached ones. If it throws, nothing has changed.
void renew_observers(const std::shared_ptr<Observer>& added) {
  std::shared_ptr<const Observers> old;
  const std::lock_guard lock(observers_mutex);
  Observers observers = *observer_list();
  std::erase_if(observers, [](const auto& observer) { return observer->is_detached.load(); });
  if (added) observers.insert(added->reads_values() ? observers.begin() : observers.end(), added);
  old = replace_observers(std::move(observers));
  if (added) added->is_detached = false;
}

std::shared_ptr<const Observers> current_observers() {
  const std::lock_guard lock(observers_mutex);
  return observer_list();
}

void launch_within(ListView<std::shared_ptr<Observer>> observers, const Launched& launched, FunctionRef<void()> run) {
  if (observers.empty()) return run();
  const auto rest = [&] { launch_within(observers.drop_first(1), launched, run); };
  if (observers[0]->is_detached) return rest();
  // Such a launch was handed over before the observer came.
  if (launched.handed_over.track != 0 && observers[0]->reads_values()) return rest();
  observers[0]->launch(launched, rest);
}

}  // namespace

constinit std::atomic<int> observer_count{0};

Moment Moment::now() {
  static constinit std::atomic<int64_t> last_thread{0};
  static constinit thread_local int64_t thread = 0;
  const WorkQueue* const queue = served_queue();
  if (queue == nullptr && thread == 0) thread = ++last_thread;
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return {queue ? -queue->id() : thread, std::chrono::duration_cast<std::chrono::nanoseconds>(time).count()};
}

void attach(const std::shared_ptr<Observer>& observer) {
  drain_queues();
  renew_observers(observer);
}

void detach(const Observer& observer) {
  const ScopeExit remove([&] {
    observer.is_detached = true;
    if_memory_allows([] { renew_observers(nullptr); });
  });
  const HeldInterrupts held;
  drain_queues();
}

bool are_values_observed() { return value_observer_count.load(std::memory_order_relaxed) > 0; }

void observe(const Launched& launched, FunctionRef<void()> run) {
  if (Unobserved::is_active()) return run();
  launch_within(*current_observers(), launched, run);
}

void notify_observers(FunctionRef<void(Observer&)> notify) {
  if (!is_observed() || Unobserved::is_active()) return;
  const std::shared_ptr<const Observers> observers = current_observers();
  for (const std::shared_ptr<Observer>& observer : *observers) {
    if (!observer->is_detached) notify(*observer);
  }
}

Unobserved::Unobserved() { ++unobserved_depth; }
Unobserved::~Unobserved() { --unobserved_depth; }
bool Unobserved::is_active() { return unobserved_depth > 0; }

void Span::end() const noexcept {
  notify_observers([&](Observer& observer) { observer.span(kind_, name_, start_); });
}

}  // namespace sorus
