// Takes fused kernels and epilogues apart again, one primitive for each step.
#include <algorithm>

#include "diagnostics/inspector.h"
#include "primitives/batch_norm.h"
#include "primitives/copy.h"
#include "primitives/epilogue.h"
#include "primitives/fused.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/view.h"

namespace sorus::diagnostics {
namespace {

using prim::Epilogue;
using prim::FusedProgram;

class Unfuser {
 public:
  Unfuser(const FusedProgram& program, const Inspected& whole)
      : program_(program), whole_(whole), values_(program.steps.size()), last_users_(program.steps.size()) {
    for (size_t position = 0; position < program.steps.size(); ++position) {
      for (const Value value : program.steps[position].used()) last_users_[value] = position;
    }
  }

  void run(Inspect visit) {
    const std::vector<FusedProgram::Member>& members = *program_.members;
    // A copy that converts nothing has no step, and so comes with the step before it.
    std::vector<size_t> ends;
    for (const FusedProgram::Member& member : members) {
      ends.push_back(std::max<size_t>(member.value, ends.empty() ? 0 : ends.back()));
      last_users_[member.value] = std::max(last_users_[member.value], ends.back());
      for (const auto& [value, view] : member.inputs) last_users_[value] = std::max(last_users_[value], ends.back());
    }
    for (size_t position = 0, next = 0; position < program_.steps.size(); ++position) {
      const auto stored = std::ranges::find(program_.results, position) - program_.results.begin();
      const bool is_real = stored < std::ssize(program_.results) && program_.steps[position].kind != Kind::Load;
      values_[position] = is_real ? whole_.outputs[stored] : evaluate(program_.steps[position]);
      for (; next < members.size() && ends[next] == position; ++next) visit(call_of(members[next]));
      for (size_t value = 0; value <= position; ++value) {
        if (last_users_[value] <= position && !is_scalar(value)) values_[value] = {};
      }
    }
  }

 private:
  using Kind = FusedProgram::Kind;
  using Value = FusedProgram::Value;

  bool is_scalar(size_t value) const { return program_.steps[value].kind == Kind::Scalar; }

  Tensor evaluate(const FusedProgram::Step& step) const {
    if (step.kind == Kind::Load) return whole_.inputs[step.index];
    if (step.kind == Kind::Cast) return to(values_[step.operands[0]], step.dtype);
    if (step.kind == Kind::Scalar) {
      return run_as({.primitive = prim::copy, .inputs = {Tensor()}, .scalars = whole_.scalars[step.index]},
                    Layout::contiguous(step.dtype, {}), whole_.outputs[0].device());
    }
    if (step.kind == Kind::Apply) {
      SmallVector<Tensor, prim::kMaxArity> operands;
      for (const Value value : step.used()) operands.push_back(values_[value]);
      return to(run_one({.primitive = prim::pointwise, .attributes = step.pointwise, .inputs = operands}), step.dtype);
    }
    const uint64_t dims =
        step.kind == Kind::Reduce ? program_.reduced_dims : uint64_t{1} << (program_.sizes.size() - 1);
    return run_one({.primitive = prim::reduce,
                    .attributes = prim::ReduceAttributes{dims, step.fold, step.dtype, true, step.root},
                    .inputs = {expand(values_[step.operands[0]], program_.sizes), Tensor()},
                    .scalars = step.index < 0 ? ListView<Scalar>() : ListView<Scalar>(whole_.scalars[step.index])});
  }

  /// In the shape that the op gave it, unless the kernel is for a part of the call.
  Tensor seen_as(Value value, const FusedProgram::View& view) const {
    if (program_.is_part) return values_[value];
    Tensor walked = expand(values_[value], program_.sizes);
    for (int64_t dim = 0; dim < view.walked.dim(); ++dim) walked = narrow(walked, dim, 0, view.walked.sizes[dim]);
    const Layout span = Layout::contiguous(view.seen.dtype, {std::max(view.walked.span(), view.seen.span())});
    const Tensor bytes = allocate(span, walked.device());
    copy_(alias(bytes, view.walked, 0), walked);
    return alias(bytes, view.seen, 0);
  }

  Inspected call_of(const FusedProgram::Member& member) const {
    Inspected call = {member.origin, member.kernel, member.moves_values, true};
    call.origin.is_rewritten = member.origin.is_rewritten || program_.is_part;
    for (const auto& [value, view] : member.inputs) call.inputs.push_back(seen_as(value, view));
    call.outputs = {seen_as(member.value, member.output)};
    const FusedProgram::Step& step = program_.steps[member.value];
    call.is_elementwise = step.kind != Kind::Reduce && step.kind != Kind::ReduceRow;
    for (const Value value : step.kind == Kind::Scalar ? ListView<Value>(member.value) : step.used()) {
      if (is_scalar(value)) call.scalars.push_back(whole_.scalars[program_.steps[value].index]);
    }
    return call;
  }

  const FusedProgram& program_;
  const Inspected& whole_;
  std::vector<Tensor> values_;
  std::vector<size_t> last_users_;
};

/// The call without its epilogue.
Inspected first_call(const Prepared& prepared, const Epilogue& epilogue, const Inspected& whole) {
  Inspected call = whole;
  if (epilogue.steps.empty()) return call;
  for (const Epilogue::Step& step : epilogue.steps) {
    for (const auto [kind, index] : step.sources) {
      if (kind == Epilogue::Source::kInput) call.inputs.resize(std::min<size_t>(index, call.inputs.size()));
      if (kind == Epilogue::Source::kScalar) call.scalars.resize(std::min<size_t>(index, call.scalars.size()));
    }
  }
  if (epilogue.kept) call.outputs.pop_back();
  call.outputs[0] = epilogue.kept == 0
                        ? whole.outputs[1]
                        : run({*prepared.primitive, prepared.signature.attributes, call.inputs, call.scalars})[0];
  return call;
}

/// The two calls that a `pooled_batch_norm` without steps stands for.
void take_pooling_apart(const Prepared& prepared, const Origin& origin, const Inspected& both, Inspect visit) {
  const auto [size, pooling] = prepared.signature.attributes.as<prim::PooledBatchNormAttributes>();
  Inspected norm = both;
  norm.kernel = prim::batch_norm.name;
  norm.outputs.resize(3);
  norm.outputs[0] = run({.primitive = prim::batch_norm, .inputs = both.inputs, .scalars = both.scalars})[0];
  visit(norm);
  const Tensor& maxima = both.outputs[0];
  Inspected pool = {origin, prim::max_pool.name, false, true};
  pool.inputs = {view(norm.outputs[0], {maxima.size(0), maxima.size(1), size[0], size[1]})};
  pool.outputs = {maxima, pooling.with_indices ? to(both.outputs[3], DType::Int64) : Tensor()};
  visit(pool);
}

void take_epilogue_apart(const Prepared& prepared, const Epilogue& epilogue, const Inspected& whole, Inspect visit) {
  Inspected call = first_call(prepared, epilogue, whole);
  if (epilogue.pooling) {
    take_pooling_apart(prepared, *epilogue.pooling, call, visit);
  } else {
    visit(call);
  }
  const int64_t count = call.outputs[0].numel();
  const Layout flat = Layout::contiguous(DType::Float32, {count});
  for (size_t position = 0; position < epilogue.steps.size(); ++position) {
    const Epilogue::Step& step = epilogue.steps[position];
    const Tensor value = alias(call.outputs[0], flat, 0);
    const bool is_whole = step.seen.numel() == count;
    const auto seen = [&](const Tensor& tensor) { return is_whole ? alias(tensor, step.seen, 0) : tensor; };
    call = {step.origin, prim::info(step.formula).name, false, true};
    call.is_elementwise = true;
    call.origin.is_rewritten = step.origin.is_rewritten || !is_whole;
    std::vector<Tensor> operands;
    for (const auto [kind, index] : std::span(step.sources).first(prim::info(step.formula).arity)) {
      if (kind == Epilogue::Source::kScalar) call.scalars.push_back(whole.scalars[index]);
      operands.push_back(kind == Epilogue::Source::kValue ? value
                         : kind == Epilogue::Source::kInput
                             ? alias(clone(whole.inputs[index], MemoryFormat::Contiguous), flat, 0)
                             : Tensor());
      call.inputs.push_back(operands.back().defined() ? seen(operands.back()) : Tensor());
    }
    const Tensor result = position + 1 == epilogue.steps.size() ? whole.outputs[0]
                          : position + 1 == epilogue.kept
                              ? whole.outputs[1]
                              : run_one({prim::pointwise, prim::PointwiseAttributes{step.formula, DType::Float32},
                                         operands, call.scalars});
    call.outputs = {seen(alias(result, flat, 0))};
    visit(call);
  }
}

}  // namespace

void for_each_call(const Prepared& prepared, const Inspected& whole, Inspect visit) {
  const auto* fused = dynamic_cast<const FusedProgram*>(prepared.signature.program.get());
  if (fused != nullptr && fused->members) return Unfuser(*fused, whole).run(visit);
  if (const Epilogue* epilogue = prim::epilogue_of(prepared.signature))
    return take_epilogue_apart(prepared, *epilogue, whole, visit);
  visit(whole);
}

}  // namespace sorus::diagnostics
