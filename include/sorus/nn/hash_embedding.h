// A trainable map from any int64 key to a row. See docs/embeddings.md.
#pragma once

#include <optional>

#include "sorus/nn/module.h"

namespace sorus::tables {
class Table;
}

#pragma GCC visibility push(default)
namespace sorus::nn {

struct HashEmbeddingOptions {
  /// A new row is normal with this deviation, and depends only on the seed and its key.
  double init_std = 1;
  /// By default it is drawn from the default generator.
  std::optional<uint64_t> seed = {};
  /// A key gets its row when it has been looked up this often in training. Until then it gives zeros.
  int64_t admit_after = 1;
  /// A key that this many steps of the optimizer in a row have not used is forgotten.
  std::optional<int64_t> evict_after = {};
  /// At most this many rows are in memory, and the rest in a file in `swap_dir`.
  std::optional<int64_t> cache_rows = {};
  std::string swap_dir = {};
};

struct HashEmbeddingStats {
  int64_t rows = 0;
  /// Keys that wait for admission.
  int64_t candidates = 0;
  /// The keys with rows that were looked up, and the rows that were read from the file.
  int64_t lookups = 0;
  int64_t reads = 0;
  /// The reads that no prefetch had made.
  int64_t waits = 0;
  int64_t writes = 0;
  int64_t memory_bytes = 0;
  int64_t disk_bytes = 0;

  double hit_rate() const {
    return lookups > reads ? 1 - static_cast<double>(reads) / static_cast<double>(lookups) : reads > 0 ? 0 : 1;
  }
};

/// Keys have any shape, and rows one more dimension. SGD, Adagrad and SparseAdam train it.
class HashEmbedding : public Layer {
 public:
  explicit HashEmbedding(int64_t dim, const HashEmbeddingOptions& options = {});

  /// Zeros for a key without a row.
  Tensor get(const Tensor& keys) const;
  Tensor contains(const Tensor& keys) const;
  /// The optimizer's state for these rows starts anew.
  void put(const Tensor& keys, const Tensor& values);
  void erase(const Tensor& keys);
  /// Caches the rows without waiting for the disk. Call it for the next batch before the step on this one.
  void prefetch(const Tensor& keys);

  // For a sharded table, the rest concern the caller's shard.
  int64_t size() const;
  /// In rising order, and their rows in that order.
  Tensor keys() const;
  Tensor values() const;
  HashEmbeddingStats stats() const;

  /// Named tensors for `save`. An incremental export has what has changed since the last export, if there was one.
  io::Dict export_rows(bool incremental = false);
  /// Takes one export, or those that all shards made together. A whole one replaces the table.
  void import_rows(ListView<io::Dict> exports);

  /// It has no rows. It stands for the table in an optimizer, and takes its sparse gradient.
  Tensor& weight;

  /// Not part of the public interface.
  const std::shared_ptr<tables::Table>& internal_table() const { return table_; }

 protected:
  Tensor forward(const Tensor& keys) override;
  std::vector<std::string> extra_state_names() const override;
  io::Dict get_extra_state() const override;
  void set_extra_state(const io::Dict& state) override;

 private:
  std::shared_ptr<tables::Table> table_;
};

}  // namespace sorus::nn
#pragma GCC visibility pop
