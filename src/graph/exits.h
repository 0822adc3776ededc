#pragma once

#include "graph/journal.h"

namespace sorus::graph {

/// Fills in the trace's exits, outputs, new gradients and tapes. It takes the tape behind `outputs` apart, so that
/// they are of no further use. Nodes up to `first_sequence` existed before the trace.
void describe_exits(Trace& trace, Journal& journal, TensorList outputs, uint64_t first_sequence, bool as_one_tape);

}  // namespace sorus::graph
