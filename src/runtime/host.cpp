#include "runtime/host.h"

#include <atomic>
#include <chrono>
#include <utility>

namespace sorus {
namespace {

constexpr HostHooks kNoHost = {[]() -> void* { return nullptr; }, [](void*) {}, [] {}};
constinit std::atomic<const HostHooks*> host{&kNoHost};

/// When to ask the host next, in milliseconds; zero where work may not be interrupted.
constinit thread_local long long poll_deadline = 0;
constinit thread_local int interrupt_holders = 0;
constexpr long long kPollMilliseconds = 100;

long long now() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(steady_clock::now().time_since_epoch()).count();
}

}  // namespace

void set_host_hooks(const HostHooks& hooks) { host = &hooks; }

HostUnlock::HostUnlock() : token_(host.load()->unlock()) {}

HostUnlock::~HostUnlock() {
  if (token_) host.load()->relock(token_);
}

void check_interrupt() {
  if (interrupt_holders == 0) host.load()->check_interrupt();
}

Interruptible::Interruptible(bool enabled)
    : previous_deadline_(std::exchange(poll_deadline, enabled ? now() + kPollMilliseconds : 0)) {}

Interruptible::~Interruptible() { poll_deadline = previous_deadline_; }

HeldInterrupts::HeldInterrupts() { ++interrupt_holders; }
HeldInterrupts::~HeldInterrupts() { --interrupt_holders; }

void Interruptible::poll() {
  if (poll_deadline == 0 || now() < poll_deadline) return;
  {
    const Interruptible in_signal_handler(false);
    check_interrupt();
  }
  poll_deadline = now() + kPollMilliseconds;
}

}  // namespace sorus
