#include "memory/offsets.h"

#include <numeric>

#include "core/check.h"
#include "memory/solver.h"

namespace sorus::memory {
namespace {

constexpr int64_t kWorkToMinimize = 30'000'000;
constexpr int64_t kWorkPerBuffer = 6000;
constexpr int64_t kWorkToFit = 20'000'000'000;
constexpr size_t kMaxBuffers = size_t{1} << 28;
/// No height passes the sum of the sizes, and the searches add a few heights.
constexpr int64_t kMaxUnits = int64_t{1} << 61;

int64_t multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  SORUS_CHECK_AS(ValueError, !__builtin_mul_overflow(a, b, &product),
                 "plan_offsets: the buffers take 2**63 bytes or more");
  return product;
}

void check_arguments(ListView<Interval> buffers, const OffsetOptions& options) {
  SORUS_CHECK_AS(ValueError, options.alignment > 0, "plan_offsets: alignment must be positive, got {}",
                 options.alignment);
  SORUS_CHECK_AS(ValueError, options.capacity.value_or(0) >= 0, "plan_offsets: capacity must not be negative, got {}",
                 *options.capacity);
  SORUS_CHECK_AS(ValueError, options.work_limit.value_or(0) >= 0,
                 "plan_offsets: work_limit must not be negative, got {}", *options.work_limit);
  SORUS_CHECK_AS(ValueError, buffers.size() <= kMaxBuffers, "plan_offsets: got {} buffers, but the most is {}",
                 buffers.size(), kMaxBuffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto [lower, upper, size] = buffers[i];
    SORUS_CHECK_AS(ValueError, size >= 0, "plan_offsets: buffer {} has the negative size {}", i, size);
    SORUS_CHECK_AS(ValueError, lower <= upper, "plan_offsets: buffer {} ends at {}, before it starts at {}", i, upper,
                   lower);
  }
}

/// For each buffer, whether it is in a group.
std::vector<bool> check_groups(int64_t count, const OffsetOptions& options) {
  std::vector<bool> is_grouped(count);
  for (const std::vector<int64_t>& group : options.groups) {
    for (const int64_t i : group) {
      SORUS_CHECK_AS(IndexError, 0 <= i && i < count, "plan_offsets: a group names buffer {}, but there are {} buffers",
                     i, count);
      SORUS_CHECK_AS(ValueError, !is_grouped[i], "plan_offsets: buffer {} is named twice in the groups", i);
      is_grouped[i] = true;
    }
  }
  return is_grouped;
}

/// The caller's buffers as a packing. Sizes are counted in the largest unit that divides all the aligned sizes, which
/// aligns every offset and spares the searches heights that no placement has.
class Problem {
 public:
  Problem(ListView<Interval> buffers, const OffsetOptions& options) : buffers_(buffers), homes_(buffers.size()) {
    check_arguments(buffers, options);
    const std::vector<bool> is_grouped = check_groups(std::ssize(buffers), options);
    measure(options.alignment);
    PackingBuilder builder;
    for (const std::vector<int64_t>& group : options.groups) add_block(builder, group);
    for (int64_t i = 0; i < std::ssize(buffers); ++i) {
      if (!is_grouped[i]) add_block(builder, i);
    }
    packing_ = std::move(builder).finish();
    for (const int64_t load : packing_.loads()) peak_load_ = std::max(peak_load_, load);
  }

  const Packing& packing() const { return packing_; }
  int64_t least_height() const { return std::max(peak_load_, largest_block_); }
  int64_t to_units(int64_t bytes) const { return bytes / unit_; }
  int64_t to_bytes(int64_t units) const { return multiply(units, unit_); }

  Offsets result(const std::vector<int64_t>& block_offsets) const {
    Offsets result{.height = to_bytes(std::max(packing_.height(block_offsets), largest_block_)),
                   .lower_bound = to_bytes(peak_load_)};
    for (const auto [block, shift] : homes_)
      result.offsets.push_back(to_bytes(shift + (block < 0 ? 0 : block_offsets[block])));
    return result;
  }

 private:
  /// Where a buffer lies. What can conflict with nothing is in no block, and lies at the bottom.
  struct Home {
    int32_t block = -1;
    int64_t shift = 0;
  };

  void measure(int64_t alignment) {
    int64_t divisor = 0;
    for (const Interval& buffer : buffers_) {
      sizes_.push_back(buffer.size / alignment + (buffer.size % alignment != 0));
      divisor = std::gcd(divisor, sizes_.back());
    }
    divisor = std::max<int64_t>(divisor, 1);
    unit_ = multiply(alignment, divisor);
    int64_t total = 0;
    for (int64_t& size : sizes_) {
      size /= divisor;
      SORUS_CHECK_AS(ValueError, size <= kMaxUnits - total, "plan_offsets: the sizes add up to more than 2**61");
      total += size;
    }
  }

  void add_block(PackingBuilder& builder, ListView<int64_t> members) {
    const auto takes_space = [&](int64_t i) { return sizes_[i] > 0 && buffers_[i].lower < buffers_[i].upper; };
    int64_t size = 0;
    for (const int64_t i : members) {
      homes_[i].shift = size;
      size += sizes_[i];
    }
    largest_block_ = std::max(largest_block_, size);
    if (std::ranges::none_of(members, takes_space)) return;
    const int32_t block = builder.start_block(size);
    for (const int64_t i : members) {
      homes_[i].block = block;
      if (takes_space(i)) builder.add_piece({buffers_[i].lower, buffers_[i].upper, sizes_[i]}, homes_[i].shift);
    }
  }

  ListView<Interval> buffers_;
  std::vector<Home> homes_;
  std::vector<int64_t> sizes_;
  int64_t unit_ = 1;
  int64_t peak_load_ = 0;
  int64_t largest_block_ = 0;
  Packing packing_;
};

Offsets fit(const Problem& problem, int64_t capacity, int64_t work_limit) {
  const int64_t least = problem.to_bytes(problem.least_height());
  SORUS_CHECK_AS(OutOfMemoryError, least <= capacity,
                 "plan_offsets: the capacity is {}, but the buffers need at least {} bytes", capacity, least);
  Solver solver(problem.packing(), work_limit);
  const Outcome outcome = solver.fit(problem.to_units(capacity));
  if (outcome == Outcome::kFits) return problem.result(solver.offsets());
  const int64_t lowest = problem.result(solver.offsets()).height;
  SORUS_CHECK_AS(OutOfMemoryError, outcome == Outcome::kUndecided,
                 "plan_offsets: no placement fits the capacity {}; the lowest one found takes {} bytes", capacity,
                 lowest);
  fail(
      "plan_offsets: found no placement that fits the capacity {} within the work limit {}; the lowest one found takes "
      "{} "
      "bytes. Raise the capacity or work_limit",
      {capacity, work_limit, lowest});
}

}  // namespace

Offsets place(ListView<Interval> buffers, const OffsetOptions& options) {
  const Problem problem(buffers, options);
  if (options.capacity) return fit(problem, *options.capacity, options.work_limit.value_or(kWorkToFit));
  const int64_t default_work = std::max(kWorkToMinimize, kWorkPerBuffer * std::ssize(buffers));
  Solver solver(problem.packing(), options.work_limit.value_or(default_work));
  solver.minimize(problem.least_height());
  return problem.result(solver.offsets());
}

std::vector<int64_t> plan_offsets(ListView<Interval> buffers, const OffsetOptions& options) {
  const HostUnlock unlock;
  return place(buffers, options).offsets;
}

}  // namespace sorus::memory
