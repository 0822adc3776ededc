#include "dispatch/loading.h"

#include <utility>

#include "dispatch/quantized.h"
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

void leave_in_file(const Tensor& tensor) {
  if (const QuantizedMatrix* matrix = quantized_matrix(tensor)) return leave_in_file(matrix->codes);
  Storage& storage = *impl(tensor).storage;
  if (active_recorder() != nullptr || !memory::is_swapped(storage)) return;
  await_access(storage, Access::Update);
  memory::shed_pages(storage);
}

void put_away(TensorList tensors) {
  for (const Tensor& tensor : tensors) {
    Storage& storage = *impl(tensor).storage;
    if (loading_space == nullptr) {
      leave_in_file(tensor);
    } else if (active_recorder() == nullptr && storage.state() == Storage::State::Resident &&
               memory::can_swap(storage)) {
      await_access(storage, Access::Update);
      memory::swap_out(storage, *loading_space, memory::Intent::Read);
    }
  }
}

}  // namespace sorus
