// Gathers and scatters. A negative index counts from the end, and the kernels check the rest.
#include "sorus/ops/indexing.h"

#include "onnx/ops/common.h"

namespace sorus::onnx {
namespace {

enum class Update : uint8_t { Assign, Add, Multiply, Max, Min, Mean };

Update update_of(const Context& c) {
  SORUS_CHECK_AS(TypeError, c.input(0).type() == c.input(2).type() || c.tensor(0).is_floating_point(),
                 "the data is {}, but the updates are {}", name(c.input(0).type()), name(c.input(2).type()));
  const auto update = choice<Update>(c, "reduction", {"none", "add", "mul", "max", "min", "mean"});
  SORUS_CHECK_AS(NotImplementedError, update == Update::Assign || !is_carried(c.input(0).type()),
                 "a reduction is not implemented for {}", name(c.input(0).type()));
  return update;
}

Tensor scattered(const Tensor& x, int64_t axis, const Tensor& indices, const Tensor& updates, Update update) {
  using enum ScatterReduction;
  if (update == Update::Assign) return scatter(x, axis, indices, updates);
  if (update == Update::Add) return scatter_add(x, axis, indices, updates);
  if (update == Update::Mean) {
    const DType wide =
        x.is_floating_point() ? DType::Float64 : DType::Int64;  // The sum may not fit where the mean does.
    const Tensor sums = scatter_add(to(x, wide), axis, indices, to(updates, wide));
    const Tensor counts = scatter_add(ones_like(sums), axis, indices, new_ones(sums, indices.sizes()));
    return to(x.is_floating_point() ? sums / counts : floor_divide(sums, counts), x.dtype());
  }
  return scatter_reduce(x, axis, indices, updates,
                        update == Update::Multiply ? Prod
                        : update == Update::Max    ? Amax
                                                   : Amin);
}

Tensor from_start(const Tensor& indices, int64_t size) {
  const Tensor wide = to(indices, DType::Int64);
  return where(lt(wide, 0), wide + size, wide);
}

void gather_op(Context& c) {
  const Tensor &x = c.tensor(0), &indices = index_input(c, 1);
  const int64_t axis = axis_of(c.int_attribute("axis", 0), x.dim());
  if (indices.dim() == 0 && c.input(1).is_constant) return c.output(select(x, axis, int_input(c, 1)));
  std::vector<Index> subscript(axis, Slice{});
  // A subscript with a 0-d tensor would read it.
  subscript.emplace_back(atleast_1d(indices));
  const Tensor picked = index(x, subscript);
  c.output(indices.dim() == 0 ? squeeze(picked, axis) : picked);
}

void gather_elements(Context& c) {
  const Tensor &x = c.tensor(0), &indices = index_input(c, 1);
  const int64_t axis = axis_of(c.int_attribute("axis", 0), x.dim());
  expect_rank("the indices", indices, x.dim());
  c.output(gather(x, axis, from_start(indices, x.size(axis))));
}

void scatter_elements(Context& c) {
  const Tensor &x = c.tensor(0), &indices = index_input(c, 1), &updates = c.tensor(2);
  const int64_t axis = axis_of(c.int_attribute("axis", 0), x.dim());
  expect_rank("the indices", indices, x.dim());
  expect_shape("the updates", updates, indices.sizes());
  c.output(scattered(x, axis, from_start(indices, x.size(axis)), to(updates, x.dtype()), update_of(c)));
}

/// The subscript that the tuples in the last dimension of `indices` stand for. Its tensors have a new first dimension,
/// and it indexes `unsqueeze(x, 0)`, so that it is never empty or made of 0-d tensors.
std::vector<Index> tuple_subscript(const Tensor& x, const Tensor& indices, int64_t batch_dims) {
  SORUS_EXPECT(batch_dims >= 0 && batch_dims < indices.dim() && indices.size(-1) <= x.dim() - batch_dims &&
                   indices.sizes().first(batch_dims) == x.sizes().first(batch_dims),
               "indices of shape {} do not fit data of shape {} with {} batch dimensions", indices.sizes(), x.sizes(),
               batch_dims);
  const Tensor tuples = unsqueeze(indices, 0);
  std::vector<Index> subscript = {expand(new_zeros(indices, {}), tuples.sizes().drop_last(1))};
  for (int64_t axis = 0; axis < batch_dims; ++axis) {
    subscript.emplace_back(along(positions(x.size(axis), x), axis + 1, indices.dim()));
  }
  for (Tensor& coordinate : unbind(tuples, -1)) subscript.emplace_back(std::move(coordinate));
  return subscript;
}

void gather_nd(Context& c) {
  const Tensor& x = c.tensor(0);
  const std::vector<Index> subscript = tuple_subscript(x, index_input(c, 1), c.int_attribute("batch_dims", 0));
  c.output(squeeze(index(unsqueeze(x, 0), subscript), 0));
}

void scatter_nd(Context& c) {
  const Tensor &x = c.tensor(0), &indices = index_input(c, 1), updates = to(c.tensor(2), x.dtype());
  const std::vector<Index> subscript = tuple_subscript(x, indices, 0);
  Shape sizes = indices.sizes().drop_last(1);
  sizes.append(x.sizes().drop_first(indices.size(-1)));
  expect_shape("the updates", updates, sizes);
  const Update update = update_of(c);
  if (update == Update::Assign || update == Update::Add) {
    return c.output(squeeze(index_put(unsqueeze(x, 0), subscript, updates, update == Update::Add), 0));
  }
  const Tensor targets = index(unsqueeze(reshape(positions(x.numel(), x), x.sizes()), 0), subscript);
  c.output(reshape(scattered(ravel(x), 0, ravel(targets), ravel(updates), update), x.sizes()));
}

void tensor_scatter(Context& c) {
  const Tensor &cache = c.tensor(0), &update = c.tensor(1);
  const int64_t rank = cache.dim(), axis = axis_of(c.int_attribute("axis", -2), rank);
  SORUS_EXPECT(axis != 0, "the axis must not be that of the batch");
  SORUS_CHECK_AS(TypeError, c.input(0).type() == c.input(1).type(), "the cache and the update differ in type");
  expect_rank("the update", update, rank);
  expect_shape("the update", update, slice(cache, axis, 0, update.size(axis)).sizes());
  const bool circular = position_among(c, "mode", {"linear", "circular"}) == 1;
  Tensor targets = along(positions(update.size(axis), cache), axis, rank);
  if (c.has_input(2)) {
    expect_shape("write_indices", index_input(c, 2), {cache.size(0)});
    targets = targets + along(c.tensor(2), 0, rank);
  }
  if (circular && update.numel() > 0) targets = remainder(targets, cache.size(axis));
  c.output(scatter(cache, axis, expand_as(targets, update), update));
}

void reverse_sequence(Context& c) {
  const Tensor& x = c.tensor(0);
  const int64_t batch = c.int_attribute("batch_axis", 1), time = c.int_attribute("time_axis", 0);
  SORUS_EXPECT(x.dim() >= 2 && (batch == 0 || batch == 1) && time == 1 - batch,
               "the batch and time axes must be the first two of shape {}, but are {} and {}", x.sizes(), batch, time);
  expect_shape("sequence_lens", index_input(c, 1), {x.size(batch)});
  const Tensor steps = along(positions(x.size(time), x), time, x.dim()), lengths = along(c.tensor(1), batch, x.dim());
  // A length that is negative or too great gives an index out of range.
  const Tensor mirrored = logical_or(lt(steps, lengths), lt(lengths, 0));
  c.output(gather(x, time, expand_as(where(mirrored, lengths - 1 - steps, steps), x)));
}

void one_hot_op(Context& c) {
  const Tensor indices = to(c.tensor(0), DType::Int64), &values = c.tensor(2);
  const int64_t depth = c.scalar(1).to_int(), rank = indices.dim() + 1;
  const int64_t axis = axis_of(c.int_attribute("axis", -1), rank);
  SORUS_EXPECT(depth > 0, "the depth must be positive, but is {}", depth);
  expect_shape("the values", values, {2});
  const bool wraps = c.opset() >= 11 && c.input(0).type() != ElementType::UInt64;
  const Tensor hot =
      eq(unsqueeze(wraps ? from_start(indices, depth) : indices, axis), along(positions(depth, indices), axis, rank));
  c.output({where(hot, select(values, 0, 1), select(values, 0, 0)), c.input(2).type()});
}

const Registration kRows({
    {"Gather", 1, {2}, "axis", gather_op, kMoves},
    {"GatherElements", 11, {2}, "axis", gather_elements, kMoves},
    {"GatherND", 11, {2}, "batch_dims", gather_nd, kMoves},
    {"Scatter", 9, {3}, "axis", scatter_elements, kMoves},
    {"ScatterElements", 11, {3}, "axis reduction", scatter_elements, kMoves},
    {"ScatterND", 11, {3}, "reduction", scatter_nd, kMoves},
    {"TensorScatter", 24, {2, 3}, "axis mode", tensor_scatter, kMoves},
    {"ReverseSequence", 10, {2}, "batch_axis time_axis", reverse_sequence, kMoves},
    {"OneHot", 9, {3}, "axis", one_hot_op, {.flags = kAnyType, .settings = inputs({1, 2})}},
});

}  // namespace
}  // namespace sorus::onnx
