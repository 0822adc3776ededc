#include "memory/offsets.h"

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <utility>

#include "memory/first_fit.h"
#include "memory/layers.h"
#include "memory/pair_search.h"
#include "memory/skyline_search.h"
#include "sorus/error.h"

namespace sorus::memory {
namespace {

/// Buffers that lie one right above the other.
using Stack = std::vector<Interval>;
using Stacks = std::vector<Stack>;

int64_t draw(std::mt19937& random, int64_t least, int64_t most) { return least + random() % (most - least + 1); }

int64_t size_of(const Stack& stack) {
  int64_t size = 0;
  for (const Interval& buffer : stack) size += buffer.size;
  return size;
}

bool clash(const Stack& first, int64_t first_offset, const Stack& second, int64_t second_offset) {
  for (const Interval& a : first) {
    int64_t offset = second_offset;
    for (const Interval& b : second) {
      const bool live_together = a.lower < b.upper && b.lower < a.upper;
      if (live_together && first_offset < offset + b.size && offset < first_offset + a.size) return true;
      offset += b.size;
    }
    first_offset += a.size;
  }
  return false;
}

bool clashes_with_earlier(const Stacks& stacks, const std::vector<int64_t>& offsets, size_t i) {
  for (size_t j = 0; j < i; ++j) {
    if (clash(stacks[i], offsets[i], stacks[j], offsets[j])) return true;
  }
  return false;
}

bool is_valid(const Stacks& stacks, const std::vector<int64_t>& offsets, int64_t capacity = INT64_MAX) {
  for (size_t i = 0; i < stacks.size(); ++i) {
    if (offsets.at(i) < 0 || offsets[i] + size_of(stacks[i]) > capacity) return false;
    if (clashes_with_earlier(stacks, offsets, i)) return false;
  }
  return true;
}

/// Tries every offset for every stack.
bool fits_by_brute_force(const Stacks& stacks, int64_t capacity, std::vector<int64_t>& offsets, size_t i = 0) {
  if (i == stacks.size()) return true;
  for (offsets[i] = 0; offsets[i] + size_of(stacks[i]) <= capacity; ++offsets[i]) {
    if (!clashes_with_earlier(stacks, offsets, i) && fits_by_brute_force(stacks, capacity, offsets, i + 1)) return true;
  }
  return false;
}

Packing packing_of(const Stacks& stacks) {
  PackingBuilder builder;
  for (const Stack& stack : stacks) {
    builder.start_block(size_of(stack));
    int64_t shift = 0;
    for (const Interval& buffer : stack) builder.add_piece(buffer, std::exchange(shift, shift + buffer.size));
  }
  return std::move(builder).finish();
}

/// At each moment some buffers end and others fill the capacity again, which now and then leaves no way to fit.
Stacks full_problem(std::mt19937& random, int64_t capacity, int64_t duration) {
  Stacks stacks;
  std::vector<int64_t> loads(duration);
  for (int64_t time = 0; time < duration; ++time) {
    while (loads[time] < capacity && draw(random, 0, 30) > 0) {
      const int64_t size = std::min(capacity - loads[time], draw(random, 1, capacity / 2 + 1));
      const int64_t upper = std::min(duration, time + draw(random, 1, 4));
      for (int64_t t = time; t < upper; ++t) loads[t] += size;
      stacks.push_back({{time, upper, size}});
    }
  }
  return stacks;
}

Stacks grouped_problem(std::mt19937& random, int64_t count, int64_t duration, int64_t longest) {
  Stacks stacks(count);
  for (Stack& stack : stacks) {
    stack.resize(draw(random, 1, 3));
    for (Interval& buffer : stack) {
      const int64_t lower = draw(random, 0, duration);
      buffer = {lower, lower + draw(random, 1, longest), draw(random, 1, 3)};
    }
  }
  return stacks;
}

TEST(Offsets, TheSkylineSearchAgreesWithBruteForce) {
  std::mt19937 random(1);
  int infeasible = 0;
  for (int round = 0; round < 4000; ++round) {
    const int64_t capacity = draw(random, 4, 9);
    const Stacks stacks = full_problem(random, capacity, draw(random, 4, 14));
    std::vector<int64_t> offsets(stacks.size());
    const bool fits = fits_by_brute_force(stacks, capacity, offsets);
    infeasible += !fits;
    WorkMeter meter;
    offsets.clear();
    ASSERT_EQ(search_skyline(packing_of(stacks), capacity, meter, INT64_MAX, offsets),
              fits ? Outcome::kFits : Outcome::kCannotFit)
        << round;
    ASSERT_TRUE(!fits || is_valid(stacks, offsets, capacity)) << round;
  }
  EXPECT_GT(infeasible, 20);
}

// These problems are past brute force, and large enough for long jumps back and for restarts.
TEST(Offsets, TheSkylineSearchDecidesAlikeWhenTimeRunsBackwards) {
  std::mt19937 random(4);
  int infeasible = 0;
  for (int round = 0; round < 500; ++round) {
    const int64_t capacity = draw(random, 8, 30);
    Stacks stacks = full_problem(random, capacity, draw(random, 10, 40));
    std::set<Outcome> outcomes;
    for (int direction = 0; direction < 2; ++direction) {
      std::vector<int64_t> offsets;
      WorkMeter meter;
      const Outcome outcome = search_skyline(packing_of(stacks), capacity, meter, 2'000'000, offsets);
      ASSERT_TRUE(outcome != Outcome::kFits || is_valid(stacks, offsets, capacity)) << round;
      outcomes.insert(outcome);
      for (Stack& stack : stacks) stack[0] = {-stack[0].upper, -stack[0].lower, stack[0].size};
    }
    infeasible += outcomes.contains(Outcome::kCannotFit);
    ASSERT_FALSE(outcomes.contains(Outcome::kCannotFit) && outcomes.contains(Outcome::kFits)) << round;
  }
  EXPECT_GT(infeasible, 20);
}

TEST(Offsets, ThePairSearchFindsTheLeastHeightOfGroups) {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    const Stacks stacks = grouped_problem(random, draw(random, 2, 5), 5, 3);
    const Packing packing = packing_of(stacks);
    bool fits = false;
    for (int64_t capacity = std::ranges::max(packing.blocks, {}, &Block::size).size; !fits; ++capacity) {
      std::vector<int64_t> offsets(stacks.size());
      fits = fits_by_brute_force(stacks, capacity, offsets);
      WorkMeter meter;
      offsets.clear();
      ASSERT_EQ(search_pairs(packing, capacity, meter, INT64_MAX, offsets), fits ? Outcome::kFits : Outcome::kCannotFit)
          << round;
      ASSERT_TRUE(!fits || is_valid(stacks, offsets, capacity)) << round;
    }
  }
}

TEST(Offsets, EveryHeuristicGivesAValidPlacement) {
  std::mt19937 random(3);
  for (const int64_t longest : {1, 3, 30, 300}) {
    const Stacks stacks = grouped_problem(random, 400, 300, longest);
    const Packing packing = packing_of(stacks);
    EXPECT_TRUE(is_valid(stacks, place_in_layers(packing)));
    WorkMeter meter;
    FirstFit first_fit(packing, meter);
    for (int round = 0; round < FirstFit::kFixedOrders + 3; ++round) {
      EXPECT_TRUE(is_valid(stacks, first_fit.next(0, INT64_MAX).value()));
    }
    EXPECT_FALSE(first_fit.next(0, meter.spent()).has_value());
  }
}

TEST(Offsets, HeightAndBoundCountAlignedSizes) {
  const Offsets placed = place({{0, 2, 1}, {1, 3, 65}, {2, 4, 64}, {0, 4, 0}}, {.alignment = 64});
  EXPECT_EQ(placed.lower_bound, 192);
  EXPECT_EQ(placed.height, 192);
  EXPECT_EQ(placed.offsets[0], placed.offsets[2]);
  EXPECT_EQ(place({}).height, 0);
}

TEST(Offsets, ThePublicFunctionTakesOptions) {
  const std::vector<Interval> buffers = {{0, 1, 3}, {5, 6, 5}, {5, 6, 4}};
  EXPECT_EQ(plan_offsets(buffers, {.alignment = 4, .capacity = 12, .groups = {{0, 1}}}),
            (std::vector<int64_t>{0, 4, 0}));
  EXPECT_THROW(plan_offsets(buffers, {.alignment = 4, .capacity = 11}), OutOfMemoryError);
  EXPECT_THROW(plan_offsets(buffers, {.alignment = 0}), ValueError);
}

}  // namespace
}  // namespace sorus::memory
