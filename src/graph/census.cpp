#include "graph/census.h"

#include <algorithm>

namespace sorus::graph {
namespace {

const Tensor& grad_slot(const TapeState& state) { return state.retained ? *state.retained : state.grad; }

}  // namespace

Census::Census(const Journal& journal, TensorList outputs, uint64_t first_sequence)
    : journal_(journal), first_sequence_(first_sequence) {
  for (const Journal::Watched& input : journal.watched) {
    if (input.edge.node) border_.insert(&input.edge.node->outputs[input.edge.output]);
  }
  for (const Tensor& output : outputs) add(output);
  for (const Journal::Watched& input : journal.watched) {
    const TapeState* state = find_tape_state(impl(input.tensor));
    if (input.sets_grad && state != nullptr) add(grad_slot(*state));
  }
  for (size_t tensor = 0, node = 0; tensor < tensors_.size() || node < nodes_.size();) {
    if (tensor < tensors_.size()) {
      visit(*tensors_[tensor++]);
    } else {
      visit(*nodes_[node++]);
    }
  }
}

void Census::add(const Tensor& tensor) {
  if (!tensor.defined()) return;
  if (const BufferId buffer = journal_.find(*impl(tensor).storage); buffer != kAbsent) {
    const Journal::Record& record = journal_.records[buffer];
    if (record.is_lost) obstacle_ = "uses a tensor that a hook with side effects made";
  }
  if (journal_.is_new(tensor) && counts_[&impl(tensor)]++ == 0) tensors_.push_back(&tensor);
}

void Census::add(const Edge& edge) {
  add(edge.leaf);
  if (edge.leaf.defined() && !journal_.is_new(edge.leaf) && journal_.input_of(edge.leaf) == kNone) {
    obstacle_ = "returns a result whose gradient goes to a tensor that it did not use";
  }
  if (!edge.node || border_.contains(&edge.node->outputs[edge.output])) return;
  if (edge.node->sequence <= first_sequence_) {
    obstacle_ = "returns a result whose gradient goes to a tensor that it did not use";
  } else if (counts_[edge.node.get()]++ == 0) {
    nodes_.push_back(edge.node.get());
  }
}

void Census::visit(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  ++counts_[self.storage.get()];
  add(self.base);
  const TapeState* state = find_tape_state(self);
  if (state == nullptr) return;
  add(grad_slot(*state));
  add(state->edge);
}

void Census::visit(const sorus::Node& node) {
  has_nodes_ = true;
  has_released_ = has_released_ || (node.users.load() & sorus::Node::kReleased) != 0;
  for (const Edge& edge : node.inputs) add(edge);
  for (const SavedTensor& saved : node.saved) {
    has_saved_ = true;
    if (saved.is_packed()) obstacle_ = "has a checkpoint whose backward runs outside it";
    add(saved.tensor());
  }
}

std::vector<BufferId> Census::leaks() const {
  const auto count = [&](const void* object) {
    const auto found = counts_.find(object);
    return found == counts_.end() ? 0 : found->second;
  };
  std::vector<BufferId> buffers;
  for (const Tensor* tensor : tensors_) {
    const TensorImpl& self = impl(*tensor);
    if (self.use_count() > count(&self)) buffers.push_back(journal_.find(*self.storage));
  }
  for (BufferId buffer = 0; buffer < std::ssize(journal_.records); ++buffer) {
    const Journal::Record& record = journal_.records[buffer];
    if (record.storage && record.is_new() && record.storage->use_count() > record.held + count(record.storage.get())) {
      buffers.push_back(buffer);
    }
  }
  std::erase_if(buffers, [&](BufferId buffer) {
    const Journal::Record& record = journal_.records[buffer];
    return record.may_be_kept && !(record.may_be_kept_with_tape && has_live_tape());
  });
  return buffers;
}

}  // namespace sorus::graph
