#include <bit>

#include "dispatch/recorder.h"
#include "memory/swap.h"
#include "primitives/copy.h"

namespace sorus {
namespace {

/// Without a space it runs nothing.
class StateMaker final : public Recorder {
 public:
  explicit StateMaker(memory::SwapSpace* space) : space_(space) {}

  void record(BoundCall call) override {
    if (space_ == nullptr) return;
    const Ref<Storage> storage = call.outputs.size() == 1 ? call.outputs[0].storage : Ref<Storage>();
    const bool is_large = storage && storage->state() == Storage::State::Pending && memory::can_swap(*storage);
    if (is_large && call.prepared->primitive == &prim::copy && !call.inputs[0].storage &&
        std::bit_cast<uint64_t>(call.scalars[0].to_double()) == 0) {
      return memory::make_vacant(*storage);
    }
    execute(std::move(call));
    if (!is_large) return;
    await_access(*storage, Access::Read);
    memory::swap_out(*storage, *space_, memory::Intent::Read);
  }
  void before_host_access(const char*, const Tensor&, bool) override {}

 private:
  memory::SwapSpace* space_;
};

std::unique_ptr<Recorder> state_maker() {
  const Recorder* recorder = active_recorder();
  if (recorder == nullptr || (!recorder->is_dry() && recorder->swap_space() == nullptr)) return nullptr;
  return std::make_unique<StateMaker>(recorder->is_dry() ? nullptr : recorder->swap_space());
}

}  // namespace

StateScope::StateScope() : maker_(state_maker()), recorder_(maker_.get()) {}

}  // namespace sorus
