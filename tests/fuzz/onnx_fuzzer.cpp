// Loads a model, and checks that what was read can be written and read again. It runs none, since a valid model may
// loop for ever.
#include <exception>

#include "harness.h"
#include "onnx/export/writer.h"
#include "onnx/program.h"
#include "onnx/stored.h"
#include "onnx/tensor_data.h"

using namespace sorus;

namespace {

/// A sparse tensor may rightly take more memory than the fuzzer allows.
bool has_large_sparse_tensor(std::string_view bytes) {
  onnx::ModelProto model = onnx::parse_model({bytes});
  const onnx::StoredTensors stored(model);
  for (const onnx::SparseTensorProto* tensor : stored.sparse) {
    if (onnx::element_count(tensor->dims) > 1 << 20) return true;
  }
  return false;
}

void check_round_trip(std::string_view bytes) {
  const std::string written = onnx::serialize_model("fuzz", onnx::parse_model({bytes}));
  try {
    if (onnx::serialize_model("fuzz", onnx::parse_model({written})) != written) std::abort();
  } catch (const Error&) {
    std::terminate();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  return fuzz::read(data, size, [&](const io::Source&) -> io::Value {
    if (has_large_sparse_tensor(bytes)) return {};
    const onnx::Loaded loaded = onnx::load_bytes(bytes);
    check_round_trip(bytes);
    return io::List(loaded.weights.begin(), loaded.weights.end());
  });
}
