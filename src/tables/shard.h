// The keys and rows that one process holds of a table, and the rules of admission and eviction. It takes no lock.
#pragma once

#include <array>

#include "dispatch/prepared.h"
#include "primitives/optimizer_update.h"
#include "sorus/nn/hash_embedding.h"
#include "tables/row_store.h"

namespace sorus::tables {

using Keys = std::span<const int64_t>;
using Options = nn::HashEmbeddingOptions;

/// The optimizer whose state follows the values in each row.
struct Rule {
  prim::RowRule kind = prim::RowRule::Sgd;
  double initial_state = 0;
  int64_t steps = 0;

  int64_t states() const { return static_cast<int64_t>(kind); }
};

/// All that a shard has beside its keys.
struct Progress {
  uint64_t seed = 0;
  int64_t steps = 0;
  Rule rule = {};
};

class Shard {
 public:
  Shard(int64_t dim, const Options& options, const Progress& progress, memory::SwapSpace& space);

  /// With `trains` it counts the sightings, which are one for each key unless `counts` is given, and admits keys.
  /// With `marks`, each row is followed by one, or by zero if the key has none.
  void look_up(Keys keys, const int64_t* counts, bool trains, bool marks, float* rows);
  RowStore::Prefetch begin_prefetch(Keys keys);
  /// Unlike a lookup, it leaves the cache as it is.
  void get(Keys keys, float* rows) const { store.copy(find_rows(keys), dim, rows, dim); }
  /// `kNoId` for each key without a row.
  std::vector<Id> find_rows(Keys keys) const;
  /// Without `states`, they start anew. Without `idle`, the rows count as just used.
  void put(Keys keys, const float* values, const float* states = nullptr, const int32_t* idle = nullptr);
  void put_candidate(int64_t key, int64_t sightings, int64_t idle);
  void erase(Keys keys);
  /// It counts even if it fails, so that all shards stay at one step.
  void step(Keys keys, const float* grads, std::span<const Scalar> scalars);

  /// Idle keys are treated as gone at once, but erased only now and then, or by this.
  void sweep(bool again = false);
  /// The steps since the key's last use.
  int32_t idle_steps(const Entry& entry) const;
  int64_t rows() const { return rows_; }
  /// The same keys and values, with the first state of another optimizer.
  std::unique_ptr<Shard> with_rule(const Rule& rule, memory::SwapSpace& space);

  const int64_t dim;
  Progress progress;
  KeyIndex index;
  RowStore store;
  /// The keys that an export has had, and that have been erased since the last.
  std::vector<int64_t> removed;

 private:
  /// A batch comes up to three times: for its prefetch, its lookup and its step. Only an erasure changes an id.
  struct Batch {
    std::vector<int64_t> keys;
    std::vector<Id> ids;
  };

  /// `kNoId` for each key that is unknown or has been idle for too long.
  std::vector<Id> find(Keys keys) const;
  void remember(Keys keys, const std::vector<Id>& ids);
  bool is_stale(const Entry& entry) const { return options_.evict_after && idle_steps(entry) >= *options_.evict_after; }
  Id find_or_add(int64_t key);
  void admit(Entry& entry);
  void touch(Entry& entry, int64_t idle = 0) const;
  void erase(Id id);
  void start_states(float* row) const;
  void make_row(int64_t key, float* row) const;

  const Options options_;
  const Ref<Prepared> normal_;
  /// The newer one is last.
  std::array<Batch, 2> batches_;
  int64_t rows_ = 0;
  int64_t swept_at_ = -1;
};

}  // namespace sorus::tables
