#include "harness.h"
#include "io/load.h"

using namespace sorus;

/// Through `load_from`, which covers the detection of formats and both of torch.save's containers.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::read(data, size, [](const io::Source& source) { return io::load_from(source, "the input", kCpu); });
}
