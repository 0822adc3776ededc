#include "tables/shard.h"

#include <algorithm>
#include <cstring>

#include "core/grouping.h"
#include "primitives/random.h"
#include "runtime/parallel.h"

namespace sorus::tables {
namespace {

constexpr int64_t kKeysInTask = 1024;
constexpr int64_t kStepMask = (int64_t{1} << Entry::kStepBits) - 1;

Layout ints(int64_t count) { return Layout::contiguous(DType::Int64, count); }

/// Observers do not hear of it, since they would read whole tables.
void launch_unobserved(const Prepared& prepared, ListView<void*> inputs, ListView<void*> outputs,
                       std::span<const Scalar> scalars) {
  const int64_t bytes = prepared.kernel->needs().workspace_bytes;
  const Tensor workspace = bytes > 0 ? allocate_on_host(DType::UInt8, bytes).tensor : Tensor();
  prepared.kernel->launch({inputs, outputs, scalars, bytes > 0 ? impl(workspace).address() : nullptr});
}

/// Calls `body(first, piece)` for pieces of at most `most` ids.
void in_pieces(std::span<const Id> ids, int64_t most, FunctionRef<void(int64_t, std::span<const Id>)> body) {
  for (int64_t first = 0; first < std::ssize(ids); first += most)
    body(first, ids.subspan(first, std::min(most, std::ssize(ids) - first)));
}

auto find_batch(auto& batches, Keys keys) {
  return std::ranges::find_if(batches, [&](const auto& batch) {
    return std::equal(batch.keys.begin(), batch.keys.end(), keys.begin(), keys.end());
  });
}

}  // namespace

Shard::Shard(int64_t dim, const Options& options, const Progress& progress, memory::SwapSpace& space)
    : dim(dim),
      progress(progress),
      store(index, dim * (1 + progress.rule.states()), options.cache_rows, space,
            [this](int64_t key, float* row) { make_row(key, row); }),
      options_(options),
      normal_(prepare(prim::random,
                      {.attributes = prim::RandomAttributes{prim::Distribution::Normal},
                       .outputs = {Layout::contiguous(DType::Float32, dim)}},
                      kCpu)) {}

void Shard::start_states(float* row) const {
  std::fill_n(row + dim, dim * progress.rule.states(), static_cast<float>(progress.rule.initial_state));
}

/// The key takes the place of the generator's counter.
void Shard::make_row(int64_t key, float* row) const {
  const Scalar scalars[] = {0.0, options_.init_std, static_cast<int64_t>(progress.seed), key};
  launch_unobserved(*normal_, {}, {static_cast<void*>(row)}, scalars);
  start_states(row);
}

int32_t Shard::idle_steps(const Entry& entry) const {
  return static_cast<int32_t>((progress.steps - entry.used_at) & kStepMask);
}

void Shard::touch(Entry& entry, int64_t idle) const {
  entry.used_at = (progress.steps - idle) & kStepMask;
  entry.is_changed = true;
}

std::vector<Id> Shard::find(Keys keys) const {
  const auto known = find_batch(batches_, keys);
  std::vector<Id> ids = known != batches_.end() ? known->ids : std::vector<Id>(keys.size());
  parallel_for(std::ssize(keys), kKeysInTask, [&](int64_t begin, int64_t end) {
    if (known == batches_.end() || std::find(&ids[begin], ids.data() + end, kNoId) != ids.data() + end)
      index.find(keys.subspan(begin, end - begin), &ids[begin]);
    for (int64_t i = begin; i < end && options_.evict_after; ++i) {
      if (ids[i] != kNoId && is_stale(index[ids[i]])) ids[i] = kNoId;
    }
  });
  return ids;
}

void Shard::remember(Keys keys, const std::vector<Id>& ids) {
  if (const auto known = find_batch(batches_, keys); known != batches_.end()) return void(known->ids = ids);
  batches_[0] = std::exchange(batches_[1], Batch{{keys.begin(), keys.end()}, ids});
}

RowStore::Prefetch Shard::begin_prefetch(Keys keys) {
  const std::vector<Id> ids = find(keys);
  remember(keys, ids);
  return store.begin_prefetch(ids);
}

std::vector<Id> Shard::find_rows(Keys keys) const {
  std::vector<Id> ids = find(keys);
  if (rows_ < index.size())
    std::ranges::replace_if(ids, [&](Id id) { return id != kNoId && !index[id].has_row(); }, kNoId);
  return ids;
}

Id Shard::find_or_add(int64_t key) {
  if (const Id id = index.find(key); id != kNoId) {
    if (!is_stale(index[id])) return id;
    erase(id);
  }
  const Id id = index.insert(key);
  touch(index[id]);
  return id;
}

void Shard::admit(Entry& entry) {
  if (entry.has_row()) return;
  entry.status = Status::Unmade;
  ++rows_;
}

void Shard::erase(Id id) {
  if (index[id].is_exported) removed.push_back(index[id].key);
  if (index[id].has_row()) {
    store.drop(id);
    --rows_;
  }
  index.erase(id);
  batches_ = {};
}

void Shard::erase(Keys keys) {
  for (const int64_t key : keys) {
    if (const Id id = index.find(key); id != kNoId) erase(id);
  }
}

void Shard::look_up(Keys keys, const int64_t* counts, bool trains, bool marks, float* rows) {
  std::vector<Id> ids = trains ? find(keys) : find_rows(keys);
  for (size_t i = 0; i < ids.size() && trains; ++i) {
    if (ids[i] == kNoId) ids[i] = find_or_add(keys[i]);
    Entry& entry = index[ids[i]];
    touch(entry);
    if (entry.has_row()) continue;
    const int64_t sightings = entry.place + (counts ? counts[i] : 1);
    sightings >= options_.admit_after ? admit(entry) : void(entry.place = static_cast<uint32_t>(sightings));
  }
  if (trains) remember(keys, ids);
  if (trains && rows_ < index.size()) std::ranges::replace_if(ids, [&](Id id) { return !index[id].has_row(); }, kNoId);
  const int64_t stride = dim + int64_t{marks};
  in_pieces(ids, store.most_at_once(), [&](int64_t first, std::span<const Id> piece) {
    store.bring(piece, RowStore::Use::Lookup);
    store.copy(piece, dim, rows + first * stride, stride);
  });
  for (int64_t i = 0; i < std::ssize(ids) && marks; ++i) rows[i * stride + dim] = ids[i] != kNoId ? 1 : 0;
}

void Shard::put(Keys keys, const float* values, const float* states, const int32_t* idle) {
  std::vector<Id> ids = find(keys);
  const int64_t state_width = dim * progress.rule.states();
  in_pieces(ids, store.most_at_once(), [&](int64_t i, std::span<const Id> piece) {
    std::vector<Id> admitted;
    try {
      for (int64_t j = i; j < i + std::ssize(piece); ++j) {
        if (ids[j] == kNoId) ids[j] = find_or_add(keys[j]);
        if (!index[ids[j]].has_row()) admitted.push_back(ids[j]);
        admit(index[ids[j]]);
        touch(index[ids[j]]);
      }
      store.bring(piece, RowStore::Use::Replace);
    } catch (...) {
      for (const Id id : admitted) erase(id);  // they would get random rows
      throw;
    }
    for (const Id id : piece) {
      float* const row = store.row(id);
      std::copy_n(values + i * dim, dim, row);
      states ? void(std::copy_n(states + i * state_width, state_width, row + dim)) : start_states(row);
      if (idle) touch(index[id], idle[i]);
      ++i;
    }
  });
}

void Shard::put_candidate(int64_t key, int64_t sightings, int64_t idle) {
  erase(Keys(&key, 1));
  Entry& entry = index[index.insert(key)];
  entry.place = static_cast<uint32_t>(sightings);
  touch(entry, idle);
}

void Shard::step(Keys keys, const float* grads, std::span<const Scalar> scalars) {
  const int64_t count = std::ssize(keys), steps_before = progress.rule.steps++;
  const std::vector<Id> found = find(keys);
  ++progress.steps;
  for (const Id id : found) {
    if (id != kNoId) touch(index[id]);
  }
  const HostTensor room = allocate_on_host(DType::Int64, 6 * count + 1);
  auto* const numbers = static_cast<int64_t*>(room.data);
  const KeyGroups groups = {numbers + count, numbers + 2 * count, numbers + 3 * count};
  // All that have no row form the first group.
  for (int64_t i = 0; i < count; ++i)
    numbers[i] = found[i] != kNoId && index[found[i]].has_row() ? int64_t{found[i]} : -1;
  const int64_t distinct =
      group_equal_keys(numbers, count, groups, reinterpret_cast<uint64_t*>(numbers + 4 * count + 1));
  const int64_t skipped = distinct > 0 && groups.keys[0] < 0 ? 1 : 0;
  const std::vector<Id> ids(groups.keys + skipped, groups.keys + distinct);

  in_pieces(ids, store.most_at_once(), [&](int64_t first, std::span<const Id> piece) {
    store.bring(piece, RowStore::Use::Update);
    const int64_t size = std::ssize(piece), states = progress.rule.states();
    for (int64_t i = 0; i < size; ++i) numbers[i] = index[piece[i]].place;
    const Layout part = {DType::Float32, {store.frame_count(), dim}, {dim * (1 + states), 1}}, none = Layout::absent();
    const Signature signature = {
        .attributes = prim::RowUpdateAttributes{progress.rule.kind},
        .inputs = {Layout::contiguous(DType::Float32, {count, dim}), ints(count), ints(size), ints(size + 1)},
        .outputs = {part, states > 0 ? part : none, states > 1 ? part : none, none,
                    Layout::contiguous(DType::Float64, {})}};
    auto steps = static_cast<double>(steps_before);
    float* const base = store.frame(0);
    launch_unobserved(*prepare(prim::row_update, signature, kCpu),
                      {const_cast<float*>(grads), groups.order, numbers, groups.starts + skipped + first},
                      {base, states > 0 ? base + dim : nullptr, states > 1 ? base + 2 * dim : nullptr, nullptr, &steps},
                      scalars);
  });
  if (options_.evict_after && progress.steps % *options_.evict_after == 0) sweep();
}

void Shard::sweep(bool again) {
  if (!options_.evict_after || (swept_at_ == progress.steps && !again)) return;
  for (Id id = 0; id < index.end(); ++id) {
    if (index[id].status != Status::Free && is_stale(index[id])) erase(id);
  }
  swept_at_ = progress.steps;
}

std::unique_ptr<Shard> Shard::with_rule(const Rule& rule, memory::SwapSpace& space) {
  sweep();
  auto other = std::make_unique<Shard>(dim, options_, Progress{progress.seed, progress.steps, rule}, space);
  const auto add = [&](const Entry& entry) {
    const Id id = other->index.insert(entry.key);
    other->index[id] = entry;
    other->index[id].is_changed = true;
    return id;
  };
  for (Id id = 0; id < index.end(); ++id) {
    if (index[id].status == Status::Candidate) add(index[id]);
  }
  store.visit([](const Entry&) { return true; },
              [&](const Entry& entry, const float* row) {
                const Id id = add(entry);
                other->index[id].status = Status::Unmade;
                other->store.bring({&id, 1}, RowStore::Use::Replace);
                std::copy_n(row, dim, other->store.row(id));
                other->start_states(other->store.row(id));
              });
  other->rows_ = rows_;
  other->removed = removed;
  other->store.traffic = store.traffic;
  return other;
}

}  // namespace sorus::tables
