#include "onnx/bytes.h"

#include <cstring>

#include "dispatch/dispatch.h"
#include "dispatch/loading.h"
#include "dispatch/recorder.h"
#include "memory/swap.h"

namespace sorus::onnx {

Bytes Bytes::owning(std::string bytes) {
  auto kept = std::make_shared<const std::string>(std::move(bytes));
  return {*kept, kept};
}

Bytes Bytes::stowing(std::string bytes) {
  if (!memory::is_worth_swapping(std::ssize(bytes))) return owning(std::move(bytes));
  const RecorderScope suspended(nullptr);
  const HostTensor host = allocate_on_host(DType::UInt8, {std::ssize(bytes)});
  std::memcpy(host.data, bytes.data(), bytes.size());
  const auto kept = std::make_shared<const Tensor>(host.tensor);
  Bytes stowed = {{static_cast<const char*>(host.data), bytes.size()}, kept, kept.get()};
  stowed.put_away();
  return stowed;
}

void Bytes::put_away() const {
  if (stowage != nullptr) sorus::put_away({*stowage});
}

}  // namespace sorus::onnx
