#include <gtest/gtest.h>

#include "sorus/shape.h"

namespace sorus {
namespace {

TEST(Shape, GrowsPastItsInlineCapacity) {
  Shape shape;
  for (int64_t i = 0; i < 20; ++i) shape.insert(shape.begin(), i);
  shape.erase(shape.begin() + 1);
  const Shape moved = std::move(shape);
  EXPECT_EQ(moved.size(), 19);
  EXPECT_TRUE(IntList(moved).first(3) == IntList({19, 17, 16}));
}

}  // namespace
}  // namespace sorus
