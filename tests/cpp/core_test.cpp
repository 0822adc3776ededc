#include <gtest/gtest.h>

#include <cmath>

#include "core/element.h"
#include "core/tensor_impl.h"
#include "ops/schema/call.h"
#include "sorus/ops.h"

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

template <class Narrow>
void expect_rounding_to_nearest_even(uint16_t largest_finite) {
  for (uint16_t bits = 0; bits < largest_finite; ++bits) {
    const auto next = static_cast<uint16_t>(bits + 1);
    const float low = std::bit_cast<Narrow>(bits);
    const float middle = low + (std::bit_cast<Narrow>(next) - low) / 2;
    ASSERT_EQ(Narrow(-low).bits, bits | 0x8000);
    ASSERT_EQ(Narrow(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Narrow(middle).bits, bits % 2 ? next : bits);
    ASSERT_EQ(Narrow(std::nextafter(middle, INFINITY)).bits, next);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(Narrow(NAN))));
  EXPECT_EQ(static_cast<float>(Narrow(3.4e38F)), INFINITY);
}

TEST(Element, NarrowFloatsRoundToNearestEven) {
  expect_rounding_to_nearest_even<Float16>(0x7BFF);
  expect_rounding_to_nearest_even<BFloat16>(0x7F7F);
  EXPECT_EQ(static_cast<float>(std::bit_cast<Float16>(uint16_t{0x7BFF})), 65504);
}

TEST(Tensor, FromBlobSharesTheCallersMemoryUntilTheLastView) {
  float values[] = {0, 1, 2, 3, 4, 5};
  bool released = false;
  {
    const Tensor column = select(from_blob(values, {2, 3}, DType::Float32, {}, [&] { released = true; }), 1, 1);
    mul_(column, 10);
    EXPECT_FALSE(released);
    EXPECT_THROW(column.data<double>(), TypeError);
  }
  EXPECT_TRUE(released);
  EXPECT_EQ(values[4], 40);
  EXPECT_THROW(from_blob(values, {INT64_MAX, 2}, DType::Float32), Error);
  EXPECT_THROW(Tensor().dim(), Error);
}

TEST(Tensor, EveryWriteRaisesTheEpoch) {
  const Tensor x = zeros({4});
  const Tensor other = zeros({4});
  other.set_data(x);
  const uint64_t version = impl(x).version();
  const uint64_t epoch = impl(x).storage->epoch;
  add_(select(other, 0, 1), 1);
  EXPECT_EQ(impl(x).version(), version);
  EXPECT_GT(impl(x).storage->epoch, epoch);
}

TEST(Schema, CallsOpsByName) {
  const Tensor x = tensor({1, 2, 3, 4}, {2, 2});
  const auto sums = schema::call("sum", {x}, {{"dim", Scalar(0)}, {"dtype", DType::Float32}});
  EXPECT_EQ(to_vector<float>(std::get<Tensor>(sums)), (std::vector<float>{4, 6}));
  schema::call("cumsum_", {x, Scalar(1)});
  EXPECT_EQ(to_vector<int64_t>(x), (std::vector<int64_t>{1, 3, 3, 7}));
  EXPECT_THROW(schema::call("cumsum", {x, Scalar(0.5)}), TypeError);
  EXPECT_THROW(schema::call("no_such_op", {x}), NotImplementedError);
}

}  // namespace
}  // namespace sorus
