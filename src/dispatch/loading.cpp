#include "dispatch/loading.h"

#include <utility>

#include "dispatch/recorder.h"
#include "memory/swap.h"
#include "sorus/memory.h"

namespace sorus {
namespace {

constinit thread_local memory::SwapSpace* loading_space = nullptr;

}  // namespace

struct memory::LoadToSwap::State {
  SwapSpace space;
  SwapSpace* outer;
};

memory::LoadToSwap::LoadToSwap(std::string swap_dir)
    : state_(new State{SwapSpace(std::move(swap_dir)), loading_space}) {
  loading_space = &state_->space;
}

memory::LoadToSwap::~LoadToSwap() { loading_space = state_->outer; }

void put_away(TensorList tensors) {
  if (active_recorder() != nullptr) return;
  for (const Tensor& tensor : tensors) {
    Storage& storage = *impl(tensor).storage;
    if (storage.state() != Storage::State::Resident || !memory::can_swap(storage)) continue;
    if (loading_space == nullptr && !memory::is_swapped(storage)) continue;
    await_access(storage, Access::Update);
    loading_space ? memory::swap_out(storage, *loading_space, memory::Intent::Read) : memory::shed_pages(storage);
  }
}

}  // namespace sorus
