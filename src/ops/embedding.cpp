#include "ops/embedding.h"
#include "autograd/tape.h"
#include "core/check.h"
#include "dispatch/dispatch.h"
#include "dispatch/recorder.h"
#include "ops/index_selection.h"
#include "ops/schema/row.h"
#include "ops/sparse/forms.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"
#include "sorus/ops/view.h"

namespace sorus {
namespace {

/// Rows of `width` elements, one for each index.
Selection rows_for(IntList index_sizes, int64_t width) {
  Selection rows("embedding", BadIndex::IndexError);
  rows.mark_indexed(0);
  for (const int64_t size : index_sizes) rows.add_dim(size);
  rows.add_dim(width, 1);
  return rows;
}

void limit_norms(const Tensor& weight, const Selection& rows, const Tensor& index, double max_norm, double norm_type) {
  const Tensor values = gather_selection(weight, rows, index);
  const Tensor norms = vector_norm(values, norm_type, -1, true);
  scatter_selection_(weight, rows, index, where(gt(norms, max_norm), values * (max_norm / (norms + 1e-7)), values),
                     Combine::Assign);
}

/// How often each index occurs among them all.
Tensor frequencies(const Tensor& index, int64_t num_rows) {
  const Selection entries = rows_for(index.sizes().drop_last(1), 1);
  const Tensor counts = sum_into_selection({num_rows, 1}, entries, index, new_ones(index, {}));
  return gather_selection(counts, entries, index);
}

}  // namespace

Tensor embedding_gradient(const Tensor& input, const Tensor& grad, IntList sizes,
                          const EmbeddingLookupOptions& options) {
  const Tensor index = with_trailing_dims(input, 1);
  const Tensor terms = options.scale_grad_by_freq ? grad / frequencies(index, sizes[0]) : grad;
  if (!options.sparse) {
    Tensor sums = sum_into_selection(sizes, rows_for(input.sizes(), sizes[1]), index, terms);
    if (options.padding_idx) zero_(select(sums, 0, *options.padding_idx));
    return sums;
  }
  if (!options.padding_idx) return sparsity::gradient_of_rows(sizes, input, terms);
  const Tensor counts = ne(input, *options.padding_idx + (*options.padding_idx < 0 ? sizes[0] : 0));
  if (input.numel() == 0) return sparsity::gradient_of_rows(sizes, input, terms);
  if (active_recorder() != nullptr || input.is_meta()) {
    // A plan's sizes cannot depend on the data. So the padding keeps entries of zeros, in a row that is updated anyway.
    const Tensor used = max(where(counts, input, -1)), rows = where(logical_or(counts, lt(used, 0)), input, used);
    return sparsity::gradient_of_rows(sizes, rows, where(with_trailing_dims(counts, 1), terms, 0));
  }
  return sparsity::gradient_of_rows(sizes, masked_select(input, counts), sorus::index(terms, {counts}));
}

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingLookupOptions& options) {
  SORUS_CHECK(weight.dim() == 2, "embedding: the weight must be a matrix, but its shape is {}", weight.sizes());
  const int64_t num_rows = weight.size(0);
  const std::optional<int64_t> padding = options.padding_idx;
  SORUS_CHECK(!padding || (*padding >= -num_rows && *padding < num_rows),
              "embedding: padding_idx {} is out of range for {} embeddings", *padding, num_rows);
  const Selection rows = rows_for(input.sizes(), weight.size(1));
  const Tensor index = with_trailing_dims(input, 1), table = weight.detach();
  if (options.max_norm) limit_norms(table, rows, index, *options.max_norm, options.norm_type);
  Tensor out = gather_selection(table, rows, index);
  if (needs_grad(weight)) {
    record("EmbeddingBackward", weight, out, input, [options](Backward& back) {
      back.set(0, embedding_gradient(back.saved(0), back.grad(), back.sizes(0), options));
    });
  }
  return out;
}

Tensor one_hot(const Tensor& input, int64_t num_classes) {
  SORUS_CHECK(input.dtype() == DType::Int64, "one_hot: the input must be int64, but it is {}", input.dtype());
  if (num_classes == -1) {
    SORUS_CHECK(input.numel() > 0, "one_hot: an empty input does not tell the number of classes; give num_classes");
    num_classes = checked_add("one_hot", read_item("one_hot", max(input)).to_int(), 1);
  }
  SORUS_CHECK(num_classes > 0, "one_hot: there must be at least one class, and no class is negative; got {} classes",
              num_classes);
  const Tensor index = with_trailing_dims(input, 1);
  Shape sizes = input.sizes();
  sizes.push_back(num_classes);
  return scatter_selection_(new_zeros(input, sizes), Selection("one_hot", BadIndex::Error, index.sizes(), input.dim()),
                            index, 1, Combine::Assign);
}

namespace {

Tensor functional_embedding(const Tensor& input, const Tensor& weight, std::optional<int64_t> padding_idx,
                            std::optional<double> max_norm, double norm_type, bool scale_grad_by_freq, bool sparse) {
  return embedding(input, weight, {padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse});
}

const schema::Rows kRows = {
    {"nn.functional.embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, "
     "scale_grad_by_freq=False, sparse=False)",
     kFunction, functional_embedding},
    {"embedding(weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False)", kFunction,
     +[](const Tensor& weight, const Tensor& indices, int64_t padding_idx, bool scale_grad_by_freq, bool sparse) {
       const std::optional<int64_t> padding = padding_idx < 0 ? std::nullopt : std::optional(padding_idx);
       return functional_embedding(indices, weight, padding, {}, 2, scale_grad_by_freq, sparse);
     }},
    {"nn.functional.one_hot(input, num_classes=-1)", kFunction, one_hot},
};

}  // namespace
}  // namespace sorus
