#include "harness.h"
#include "io/npy.h"

using namespace sorus;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::read(data, size, [&](const io::Source& source) -> io::Value {
    if (size > 0 && data[0] == 'P') return io::read_npz(io::Zip(source), kCpu);
    return io::read_npy(source, kCpu);
  });
}
