#include "onnx/export/translation.h"

#include "dispatch/exporter.h"
#include "onnx/export/step.h"
#include "runtime/host.h"

namespace sorus::onnx::exporting {
namespace {

Wire as_flag(Builder& builder, Wire pred) { return builder.cast(builder.reshape(pred, {}), DType::Bool); }

/// `cond` and `while_loop`, whose calls lie between markers.
class ControlFlow {
 public:
  /// Returns whether the step was one of its own.
  bool translate(const Step& step) {
    const Primitive* const primitive = step.first().primitive;
    if (primitive == &prim::begin_block) {
      begin(step);
    } else if (primitive == &prim::end_block) {
      end(step);
    } else if (primitive == &prim::choose_block) {
      const Block* const when_false = pop();
      finish(step, {.text = "If",
                    .inputs = {as_flag(step.builder, step.input(0))},
                    .subgraphs = {{"then_branch", pop()}, {"else_branch", when_false}}});
    } else if (primitive == &prim::repeat_block) {
      Wires inputs = operands(step, true);
      inputs.insert(inputs.begin(), nullptr);
      finish(step, {.text = "Loop", .inputs = inputs, .subgraphs = {{"body", pop()}}});
    } else {
      return false;
    }
    return true;
  }

 private:
  static Wires operands(const Step& step, bool starts_with_flag) {
    Wires values;
    for (const View& view : step.inputs) values.push_back(step.read(view));
    if (starts_with_flag) values[0] = as_flag(step.builder, values[0]);
    return values;
  }

  /// Only a loop has arguments.
  void begin(const Step& step) {
    const bool is_loop = !step.outputs.empty();
    step.builder.open_block();
    are_loops_.push_back(is_loop);
    if (!is_loop) return;
    step.builder.input({DType::Int64, {}});
    step.builder.input({DType::Bool, {}});
    for (const View& view : step.outputs) step.write(view, step.builder.input({view.dtype, view.sizes}));
  }

  void end(const Step& step) {
    closed_.push_back(step.builder.close_block(operands(step, are_loops_.back())));
    are_loops_.pop_back();
  }

  const Block* pop() {
    const Block* const block = closed_.back();
    closed_.pop_back();
    return block;
  }

  static void finish(const Step& step, Node node) {
    for (const View& view : step.outputs) node.outputs.push_back({view.dtype, view.sizes});
    const Node& added = step.builder.add(std::move(node));
    for (size_t index = 0; index < added.outputs.size(); ++index) step.output(index, &added.outputs[index]);
  }

  std::vector<bool> are_loops_;
  std::vector<const Block*> closed_;
};

}  // namespace

void translate_all(Builder& builder, const std::vector<Recording>& recordings, const nn::Named<Tensor>& weights) {
  Memory memory(builder, recordings, weights);
  const auto view_in = [&](std::vector<Place> Recording::* places, size_t index) {
    return view_of(recordings.size(),
                   [&](size_t sample) -> const Place& { return (recordings[sample].*places)[index]; });
  };
  for (size_t index = 0; index < recordings[0].arguments.size(); ++index) {
    const View view = view_in(&Recording::arguments, index);
    memory.write(view, builder.input({view.dtype, view.sizes}));
  }
  ControlFlow control_flow;
  // A rule may look two steps back.
  std::deque<Step> steps;
  for (size_t index = 0; index < recordings[0].calls.size(); ++index) {
    check_interrupt();
    std::vector<const Recorded*> samples;
    samples.reserve(recordings.size());
    for (const Recording& recording : recordings) samples.push_back(&recording.calls[index]);
    const Step* const previous = steps.empty() ? nullptr : &steps.back();
    Step& step = steps.emplace_back(memory, std::move(samples));
    step.previous = previous;
    if (steps.size() > 3) {
      steps.pop_front();
      steps.front().previous = nullptr;
    }
    builder.set_origin(step.first().origin);
    if (!control_flow.translate(step)) translate(step);
  }
  builder.set_origin({"a result"});
  Wires results;
  for (size_t index = 0; index < recordings[0].results.size(); ++index) {
    results.push_back(memory.read(view_in(&Recording::results, index)));
  }
  builder.close_block(std::move(results));
}

}  // namespace sorus::onnx::exporting
