#include "dispatch/bound_call.h"

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "core/check.h"
#include "core/function_ref.h"
#include "core/if_memory_allows.h"
#include "core/rethrow.h"
#include "core/scope_exit.h"
#include "dispatch/flight_recorder.h"
#include "memory/parking.h"
#include "memory/swap.h"
#include "primitives/crossing.h"
#include "runtime/backend.h"
#include "runtime/host.h"
#include "runtime/work_queue.h"

namespace sorus {
namespace {

/// The queued work that touches one storage.
class Uses final : public Attachment {
 public:
  static Uses* find(const Storage& storage) { return static_cast<Uses*>(storage.uses.load(std::memory_order_acquire)); }

  static Uses& of(Storage& storage) {
    Uses* existing = find(storage);
    return existing ? *existing : attach(storage, std::make_unique<Uses>());
  }

  /// Keeps `created` only if the storage has none yet.
  static Uses& attach(Storage& storage, std::unique_ptr<Attachment> created) {
    Attachment* kept = nullptr;
    if (storage.uses.compare_exchange_strong(kept, created.get())) kept = created.release();
    return static_cast<Uses&>(*kept);
  }

  /// Adds the unfinished work that an access must follow.
  void add_conflicts(bool write, std::vector<Ticket>& tickets) {
    const std::lock_guard lock(mutex_);
    if (!last_write_.done()) tickets.push_back(last_write_);
    if (!write) return reads_.reserve(reads_.size() + 1);  // so that `note` cannot fail
    for (const Ticket& read : reads_) {
      if (!read.done()) tickets.push_back(read);
    }
  }

  void note(bool write, const Ticket& ticket) {
    const std::lock_guard lock(mutex_);
    if (write) {
      last_write_ = ticket;
      reads_.clear();
      return;
    }
    // A queue runs in order, so its latest read stands for the others.
    for (Ticket& read : reads_) {
      if (read.queue != ticket.queue) continue;
      read.number = std::max(read.number, ticket.number);
      return;
    }
    std::erase_if(reads_, [](const Ticket& read) { return read.done(); });
    reads_.push_back(ticket);
  }

  /// A tensor that the failed call would have created never has values. One that it would have updated is usable
  /// again once the error has been reported.
  void fail(std::shared_ptr<Failure> failure, bool never_had_values) {
    const std::lock_guard lock(mutex_);
    failure_ = std::move(failure);
    never_had_values_ = never_had_values_ || never_had_values;
  }

  /// The failure that stops an access which was asked for when `reports_so_far()` was `reports`.
  std::shared_ptr<Failure> failure(uint64_t reports) {
    const std::lock_guard lock(mutex_);
    return failure_ && (never_had_values_ || failure_->reported_as > reports) ? failure_ : nullptr;
  }

  void forget_failure() {
    const std::lock_guard lock(mutex_);
    failure_ = nullptr;
    never_had_values_ = false;
  }

 private:
  std::mutex mutex_;
  Ticket last_write_;
  std::vector<Ticket> reads_;
  std::shared_ptr<Failure> failure_;
  bool never_had_values_ = false;
};

void for_each_storage(const BoundCall& call, FunctionRef<void(Storage& storage, bool write)> visit) {
  for (const BoundCall::Place& input : call.inputs) {
    if (input.storage) visit(*input.storage, false);
  }
  for (const BoundCall::Place& output : call.outputs) {
    if (output.storage) visit(*output.storage, true);
  }
}

void launch(const BoundCall& call, Moment handed_over = {}) {
  const auto addresses = [](ListView<BoundCall::Place> places) {
    SmallVector<void*, 8> list;
    for (const auto& place : places) {
      list.push_back(place.storage ? static_cast<char*>(place.storage->data()) + place.byte_offset : nullptr);
    }
    return list;
  };
  const ScopeExit count_writes([&] {
    for_each_storage(call, [](Storage& storage, bool write) {
      if (write) storage.epoch.fetch_add(1, std::memory_order_release);
    });
  });
  memory::DeviceOperands on_device;
  if (call.prepared->launcher.is_accelerator()) {
    const BoundCall::Place* const source = call.prepared->primitive == &prim::download ? call.inputs.data() : nullptr;
    if (source != nullptr && memory::read_if_parked(*source->storage, source->byte_offset, addresses(call.outputs)[0],
                                                    call.prepared->output_bytes[0])) {
      return;
    }
    for_each_storage(call, [&](Storage& storage, bool write) { on_device.add(storage, write); });
  }
  launch(*call.prepared, addresses(call.inputs), addresses(call.outputs), call.scalars, call.origin, handed_over);
}

/// The error surfaces in a later, unrelated call, so it must say where it came from.
std::exception_ptr from_queued_op(const std::exception& error, const BoundCall& call) {
  const std::string message = format_message(
      "{}{}(in {}, queued earlier on a stream; the work queued since that depends on it was discarded. "
      "SORUS_SYNC=1 raises it at the call)",
      {error.what(), std::strchr(error.what(), '\n') ? '\n' : ' ',
       describe(call.origin, call.prepared->primitive->name)});
  return with_message(error, message);
}

/// Whether the call replaces every byte of `storage`, so that what it held does not matter.
bool replaces(const BoundCall& call, const Storage& storage) {
  if (call.outputs.size() != 1 || call.prepared->primitive->has(kUpdatesOutputs)) return false;
  const Layout& layout = call.prepared->signature.outputs[0];
  return layout.is_dense() && layout.numel() * element_size(layout.dtype) == storage.bytes();
}

void run_on_worker(const BoundCall& call, const std::vector<Ticket>& conflicts, uint64_t reports,
                   const WorkQueue& queue, Moment handed_over) {
  for (const Ticket& ticket : conflicts) ticket.wait();
  std::shared_ptr<Failure> failure;
  for_each_storage(call, [&](Storage& storage, bool write) {
    if (failure) return;
    if (write && replaces(call, storage)) return Uses::of(storage).forget_failure();
    failure = Uses::of(storage).failure(reports);
  });
  // Using lost values after the user has seen their error is a new error to report.
  if (failure && failure->reported_as <= reports) failure = queue.add_failure(failure->error);
  try {
    if (!failure) launch(call, handed_over);
  } catch (const std::exception& error) {
    std::exception_ptr reason = std::current_exception();
    if_memory_allows([&] { reason = from_queued_op(error, call); });
    failure = queue.add_failure(reason);
  }
  if (!failure) return;
  for_each_storage(call, [&](Storage& storage, bool write) {
    if (write) Uses::of(storage).fail(failure, call.creates_outputs);
  });
}

void enqueue(BoundCall call, WorkQueue& queue) {
  std::vector<Ticket> conflicts;
  int64_t bytes = 0;
  for_each_storage(call, [&](Storage& storage, bool write) {
    Uses::of(storage).add_conflicts(write, conflicts);
    if (write && call.creates_outputs) bytes += storage.bytes();
  });
  // Without observers the moment only says that it is queued.
  const Moment now = is_observed() ? Moment::now() : Moment{.track = -queue.id()};
  const Ticket ticket = queue.push([call, conflicts = std::move(conflicts), reports = reports_so_far(), &queue,
                                    now] { run_on_worker(call, conflicts, reports, queue, now); },
                                   bytes);
  for_each_storage(call, [&](Storage& storage, bool write) { Uses::of(storage).note(write, ticket); });
}

/// An error must come before the work that would use the wrong values, so the caller waits for it.
void launch_and_check(const Kernel& kernel, const Launch& operands, DeviceStream& stream) {
  const auto lock = lock_politely(stream.checking);
  kernel.launch(operands);
  stream.synchronize();
  stream.lane.check();
}

bool every_op_is_synchronous() {
  static const bool value = [] {
    const char* text = std::getenv("SORUS_SYNC");
    return text != nullptr && *text != '\0' && std::string_view(text) != "0";
  }();
  return value;
}

}  // namespace

void launch(const Prepared& prepared, std::span<void* const> inputs, std::span<void* const> outputs,
            std::span<const Scalar> scalars, const Origin& origin, Moment handed_over) {
  struct Workspace : Allocation {
    ~Workspace() {
      if (release) release(owner);
    }
  };
  const int64_t bytes = prepared.kernel->needs().workspace_bytes;
  const Workspace workspace{bytes > 0 ? backend_for(prepared.device).allocate(prepared.device, bytes, Lifetime::Launch)
                                      : Allocation{}};
  DeviceStream* const stream =
      prepared.launcher.is_accelerator() ? &DeviceStream::current_of(prepared.launcher) : nullptr;
  const Launch operands = {inputs, outputs, scalars, workspace.data, stream ? &stream->lane : nullptr};
  const auto run = [&] {
    try {
      if (stream != nullptr && prepared.primitive->has(kChecksValues) && !prepared.kernel->needs().uses_host)
        return launch_and_check(*prepared.kernel, operands, *stream);
      prepared.kernel->launch(operands);
    } catch (const Error& error) {
      flight::note_failure(error);
      throw;
    }
  };
  flight::note(prepared, origin);
  if (!is_observed()) [[likely]]
    return run();
  observe({prepared, operands, origin, handed_over}, run);
}

void await_access(const Storage& storage, Access access) {
  memory::check_swap_file(storage);
  Uses* uses = Uses::find(storage);
  if (uses == nullptr) return;
  std::vector<Ticket> conflicts;
  uses->add_conflicts(access != Access::Read, conflicts);
  for (const Ticket& ticket : conflicts) ticket.wait();
  if (access == Access::Replace) return uses->forget_failure();
  if (const auto failure = uses->failure(reports_so_far())) failure->report();
}

PossibleLoss::PossibleLoss() : failure_(std::make_shared<Failure>()) {}

void PossibleLoss::add(Storage& storage) {
  storages_.emplace_back(&storage, Uses::find(storage) ? nullptr : std::make_unique<Uses>());
}

void PossibleLoss::happen(std::exception_ptr error) noexcept {
  failure_->error = std::move(error);
  for (auto& [storage, uses] : storages_) Uses::attach(*storage, std::move(uses)).fail(failure_, true);
}

void execute(BoundCall call) {
  const Prepared& prepared = *call.prepared;
  bool must_finish = every_op_is_synchronous() || are_values_observed() || prepared.primitive->has(kCallsUser);
  for_each_storage(call, [&](Storage& storage, bool write) {
    if (storage.state() == Storage::State::Pending) {
      SORUS_CHECK(write || storage.bytes() == 0, "{}: an input comes from a recording that has not run",
                  prepared.primitive->name);
      storage.make_resident(
          backend_for(storage.device()).allocate(storage.device(), storage.bytes(), Lifetime::Temporary));
    }
    must_finish = must_finish || storage.is_shared();
  });
  if (!prepared.kernel) return;

  if (WorkQueue* queue = current_queue()) {
    // A peer may be waiting for a call that the caller has yet to make.
    if (!must_finish || prepared.primitive->has(kInOrder)) return enqueue(std::move(call), *queue);
    queue->back().wait();
  }
  for_each_storage(call, [&](Storage& storage, bool write) {
    await_access(storage, !write ? Access::Read : replaces(call, storage) ? Access::Replace : Access::Update);
  });
  if (prepared.launcher.is_accelerator() && every_op_is_synchronous()) [[unlikely]] {
    launch(call);
    return DeviceStream::current_of(prepared.launcher).synchronize();
  }
  if (!prepared.is_long) return launch(call);
  const HostUnlock unlock;
  const Interruptible interruptible(call.creates_outputs);
  launch(call);
}

}  // namespace sorus
