#include "executor/budget/budget.h"

#include <algorithm>
#include <system_error>
#include <unordered_set>

#include "core/check.h"
#include "core/if_memory_allows.h"
#include "executor/resources.h"
#include "memory/swap.h"
#include "sorus/memory.h"

namespace sorus::executor {
namespace {

/// Made in advance, since there will be no memory for it.
const std::exception_ptr kLeftWithoutMemory = std::make_exception_ptr(
    OutOfMemoryError("the tensor was left half updated by a step that ran out of memory; load it from a checkpoint"));

}  // namespace

Budget::Budget(int64_t bytes, std::string swap_dir) : bytes(bytes), swap_space(std::move(swap_dir)) {
  SORUS_CHECK_AS(ValueError, bytes > 0, "compile: memory_budget must be a positive number of bytes, not {}", bytes);
}

void Budget::release_spill() {
  const std::lock_guard lock(mutex_);
  spill_ = nullptr;
  parked_spill_ = {};
}

Budget::Call::Call(Resources& function, const graph::Trace& trace, const Assembly& assembly, Boundary& boundary)
    : function_(function),
      budget_(*function.budget),
      trace_(trace),
      assembly_(assembly),
      boundary_(boundary),
      turn_({&budget_}) {
  std::unordered_set<const Storage*> used;
  for (size_t id = 0; id < trace.num_bound; ++id) {
    const Ref<Storage>& storage = boundary.bindings()[id].storage;
    if (storage && is_used(id)) used.insert(storage.get());
  }
  const std::optional<Neighbours> neighbours = find_neighbours(trace, function, used);
  const std::vector<Ref<Storage>> bystanders =
      neighbours ? find_bystanders(neighbours->captured, used) : std::vector<Ref<Storage>>();
  std::vector<const void*> storages(used.begin(), used.end());
  for (const Ref<Storage>& storage : bystanders) storages.push_back(storage.get());
  storages_turn_.emplace(std::move(storages));

  swap_out_inputs();
  reserve_disk();
  if (neighbours) evict(bystanders, neighbours->other_functions);
  boundary.drop_replaced_gradients();
  release_idle_memory();
  swap_in_inputs();
  place_swapped_results();
  if (neighbours) note_room_made(trace);
}

std::vector<Ref<Storage>> Budget::Call::find_bystanders(TensorList captured,
                                                        std::unordered_set<const Storage*> seen) const {
  for (size_t id = 0; id < trace_.inputs.size(); ++id) {
    const Tensor replaced = trace_.inputs[id].new_grad ? boundary_.input(id).grad() : Tensor();
    if (replaced.defined()) seen.insert(impl(replaced).storage.get());
  }
  std::vector<Ref<Storage>> storages;
  for (const Tensor& owner : captured) {
    for (const Tensor& tensor : {owner, owner.is_leaf() ? owner.grad() : Tensor()}) {
      if (!tensor.defined()) continue;
      const Ref<Storage>& storage = impl(tensor).storage;
      if (storage->state() == Storage::State::Resident && seen.insert(storage.get()).second)
        storages.push_back(storage);
    }
  }
  return storages;
}

void Budget::Call::swap_out_inputs() {
  for (size_t id = 0; id < trace_.outside.size(); ++id) {
    if (!trace_.graph.buffers[id].is_swapped) continue;
    memory::swap_out(*boundary_.bindings()[id].storage, budget_.swap_space,
                     trace_.outside[id].is_written ? memory::Intent::Update : memory::Intent::Read);
  }
}

void Budget::Call::place_swapped_results() {
  for (auto& [id, extent] : result_extents_) {
    Ref<Storage> storage = boundary_.bindings()[id].storage;
    const graph::Buffer& buffer = trace_.graph.buffers[id];
    if (!storage) storage = Ref<Storage>::adopt(new Storage(buffer.device, buffer.bytes, Storage::State::Pending));
    if (storage->state() == Storage::State::Pending) memory::make_vacant(*storage);
    extent ? memory::move_to(*storage, std::move(extent)) : memory::park(*storage, budget_.swap_space);
    boundary_.bind(id, {std::move(storage)});
  }
}

void Budget::Call::reserve_disk() {
  for (auto id = static_cast<graph::BufferId>(trace_.outside.size()); id < std::ssize(trace_.graph.buffers); ++id) {
    const graph::Buffer& buffer = trace_.graph.buffers[id];
    if (buffer.is_swapped)
      result_extents_.emplace_back(id, buffer.device == kCpu ? budget_.swap_space.reserve(buffer.bytes) : nullptr);
  }
  if (const int64_t bytes = assembly_.plan.spill_bytes(true); bytes > 0) {
    if (const std::lock_guard lock(budget_.mutex_); budget_.parked_spill_)
      parked_spill_ = std::move(budget_.parked_spill_);
    // A forked child has no accelerator, so the file is this process's.
    if (!parked_spill_ || parked_spill_->bytes() < bytes) {
      parked_spill_ = {};
      parked_spill_ = memory::reserve_on_host(bytes, budget_.swap_space);
    }
    const std::lock_guard lock(budget_.mutex_);
    budget_.parked_spill_ = parked_spill_;
  }
  const int64_t spill_bytes = assembly_.plan.spill_bytes(false);
  if (spill_bytes == 0) return;
  if (const std::lock_guard lock(budget_.mutex_); budget_.spill_) spill_ = std::move(budget_.spill_);
  if (!spill_ || spill_->bytes < spill_bytes || !spill_->file->is_writable()) {
    spill_ = nullptr;
    spill_ = budget_.swap_space.reserve(spill_bytes);
  }
  const std::lock_guard lock(budget_.mutex_);
  budget_.spill_ = spill_;
}

/// What is dearest to get back has the first claim on the spare bytes.
void Budget::Call::evict(ListView<Ref<Storage>> bystanders, ListView<std::shared_ptr<Resources>> other_functions) {
  int64_t spare = budget_.bytes - assembly_.peak_bytes();
  for (const Ref<Storage>& storage : bystanders) {
    if (!memory::can_swap(*storage)) continue;
    if (storage->bytes() <= spare) {
      spare -= storage->bytes();
      continue;
    }
    try {
      await_access(*storage, Access::Read);
    } catch (const Error&) {
      continue;  // whoever needs its values will hear of this
    }
    if (storage->device().is_accelerator()) {
      memory::park(*storage, budget_.swap_space, false);
    } else {
      memory::swap_out(*storage, budget_.swap_space, memory::Intent::Read);
    }
  }
  spare -= function_.derived.trim_others(assembly_.prologue, boundary_.bindings(), spare);
  for (const std::shared_ptr<Resources>& other : other_functions) {
    spare -= other->derived.trim_others(Prologue({}, {}), {}, spare);
    spare -= other->arenas.keep_up_to(spare);
  }
  budget_.spare_bytes_ = spare - function_.arenas.keep_for(assembly_.plan.arenas(), spare);
  budget_.stuck_bytes_ = 0;
}

void Budget::Call::swap_in_inputs() {
  std::unordered_set<const Storage*> swapped;
  for (size_t id = 0; id < trace_.outside.size(); ++id) {
    if (trace_.graph.buffers[id].is_swapped) swapped.insert(boundary_.bindings()[id].storage.get());
  }
  for (size_t id = 0; id < trace_.outside.size(); ++id) {
    Storage* storage = boundary_.bindings()[id].storage.get();
    // The budget has room only for the part that the call uses.
    const bool is_whole = storage && storage->bytes() == trace_.graph.buffers[id].bytes;
    if (is_whole && is_used(id) && !swapped.contains(storage)) memory::swap_in(*storage);
  }
}

void Budget::Call::make_room_for_prologue() {
  function_.arenas.release_idle();
  release_idle_memory();
}

int64_t Budget::Call::idle_bytes() const {
  int64_t bytes = 0;
  for (const Plan::Arena& arena : assembly_.plan.arenas()) {
    const memory::Stats stats = memory::stats(arena.device);
    bytes += stats.reserved_bytes - stats.allocated_bytes;
  }
  return bytes;
}

void Budget::Call::release_idle_memory() {
  const int64_t idle = idle_bytes();
  budget_.stuck_bytes_ = std::min(budget_.stuck_bytes_, idle);
  if (idle <= budget_.stuck_bytes_ + budget_.spare_bytes_ + assembly_.result_bytes) return;
  for (const Plan::Arena& arena : assembly_.plan.arenas()) memory::empty_cache(arena.device);
  budget_.stuck_bytes_ = idle_bytes();
}

void Budget::Call::serve(Frame& frame, ListView<Storage*> written) {
  for (Storage* storage : written) loss_.add(*storage);
  frame.settle_swapped = [this] { swap_out_inputs(); };
  frame.transfer = [this](const Transfer& transfer, char* slot) {
    has_failed_ = true;
    if (transfer.device.is_accelerator()) {
      const memory::DeviceTransfer copy = {transfer.device, transfer.is_read, transfer.offset, slot, transfer.bytes};
      transfer.home == graph::kAbsent
          ? copy.with_host(*parked_spill_)
          : copy.with_parked(*boundary_.bindings()[transfer.home].storage, budget_.swap_space);
    } else if (transfer.home == graph::kAbsent) {
      const int64_t offset = spill_->offset + transfer.offset;
      transfer.is_read ? spill_->file->read(offset, slot, transfer.bytes)
                       : spill_->file->write(offset, slot, transfer.bytes);
    } else {
      Storage& storage = *boundary_.bindings()[transfer.home].storage;
      transfer.is_read ? memory::read_swapped(storage, transfer.offset, slot, transfer.bytes)
                       : memory::write_swapped(storage, transfer.offset, slot, transfer.bytes);
    }
    has_failed_ = false;
  };
}

void Budget::Call::note_loss() noexcept {
  const auto explain = [](const std::exception& error) {
    return format_message("the tensor was left half updated by a step that failed ({}); load it from a checkpoint",
                          {error.what()});
  };
  std::exception_ptr lost = kLeftWithoutMemory;
  try {
    throw;
  } catch (const IoError& error) {
    if (!has_failed_) return;
    if_memory_allows([&] { lost = std::make_exception_ptr(IoError(explain(error), error.error_number())); });
  } catch (const std::system_error& error) {  // the thread for swaps could not start
    if_memory_allows([&] { lost = std::make_exception_ptr(Error(explain(error))); });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): as when a swap is queued
  } catch (...) {
    return;
  }
  loss_.happen(lost);
}

}  // namespace sorus::executor
