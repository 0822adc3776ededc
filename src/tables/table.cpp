// A table's work on its own shard.
#include "tables/table.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "core/check.h"
#include "dispatch/recorder.h"
#include "ops/sparse/entries.h"
#include "sorus/ops/copy.h"
#include "sorus/ops/pointwise.h"
#include "sorus/ops/reduction.h"

namespace sorus::tables {
namespace {

/// A prefetch lets the step have the table in between.
constexpr size_t kRowsInOneTurn = 512;
constexpr int64_t kMostDim = 1 << 20;
/// A key is erased before twice as many steps have passed, and an entry can count those.
constexpr int64_t kMostIdleSteps = int64_t{1} << (Entry::kStepBits - 2);

Options checked(int64_t dim, Options options) {
  const auto check = [](const char* name, int64_t value, int64_t most) {
    SORUS_CHECK_AS(ValueError, value >= 1 && value <= most, "HashEmbedding: {} must be from 1 to {}, but is {}", name,
                   most, value);
  };
  check("the dimension", dim, kMostDim);
  check("admit_after", options.admit_after, INT32_MAX);
  check("evict_after", options.evict_after.value_or(1), kMostIdleSteps);
  check("cache_rows", options.cache_rows.value_or(1), kMostKeys);
  SORUS_CHECK_AS(ValueError, options.init_std >= 0 && std::isfinite(options.init_std),
                 "HashEmbedding: init_std must be finite and not negative, but is {}", options.init_std);
  if (!options.seed) {
    const Generator::State state = default_generator().draw();
    options.seed = mix(mix(state.seed) + state.counter + 1);
  }
  return options;
}

Tensor new_marker() {
  const RecorderScope eager(nullptr);
  const LongLivedScope long_lived;
  const HostTensor marker = allocate_on_host(DType::Int64, {});
  *static_cast<int64_t*>(marker.data) = 0;
  return marker.tensor;
}

double power_sum(const Request& request) {
  if (request.keys.numel() == 0) return 0;
  const double p = request.order.scalars[0];
  const Tensor sums = sparsity::Groups::of(request.keys).sums(request.rows);
  const auto norm = vector_norm(sums, p).item<double>();
  return p == 0 || std::isinf(p) ? norm : std::pow(norm, p);
}

}  // namespace

Table::Access::Access(Table& table) {
  SORUS_CHECK(!table.options.cache_rows || table.process_ == ::getpid(),
              "HashEmbedding: a child of fork cannot use a table with cache_rows, since its parent writes the file");
  lock_ = lock_politely(table.mutex_);
}

Table::Table(int64_t dim, const Options& given)
    : dim(dim),
      options(checked(dim, given)),
      process_(::getpid()),
      space_(options.swap_dir),
      shard_(std::make_shared<Shard>(dim, options, Progress{options.seed.value_or(0)}, space_)),
      marker_(new_marker()),
      prefetcher_(options.cache_rows ? std::make_shared<WorkQueue>() : nullptr) {
  if (options.cache_rows) space_.reserve(1);  // so that a bad folder is reported now
}

void Table::divide(Share share, uint64_t seed, Shape workers, Router router) {
  const Access access(*this);
  SORUS_CHECK(!router_ && shard_->index.size() == 0, "shard: the table must be empty, and not sharded yet");
  share_ = share;
  shard_->progress.seed = seed;
  workers_ = std::move(workers);
  router_ = std::move(router);
}

double Table::handle(const Request& request) { return router_ ? router_(*this, request) : handle_here(request); }

double Table::handle_here(const Request& request) {
  const Order& order = request.order;
  if (order.verb == Verb::Norm) return power_sum(request);
  const Keys keys(request.keys.data<int64_t>(), request.keys.numel());
  const int64_t* const counts = request.counts.defined() ? request.counts.data<int64_t>() : nullptr;
  const float* const rows = request.rows.defined() ? request.rows.data<float>() : nullptr;
  float* const results = request.results.defined() ? request.results.mutable_data<float>() : nullptr;
  if (order.verb == Verb::Prefetch) return start_prefetch(keys), 0;

  const Access access(*this);
  switch (order.verb) {
    case Verb::Get: shard_->get(keys, results); break;
    case Verb::Contains:
      std::ranges::transform(shard_->find_rows(keys), results, [](Id id) { return id != kNoId; });
      break;
    case Verb::Put: shard_->put(keys, rows); break;
    case Verb::Erase: shard_->erase(keys); break;
    case Verb::Step: {
      SORUS_CHECK(order.scalars[1] == 0, "step: weight_decay is not compatible with sparse gradients");
      if (const Rule& rule = shard_->progress.rule;
          rule.kind != order.rule || rule.initial_state != order.initial_state)
        shard_ = shard_->with_rule({order.rule, order.initial_state}, space_);
      const std::vector<Scalar> scalars(order.scalars.begin(), order.scalars.end());
      shard_->step(keys, rows, scalars);
      break;
    }
    default: shard_->look_up(keys, counts, order.verb == Verb::Train, order.marks_rows, results);
  }
  return 0;
}

/// It first waits for the one before, whose rows the next lookup will want.
void Table::start_prefetch(Keys keys) {
  if (!prefetcher_) return;
  prefetcher_->back().wait();
  std::shared_ptr<Shard> shard;
  std::shared_ptr<RowStore::Prefetch> prefetch;
  try {
    const Access access(*this);
    shard = shard_;
    prefetch = std::make_shared<RowStore::Prefetch>(shard->begin_prefetch(keys));
  } catch (const IoError&) {
    return;  // the lookup will meet the fault, and report it
  }
  if (prefetch->reads.empty()) return;
  prefetcher_->push([self = shared_from_this(), shard, prefetch] {
    try {
      prefetch->read();
      for (size_t done = 0, count = prefetch->reads.size(); done < count; done += kRowsInOneTurn) {
        const std::lock_guard lock(self->mutex_);
        shard->store.finish(*prefetch, done, std::min(count, done + kRowsInOneTurn));
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): as above
    }
  });
}

void Table::leave_trace(const char* op) const {
  if (Recorder* recorder = active_recorder()) recorder->cannot_replay("reads or replaces a whole hash table");
  SORUS_CHECK_AS(NotImplementedError, active_recorder() == nullptr,
                 "{}: it cannot be planned; call it outside the compiled function", op);
}

int64_t Table::size() {
  leave_trace("len");
  const Access access(*this);
  shard_->sweep();
  return shard_->rows();
}

uint64_t Table::seed() {
  const Access access(*this);
  return shard_->progress.seed;
}

Tensor Table::keys() {
  leave_trace("keys");
  const Access access(*this);
  shard_->sweep();
  const HostTensor result = allocate_on_host(DType::Int64, shard_->rows());
  auto *const first = static_cast<int64_t*>(result.data), *next = first;
  for (Id id = 0; id < shard_->index.end(); ++id) {
    if (shard_->index[id].has_row()) *next++ = shard_->index[id].key;
  }
  std::sort(first, next);
  return result.tensor;
}

Tensor Table::values() {
  const Tensor all = keys();
  Tensor rows = allocate_on_host(DType::Float32, {all.numel(), dim}).tensor;
  handle_here({.order = {Verb::Get}, .keys = all, .results = rows});
  return rows;
}

nn::HashEmbeddingStats Table::stats() {
  leave_trace("stats");
  if (prefetcher_) prefetcher_->back().wait();
  const Access access(*this);
  shard_->sweep();
  const RowStore& store = shard_->store;
  return {.rows = shard_->rows(),
          .candidates = shard_->index.size() - shard_->rows(),
          .lookups = store.traffic.lookups,
          .reads = store.traffic.reads,
          .waits = store.traffic.waits,
          .writes = store.traffic.writes,
          .memory_bytes = store.memory_bytes() + shard_->index.memory_bytes(),
          .disk_bytes = store.disk_bytes()};
}

}  // namespace sorus::tables
