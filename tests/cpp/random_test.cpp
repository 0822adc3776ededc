#include "sorus/ops/random.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numbers>
#include <sstream>

#include "sorus/ops/creation.h"

namespace sorus {
namespace {

using Block = std::array<uint32_t, 4>;

Block philox(Block x, uint32_t key0, uint32_t key1) {
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9U, key1 += 0xBB67AE85U) {
    const uint64_t first = uint64_t{x[0]} * 0xD2511F53U;
    const uint64_t second = uint64_t{x[2]} * 0xCD9E8D57U;
    x = {static_cast<uint32_t>(second >> 32) ^ x[1] ^ key0, static_cast<uint32_t>(second),
         static_cast<uint32_t>(first >> 32) ^ x[3] ^ key1, static_cast<uint32_t>(first)};
  }
  return x;
}

// Every half of the state differs, so that a swapped or dropped one shows.
constexpr Generator::State kState = {0x299F31D0A4093822U, 0x0370734413198A2EU};

uint32_t word(int64_t index) {
  return philox({static_cast<uint32_t>(index / 4), 0, 0x13198A2EU, 0x03707344U}, 0xA4093822U, 0x299F31D0U)[index % 4];
}

Generator generator() {
  Generator result;
  result.set_state(kState);
  return result;
}

// The vectors that Philox's authors publish with Random123.
TEST(Random, TheReferenceGivesTheKnownAnswers) {
  EXPECT_EQ(philox({}, 0, 0), (Block{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
  EXPECT_EQ(philox({~0U, ~0U, ~0U, ~0U}, ~0U, ~0U), (Block{0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD}));
  EXPECT_EQ(philox({0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}, 0xA4093822, 0x299F31D0),
            (Block{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}));
}

TEST(Random, EachElementComesFromItsOwnWords) {
  for (const int64_t count : {1, 7, 65, 1023, 1025, 17001}) {
    const auto uniform = to_vector<float>(rand({count}, {}, generator()));
    const auto wide = to_vector<double>(rand({count}, {.dtype = DType::Float64}, generator()));
    const auto normal = to_vector<float>(randn({count}, {}, generator()));
    const auto mask = to_vector<bool>(bernoulli_(empty({count}, {.dtype = DType::Bool}), 0.75, generator()));
    for (int64_t i = 0; i < count; ++i) {
      ASSERT_EQ(uniform[i], (word(i) >> 8) * 0x1p-24);
      ASSERT_EQ(wide[i], ((word(2 * i) | uint64_t{word(2 * i + 1)} << 32) >> 11) * 0x1p-53);
      ASSERT_EQ(mask[i], word(i) < 0xC0000000U);
      const double radius = std::sqrt(-2 * std::log(((word(i & ~1) >> 1) + 0.5) * 0x1p-31));
      const double angle = ((word(i | 1) >> 8) * 0x1p-23 - 1) * std::numbers::pi;
      ASSERT_NEAR(normal[i], radius * (i % 2 ? std::sin(angle) : std::cos(angle)), 1e-4);
    }
  }
}

TEST(Random, ChoicesCoverExactlyThePositiveWeights) {
  const Tensor weights = tensor({0.0, 2.0, 0.0, 1.0, 0.0, 5.0, 0.0, 0.0, 0.0, 1e-30}, {2, 5});
  const auto distinct = to_vector<int64_t>(multinomial(weights, 2, false, generator()));
  EXPECT_EQ(distinct[0] * distinct[1], 3);
  EXPECT_EQ(distinct[2], 0);
  EXPECT_EQ(distinct[3], 4);
  const auto repeated = to_vector<int64_t>(multinomial(weights, 101, true, generator()));
  for (int i = 0; i < 202; ++i) EXPECT_TRUE(i < 101 ? repeated[i] % 2 == 1 : repeated[i] == 0);
}

TEST(Creation, CopiesFromAndToTheHost) {
  const std::vector<int32_t> values = {1, -2, 3, 0, 5, 6};
  const Tensor matrix = tensor(values, {2, 3});
  EXPECT_EQ(to_vector<int32_t>(matrix), values);
  EXPECT_EQ(to_vector<bool>(matrix), (std::vector<bool>{true, true, true, false, true, true}));
  EXPECT_EQ(tensor({1, 2}).dtype(), DType::Int64);
  EXPECT_EQ(tensor({1, 2.5}).dtype(), DType::Float32);
  EXPECT_TRUE(to_vector<float>(tensor(std::vector<double>())).empty());
  EXPECT_THROW(tensor(values, {4}), ValueError);

  std::ostringstream text;
  text << matrix;
  EXPECT_EQ(text.str(), "tensor([[ 1, -2,  3],\n        [ 0,  5,  6]], dtype=sorus.int32)");
}

TEST(Creation, TellsOptionsFromSizesAndNumbers) {
  const std::vector<float> values = {1, 2};
  for (const Tensor& leaf : {tensor({1.0, 2.0}, {.requires_grad = true}), tensor(values, {.requires_grad = true}),
                             arange(2.0, {.requires_grad = true}), arange(1, 3.0, {.requires_grad = true}),
                             eye(2, {.requires_grad = true})}) {
    EXPECT_TRUE(leaf.requires_grad());
    EXPECT_EQ(leaf.size(-1), 2);
  }
  for (const Tensor& plain :
       {tensor({1.0, 2.0}, {2}), tensor(values, {1, 2}), arange(1, 3), arange(0, 4, 2), eye(3, 2)}) {
    EXPECT_FALSE(plain.requires_grad());
    EXPECT_EQ(plain.size(-1), 2);
  }
}

}  // namespace
}  // namespace sorus
