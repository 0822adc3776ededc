// Datasets and loading. All of these are cheap to copy, and copies share their data.
//
//   data::DataLoader loader(data::TensorDataset({images, labels}), {.batch_size = 64, .shuffle = true});
//   for (const data::Example& batch : loader) cross_entropy(model(batch[0]), batch[1]).backward();
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sorus/generator.h"
#include "sorus/tensor.h"

#pragma GCC visibility push(default)
namespace sorus::data {

/// The fields of one example, such as an image and its label, or of a batch.
using Example = std::vector<Tensor>;

/// Stacks each field along a new first dimension.
Example default_collate(const std::vector<Example>& examples);

/// Examples by index.
class Dataset {
 public:
  /// A loader's workers call these at once. Draw random numbers from `generator`: the loader seeds it for each batch,
  /// so that the results do not depend on the number of workers.
  using Get = std::function<Example(int64_t index, const Generator& generator)>;
  using GetBatch = std::function<Example(IntList indices, const Generator& generator)>;

  /// `get_batch`, if given, is a faster way to what `default_collate` makes of the single examples.
  Dataset(int64_t size, Get get, GetBatch get_batch = {});

  int64_t size() const;
  Example get(int64_t index, const Generator& generator = default_generator()) const;
  Example get_batch(IntList indices, const Generator& generator = default_generator()) const;

 private:
  struct Source;
  std::shared_ptr<const Source> source_;
};

/// Example i is row i of each tensor.
struct TensorDataset : Dataset {
  explicit TensorDataset(TensorList tensors);
  explicit TensorDataset(std::initializer_list<Tensor> tensors) : TensorDataset(TensorList(tensors)) {}
};

struct Subset : Dataset {
  Subset(const Dataset& dataset, IntList indices);
};

struct ConcatDataset : Dataset {
  explicit ConcatDataset(ListView<Dataset> datasets);
};

/// `lengths` are integers that add up to the dataset's size, or fractions that add up to one.
std::vector<Dataset> random_split(const Dataset& dataset, ListView<Scalar> lengths,
                                  const Generator& generator = default_generator());

/// The order of an epoch.
struct Sampler {
  int64_t size;
  /// Returns `size` indices.
  std::function<std::vector<int64_t>(const Generator& generator)> indices;
};

struct SequentialSampler : Sampler {
  explicit SequentialSampler(int64_t dataset_size);
};

struct RandomSampler : Sampler {
  /// Without replacement, more samples than examples are whole permutations in a row.
  explicit RandomSampler(int64_t dataset_size, bool replacement = false, std::optional<int64_t> num_samples = {});
};

struct SubsetRandomSampler : Sampler {
  explicit SubsetRandomSampler(IntList indices);
};

struct WeightedRandomSampler : Sampler {
  WeightedRandomSampler(const Tensor& weights, int64_t num_samples, bool replacement = true);
};

struct DataLoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  /// In place of `shuffle`.
  std::optional<Sampler> sampler = {};
  /// Threads that load ahead. With none, the caller loads each batch when it gets there.
  int64_t num_workers = 0;
  /// The default is `default_collate`. Workers call it at once.
  std::function<Example(const std::vector<Example>& examples)> collate_fn = {};
  bool drop_last = false;
  /// Each epoch takes its seed from this; the default is `default_generator()`.
  std::optional<Generator> generator = {};
  /// At most this many batches for each worker are loading or waiting.
  int64_t prefetch_factor = 2;
};

/// Each loop over a loader is an epoch. Batches come in the sampler's order, and an error in loading one is thrown
/// when the loop gets to it. Leaving the loop stops the workers.
class DataLoader {
  class Epoch;

 public:
  struct End {};

  class Iterator {
   public:
    Iterator(Iterator&& other) noexcept;
    ~Iterator();

    const Example& operator*() const { return batch_; }
    Iterator& operator++();
    bool operator==(End) const { return epoch_ == nullptr; }

   private:
    friend class DataLoader;
    explicit Iterator(std::unique_ptr<Epoch> epoch);

    std::unique_ptr<Epoch> epoch_;
    Example batch_;
  };

  explicit DataLoader(Dataset dataset, DataLoaderOptions options = {});

  const Dataset& dataset() const { return dataset_; }
  /// The number of batches.
  int64_t size() const;
  Iterator begin() const;
  End end() const { return {}; }

 private:
  Dataset dataset_;
  DataLoaderOptions options_;
};

/// Reads an IDX file, the format of MNIST and Fashion-MNIST, with or without gzip compression.
Tensor read_idx(const std::string& path);

}  // namespace sorus::data
#pragma GCC visibility pop
