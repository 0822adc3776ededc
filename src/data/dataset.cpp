#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/check.h"
#include "core/layout.h"
#include "sorus/data.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/creation.h"
#include "sorus/ops/indexing.h"
#include "sorus/ops/random.h"
#include "sorus/ops/shape.h"
#include "sorus/ops/view.h"

namespace sorus::data {
namespace {

using Indices = std::vector<int64_t>;

void check_indices(IntList indices, int64_t size) {
  for (const int64_t index : indices) {
    SORUS_CHECK_AS(IndexError, index >= 0 && index < size, "Dataset: index {} is out of range for {} examples", index,
                   size);
  }
}

Indices permutation(int64_t count, const Generator& generator) {
  return to_vector<int64_t>(randperm(count, {.device = kCpu}, generator));
}

Indices pick(IntList values, IntList positions) {
  Indices picked;
  picked.reserve(positions.size());
  for (const int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

Dataset rows_of(TensorList tensors) {
  SORUS_CHECK_AS(ValueError, !tensors.empty(), "TensorDataset: got no tensors");
  for (const Tensor& field : tensors) {
    SORUS_CHECK_AS(ValueError, field.dim() > 0 && field.size(0) == tensors[0].size(0),
                   "TensorDataset: the tensors must have the same first size, but got {} and {}", tensors[0].sizes(),
                   field.sizes());
  }
  const Example fields(tensors.begin(), tensors.end());
  return {fields[0].size(0),
          [fields](int64_t index, const Generator&) {
            Example example;
            for (const Tensor& field : fields) example.push_back(select(field, 0, index));
            return example;
          },
          [fields](IntList indices, const Generator&) {
            Example batch;
            for (const Tensor& field : fields) {
              batch.push_back(index_select(field, 0, tensor(indices, {.device = field.device()})));
            }
            return batch;
          }};
}

Dataset subset_of(const Dataset& dataset, IntList indices) {
  check_indices(indices, dataset.size());
  const auto kept = std::make_shared<const Indices>(indices.begin(), indices.end());
  return {std::ssize(indices),
          [=](int64_t index, const Generator& generator) { return dataset.get((*kept)[index], generator); },
          [=](IntList batch, const Generator& generator) { return dataset.get_batch(pick(*kept, batch), generator); }};
}

Dataset concatenation_of(ListView<Dataset> datasets) {
  Indices starts = {0};
  for (const Dataset& dataset : datasets) starts.push_back(checked_add("ConcatDataset", starts.back(), dataset.size()));
  return {starts.back(),
          [starts, parts = std::vector(datasets.begin(), datasets.end())](int64_t index, const Generator& generator) {
            const auto part = std::upper_bound(starts.begin(), starts.end(), index) - starts.begin() - 1;
            return parts[part].get(index - starts[part], generator);
          }};
}

/// What fractions leave over goes to the first parts, one example each.
Indices split_sizes(ListView<Scalar> lengths, int64_t total) {
  const bool fractions = std::any_of(lengths.begin(), lengths.end(), [](Scalar n) { return n.is_floating_point(); });
  const auto whole = static_cast<double>(total);
  double sum = 0;
  for (const Scalar length : lengths) {
    SORUS_CHECK_AS(ValueError, length.to_double() >= 0, "random_split: a length cannot be {}", length);
    sum += length.to_double();
  }
  SORUS_CHECK_AS(ValueError, fractions ? std::abs(sum - 1) < 1e-9 : !lengths.empty() && sum == whole,
                 "random_split: the lengths add up to {}, not to 1.0 or to the dataset's size, {}", sum, total);
  Indices sizes;
  for (const Scalar length : lengths) {
    sizes.push_back(fractions ? static_cast<int64_t>(length.to_double() / sum * whole + 1e-9) : length.to_int());
  }
  const int64_t left = total - std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  for (int64_t i = 0; i < left; ++i) ++sizes[i % sizes.size()];
  return sizes;
}

}  // namespace

Example default_collate(const std::vector<Example>& examples) {
  SORUS_CHECK_AS(ValueError, !examples.empty(), "default_collate: got no examples");
  std::vector<std::vector<Tensor>> fields(examples[0].size());
  for (const Example& example : examples) {
    SORUS_CHECK(example.size() == fields.size(), "default_collate: one example has {} fields and another has {}",
                fields.size(), example.size());
    for (size_t field = 0; field < fields.size(); ++field) fields[field].push_back(example[field]);
  }
  Example batch;
  for (const std::vector<Tensor>& field : fields) batch.push_back(stack(field));
  return batch;
}

struct Dataset::Source {
  int64_t size;
  Get get;
  GetBatch get_batch;
};

Dataset::Dataset(int64_t size, Get get, GetBatch get_batch)
    : source_(new Source{size, std::move(get), std::move(get_batch)}) {
  SORUS_CHECK_AS(ValueError, size >= 0 && source_->get, "Dataset: expected a size of 0 or more and a function");
}

int64_t Dataset::size() const { return source_->size; }

Example Dataset::get(int64_t index, const Generator& generator) const {
  check_indices(index, size());
  return source_->get(index, generator);
}

Example Dataset::get_batch(IntList indices, const Generator& generator) const {
  check_indices(indices, size());
  if (source_->get_batch) return source_->get_batch(indices, generator);
  std::vector<Example> examples;
  for (const int64_t index : indices) examples.push_back(source_->get(index, generator));
  return default_collate(examples);
}

TensorDataset::TensorDataset(TensorList tensors) : Dataset(rows_of(tensors)) {}
Subset::Subset(const Dataset& dataset, IntList indices) : Dataset(subset_of(dataset, indices)) {}
ConcatDataset::ConcatDataset(ListView<Dataset> datasets) : Dataset(concatenation_of(datasets)) {}

std::vector<Dataset> random_split(const Dataset& dataset, ListView<Scalar> lengths, const Generator& generator) {
  const Indices sizes = split_sizes(lengths, dataset.size());
  const Indices order = permutation(dataset.size(), generator);
  std::vector<Dataset> parts;
  IntList rest = order;
  for (const int64_t size : sizes) {
    parts.push_back(subset_of(dataset, rest.first(size)));
    rest = rest.drop_first(size);
  }
  return parts;
}

SequentialSampler::SequentialSampler(int64_t dataset_size)
    : Sampler{dataset_size,
              [=](const Generator&) { return to_vector<int64_t>(arange(dataset_size, {.device = kCpu})); }} {}

RandomSampler::RandomSampler(int64_t dataset_size, bool replacement, std::optional<int64_t> num_samples)
    : Sampler{num_samples.value_or(dataset_size)} {
  SORUS_CHECK_AS(ValueError, dataset_size > 0 && size > 0, "RandomSampler: cannot draw {} samples from {} examples",
                 size, dataset_size);
  indices = [dataset_size, replacement, count = size](const Generator& generator) {
    if (replacement) return to_vector<int64_t>(randint(0, dataset_size, count, {.device = kCpu}, generator));
    Indices order;
    while (std::ssize(order) < count) {
      const Indices next = permutation(dataset_size, generator);
      order.insert(order.end(), next.begin(), next.end());
    }
    order.resize(count);
    return order;
  };
}

SubsetRandomSampler::SubsetRandomSampler(IntList indices)
    : Sampler{std::ssize(indices), [kept = Indices(indices.begin(), indices.end())](const Generator& generator) {
                return pick(kept, permutation(std::ssize(kept), generator));
              }} {}

WeightedRandomSampler::WeightedRandomSampler(const Tensor& weights, int64_t num_samples, bool replacement)
    : Sampler{
          num_samples, [=](const Generator& generator) {
            return to_vector<int64_t>(multinomial(to(weights, DType::Float64), num_samples, replacement, generator));
          }} {
  SORUS_CHECK_AS(ValueError, weights.dim() == 1 && num_samples > 0,
                 "WeightedRandomSampler: cannot draw {} samples with weights of shape {}", num_samples,
                 weights.sizes());
}

}  // namespace sorus::data
