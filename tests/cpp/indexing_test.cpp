#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "sorus/ops.h"

namespace sorus {
namespace {

std::vector<int64_t> random_values(int64_t count, int64_t low, int64_t high) {
  std::mt19937 engine(static_cast<unsigned>(count));
  std::uniform_int_distribution<int64_t> distribution(low, high - 1);
  std::vector<int64_t> values(count);
  for (int64_t& value : values) value = distribution(engine);
  return values;
}

// The last is large enough to be shared among threads.
constexpr std::pair<int64_t, int64_t> kShapes[] = {{1, 1}, {3, 17}, {37, 5}, {131, 301}};
constexpr DType kOneOfEachWidth[] = {DType::Int8, DType::Int16, DType::Float32, DType::Int64};

TEST(Indexing, GathersAndScattersRows) {
  for (const auto& [rows, columns] : kShapes) {
    const auto values = random_values(rows * columns, -3, 4), picks = random_values(rows, -rows, rows);
    std::vector<int64_t> gathered, assigned = values, summed = values;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t at = (picks[i / columns] + rows) % rows * columns + i % columns;
      gathered.push_back(values[at]);
      assigned[at] = values[i];
      summed[at] += values[i];
    }
    for (const DType dtype : kOneOfEachWidth) {
      const Tensor x = tensor(values, {rows, columns}, {.dtype = dtype}), where = tensor(picks);
      EXPECT_EQ(to_vector<int64_t>(index(x, {where})), gathered);
      EXPECT_EQ(to_vector<int64_t>(t(index(t(x), {kEllipsis, to(where, DType::Int32)}))), gathered);
      EXPECT_EQ(to_vector<int64_t>(index_put(x, {where}, x)), assigned);
      EXPECT_EQ(to_vector<int64_t>(index_put(x, {where}, x, true)), summed);
    }
  }
}

TEST(Indexing, GathersAndReducesElements) {
  for (const auto& [rows, columns] : kShapes) {
    const auto values = random_values(rows * columns, -99, 99), picks = random_values(rows * columns, 0, columns);
    std::vector<int64_t> gathered, largest = values;
    for (int64_t i = 0; i < rows * columns; ++i) {
      const int64_t at = i / columns * columns + picks[i];
      gathered.push_back(values[at]);
      largest[at] = std::max(largest[at], values[i]);
    }
    const Tensor x = tensor(values, {rows, columns}), where = tensor(picks, {rows, columns});
    EXPECT_EQ(to_vector<int64_t>(gather(x, 1, where)), gathered);
    EXPECT_EQ(to_vector<int64_t>(scatter_reduce(x, 1, where, x, ScatterReduction::Amax)), largest);
    EXPECT_THROW(gather(x, 1, where + columns), Error);
  }
}

TEST(Indexing, ListsPositions) {
  for (const auto& [rows, columns] : kShapes) {
    const auto counts = random_values(rows * columns, 0, 3);
    std::vector<int64_t> coordinates, repeated;
    for (int64_t i = 0; i < rows * columns; ++i) {
      if (counts[i] != 0) coordinates.insert(coordinates.end(), {i / columns, i % columns});
      repeated.insert(repeated.end(), counts[i], i);
    }
    EXPECT_EQ(to_vector<int64_t>(nonzero(tensor(counts, {rows, columns}))), coordinates);
    EXPECT_EQ(to_vector<int64_t>(repeat_interleave(arange(rows * columns), tensor(counts))), repeated);
  }
}

TEST(Indexing, ConcatenatesStridedParts) {
  for (const auto& [rows, columns] : kShapes) {
    const auto values = random_values(rows * columns, -99, 99);
    std::vector<int64_t> joined;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) joined.push_back(values[row * columns + column]);
      for (int64_t column = 1; column < columns; column += 2) joined.push_back(values[row * columns + column]);
    }
    for (const DType dtype : kOneOfEachWidth) {
      const Tensor x = tensor(values, {rows, columns}, {.dtype = dtype});
      EXPECT_EQ(to_vector<int64_t>(cat({x, index(x, {Slice{}, Slice{.start = 1, .step = 2}})}, 1)), joined);
    }
  }
}

TEST(Indexing, SubscriptsReadAsInPython) {
  const Tensor x = view(arange(24), {2, 3, 4});
  index_put_(x, {0, Slice{1, 3}}, -1);
  const Tensor part = index(x, {0, kNewAxis, kEllipsis, -1});
  EXPECT_TRUE(part.sizes() == IntList({1, 3}));
  EXPECT_EQ(to_vector<int64_t>(part), (std::vector<int64_t>{3, -1, -1}));
  EXPECT_EQ(index(x, {lt(x, 0)}).numel(), 8);
}

}  // namespace
}  // namespace sorus
