// Answers requests with one ONNX model from several threads, which share its weights and its compiled plan:
//
//   serve MODEL.onnx [THREADS [REQUESTS]]
//
// The requests are generated, with 1 for each symbolic size. Each answer is checked against an eager call.
#include <sorus/sorus.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <vector>

namespace {

using namespace sorus;
using Clock = std::chrono::steady_clock;
using Tensors = std::vector<Tensor>;

constexpr int kDistinctRequests = 8;

Tensors make_request(const onnx::Model& model) {
  Tensors inputs;
  for (const onnx::ValueInfo& input : model.inputs()) {
    if (input.has_default) continue;
    if (!input.dtype || !input.shape) throw ValueError("cannot make up the input " + to_string(input));
    Shape shape;
    for (const onnx::Size& size : *input.shape) shape.push_back(size.value.value_or(1));
    inputs.push_back(to(is_floating_point(*input.dtype) ? randn(shape) : ones(shape), *input.dtype));
  }
  return inputs;
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void serve(const char* path, int threads, int count) {
  const NoGrad no_grad;
  onnx::Model model = onnx::load(path);
  const CompiledFunction answer = compile(model);
  // Each request has a core to itself. For the lowest latency of a single request, leave this out.
  set_num_threads(1);

  std::vector<Tensors> requests;
  std::vector<Tensors> expected;
  for (int i = 0; i < kDistinctRequests; ++i) {
    requests.push_back(make_request(model));
    expected.push_back(model(requests.back()));
    answer(requests.back());  // so that no client waits for the compiler
  }

  std::atomic<int> next = 0;
  std::vector<double> latencies(count);
  const auto work = [&] {
    const NoGrad no_grad_here;  // the mode belongs to a thread
    for (int i = next++; i < count; i = next++) {
      const Clock::time_point start = Clock::now();
      const Tensors outputs = answer(requests[i % kDistinctRequests]);
      latencies[i] = milliseconds_since(start);
      if (!allclose(outputs[0], expected[i % kDistinctRequests][0], 1e-3, 1e-3)) throw Error("an answer is wrong");
    }
  };
  const Clock::time_point start = Clock::now();
  std::vector<std::future<void>> workers(threads);
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
  const double elapsed = milliseconds_since(start);

  std::sort(latencies.begin(), latencies.end());
  std::printf("%d requests on %d threads: %.1f a second, median %.2f ms, slowest %.2f ms\n", count, threads,
              1000.0 * count / elapsed, latencies[count / 2], latencies.back());
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 2 ? std::atoi(argv[2]) : get_num_threads();
  const int count = argc > 3 ? std::atoi(argv[3]) : 100;
  if (argc < 2 || argc > 4 || threads < 1 || count < 1) {
    std::fprintf(stderr, "usage: serve MODEL.onnx [THREADS [REQUESTS]]\n");
    return 2;
  }
  try {
    serve(argv[1], threads, count);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "serve: %s\n", error.what());
    return 1;
  }
}
