#include "executor/contents.h"

#include <algorithm>
#include <numeric>

#include "graph/rewriting.h"
#include "primitives/split.h"

namespace sorus::executor {
namespace {

using memory::Kind;

graph::BufferId home_of(const graph::Graph& graph, graph::BufferId id) {
  while (graph.buffers[id].stands_for != graph::kAbsent) id = graph.buffers[id].stands_for;
  return id;
}

Kind kind_of(const graph::Input& input, const graph::Trace& trace) {
  switch (input.source) {
    case graph::Input::Source::Argument: return Kind::Input;
    case graph::Input::Source::Captured: return Kind::Parameter;
    case graph::Input::Source::Gradient: return Kind::Gradient;
    case graph::Input::Source::Part: break;
  }
  return kind_of(trace.inputs[input.index], trace);
}

/// Valid for the buffers that stand for no other.
std::vector<Kind> kinds_of(const graph::Graph& graph, const graph::Trace& trace) {
  std::vector<Kind> kinds(graph.buffers.size(), Kind::Activation);
  for (size_t id = trace.outside.size(); id < trace.num_bound; ++id) kinds[id] = Kind::Result;
  for (const graph::Input& input : trace.inputs) {
    kinds[input.buffer] = kind_of(input, trace);
    if (input.new_grad.value_or(graph::kNone) == graph::kNone) continue;
    if (const graph::Exit& exit = trace.exits[*input.new_grad]; !exit.is_input) kinds[exit.buffer] = Kind::Gradient;
  }
  for (const graph::Node& node : graph.nodes) {
    if (!is_update(node)) continue;
    kinds[home_of(graph, node.inputs[0].buffer)] = Kind::Gradient;
    for (const graph::Operand& state : ListView<graph::Operand>(node.outputs).drop_first(1)) {
      if (state.present()) kinds[home_of(graph, state.buffer)] = Kind::OptimizerState;
    }
  }
  return kinds;
}

memory::Label label_from(Kind kind, const Origin& origin) { return {kind, origin.op, {origin.line, origin.module}}; }

int64_t fullest_step(ListView<Placement> placements, size_t steps) {
  std::vector<int64_t> live(steps + 1);
  for (const Placement& placement : placements) {
    live[placement.interval.lower] += placement.interval.size;
    live[placement.interval.upper] -= placement.interval.size;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::ranges::max_element(live) - live.begin();
}

}  // namespace

bool is_update(const graph::Node& node) { return node.primitive->splits == prim::split_update; }

std::vector<memory::Label> labels_of(const graph::Graph& graph, const graph::Trace& trace) {
  const std::vector<Kind> kinds = kinds_of(graph, trace);
  std::vector<memory::Label> labels;
  for (graph::BufferId id = 0; id < std::ssize(kinds); ++id) labels.push_back({kinds[home_of(graph, id)]});
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto note = [&](const graph::Operand& operand, const Origin& origin) {
      if (operand.present()) labels[operand.buffer] = label_from(labels[operand.buffer].kind, origin);
    };
    for (const graph::Operand& input : node->inputs) note(input, node->origin);
    for (size_t index = 0; index < node->outputs.size(); ++index) {
      const Origin* own = node->program ? node->program->origin_of(index) : nullptr;
      note(node->outputs[index], own ? *own : node->origin);
    }
  }
  return labels;
}

Contents::Contents(const Assembly& assembly, const graph::Trace& trace) {
  const graph::Graph& graph = assembly.graph;
  const std::vector<memory::Label> labels = labels_of(graph, trace);
  for (size_t id = trace.outside.size(); id < trace.num_bound; ++id) {
    results.push_back(labels[id]);
    if (results.back().kind == Kind::Result) results.back().kind = Kind::Activation;
  }
  const int64_t step = fullest_step(assembly.placements, graph.nodes.size());
  for (const auto& [buffer, interval, offset] : assembly.placements) {
    if (interval.size == 0 || step < interval.lower || step >= interval.upper) continue;
    const bool is_workspace = buffer == graph::kAbsent;
    arena.push_back({is_workspace ? label_from(Kind::Workspace, graph.nodes[interval.lower].origin) : labels[buffer],
                     offset, interval.size});
  }
  std::ranges::sort(arena, {}, &memory::Part::offset);
}

}  // namespace sorus::executor
