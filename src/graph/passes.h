// The passes, one file each in `passes/`. Each keeps the meaning of the graph, and leaves it swept.
#pragma once

#include "graph/accesses.h"

namespace sorus::graph {

/// A plan that must save memory does without the passes that may raise the least that it needs.
enum class Goal : uint8_t { Speed, Memory };

/// Runs the passes in order, up to `schedule`. `reuse_in_place` is left for whoever has the last word on the order.
void optimize(Graph& graph, Goal goal);
/// With `SORUS_VERIFY=1` it runs the verifier.
void check_pass(const Graph& graph, const char* name);

/// What each node follows in a schedule: its dependencies, and for a write to an outside buffer also the last check.
std::vector<std::vector<NodeId>> ordering(const Graph& graph);

void remove_dead_code(Graph& graph);
void rename_buffers(Graph& graph);
void add_padded_in_place(Graph& graph);
void shrink_broadcasts(Graph& graph);
void simplify_algebra(Graph& graph);
void remove_copies(Graph& graph);
void merge_common_subexpressions(Graph& graph);
void fold_batch_norms(Graph& graph);
void pool_before_relu(Graph& graph);
void pool_before_activations(Graph& graph);
void choose_convolution_layouts(Graph& graph);
void multiply_pointwise_convolutions(Graph& graph);
void hoist_steady_work(Graph& graph);
void pack_convolutions(Graph& graph);
void fuse_pointwise(Graph& graph);
void join_in_place(Graph& graph);
void schedule(Graph& graph);
void reuse_in_place(Graph& graph);
void narrow_matmuls(Graph& graph);
void fold_matmul_sums(Graph& graph);
void fuse_matmul_epilogues(Graph& graph);
void fuse_pooled_batch_norms(Graph& graph);
void fuse_batch_norm_epilogues(Graph& graph);
void accumulate_matmuls_in_place(Graph& graph);
void pack_matrices(Graph& graph);

}  // namespace sorus::graph
