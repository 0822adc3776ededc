// Every dtype is mapped to unsigned keys that order as its values do, so one sort serves them all. Ties are broken by
// index, which makes any algorithm stable.
#include "primitives/sort.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cpu/lanes.h"
#include "backends/cpu/registry.h"
#include "core/element.h"

namespace sorus::cpu {
namespace {

using Lane = Lanes::Lane;
using prim::Statistic;

struct Entry {
  uint64_t key;
  int64_t index;

  bool operator<(const Entry& other) const { return key < other.key || (key == other.key && index < other.index); }
};

constexpr uint64_t kSignBit = uint64_t{1} << 63;
/// Below this length a comparison sort beats the radix sort's fixed costs.
constexpr int64_t kRadixLength = 64;

/// Keys have no more significant bytes than the type, so that the radix sort makes no needless pass.
template <class T>
uint64_t key_of(T value) {
  if constexpr (kIsNarrowFloat<T>) {
    return key_of(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    if (value != value) return ~Bits{0};
    const auto bits = std::bit_cast<Bits>(value + T{0});  // the sum turns -0 into 0
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else if constexpr (sizeof(T) == 8) {
    return static_cast<uint64_t>(value) ^ kSignBit;
  } else {
    return static_cast<uint64_t>(int64_t{value} - std::numeric_limits<T>::lowest());
  }
}

/// Each key is XORed with `flip`; all ones reverse the order.
using ReadKeys = void (*)(const Lane& lane, int64_t length, uint64_t flip, Entry* entries);

ReadKeys key_reader(DType dtype) {
  return visit_dtype(dtype, []<class T>() -> ReadKeys {
    return [](const Lane& lane, int64_t length, uint64_t flip, Entry* entries) {
      using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
      const auto* values = reinterpret_cast<const Stored*>(lane.data);
      for (int64_t i = 0; i < length; ++i) entries[i] = {key_of(values[i * lane.stride]) ^ flip, i};
    };
  });
}

/// `entries` are in order of index, and are followed by room for as many more. Returns the half that holds the result.
Entry* sort_all(Entry* entries, int64_t length) {
  if (length < kRadixLength) {
    std::sort(entries, entries + length);
    return entries;
  }
  uint64_t differing = 0;
  for (int64_t i = 0; i < length; ++i) differing |= entries[i].key ^ entries[0].key;
  Entry* spare = entries + length;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((differing >> shift & 0xFFU) == 0) continue;
    int64_t starts[256] = {};
    for (int64_t i = 0; i < length; ++i) ++starts[entries[i].key >> shift & 0xFFU];
    int64_t total = 0;
    for (int64_t& start : starts) total += std::exchange(start, total);
    for (int64_t i = 0; i < length; ++i) spare[starts[entries[i].key >> shift & 0xFFU]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

/// Only the first `count` of the result are in place.
const Entry* sort_first(Entry* entries, int64_t length, int64_t count) {
  // A small heap turns most elements away with one comparison.
  if (count * 32 > length) return sort_all(entries, length);
  std::partial_sort(entries, entries + count, entries + length);
  return entries;
}

const Entry* sort_by_key(Entry* entries, int64_t length) {
  std::sort(entries, entries + length, [](const Entry& a, const Entry& b) { return a.key < b.key; });
  return entries;
}

int64_t index_of_rank(Entry* entries, int64_t length, int64_t rank) {
  std::nth_element(entries, entries + rank, entries + length);
  return entries[rank].index;
}

int64_t index_of_median(Entry* entries, int64_t length, DType dtype, bool skip_nans) {
  int64_t numbers = length;
  if (is_floating_point(dtype)) {
    const uint64_t nan = dtype == DType::Float64 ? UINT64_MAX : UINT32_MAX;
    for (int64_t i = 0; i < length; ++i) {
      if (entries[i].key != nan) continue;
      if (!skip_nans) return i;
      --numbers;
    }
  }
  return index_of_rank(entries, length, std::max<int64_t>(numbers - 1, 0) / 2);
}

int64_t index_of_mode(Entry* entries, int64_t length) {
  const Entry* sorted = sort_all(entries, length);
  int64_t best = 0, longest = 0;
  for (int64_t i = 0, run = 0; i < length; ++i) {
    run = i > 0 && sorted[i].key == sorted[i - 1].key ? run + 1 : 1;
    if (run > longest) {
      longest = run;
      best = i;
    }
  }
  return sorted[best].index;
}

/// A kernel that reads each lane's keys, and leaves it to `choose(entries, length, emit)` to call
/// `emit(position, index)` for the results.
template <class Choose>
KernelPtr make_ordering(const Signature& signature, int64_t dim, bool descending, Choose choose) {
  const Lanes lanes(signature, dim, 20);
  const ReadKeys read_keys = key_reader(signature.inputs[0].dtype);
  const int64_t length = lanes.length();
  const KernelNeeds needs = {.workspace_bytes = checked_mul("sort", length, 2 * lanes.workers() * sizeof(Entry)),
                             .flops = 500.0 * static_cast<double>(signature.inputs[0].numel())};
  return make_kernel(needs, [=](const Launch& launch) {
    lanes.for_each(launch, [&](const Lane* operands, int worker) {
      Entry* entries = static_cast<Entry*>(launch.workspace) + worker * 2 * length;
      read_keys(operands[0], length, descending ? UINT64_MAX : 0, entries);
      choose(entries, length, [&](int64_t position, int64_t index) {
        operands[1].copy(position, operands[0], index);
        operands[2].set_index(position, index);
      });
    });
  });
}

KernelPtr prepare_sort(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::SortAttributes>();
  const Shape& sizes = signature.outputs[0].sizes;
  const int64_t count = sizes.empty() ? 1 : sizes[attributes.dim];
  // Bools are nothing but ties, so their indices agree with PyTorch's only if they take its unstable sort too.
  const bool unstable = attributes.stable == 0 && signature.inputs[0].dtype == DType::Bool;
  return make_ordering(
      signature, attributes.dim, attributes.descending != 0, [=](Entry* entries, int64_t length, const auto& emit) {
        const Entry* sorted = unstable ? sort_by_key(entries, length) : sort_first(entries, length, count);
        for (int64_t i = 0; i < count; ++i) emit(i, sorted[i].index);
      });
}

KernelPtr prepare_order_statistic(const Signature& signature) {
  const auto attributes = signature.attributes.as<prim::OrderStatisticAttributes>();
  const DType dtype = signature.inputs[0].dtype;
  return make_ordering(signature, attributes.dim, false, [=](Entry* entries, int64_t length, const auto& emit) {
    switch (attributes.statistic) {
      case Statistic::Rank: return emit(0, index_of_rank(entries, length, attributes.rank));
      case Statistic::Median: return emit(0, index_of_median(entries, length, dtype, false));
      case Statistic::NanMedian: return emit(0, index_of_median(entries, length, dtype, true));
      case Statistic::Mode: return emit(0, index_of_mode(entries, length));
    }
  });
}

const Registration kSort(prim::sort, prepare_sort);
const Registration kOrderStatistic(prim::order_statistic, prepare_order_statistic);

}  // namespace
}  // namespace sorus::cpu
